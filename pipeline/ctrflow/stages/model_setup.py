"""What the models need from this machine, checked before any heavy work."""

from ctrflow import progress
from ctrflow.config import Config
from ctrflow.config.model_checks import sharding_problems
from ctrflow.errors import UserError
from ctrflow.training.pytorch.start import ranks_for, require_torchrec


def inspect_architectures(config: Config) -> dict[str, str]:
    """A digest of the code of each model whose architecture is the user's own."""
    own = {name: model for name, model in config.models.items() if model.is_plugin}
    if not own:
        return {}
    from ctrflow.models.plugins import check_plugin

    return {name: check_plugin(model.architecture, model.options) for name, model in own.items()}


def check_workers(config: Config, names: list[str]) -> None:
    """For the models that this command trains."""
    for name in names:
        model, key = config.models[name], f"models.{name}"
        if (ranks := ranks_for(model)) == 1:
            continue
        if model.workers not in (1, ranks):
            progress.warn(f"{key}.workers has no effect: torchrun started {ranks} ranks.")
        for problem in sharding_problems(key, model, config.tables):
            raise UserError(problem)
        if config.tables:
            require_torchrec(name)
