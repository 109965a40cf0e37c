"""A rank that saves what the loader gives it. Its arguments: FOLDER RANK SIZE."""

import pickle
import sys
from itertools import islice
from pathlib import Path

from torch import distributed
from upath import UPath

from ctrflow.dataset.encoded import Dataset
from ctrflow.dataset.loader import in_order, repeated
from ctrflow.training.pytorch.process_group import TorchProcessGroup


def streams(split, *ranks):
    """A window's 131,072 rows end one row into a batch of 131,071, and two before one of 65,537."""
    return [
        list(in_order(split, 4001, *ranks)),
        list(islice(repeated(split, 1001, 0, 120, *ranks), 200)),
        list(islice(repeated(split, 65_537, 1, 1, *ranks, drop_last=True), 7)),
        list(islice(repeated(split, 131_071, 2, 0, *ranks), 8)),
        list(islice(repeated(split, 149_999, 3, 1, *ranks), 3)),
    ]


if __name__ == "__main__":
    folder, rank, size = UPath(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    meeting = Path("meeting").absolute().as_uri()
    distributed.init_process_group("gloo", meeting, world_size=size, rank=rank)
    group = TorchProcessGroup(distributed.group.WORLD, distributed.group.WORLD)
    found = streams(Dataset.load(folder).open(folder, "train"), group)
    Path(f"rank{rank}.pickle").write_bytes(pickle.dumps(found))
    distributed.barrier()
    distributed.destroy_process_group()
