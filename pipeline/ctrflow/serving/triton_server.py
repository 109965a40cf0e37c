"""A running Triton server, through its HTTP protocol."""

import json
import time
import urllib.error
import urllib.request
from typing import Any

from ctrflow.errors import StageError
from ctrflow.storage import Json

_SECONDS_BETWEEN_LOOKS = 0.2


class _RefusedError(StageError):
    """The server answered, with an error."""


class TritonServer:
    def __init__(self, address: str, timeout_seconds: float) -> None:
        self.address, self._timeout = address.rstrip("/"), timeout_seconds

    def version(self) -> str:
        return str(self._ask("", None)["version"])

    def is_ready(self, model: str, version: int) -> bool:
        return self._state(model, version).get("state") == "READY"

    def load(self, models: list[str], version: int) -> None:
        """Have the server read the models again. One that polls does so by itself."""
        for model in models:
            self._control(model, "load")
        deadline = time.monotonic() + self._timeout
        # Until its next poll, the server still reports the failure of an earlier attempt.
        seen_without_failure: set[str] = set()
        while waiting := [model for model in models if not self.is_ready(model, version)]:
            for model in waiting:
                if not (failure := self._failure(model, version)):
                    seen_without_failure.add(model)
                if (failure and model in seen_without_failure) or time.monotonic() > deadline:
                    raise StageError(
                        f"Triton at {self.address} did not load version {version} of {model}"
                        f"{': ' + failure if failure else ''}. It must read "
                        "promotion.repository, with --model-control-mode explicit or poll."
                    )
            time.sleep(_SECONDS_BETWEEN_LOOKS)

    def reload(self, model: str) -> None:
        self._control(model, "load")

    def unload(self, model: str) -> None:
        self._control(model, "unload")

    def infer(self, model: str, version: int, inputs: list[Json]) -> list[Json]:
        answer = self._ask(f"/models/{model}/versions/{version}/infer", {"inputs": inputs})
        outputs: list[Json] = answer["outputs"]
        return outputs

    def _control(self, model: str, action: str) -> None:
        try:
            self._ask(f"/repository/models/{model}/{action}", {})
        except _RefusedError as error:
            if "explicit model load / unload is not allowed" not in str(error):
                raise

    def _failure(self, model: str, version: int) -> str | None:
        state = self._state(model, version)
        has_failed = state.get("state") == "UNAVAILABLE" and state.get("reason") != "unloaded"
        return state.get("reason") if has_failed else None

    def _state(self, model: str, version: int) -> Json:
        entries: list[Json] = self._ask("/repository/index", {})
        own = (e for e in entries if (e["name"], e.get("version")) == (model, str(version)))
        return next(own, {})

    def _ask(self, route: str, content: Json | None) -> Any:
        body = None if content is None else json.dumps(content).encode()
        request = urllib.request.Request(f"{self.address}/v2{route}", body)
        try:
            with urllib.request.urlopen(request, timeout=self._timeout) as response:
                return json.loads(response.read() or b"{}")
        except urllib.error.HTTPError as error:
            reason = error.read().decode(errors="replace").removeprefix('{"error":"')
            reason = reason.removesuffix('"}').partition("\\n")[0][:600]
            raise _RefusedError(f"Triton at {self.address} refused {route}: {reason}") from None
        except Exception as error:  # sockets, HTTP and JSON share no other base
            raise StageError(
                f"Triton at {self.address} does not answer: {error}. Check that it is up, and "
                "that promotion.triton is its HTTP address."
            ) from None
