"""A parameter-server cluster's addresses, and this process's task, as `TF_CONFIG` gives them."""

import os
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from ctrflow.errors import UserError

Role = Literal["chief", "ps", "worker"]
_Addresses = Annotated[list[Annotated[str, Field(pattern=r"^.+:\d{1,5}$")]], Field(min_length=1)]
_EXAMPLE = (
    '{"cluster": {"chief": ["a:2222"], "ps": ["b:2222"], "worker": ["c:2222"]}, '
    '"task": {"type": "chief", "index": 0}}'
)


class ClusterTask(BaseModel):
    type: Role
    index: int = Field(0, ge=0)


class Cluster(BaseModel):
    cluster: dict[Role, _Addresses]
    task: ClusterTask

    @model_validator(mode="after")
    def _check_roles(self) -> Self:
        if len(self.cluster) < 3 or len(self.cluster["chief"]) > 1:
            raise ValueError("the cluster needs one chief, a ps and a worker")
        if self.task.index >= len(self.cluster[self.task.type]):
            raise ValueError(f"the cluster has no {self.task.type} {self.task.index}")
        return self

    @classmethod
    def from_environment(cls) -> "Cluster | None":
        if not (text := os.environ.get("TF_CONFIG")):
            return None
        try:
            return cls.model_validate_json(text)
        except ValidationError as error:
            problem = error.errors()[0]
            place = "".join(f".{part}" for part in problem["loc"])
            raise UserError(
                f"TF_CONFIG{place}: {problem['msg'].removeprefix('Value error, ')}. Unset it for a "
                f"local cluster, or write it like:\n  {_EXAMPLE}"
            ) from None

    @property
    def address(self) -> str:
        return self.cluster[self.task.type][self.task.index]


def local_tasks(servers: int, workers: int) -> list[ClusterTask]:
    """By rank."""
    counts: dict[Role, int] = {"chief": 1, "ps": servers, "worker": workers}
    return [
        ClusterTask(type=role, index=at) for role, count in counts.items() for at in range(count)
    ]
