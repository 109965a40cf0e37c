"""The sections that Airflow reads: when a DAG runs, and where and how its tasks do."""

import re
from importlib.util import find_spec
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from ctrflow.errors import quoted
from ctrflow.settings import Count, Section, Text, Texts, Url, added_field, as_list

USUAL_POOLS = ("cpu", "gpu", "tpu")
DEFAULT_POOL = "default"  # of the tasks that name none


def _as_cron(line: Any) -> Any:
    presets = r"@(hourly|daily|weekly|monthly|quarterly|yearly)"
    if not re.fullmatch(rf"{presets}|[\d*][\d*/,-]*( +[\w*/,#?-]+){{4}}", str(line).strip()):
        raise ValueError(
            f'{quoted(line)} is not a schedule. Write a cron line like "0 6 * * *", or '
            "{asset: NAME}."
        )
    if not line.startswith("@") and find_spec("croniter"):  # it comes with Airflow
        from croniter import croniter

        if not croniter.is_valid(line):
            raise ValueError(f'{quoted(line)} has a field out of range. Try "0 6 * * *".')
    return line


class OnAsset(Section):
    asset: Url = Field(
        description="The Airflow asset that starts a run: its URI if the text has `://`, and else "
        "its name."
    )
    external: bool = added_field(
        False,
        description="Set this if no DAG defines the asset, because its events come through "
        "Airflow's API.",
    )


Schedule = Annotated[
    Annotated[str, BeforeValidator(_as_cron), Tag("<cron>")] | Annotated[OnAsset, Tag("<asset>")],
    Discriminator(lambda raw: "<asset>" if isinstance(raw, dict | OnAsset) else "<cron>"),
]


class Pod(Section):
    """Of Airflow's environment, a pod gets only the two MLflow URIs, if they hold no credentials.

    Credentials come from `secrets` or the service account. A task's links appear when its pod ends.
    On a read-only file system, point `NUMBA_CACHE_DIR` at a writable folder, or each process
    compiles its kernels again.
    """

    image: Text = Field(min_length=1, description="An image that has the `ctrflow` command.")
    namespace: Text | None = Field(
        None, description="The pod's namespace, by default the connection's."
    )
    connection: Text = Field(
        "kubernetes_default", description="Airflow's connection to the cluster."
    )
    cpu: Text | None = Field(None, description="The pod's CPUs, as a Kubernetes quantity.")
    memory: Text | None = Field(None, description="The pod's memory, such as `64Gi`.")
    gpus_per_worker: int = Field(
        0, ge=0, description="How many `nvidia.com/gpu` each worker requests."
    )
    tpus: int = Field(0, ge=0, description="How many `google.com/tpu` the pod requests.")
    node_selector: dict[Text, Text] = Field({}, description="Labels that the node must have.")
    service_account: Text | None = Field(None, description="The pod's service account.")
    secrets: Texts = Field([], description="Secrets whose keys become environment variables.")
    template: Url | None = Field(
        None,
        description="A pod's YAML file for all other settings, such as tolerations and volumes. "
        "Its container is called `base`. Several workers need a large `/dev/shm`.",
    )
    start_timeout_seconds: Count = Field(1800, description="The longest wait for a node.")


class Pool(Section):
    """A pool without `python`, `queue` or `kubernetes` takes those of the pool `default`.

    Tasks that name no pool run as `default` says, in Airflow's `default_pool`.
    """

    slots: Count | None = Field(
        None,
        description="The slots that `ctrflow up` gives the pool. By default `cpu` has one for "
        "each core, `gpu` one for each GPU, and any other one.",
    )
    python: Url | None = Field(
        None, description="An interpreter that has ctrflow, if Airflow's does not."
    )
    queue: Text | None = Field(None, description="The executor's queue for the tasks.")
    gpus: Annotated[list[Text], BeforeValidator(as_list)] | None = Field(
        None,
        description="The GPUs that tasks may take: by default all, and none in the pools `cpu` "
        "and `tpu`. A task locks one for each worker through files in the temporary folder, sees "
        "only those, and waits if too few are free.",
    )
    kubernetes: Pod | None = Field(None, description="Run each task as a pod.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.kubernetes and (self.python or self.gpus is not None):
            raise ValueError("python and gpus have no effect beside kubernetes. Remove them.")
        return self

    @property
    def is_remote(self) -> bool:
        return bool(self.queue or self.kubernetes)


class AirflowConfig(Section):
    runs: Url | None = Field(
        None, description="The folder for run folders, by default `runs` in `CTRFLOW_HOME`."
    )
    shared_disk: bool = Field(
        False, description="Set this if the machines of remote pools mount the same local paths."
    )
    retries: int = Field(2, ge=0, description="How often a failed task is retried.")
    retry_delay_seconds: float = Field(60, ge=0, description="The wait before each retry.")
    timeout_hours: float | None = Field(
        None, gt=0, description="The longest time for one try of a task."
    )
