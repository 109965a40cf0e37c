"""`report.html`: one page without scripts or outside files, so that it also shows inside MLflow."""

from ctrflow.evaluation.report.page import Contents, render

__all__ = ["Contents", "render"]
