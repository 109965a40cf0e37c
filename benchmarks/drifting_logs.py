"""Logs with a time, for the benchmark of counters: one real set, and two generated kinds."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from benchmarks.harness import Bench

_HOUR, _DAY = 3600, 86_400
_START = 20_000 * _DAY


@dataclass(frozen=True)
class TimedLogs:
    rows: pd.DataFrame  # with the columns `label` and `seconds`
    cuts: tuple[float, float]  # where validation and test begin
    dense: list[str]
    categorical: list[str]
    item: str


def kuairand(bench: Bench) -> TimedLogs:
    folder = bench.data / "kuairand"
    of_users = [
        "user_active_degree",
        "follow_user_num_range",
        "fans_user_num_range",
        "register_days_range",
    ]
    of_videos = ["author_id", "video_type", "upload_type", "music_id", "tag"]
    rows = pd.read_parquet(folder / "logs")
    for file, key, names in (("users", "user_id", of_users), ("videos", "video_id", of_videos)):
        rows = rows.merge(pd.read_csv(folder / f"{file}.csv")[[key, *names]], "left", key)
    rows = rows.assign(label=rows["is_click"], seconds=rows["time_ms"] / 1000)
    valid, test = (pd.Timestamp(day, tz="UTC").timestamp() for day in ("2022-05-05", "2022-05-07"))
    columns = ["user_id", "video_id", "tab", *of_users, *of_videos]
    return TimedLogs(rows, (valid, test), ["duration_ms"], columns, "video_id")


def news(bench: Bench) -> TimedLogs:
    """Ten days. An article is shown for hours, its appeal fades, and readers have their topics."""
    random, count = np.random.default_rng(0), bench.scaled(200_000, 5000)
    seconds = np.sort(random.uniform(0, 10 * _DAY, count))
    gap = 900  # between two articles
    article = np.maximum(seconds - random.exponential(6 * _HOUR, count), 0).astype(int) // gap
    articles, hours = article.max() + 1, (seconds - article * gap) / _HOUR
    user = random.zipf(1.15, count) % 20_000
    topic, slot = random.integers(15, size=articles)[article], random.integers(6, size=count)
    logit = random.normal(0, 0.9, articles)[article] - 0.5 * np.log1p(hours) - 0.2 * slot
    logit += random.normal(0, 0.5, 20_000)[user] + random.normal(0, 0.6, (20_000, 15))[user, topic]
    logit += (
        random.normal(0, 0.3, 15)[topic]
        + np.cumsum(random.normal(0, 0.1, 10))[(seconds // _DAY).astype(int)]
    )
    columns = {"user": user, "article": article, "topic": topic, "slot": slot}
    return TimedLogs(
        _clicked(columns, seconds, logit - 1.7), _last_days(10), [], [*columns], "article"
    )


def hotels(bench: Bench) -> TimedLogs:
    """Ten days with few clicks, in which most users and hotels are rare."""
    random, count = np.random.default_rng(1), bench.scaled(200_000, 5000)
    searches = count // 20 + 1
    search = np.arange(count) // 20
    seconds = np.sort(random.uniform(0, 10 * _DAY, searches))[search]
    user, city = random.integers(2 * searches, size=searches), random.zipf(1.2, searches) % 2000
    user, city = user[search], city[search]
    hotel, position = city * 80 + random.integers(80, size=count), np.arange(count) % 20
    level = random.normal(0, 0.4, 2000)[city]
    price = np.exp(
        4.5 + level + random.normal(0, 0.4, 160_000)[hotel] + random.normal(0, 0.1, count)
    )
    stars, device = (
        random.integers(5, size=160_000)[hotel],
        random.integers(3, size=searches)[search],
    )
    logit = -0.8 * np.log1p(position) - 0.9 * (np.log(price) - 4.5 - level) + 0.15 * stars
    logit += random.normal(0, 0.6, 160_000)[hotel] + 0.2 * (device == 1) * (position < 3)
    ids = {"user": user, "city": city, "hotel": hotel, "stars": stars, "device": device}
    rows = _clicked(ids | {"price": price, "position": position}, seconds, logit - 2.3)
    return TimedLogs(rows, _last_days(10), ["price", "position"], [*ids], "hotel")


def _clicked(
    columns: dict[str, np.ndarray], seconds: np.ndarray, logit: np.ndarray
) -> pd.DataFrame:
    label = np.random.default_rng(2).logistic(size=len(logit)) < logit
    return pd.DataFrame(columns | {"seconds": _START + seconds.round(), "label": label})


def _last_days(days: int) -> tuple[float, float]:
    return _START + (days - 3) * _DAY, _START + (days - 2) * _DAY
