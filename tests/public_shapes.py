"""Small generated logs with the columns of public sets, each with its right roles."""

import numpy as np
import pandas as pd

ROWS = 6000


class Draws:
    """Columns that add their effects to the odds of a click."""

    def __init__(self, seed=0, base=-1.5):
        self.random, self.logits = np.random.default_rng(seed), np.full(ROWS, base)

    def codes(self, size, *, skew=1.0, effect=0.0, ranked=False):
        shares = 1 / np.arange(1, size + 1) ** skew
        shares = shares if ranked else self.random.permutation(shares)
        codes = self.random.choice(size, ROWS, p=shares / shares.sum())
        self.logits += self.random.normal(0, effect, size)[codes]
        return codes

    def counts(self, mean, *, effect=0.0):
        counts = self.random.geometric(1 / (mean + 1), ROWS) - 1
        self.logits += effect * (np.log1p(counts) - np.log1p(counts).mean())
        return counts

    def flags(self, rate):
        return (self.random.random(ROWS) < rate).astype(int)

    def clicks(self):
        return self.flags(1 / (1 + np.exp(-self.logits)))

    def times(self):
        seconds = np.sort(self.random.integers(3 * 86_400, size=ROWS))
        return pd.Series(pd.Timestamp("2017-11-07") + pd.to_timedelta(seconds, "s"))

    def unix(self):
        return (self.times() - pd.Timestamp(0)) // pd.Timedelta("1s")

    def lists(self, size, separator, prefix=""):
        lists = (self.random.choice(size, own, replace=False) for own in self.counts(2) % 5 + 1)
        return [separator.join(f"{prefix}{item}" for item in own) for own in lists]


def talking_data():
    draw = Draws(base=-4.0)
    logs = {name: draw.codes(size) for name, size in (("ip", 3000), ("app", 200), ("os", 60))}
    times, installed = draw.times(), draw.clicks()
    logs |= {
        "channel": draw.codes(150),
        "attributed_time": (times + pd.Timedelta("5min")).where(installed == 1),
        "click_time": [f"{own:%Y-%m-%d} {own.hour}:{own:%M}" for own in times],
        "is_attributed": installed,
    }
    return logs, {
        "label": "is_attributed",
        "categorical": "ip app os channel",
        "time": "click_time",
    }


def attribution():
    draw = Draws()
    seconds = draw.unix() % 10**6  # from the logs' own start
    logs = {"timestamp": seconds, "uid": draw.codes(4000), "campaign": draw.codes(90) * 7919}
    click = draw.clicks()
    converted = draw.flags(0.05 + 0.1 * click)
    later = {"conversion_timestamp": logs["timestamp"] + 900, "conversion_id": draw.codes(999) + 1}
    later |= {"click_nb": draw.counts(2) + 1, "touches": draw.counts(3) + 1}
    logs |= {name: np.where(converted, own, -1) for name, own in later.items()}
    logs |= {"conversion": converted, "click": click, "cost": draw.random.random(ROWS) / 1000}
    logs |= {"time_since_last_click": draw.counts(9000) - 1, "cat1": draw.codes(9) * 104_729}
    return logs, {
        "label": "click",
        "tasks": "conversion",
        "dense": "cost time_since_last_click",
        "categorical": "uid campaign cat1",
        "time": "timestamp",
    }


def expedia():
    draw, position = Draws(), np.arange(ROWS) % 25 + 1
    draw.logits -= 0.6 * np.log(position) - 1
    click = draw.clicks()
    booked = click * draw.flags(0.5)
    logs = {
        "srch_id": np.arange(ROWS) // 25,
        "date_time": draw.times(),
        "prop_id": draw.codes(900),
        "prop_starrating": draw.random.binomial(5, 0.6, ROWS),
        "price_usd": [f"${own:,.2f}" for own in draw.random.lognormal(5, 1, ROWS)],
        "promotion_flag": draw.flags(0.2),
        "srch_adults_count": draw.counts(1) % 4 + 1,
        "srch_length_of_stay": draw.counts(2) + 1,
        "position": position,
        "click_bool": click,
        "gross_bookings_usd": np.where(booked, draw.random.lognormal(6, 1, ROWS), np.nan),
        "booking_bool": booked,
    }
    return logs, {
        "label": "click_bool",
        "tasks": "gross_bookings_usd booking_bool",
        "dense": "prop_starrating price_usd srch_adults_count srch_length_of_stay",
        "categorical": "prop_id promotion_flag",
        "position": "position",
        "time": "date_time",
    }


