"""Grouped metrics understate a model that follows each group's own past.

A click raises the scores of its group's later rows, and never its own. So within a group that spans
several periods, the higher scores tend to follow the clicks, and not to fall on them.
"""

from ctrflow.transform.past import Past


def follows_groups(past: Past | None, group_by: str | None) -> bool:
    return past is not None and group_by in past.key_columns


def caveat(group_by: str | None) -> str:
    return (
        f"Its counters or histories of {group_by} change within these rows, which lowers AUC, NDCG "
        f"and MRR by {group_by} even for a better model. Group by a request or session instead."
    )
