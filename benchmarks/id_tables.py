"""Two generated tables without a time, whose labels follow from combinations of ids that repeat."""

import numpy as np
import pandas as pd

from benchmarks.data_sets import DataSet
from benchmarks.harness import Bench


def requests(bench: Bench) -> DataSet:
    """Staff ask for resources. Few are refused, mostly by the habits of a team with a resource."""
    random, count = np.random.default_rng(0), bench.scaled(36_000, 4000)
    staff = pd.DataFrame({"manager": _skewed(random, 4000, 9000, 0.5)})
    staff["department"] = _skewed(random, 450, 4000, 0.8)[staff["manager"]]
    staff["unit"] = _skewed(random, 170, 450, 0.8)[staff["department"]]
    staff["division"] = _skewed(random, 100, 170, 1.5)[staff["unit"]]
    staff["title"] = (staff["department"] % 20 * 15 + _skewed(random, 40, 9000, 1.3)) % 340
    staff["family"] = _skewed(random, 67, 340, 1.0)[staff["title"]]
    staff["duties"] = staff["title"] * 30 + _skewed(random, 30, 9000, 1.2)
    staff["site"] = random.integers(12, size=9000)
    rows = staff.iloc[_skewed(random, 9000, count, 0.55)].reset_index(drop=True)
    usual = random.integers(7500, size=(450, 60))[rows["department"], _skewed(random, 60, count, 1)]
    is_usual = random.random(count) < 0.5
    rows["resource"] = np.where(is_usual, usual, _skewed(random, 7500, count, 0.95))
    logit = 0.7 * ~is_usual - 7.2
    for key, deviation in {
        ("resource",): 0.8,
        ("manager",): 0.8,
        ("family",): 0.5,
        ("resource", "department"): 1.8,
        ("resource", "unit", "family"): 1.2,
        ("manager", "duties"): 1.8,
        ("department", "title"): 1.0,
    }.items():
        groups = rows.groupby(list(key)).ngroup().to_numpy()
        logit += random.laplace(0, deviation * 0.85, groups.max() + 1)[groups]
    return _split(rows.assign(label=random.logistic(size=count) < logit), random)


def apps(bench: Bench) -> DataSet:
    """People open their own few apps again and again. Each use has two random apps beside it."""
    random, uses = np.random.default_rng(1), bench.scaled(96_000, 2000)
    user = _skewed(random, 950, uses, 0.7)
    own = _skewed(random, 4000, 950 * 150, 0.9).reshape(950, 150)
    weekday, country = random.integers(7, size=uses), _skewed(random, 80, 950, 1.5)[user]
    context = pd.DataFrame(
        {
            "user": user,
            "daytime": _skewed(random, 7, uses, 0.5),
            "weekday": weekday,
            "weekend": weekday // 5,
            "place": _skewed(random, 3, uses, 2),
            "weather": _skewed(random, 9, uses, 1.5),
            "country": country,
            "city": country * 3 + (user + _skewed(random, 3, uses, 2.5)) % 3,
            "app": own[user, _skewed(random, 150, uses, 1.1)],
        }
    )
    others = (context.assign(app=random.integers(4000, size=uses), label=False) for _ in range(2))
    rows = pd.concat([context.assign(label=True), *others], ignore_index=True)
    return _split(rows.assign(paid=(random.random(4000) < 0.1)[rows["app"]]), random)


def _skewed(random: np.random.Generator, values: int, count: int, power: float) -> np.ndarray:
    shares = np.arange(1.0, values + 1) ** -power
    return random.choice(values, count, p=shares / shares.sum())


def _split(rows: pd.DataFrame, random: np.random.Generator) -> DataSet:
    rows = rows.iloc[random.permutation(len(rows))]
    test = len(rows) // 4
    return DataSet(rows[test:], rows[:test], [], [name for name in rows if name != "label"])
