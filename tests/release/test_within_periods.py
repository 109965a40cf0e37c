"""Counters by the user lower the AUC by user, and the gate sees through that."""

from html import unescape
from pathlib import Path

import numpy as np
import pandas as pd

import ctrflow
from past_support import HOUR, START
from support import SMALL, write_config


def visits(first, users):
    """Each user comes for four hours, and sees two items in each."""
    random = np.random.default_rng(first)
    user, step = np.divmod(np.arange(users * 8), 8)
    item = random.integers(20, size=len(user))
    logit = 1.5 * random.normal(size=users)[user] + np.linspace(-1, 1, 20)[item]
    seconds = START + (first // 100 + step // 2) * HOUR + step
    label = (random.logistic(size=len(user)) < logit).astype(int)
    return pd.DataFrame({"user": first + user, "item": item, "t": seconds, "y": label})


def test_user_counters_pass_the_gate_unless_the_model_ranks_a_periods_rows_worse():
    (logs := visits(0, 1500)).to_csv("train.csv", index=False)
    visits(2000, 1000).to_csv("valid.csv", index=False)
    data = {"train": "train.csv", "valid": "valid.csv", "label": "y"}
    data |= {"categorical": ["user", "item"]}
    data |= {"time": {"column": "t", "format": "unix", "features": []}}
    config = write_config(
        name="periods",
        data=data,
        models={"m": SMALL | {"epochs": 4}},
        evaluation={"group_by": "user"},
        etl={"min_count": 20},
        promotion={"auc_tolerance": 0.05},
    )
    assert ctrflow.run(config, "plain").outcome == "promoted"
    counted = {"data.past": {"every": "1h", "counters": ["user"]}, "promotion.to": "none"}
    assert ctrflow.run(config, "counted", counted).outcome == "passed"
    page = unescape(Path("counted/evaluate/m/report.html").read_text())
    assert "A group's own past lowers that, and within each period it is" in page
    assert "AUC by user favours models that use each group's own past less." in page

    histories = {"clicked": {"of": "item", "by": "user", "length": 4}}
    ctrflow.run(config, "listed", counted | {"data.past": {"every": "1h", "histories": histories}})
    for run, warns in (("plain", False), ("counted", True), ("listed", True)):
        page = Path(f"{run}/evaluate/m/report.html").read_text()
        assert ("A click raises the counters or enters the histories" in page) == warns

    logs.assign(item=np.roll(logs["item"], 1)).to_csv("train.csv", index=False)
    reasons = ctrflow.run(config, "blind", counted).reasons
    assert any("within each period" in reason for reason in reasons)
