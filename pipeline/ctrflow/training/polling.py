"""Asking the ranks for their flags a few times a second, since each question makes all wait."""

import time

from ctrflow.training.job import ProcessGroup

_SECONDS_BETWEEN, _MOST_CALLS_BETWEEN = 0.25, 32


class Poll:
    """Ranks' clocks differ, so they count calls, and agree on how many to let pass."""

    def __init__(self, group: ProcessGroup) -> None:
        self._group, self._gap, self._left, self._asked = group, 1, 1, time.perf_counter()

    def any(self, *flags: bool) -> list[bool]:
        """As the group's, but all false between two questions. So a flag has to stay up."""
        self._left -= 1
        if self._left and self._group.size > 1:
            return [False] * len(flags)
        is_overdue = time.perf_counter() - self._asked > _SECONDS_BETWEEN
        *answers, is_overdue = self._group.any(*flags, is_overdue)
        self._gap = (
            max(self._gap // 2, 1) if is_overdue else min(self._gap + 1, _MOST_CALLS_BETWEEN)
        )
        self._left, self._asked = self._gap, time.perf_counter()
        return answers
