"""A network and its tables on one device."""

import torch
from torch import Tensor, nn

from ctrflow.data.batch import Batch
from ctrflow.embeddings.interface import Tables
from ctrflow.embeddings.joint import JointTable
from ctrflow.errors import UserError
from ctrflow.models.files import SavedModel
from ctrflow.models.networks import Scores, saved_network
from ctrflow.models.spec import ModelSpec
from ctrflow.transform.texts import Array


def choose_device(setting: str) -> torch.device:
    has_gpu = torch.cuda.is_available()
    if setting == "cuda" and not has_gpu:
        raise UserError(
            "A model has device: cuda, but torch finds no GPU. Install a CUDA build of torch on a "
            "machine that has one, or set device: auto."
        )
    return torch.device("cuda" if has_gpu and setting != "cpu" else "cpu")


class TorchModel:
    def __init__(
        self, spec: ModelSpec, network: nn.Module, tables: Tables, device: torch.device
    ) -> None:
        self.spec, self.tables, self.device = spec, tables, device
        self.network = network.to(device)
        self._scores = Scores(self.network, spec)

    @classmethod
    def load(cls, saved: SavedModel, device: torch.device) -> "TorchModel":
        spec = saved.spec
        width = spec.architecture.embedding_dim
        tables = JointTable(spec.features, width, saved.table_chunks(), device)
        return cls(spec, saved_network(saved), tables, device)

    def on_device(self, values: Array) -> Tensor:
        return torch.from_numpy(values).to(self.device, non_blocking=True)

    @torch.no_grad()
    def score(self, batch: Batch) -> Array:
        scores: Tensor = self._scores.eval()(self.on_device(batch.dense), self.tables.lookup(batch))
        return scores.cpu().numpy()[:, 0]
