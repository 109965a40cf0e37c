"""A network and its tables, scoring on one device."""

import torch
from torch import Tensor

from ctrflow.artifacts.model_files import StoredModel
from ctrflow.embeddings.device import Device
from ctrflow.embeddings.features import features_of
from ctrflow.embeddings.interface import Embeddings
from ctrflow.embeddings.stored import stored_tables
from ctrflow.errors import UserError
from ctrflow.models.building import Scores, saved_network
from ctrflow.models.network import Features
from ctrflow.schema.batch import Batch
from ctrflow.transform.texts import Array


def choose_device(setting: str, local_rank: int = 0, local_ranks: int = 1) -> torch.device:
    # The count comes from the driver's tools, which also list GPUs that this torch cannot use.
    gpus = torch.cuda.device_count() if setting != "cpu" and torch.cuda.is_available() else 0
    if setting == "cuda" and not gpus:
        raise UserError(
            "A model has device: cuda, but torch finds no GPU. Install a CUDA build of torch on a "
            "machine that has one, or set device: auto."
        )
    if 0 < gpus < local_ranks:
        raise UserError(
            f"{local_ranks} workers need a GPU each, and torch finds {gpus}. Set the model's "
            f"workers: {gpus}, or device: cpu."
        )
    return torch.device("cuda", local_rank) if gpus else torch.device("cpu")


class TorchModel:
    def __init__(self, scores: Scores, tables: Embeddings, device: Device) -> None:
        self._scores, self._lookup, self._device = scores.to(device.where), tables.lookup, device

    @classmethod
    def load(cls, saved: StoredModel, where: torch.device) -> "TorchModel":
        device, network = Device(where), saved_network(saved.spec, saved.dense_weights())
        return cls(Scores(network, saved.statistics()), stored_tables(saved, device), device)

    def score(self, batch: Batch) -> Array:
        """The main task's, at the rows' own positions if they have any."""
        return self._run(batch, batch.positions)[0].cpu().numpy()[:, 0]

    def served(self, batch: Batch) -> Array:
        """[rows, tasks]"""
        return torch.cat(self._run(batch, None), 1).cpu().numpy()

    @torch.no_grad()
    def outputs(self, batch: Batch, task: str) -> Tensor:
        """The network's own, on the CPU."""
        return self._scores.eval().network.outputs(self._features(batch))[task].cpu()

    @torch.no_grad()
    def _run(self, batch: Batch, slots: Array | None) -> list[Tensor]:
        put = self._device.put
        ids = put(batch.ids) if self._scores.statistics else None
        scores = self._scores.eval()(
            self._features(batch), ids, None if slots is None else put(slots)
        )
        return list(scores.values())

    def _features(self, batch: Batch) -> Features:
        signature = self._scores.network.signature
        return features_of(signature, batch, self._lookup(batch), self._device.put)
