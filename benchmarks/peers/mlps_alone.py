"""DLRM's two MLPs without tables or an interaction: the limit of a DLRM on torch's layers."""

import torch
from batches import read_job, report_rate
from copied_tables import mlp
from torch import nn


def main() -> None:
    job = read_job()
    device, rows, count = job["device"], job["batch_size"], len(job["tables"]) + 1
    width = count * (count - 1) // 2 + job["embedding_dim"]
    width += -width % 16  # as ctrflow pads it, since that is faster
    bottom = mlp([13, *job["bottom_mlp"]])
    top = nn.Sequential(mlp([width, *job["top_mlp"]]), nn.Linear(job["top_mlp"][-1], 1))
    parameters = nn.ModuleList([bottom, top]).to(device).parameters()
    optimizer = torch.optim.Adagrad(parameters, 1e-4, fused=device == "cpu" or None)

    def step(batch: list[torch.Tensor]) -> torch.Tensor:
        dense, pairs = batch
        loss = bottom(dense).mean() + top(pairs.detach().requires_grad_()).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    report_rate(job, step, [[torch.randn(rows, own, device=device) for own in (13, width)]])


if __name__ == "__main__":
    main()
