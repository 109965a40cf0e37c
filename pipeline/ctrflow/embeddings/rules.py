"""The optimizers' constants, and the state that each keeps for a table's row."""

from ctrflow.models.settings import Optimizer

EPSILON = 1e-8
BETA1, BETA2 = 0.9, 0.999


def state_width(optimizer: Optimizer, width: int) -> int:
    return {"sgd": 0, "rowwise_adagrad": 1, "adagrad": width, "adam": 2 * width}[optimizer]
