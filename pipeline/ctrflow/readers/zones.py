"""From `data.time` to what reads its column, with the zone's offsets from the system's database."""

from bisect import bisect_left
from datetime import datetime
from functools import cache
from zoneinfo import ZoneInfo

from ctrflow.config.times import TimeConfig
from ctrflow.transform.times import Time
from ctrflow.transform.zones import Zone

_YEAR_2100, _STEP = 4_102_444_800, 3 * 86_400  # no zone changes its offset twice in a step


def time_of(config: TimeConfig) -> Time:
    return Time(config.column, config.format, config.derived, zone_table(config.zone))


@cache
def zone_table(name: str) -> Zone | None:
    """The offsets from 1970 to 2100. UTC needs none."""
    if name == "UTC":
        return None
    clock = ZoneInfo(name)

    def offset(moment: int) -> int:
        since_utc = datetime.fromtimestamp(moment, clock).utcoffset()
        return int(since_utc.total_seconds()) if since_utc else 0

    changes: list[int] = []
    offsets = [offset(0)]
    for end in range(_STEP, _YEAR_2100, _STEP):
        if offset(end) != offsets[-1]:
            step = range(end - _STEP, end + 1)
            changes.append(step[bisect_left(step, True, key=lambda at: offset(at) != offsets[-1])])
            offsets.append(offset(end))
    return Zone(name, changes, offsets)
