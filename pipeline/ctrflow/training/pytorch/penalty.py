"""What AutoFM needs to know of the training rows."""

from collections.abc import Callable

import numpy as np
from torch import Tensor, nn

from ctrflow import keyed, storage
from ctrflow.dataset.encoded import Dataset
from ctrflow.dataset.loader import spread_chunks
from ctrflow.embeddings.device import Device
from ctrflow.models.autofm import AutoFM, Evidence
from ctrflow.schema.batch import Batch
from ctrflow.training.frequencies import Frequencies
from ctrflow.training.job import TrainingJob

_QUANTILE_CHUNKS = 3
_UNEXPLAINED = 0.8  # about the share of a label's variance that a trained model leaves


def prepare_penalty(
    job: TrainingJob, network: nn.Module, device: Device
) -> Callable[[Batch, Tensor], Tensor] | None:
    """Fits a new AutoFM's quantiles. The result gives each row's penalty, from its vectors."""
    if not isinstance(network, AutoFM):
        return None
    dataset = Dataset.load(folder := storage.locate(job.encoded))
    training, rate = dataset.open(folder, "train"), dataset.splits["train"].label_mean
    if network.dense_fields:
        sample = np.concatenate([part.dense for part in spread_chunks(training, _QUANTILE_CHUNKS)])
        network.dense_fields.fit(sample, keyed.generator(job.seed, "dense fields"))
    frequencies, rows = Frequencies(job.spec, training), job.spec.lineage.rows
    curvature = _UNEXPLAINED * rate * (1 - rate) if job.spec.features.task == "binary" else 2.0

    def penalty(batch: Batch, vectors: Tensor) -> Tensor:
        counts = device.put(frequencies.of(batch))
        return network.penalty(vectors, Evidence(counts, rows, curvature))

    return penalty
