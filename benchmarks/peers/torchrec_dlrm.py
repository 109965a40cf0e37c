"""TorchRec's DLRM on one rank, with FBGEMM's fused row-wise Adagrad, as its own example has it."""

import os
import tempfile

import torch
from batches import read_batches, read_job, report_rate
from torch import distributed as dist
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.datasets.utils import Batch
from torchrec.distributed import DistributedModelParallel
from torchrec.models.dlrm import DLRM, DLRMTrain
from torchrec.optim.optimizers import in_backward_optimizer_filter
from torchrec.optim.rowwise_adagrad import RowWiseAdagrad


def main(rendezvous: str) -> None:
    job = read_job()
    device, names, rate = torch.device(job["device"]), list(job["tables"]), job["learning_rate"]
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    backend = "nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, f"file://{rendezvous}/store", rank=0, world_size=1)
    tables = [
        EmbeddingBagConfig(rows, job["embedding_dim"], name=f"t_{name}", feature_names=[name])
        for name, rows in job["tables"].items()
    ]
    bags = EmbeddingBagCollection(tables, device=torch.device("meta"))
    _apply_optimizer_in_backward(RowWiseAdagrad, bags.parameters(), {"lr": rate, "eps": 1e-8})
    network = DLRM(bags, 13, job["bottom_mlp"], [*job["top_mlp"], 1], dense_device=device)
    model = DistributedModelParallel(DLRMTrain(network), device=device, init_data_parallel=False)
    layers = [own for _, own in in_backward_optimizer_filter(model.named_parameters())]
    optimizer = torch.optim.Adagrad(layers, rate, fused=device.type == "cpu" or None)

    def prepared(dense, ids, labels) -> Batch:
        values, lengths = torch.tensor(ids).flatten(), torch.ones(ids.size, dtype=torch.int32)
        features = KeyedJaggedTensor.from_lengths_sync(names, values, lengths)
        return Batch(torch.tensor(dense), features, torch.tensor(labels)).to(device)

    def step(batch: Batch) -> torch.Tensor:
        optimizer.zero_grad()
        loss, _ = model(batch)
        loss.backward()
        optimizer.step()
        return loss.detach()

    report_rate(job, step, [prepared(*batch) for batch in read_batches(job)])
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
