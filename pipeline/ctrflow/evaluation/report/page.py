"""From a model's results to its page."""

from functools import cache
from typing import TYPE_CHECKING

from ctrflow.evaluation.report import charts, plots
from ctrflow.evaluation.report.answers import answers
from ctrflow.evaluation.report.contents import Contents
from ctrflow.evaluation.report.verdict import verdict
from ctrflow.evaluation.weak_spots import weak_spots
from ctrflow.schema.tasks.spec import TaskSpec

if TYPE_CHECKING:
    from jinja2 import Environment


def render(contents: Contents) -> str:
    task, promotion, valid = contents.task, contents.promotion, contents.valid
    comparison = promotion["comparison"] if promotion else None
    # With a position, the gate's curves are of other scores than these plots.
    is_comparable = comparison and not contents.spec.features.position
    champion_curves = comparison["champion_curves"] if comparison and is_comparable else {}
    return (
        templates()
        .get_template("report.html.jinja")
        .render(
            **vars(contents),
            valid=valid,
            slices=contents.slices,
            is_binary=task.is_binary,
            follows_groups=contents.follows_groups,
            columns=task.metric_titles,
            compared_columns=compared_columns(task, contents.group_by),
            slice_columns=slice_columns(task, contents.group_by),
            verdict=verdict(contents),
            answers=answers(contents),
            weak_spots=weak_spots(task, valid, contents.slices),
            checks=contents.decision["checks"] if contents.decision else [],
            comparison=comparison,
            bars=plots.importance_bars(contents),
            quality=plots.quality_charts(
                contents.model, contents.curves["valid"], valid, champion_curves
            ),
            learning=plots.learning_charts(contents.history, task),
            tasks=[(own, plots.task_charts(contents, own.name)) for own in contents.spec.tasks[1:]],
            position=plots.position_charts(contents),
            frame=charts,
        )
    )


@cache
def templates() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined  # a trainer's Python may lack it

    environment = Environment(
        loader=PackageLoader("ctrflow.evaluation.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": lambda value: "n/a" if value is None else f"{value:,.4f}",
        "percent": lambda value: "" if value is None else f"{value:.1%}",
        "whole": lambda value: "" if value is None else f"{value:,.0f}",
    }
    return environment


def compared_columns(task: TaskSpec, group_by: str | None) -> dict[str, str]:
    if not (group_by and task.is_binary):
        return task.metric_titles
    grouped = {"grouped_auc": f"AUC by {group_by}", "ndcg": "NDCG", "mrr": "MRR"}
    return {"auc": "AUC"} | grouped | task.metric_titles


def slice_columns(task: TaskSpec, group_by: str | None) -> dict[str, str]:
    return {
        k: own for k, own in compared_columns(task, group_by).items() if k not in ("ndcg", "mrr")
    }
