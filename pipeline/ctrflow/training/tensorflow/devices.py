"""Setting up TensorFlow's devices and threads, before its first operation."""

import os

import tensorflow as tf

from ctrflow.errors import UserError


def choose_device(setting: str, local_rank: int = 0, local_ranks: int = 1) -> str:
    """Leaves this process one GPU or none, and returns `cuda` or `cpu`."""
    gpus = [] if setting == "cpu" else tf.config.list_physical_devices("GPU")
    if setting == "cuda" and not gpus:
        raise UserError(
            "A model has device: cuda, but TensorFlow finds no GPU. On a machine that has one, run "
            "pip install 'tensorflow[and-cuda]'; or set device: auto."
        )
    if 0 < len(gpus) < local_ranks:
        raise UserError(
            f"{local_ranks} workers need a GPU each, and TensorFlow finds {len(gpus)}. Set the "
            f"model's workers: {len(gpus)}, or device: cpu."
        )
    own = gpus[local_rank : local_rank + 1]
    if own != tf.config.get_visible_devices("GPU"):
        try:
            tf.config.set_visible_devices(own, "GPU")
        except RuntimeError:  # horovodrun's ranks start TensorFlow before they know the model
            raise UserError(
                "Under horovodrun, device: cpu needs an empty CUDA_VISIBLE_DEVICES. Set that."
            ) from None
    return "cuda" if own else "cpu"


def share_cores() -> None:
    """TensorFlow does not read OMP_NUM_THREADS, through which ranks are given their share."""
    if threads := os.environ.get("OMP_NUM_THREADS"):
        os.environ.setdefault("TF_NUM_INTRAOP_THREADS", threads)
