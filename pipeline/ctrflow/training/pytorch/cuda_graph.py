"""A whole step as a CUDA graph, which the host launches with one call."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from ctrflow.embeddings.device import Device
from ctrflow.embeddings.packed import Inputs, Packed, Part
from ctrflow.errors import UserError

_WARM_UP_STEPS = 3


class GraphedStep:
    """Captures the first shape of batch that has warmed up. Any other takes an eager step."""

    def __init__(self, model: str, device: Device) -> None:
        self._model, self._device, self._seen = model, device, Counter[tuple[Part, ...]]()
        self._captured: tuple[Packed, Callable[[], None], Tensor] | None = None

    def run(self, step: Callable[[Inputs], Tensor], packed: Packed) -> Tensor:
        if self._captured is None:
            self._seen[packed.layout] += 1
            if self._seen[packed.layout] > _WARM_UP_STEPS:
                return self._capture(step, packed)
            with self._device.warming_up():
                return step(packed.inputs())
        static, replay, loss = self._captured
        if packed.layout != static.layout:
            return step(packed.inputs())
        static.buffer.copy_(packed.buffer)
        replay()
        return loss.clone()  # it is read many steps later

    def _capture(self, step: Callable[[Inputs], Tensor], packed: Packed) -> Tensor:
        static, losses = replace(packed, buffer=packed.buffer.clone()), []
        try:
            replay = self._device.capture(lambda: losses.append(step(static.inputs())))
        except RuntimeError as error:
            cause = str(error.__context__ or error).partition("\n")[0]  # ending it fails too
            raise UserError(
                f"The step of model {self._model} cannot be captured as a CUDA graph: {cause}\n"
                f"Remove models.{self._model}.cuda_graphs. A class of your own must neither read "
                "a tensor's values nor copy one from the CPU."
            ) from error
        self._captured = static, replay, losses[0]
        return losses[0].clone()
