"""DLRM with offloaded tables, done plainly: table by table, rows are copied in and back out."""

from itertools import pairwise

import torch
from batches import read_batches, read_job, report_rate
from torch import Tensor, nn


def mlp(widths: list[int]) -> nn.Sequential:
    return nn.Sequential(*(m for pair in pairwise(widths) for m in (nn.Linear(*pair), nn.ReLU())))


def main() -> None:
    job = read_job()
    device, width, rate = torch.device(job["device"]), job["embedding_dim"], job["learning_rate"]
    tables = [(torch.rand(rows, width) * 2 - 1) * rows**-0.5 for rows in job["tables"].values()]
    states = [torch.zeros(len(table), 1) for table in tables]
    rows, columns = torch.tril_indices(len(tables) + 1, len(tables) + 1, -1, device=device)
    bottom, hidden = mlp([13, *job["bottom_mlp"]]), mlp([len(rows) + width, *job["top_mlp"]])
    top = nn.Sequential(hidden, nn.Linear(job["top_mlp"][-1], 1))
    parameters = nn.ModuleList([bottom, top]).to(device).parameters()
    optimizer = torch.optim.Adagrad(parameters, rate, fused=device.type == "cpu" or None)

    def step(batch: list[Tensor]) -> Tensor:
        dense, ids, labels = batch
        copies, vectors = [], [bottom(dense.to(device))]
        for table, own in zip(tables, ids, strict=True):
            distinct, places = own.long().unique(return_inverse=True)
            copies.append((distinct, table.index_select(0, distinct).to(device).requires_grad_()))
            vectors.append(copies[-1][1].index_select(0, places.to(device)))
        stacked = torch.stack(vectors, dim=1)
        products = torch.bmm(stacked, stacked.transpose(1, 2))[:, rows, columns]
        logits = top(torch.cat([products, vectors[0]], dim=1))[:, 0]
        loss = nn.functional.binary_cross_entropy_with_logits(logits, labels.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        for table, state, (distinct, copy) in zip(tables, states, copies, strict=True):
            squares = state[distinct].to(device) + copy.grad.square().mean(1, keepdim=True)
            table[distinct] = (copy.detach() - rate * copy.grad / (squares.sqrt() + 1e-8)).cpu()
            state[distinct] = squares.cpu()
        return loss.detach()

    report_rate(job, step, [list(map(torch.tensor, batch)) for batch in read_batches(job)])


if __name__ == "__main__":
    main()