def tenrec():
    draw = Draws()
    logs = {"user_id": draw.codes(500), "item_id": draw.codes(800), "click": draw.clicks()}
    logs |= {name: draw.flags(0.03) for name in ("follow", "like", "share")}
    logs |= {"watching_times": draw.counts(1), "gender": draw.codes(3), "is_vip": draw.flags(0.3)}
    logs |= {"user_clicks_7d": draw.counts(5), "liked_before": draw.flags(0.1)}
    return logs, {
        "label": "click",
        "tasks": "follow like share watching_times",
        "dense": "user_clicks_7d",
        "categorical": "user_id item_id gender is_vip liked_before",
    }


def ipinyou():
    draw = Draws()
    logs = {
        "click": draw.clicks(),
        "bidid": [f"{own:x}" for own in draw.random.integers(2**62, size=ROWS)],
        "timestamp": draw.times().dt.strftime("%Y%m%d%H%M%S008"),
        "region": draw.codes(35) * 11,
        "adexchange": draw.codes(3),
        "slotprice": draw.counts(8) * 10,
        "payprice": draw.counts(70),
        "usertag": draw.lists(60, ",", "100"),
    }
    return logs, {
        "label": "click",
        "dense": "slotprice",
        "categorical": "region adexchange",
        "multi_valued": "usertag",
        "time": "timestamp",
    }


def retail_rocket():
    draw = Draws()
    event = draw.random.choice(["view", "addtocart", "transaction"], ROWS, p=[0.9, 0.07, 0.03])
    logs = {"timestamp": draw.unix() * 1000, "visitorid": draw.codes(2000), "event": event}
    orders = pd.Series(draw.codes(900) + 1).where(event == "transaction")
    logs |= {"itemid": draw.codes(900), "transactionid": orders}
    return logs, {"label": "event", "categorical": "visitorid itemid", "time": "timestamp"}


def amazon():
    draw = Draws()
    logs = {
        "overall": draw.codes(5) + 1.0,
        "reviewerID": [f"A{own:X}" for own in draw.codes(3000)],
        "asin": [f"B00{own:X}" for own in draw.codes(500)],
        "summary": draw.random.choice(["Five Stars", "Good", "It broke"], ROWS),
        "vote": draw.counts(1),
        "unixReviewTime": draw.unix(),
    }
    return logs, {"label": "overall", "categorical": "reviewerID asin", "time": "unixReviewTime"}


def anonymous():
    """No name helps."""
    draw = Draws()
    logs = {
        "f0": draw.codes(40),
        "f1": draw.codes(30, effect=0.7, ranked=True),  # its frequencies decay like a count's
        "f2": draw.codes(500, skew=0),
        "f3": draw.codes(7, skew=0, effect=0.7),
        "f4": draw.counts(1.5),
        "f5": draw.counts(40),
        "f6": draw.random.integers(60, size=ROWS),  # as even as a numbering
        "f7": draw.random.lognormal(8, 1, 300).astype(int)[draw.codes(300, effect=0.5)],
        "f8": draw.random.poisson(4, ROWS),
        "f9": draw.random.integers(2**31, size=300)[draw.codes(300)],
    }
    draw.logits += (logs["f6"] - 30) / 30
    logs["y"] = draw.clicks()
    return logs, {"label": "y", "categorical": "f0 f1 f2 f3 f9", "dense": "f4 f5 f6 f7 f8"}


def lists():
    draw = Draws()

    def numbers(rows, separator):
        return [separator.join(map(str, row)) for row in rows]

    logs = {"y": draw.clicks()}
    logs |= {f"a{at}": draw.lists(30, own) for at, own in enumerate(" ^#;/_")}
    logs |= {
        "words": [str(own.split()) for own in draw.lists(30, " ", "w")],
        "cover": numbers(draw.random.normal(size=(ROWS, 4)).round(2), "^"),
        "quantized": [str(row) for row in draw.random.integers(-99, 99, (ROWS, 6)).tolist()],
        "paid": numbers((np.arange(own + 1) * 2.5 + 0.99 for own in draw.counts(2)), "|"),
        "screen": draw.random.choice(["1920x1080", "800x600"], ROWS),
        "town": draw.random.choice(["New York", "New Delhi", "York", "San Jose"], ROWS),
        "place": [f"US>S{own % 5}>{own}" for own in draw.codes(60)],
        "fans": draw.random.choice(["[1,10)", "[10,100)", "[100,1k)", "0"], ROWS),
    }
    return logs, {
        "label": "y",
        "categorical": "screen town place fans",
        "multi_valued": "a0 a1 a2 a3 a4 a5 words",
        "vectors": "cover quantized",
    }


SHAPES = [talking_data, attribution, expedia, tenrec, ipinyou, retail_rocket, amazon]
SHAPES += [anonymous, lists]
