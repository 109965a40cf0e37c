"""A day's run continues the stored counters and histories, and reads no older day."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ctrflow
from past_support import DAY, NEWS, START, news_logs, past_columns, write_news_days
from support import SMALL, day, run_etl, write_config

PAST = NEWS["past"] | {"delay": "90m"}


def configure(name, past=PAST, **daily):
    data = NEWS | {"train": "logs/{date}.csv", "past": past}
    lenient = {"against_champion": False, "max_normalized_entropy": 9, "min_auc": 0}
    daily = {"train_days": 2, **daily}
    write_config(name=name, data=data, models={"m": SMALL}, daily=daily, promotion=lenient)


def on(newest, *settings):
    return [
        "config.yaml",
        f"--date={day(newest + 1)}",
        f"--out={newest}",
        *(f"--set={s}" for s in settings),
    ]


def assert_as_in_one_go(logs, newest):
    numbers = (logs["t"] - START) // DAY + 1
    logs[numbers < newest].to_csv("train.csv")
    logs[numbers == newest].to_csv("valid.csv")
    expected = run_etl(**NEWS | {"past": PAST}, valid="valid.csv").folder
    pd.testing.assert_frame_equal(past_columns(f"{newest}/etl"), past_columns(expected), atol=1e-6)


@pytest.mark.parametrize("incremental", [False, True])
def test_days_in_turn_equal_all_at_once(cli, incremental):
    write_news_days(logs := news_logs(7 * 24, 25))
    configure(
        f"turns_{incremental}",
        incremental=incremental,
        **{"rebuild_every_days": 2} if incremental else {},
    )
    for newest in (3, 4, 5):
        cli("run", *on(newest))
        assert "etl: up to date" in cli("etl", *on(newest))
        Path(f"logs/{day(newest - 2)}.csv").unlink()
    assert_as_in_one_go(logs, 5)

    # Late clicks have corrected a day that the stored state holds.
    logs.loc[((logs["t"] - START) // DAY == 4) & (logs["user"] < 3), "y"] = 1
    write_news_days(logs[logs["t"] >= START + 3 * DAY])
    cli("etl", *on(6))
    assert_as_in_one_go(logs, 6)

    # By default a refresh reads the days that the champion's snapshot lacks.
    cli("refresh", "config.yaml", f"--date={day(7)}", "--out=refreshed")
    rows = logs.tail(30)
    stale, fresh = (ctrflow.load_model(own).predict(rows) for own in ("5", "refreshed"))
    assert not np.allclose(stale, fresh, atol=1e-3)


def test_chosen_keys_stay_until_a_rebuild_is_asked_for(cli):
    write_news_days(news_logs(4 * 24, 25))
    configure("chosen", {"every": "1h"}, incremental=True)
    assert "etl: counters by item" in cli("run", *on(3))
    output = cli("run", *on(4))
    assert "warm start from version 1" in output
    assert "etl: counters by" not in output
    assert "counters by item" in cli("etl", *on(4, "daily.rebuild=true"), "--out=rebuilt")
