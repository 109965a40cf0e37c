"""Logs in which one kind of input alone carries the signal. `p` is the true chance of `y`."""

import numpy as np
import pandas as pd

ITEMS = 60


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


def clicked(random, logits, **columns):
    p = sigmoid(logits)
    return pd.DataFrame({"y": (random.random(len(p)) < p).astype(int), "p": p, **columns})


TASKS = {
    "categorical": ["user", "item"],
    "tasks": {
        "like": "liked",
        "buy": {"column": "bought", "given": "label"},
        "watch": {"column": "ms", "task": "regression"},
    },
}


def outcomes(rows, seed=0):
    """Each outcome has effects of its own. `liked` is missing where it is likelier."""
    random, world = np.random.default_rng(seed), np.random.default_rng(1)
    users, items = random.integers(ITEMS, size=(2, rows))

    def effects(size):
        return world.normal(0, size, ITEMS)[users] + world.normal(0, size, ITEMS)[items]

    logs = clicked(random, effects(0.7) - 1, user=users, item=items)
    like, buy, mean = sigmoid(effects(0.8) - 2), sigmoid(effects(0.8) - 1), np.exp(9 + effects(0.5))
    is_known = random.random(rows) > 0.5 * (like > 0.1)
    return logs.assign(
        liked=np.where(is_known, random.random(rows) < like, np.nan),
        bought=logs["y"] * (random.random(rows) < buy),
        ms=(mean * random.lognormal(-0.5, 1, rows) / 0.8 * (random.random(rows) < 0.8)).round(),
        p_like=like,
        p_buy=logs["p"] * buy,
        p_watch=mean,
    )


SEQUENCES = {"categorical": ["item"], "sequences": {"recent": {"of": "item", "length": 8}}}


def sequences(rows, rule, seed=0):
    """Lists of up to 12 items, of which the newest 8 count.

    `last`: the target's genre follows that of the newest item. `seen`: the list has the target.
    `similar`: it has an item of the target's genre.
    """
    random, genres = np.random.default_rng(seed), 4 if rule == "last" else 10
    lists = [random.integers(ITEMS, size=size) for size in random.integers(13, size=rows)]
    items = random.integers(ITEMS, size=rows)
    if rule == "seen":
        items = [
            random.choice(own) if len(own) and random.random() < 0.4 else item
            for own, item in zip(lists, items, strict=True)
        ]
    fits = {
        "last": lambda own, item: len(own) and (own[-1] + 1) % genres == item % genres,
        "seen": lambda own, item: item in own[-8:],
        "similar": lambda own, item: item % genres in own[-8:] % genres,
    }[rule]
    logits = np.array([3.0 * fits(*pair) for pair in zip(lists, items, strict=True)]) - 2
    return clicked(random, logits, item=items, recent=["|".join(map(str, own)) for own in lists])


VECTORS = {
    "categorical": ["user", "item"],
    "vectors": ["cover"],
    "joins": [{"path": "items.parquet", "key": "item", "take": ["cover"]}],
}


def covers(length=24):
    """Of 3,000 items, far from the origin and tiny, as a model's embeddings may be."""
    latent = np.random.default_rng(2).normal(size=(3000, length))
    table = {"item": range(3000), "cover": list((0.3 + latent / 100).astype(np.float32))}
    return pd.DataFrame(table), latent


def by_cover(rows, items, seed=0, length=24):
    """An item's appeal is a direction in its vector, and a user's taste is one of two others."""
    random, latent = np.random.default_rng(seed), covers(length)[1]
    users, items = random.integers(20, size=rows), random.choice(items, rows)
    directions = np.random.default_rng(3).normal(size=(3, length)) / length**0.5
    logits = (latent[items] * (directions[0] + directions[1 + users % 2])).sum(1)
    return clicked(random, logits, user=users, item=items)


POSITION = {"categorical": ["item"], "position": "slot"}


def ranked(rows, seed=0):
    """The old ranker's order has nothing to do with merit, and it varies a little."""
    random, world = np.random.default_rng(seed), np.random.default_rng(4)
    merit, favour = world.normal(0, 0.6, ITEMS), world.uniform(0, 9, ITEMS)
    items = random.integers(ITEMS, size=rows)
    slots = (favour[items] + random.normal(0, 1.5, rows)).round().clip(0, 9).astype(int)
    logits = merit[items] + 1 - 1.3 * np.log1p(slots)
    return clicked(random, logits, item=items, slot=slots, merit=merit[items])


LISTS = {
    "train": "train.parquet",
    "label": "y",
    "dense": ["price"],
    "categorical": ["user", "item"],
    "multi_valued": {"tags": "|"},
    "sequences": {"recent": {"of": "item", "length": 8}, "friends": {"of": "user"}},
    "vectors": ["query", "cover"],
    "joins": VECTORS["joins"],
}
ALL_FOUR = LISTS | {"tasks": TASKS["tasks"], "position": "slot", "weight": "w"}
INPUTS = ["price", "user", "item", "tags", "recent", "friends", "query"]


def all_four(rows, seed=0):
    """Writes the side table, which lacks some items. Some lists are empty, and vectors missing."""
    covers(6)[0][:50].to_parquet("items.parquet")
    random, logs = np.random.default_rng(seed), outcomes(rows, seed)

    def lists(longest, values):
        sizes = random.integers(longest + 1, size=rows)
        return ["|".join(map(str, random.integers(values, size=size))) for size in sizes]

    return logs.assign(
        price=random.lognormal(2, 1, rows).round(2),
        tags=lists(3, 5),
        recent=lists(12, ITEMS + 5),
        friends=lists(2, ITEMS),
        query=[own if own[0] < 1.5 else None for own in random.normal(size=(rows, 6)).round(3)],
        slot=random.integers(4, size=rows) + (1 - logs["y"]) * random.integers(2, size=rows),
        w=random.choice([0.5, 1, 2], rows),
    )


def as_request(logs):
    """As Triton takes them: ids as text, and a missing vector as NaN throughout."""
    vectors = [[np.nan] * 6 if own is None else own.tolist() for own in logs["query"]]
    return logs[INPUTS].astype({"user": str, "item": str}).assign(query=vectors)
