"""The layers' optimizers with their rate on the device, where a CUDA graph can read it.

torch's Adagrad cannot be captured. The state has torch's names, so checkpoints suit both.
"""

from typing import Any

import torch
from torch import Tensor

from ctrflow.embeddings.rules import BETA1, BETA2, EPSILON
from ctrflow.models.settings import Optimizer


class DeviceOptimizer(torch.optim.Optimizer):
    def __init__(self, groups: list[dict[str, Any]], rule: Optimizer, rate: Tensor) -> None:
        super().__init__(groups, {"capturable": True})  # so loaded step counts go to the device
        self._rule, self._rate = rule, rate

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            if parameters := [own for own in group["params"] if own.grad is not None]:
                moves = self._directions(parameters, [own.grad for own in parameters])
                moves = torch._foreach_mul(moves, self._rate)
                torch._foreach_add_(parameters, moves, alpha=-group["rate_factor"])

    def _directions(self, parameters: list[Tensor], gradients: list[Tensor]) -> Any:
        if self._rule == "sgd":
            return gradients
        if self._rule != "adam":
            _, sums = self._counted(parameters, "sum")
            torch._foreach_addcmul_(sums, gradients, gradients)
            return _over_roots(gradients, sums)
        steps, first, second = self._counted(parameters, "exp_avg", "exp_avg_sq")
        torch._foreach_lerp_(first, gradients, 1 - BETA1)
        torch._foreach_mul_(second, BETA2)
        torch._foreach_addcmul_(second, gradients, gradients, 1 - BETA2)
        return _over_roots(_unbiased(first, BETA1, steps), _unbiased(second, BETA2, steps))

    def _counted(self, parameters: list[Tensor], *keys: str) -> list[list[Tensor]]:
        """The step counts, with this step, and then the state under each key."""
        for own in parameters:
            if not self.state[own]:
                self.state[own] = {key: torch.zeros_like(own) for key in keys}
                self.state[own]["step"] = own.new_zeros(())
        found = [[self.state[own][key] for own in parameters] for key in ("step", *keys)]
        torch._foreach_add_(found[0], 1)
        return found


def _over_roots(values: Any, squares: Any) -> Any:
    deviations = torch._foreach_sqrt(squares)
    torch._foreach_add_(deviations, EPSILON)
    return torch._foreach_div(values, deviations)


def _unbiased(averages: list[Tensor], decay: float, steps: list[Tensor]) -> Any:
    shares = (1 - decay ** torch.stack(steps).double()).float()
    return torch._foreach_div(averages, shares.unbind())
