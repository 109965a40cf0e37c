"""`report.html`: one page without scripts or outside files, so that it also shows inside MLflow."""

from ctrflow.evaluation.report.contents import Contents, Live
from ctrflow.evaluation.report.page import render

__all__ = ["Contents", "Live", "render"]
