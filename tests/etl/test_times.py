"""Spellings, units and zones of times, in the ETL and in a request, against pandas."""

import json
import random
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import ctrflow
from ctrflow.config import load_config
from ctrflow.errors import UserError
from ctrflow.onboarding.times import guess_time
from ctrflow.readers.times import parse_times
from ctrflow.readers.zones import zone_table
from ctrflow.transform.request import RequestTransform
from ctrflow.transform.spec import TransformError
from ctrflow.transform.times import Time
from past_support import DAY, NEWS, PlainPast, measures, news_logs
from support import SMALL, etl_config, etl_error, run_etl, write_config

NEW_YORK = "America/New_York"
MOMENTS = pd.to_datetime(
    np.random.default_rng(1).integers(10**9 // 60, 2 * 10**9 // 60, 200) * 60, unit="s", utc=True
)
SECONDS = np.array([int(moment.timestamp()) for moment in MOMENTS])
NAIVE = [
    *("%Y/%m/%d %H:%M", "%Y-%m-%d %-H:%M", "%Y.%-m.%-d %H:%M:%S", "%Y%m%dT%H%M%S"),
    *("%d %b %Y %H:%M", "%-d-%b-%y %H:%M", "%d%b%Y:%H:%M:%S", "%a %b %e %H:%M:%S %Y"),
    *("%b %-d, %Y %-I:%M %p", "%A, %B %d, %Y at %I:%M:%S%p", "%Y-%m-%d %H:%M:%S.000000000"),
]
ZONED = [
    *("%a, %d %b %Y %H:%M:%S %z", "%a, %d %b %Y %H:%M:%S %Z", "[%d/%b/%Y:%H:%M:%S %z]"),
    *("%Y-%m-%d %H:%M:%S.000000000 %z", "%Y-%m-%dT%H:%M%z", "%a %b %d %H:%M:%S %z %Y"),
    "%a %b %d %Y %H:%M:%S GMT%z (Pacific Time)",
]


def spelled(pattern, zone="UTC"):
    return [moment.to_pydatetime().strftime(pattern) for moment in MOMENTS.tz_convert(zone)]


def write(values, path="train.csv"):
    pd.DataFrame({"y": 1, "t": values}).to_csv(path, index=False)


def decoded(encoded, column):
    values = [None, None, "unknown", *encoded.vocabulary(column)]
    return [values[cell] for cell in encoded.rows("valid")[column]]


def served(encoded, texts):
    transform = RequestTransform(Path(encoded.folder) / "transform")
    return transform({"t": [text.encode() for text in texts]})


def assert_calendar(encoded, local):
    assert decoded(encoded, "t_hour") == list(map(str, local.hour))
    assert decoded(encoded, "t_weekday") == list(map(str, local.day_of_week))


def test_the_usual_spellings_in_bulk_and_one_by_one():
    cases = [spelled(own) for own in (*NAIVE, "%Y-%m-%d %H:%M:%S.%f UTC")]
    cases += [spelled(own, "America/Los_Angeles") for own in ZONED]
    for texts in (*cases, [cases[at % len(cases)][at] for at in range(len(SECONDS))]):
        assert parse_times(pa.array(texts), Time("t", "iso")).tolist() == SECONDS.tolist()
        assert Time("t", "iso").parse(texts).tolist() == SECONDS.tolist()
        assert guess_time("x", texts).format == "iso"


@pytest.mark.parametrize(
    "pattern", ["iso", "unix", "%d/%m/%Y %H:%M", "%y%m%d%H", "%Y-%d-%m %H:%M", "%b %d %y %I:%M %p"]
)
def test_bulk_agrees_with_the_plain_version_on_damaged_times(pattern):
    draw = random.Random(0)
    time = Time("t", pattern, zone=zone_table(NEW_YORK), day_first=True)
    usual = [*NAIVE, *ZONED, "%d/%m/%Y %H:%M", "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%SZ"]
    for spelling in [pattern] * 3 if "%" in pattern else usual:
        texts = spelled(spelling, NEW_YORK)
        for row in range(1, len(texts)):
            at = draw.randrange(len(texts[row]))
            letter = draw.choice([*"00112233456789 :-+.Zé", ""])
            texts[row] = (texts[row][:at] + letter + texts[row][at + 1 :]).strip()
        # Beyond 2255, a float no longer holds every microsecond.
        np.testing.assert_allclose(parse_times(pa.array(texts), time), time.parse(texts), 1e-15)


@pytest.mark.parametrize("name", [NEW_YORK, "Australia/Lord_Howe", "America/Sao_Paulo"])
def test_a_zone_agrees_with_the_database_around_each_change(name):
    zone, clock = zone_table(name), ZoneInfo(name)
    moments = (np.array(zone.changes)[:, None] + [-3600, -1, 0, 1799, 3600]).ravel()
    local = [datetime.fromtimestamp(own, clock).replace(tzinfo=None) for own in moments.tolist()]
    assert pd.to_datetime(zone.local(moments), unit="s").tolist() == local
    written = pd.DatetimeIndex(local) + pd.Timedelta("20min")  # some are skipped, some repeated
    assert Time("t", "iso", zone=zone).parse(list(map(str, written))).tolist() == [
        own.to_pydatetime().replace(tzinfo=clock).timestamp() for own in written
    ]


@pytest.mark.parametrize(
    ("pattern", "values"),
    [
        ("iso", spelled("%d %b %Y %H:%M", NEW_YORK)),
        ("iso", spelled("%Y-%m-%d %H:%M:%S UTC")),
        ("iso", MOMENTS.tz_convert("Asia/Tokyo")),
        ("unix_ms", MOMENTS),
        ("%Y-%d-%m %H:%M:%S", MOMENTS.tz_convert(NEW_YORK).tz_localize(None)),
        ("%Y%m%d %H%M%SZ", spelled("%Y%m%d %H%M%SZ")),
        ("unix_us", SECONDS * 10**6),
        ("unix_ns", SECONDS * 10**9),
        ("unix_ns", SECONDS * 1e9),
    ],
)
def test_hour_and_weekday_are_the_zones(pattern, values):
    pd.DataFrame({"y": 1, "t": values}).to_parquet("train.csv")
    time = {"column": "t", "format": pattern, "zone": NEW_YORK}
    assert_calendar(run_etl(time=time, valid="train.csv"), MOMENTS.tz_convert(NEW_YORK))


def test_a_transform_without_a_zone_has_no_new_keys():
    write(spelled("%Y-%m-%d"))
    saved = json.loads((run_etl(time="t").folder / "transform/transform.json").read_text())
    assert set(saved["time"]) == {"column", "format", "features"}


def test_a_date_that_reads_two_ways_names_both():
    texts = ["03/04/2026 05:00", "03/05/2026 06:00"]
    write(texts)
    guess = guess_time("x", texts)
    assert guess.format == "%m/%d/%Y %H:%M"
    for message in (etl_error(time="t"), guess.doubt):
        assert '2026-04-03 (day first: "%d/%m/%Y %H:%M")' in message
        assert '2026-03-04 (month first: "%m/%d/%Y %H:%M")' in message


@pytest.mark.parametrize("order", ["%d/%m", "%m/%d"])
def test_one_order_of_day_and_month_holds_for_all_rows(order):
    texts = spelled(f"{order}/%Y %H:%M")
    write(texts)
    assert guess_time("x", texts).format == f"{order}/%Y %H:%M"
    assert_calendar(encoded := run_etl(time="t", valid="train.csv"), MOMENTS)
    swapped = "03/13/2026" if order == "%d/%m" else "13/03/2026"
    with pytest.raises(TransformError, match="can only be 2026-03-13"):
        served(encoded, [texts[0], swapped])


def test_a_file_with_both_orders_is_refused():
    write(["13/03/2026", "14/03/2026", "03/15/2026"])
    assert "line 4" in (error := etl_error(time="t"))
    assert "other rows have the day first" in error


UNITS = {"unix": 1, "unix_ms": 10**3, "unix_us": 10**6, "unix_ns": 10**9}


@pytest.mark.parametrize("unit", UNITS)
def test_another_unit_is_refused_by_name(unit):
    write(SECONDS * UNITS[unit])
    assert guess_time("ts", list(map(str, SECONDS * UNITS[unit]))).format == unit
    for named in UNITS.keys() - {unit}:
        assert f"whose format is {unit} (" in etl_error(time={"column": "t", "format": named})


def test_one_file_or_a_request_in_another_unit_is_refused():
    time = {"column": "t", "format": "unix_ms"}
    write(SECONDS * 1000)
    write(SECONDS, "other.csv")
    assert "other.csv, line 2" in etl_error(time=time, train=["train.csv", "other.csv"])
    with pytest.raises(TransformError, match=r"row 2: .* looks like seconds since 1970"):
        served(run_etl(time=time), ["1700000000000", "1700000000"])


def test_skipping_bad_rows_does_not_hide_a_wrong_unit():
    write(SECONDS)
    error = etl_error(time={"column": "t", "format": "unix_ms"}, bad_rows="skip")
    assert "whose format is unix (" in error


def test_a_clock_that_starts_at_0_is_read_throughout():
    millis = np.arange(30 * 24)[::-1] * 3_600_000
    write(millis)
    encoded = run_etl(time={"column": "t", "format": "unix_ms"}, valid="train.csv")
    assert_calendar(encoded, pd.to_datetime(millis, unit="ms"))
    served(encoded, ["1700000000"])


def test_sparks_timestamps_and_jsons_are_moments():
    rows = pd.DataFrame({"y": 1, "t": MOMENTS})
    rows.to_parquet("spark.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    rows.to_json("rows.json", orient="records", lines=True, date_format="iso", date_unit="s")
    for path in ("spark.parquet", "rows.json"):
        encoded = run_etl(time={"column": "t", "zone": NEW_YORK}, train=path, valid=path)
        assert_calendar(encoded, MOMENTS.tz_convert(NEW_YORK))


def test_the_last_day_that_spark_knows():
    ends = pd.Series(["9999-12-31", "2026-03-13"], dtype="datetime64[us]")
    rows = pd.DataFrame({"y": [0, 1], "until": ends})
    rows.to_parquet("train.csv", use_deprecated_int96_timestamps=True, store_schema=False)
    encoded = run_etl(categorical="until", valid="train.csv")
    assert encoded.rows("raw/valid")["until"] == ["9999-12-31", "2026-03-13"]


def around_the_change_of_clocks():
    """Five days of logs, and their times on New York's clocks."""
    logs = news_logs(120, rows_per_hour=3)
    logs["t"] += int(pd.Timestamp("2024-03-08", tz="UTC").timestamp()) - logs["t"].min()
    return logs, pd.to_datetime(logs["t"], unit="s", utc=True).dt.tz_convert(NEW_YORK)


def test_days_of_the_past_and_of_a_join_begin_at_the_zones_midnight():
    logs, local = around_the_change_of_clocks()
    logs.to_csv("train.csv", index=False)
    days = local.dt.strftime("%Y-%m-%d")
    for day in set(days):
        Path(f"tabs-{day}.csv").write_text(f"tab,day\n0,{day}\n1,{day}\n2,{day}\n")
    data = NEWS | {"time": NEWS["time"] | {"zone": NEW_YORK}, "past": {"counters": "user"}}
    data |= {"joins": [{"path": "tabs-{date}.csv", "key": "tab", "take": "day"}]}
    logs.iloc[:2].to_csv("first.csv", index=False)
    logs.iloc[2:].to_csv("rest.csv", index=False)

    joined = run_etl(**data | {"categorical": ["day"], "valid": "train.csv"})
    assert decoded(joined, "day") == days.tolist()

    data |= {"categorical": ["day"], "train": "first.csv", "valid": "rest.csv"}
    on_clock = [int(own.timestamp()) for own in local.dt.tz_localize(None)]
    rows = logs.assign(t=on_clock).to_dict("records")
    plain = PlainPast(rows, DAY, half_lives=(0.5, 7))
    np.testing.assert_allclose(
        measures(run_etl(**data).table("valid").to_pandas(), "user"),
        [plain.counter(row, ["user"]) for row in rows[2:]],
        atol=1e-5,
    )


def test_a_model_with_a_zone_scores_every_form_of_a_time_alike():
    logs, local = around_the_change_of_clocks()
    logs.assign(t=local).to_parquet("train.parquet")
    data = NEWS | {"train": "train.parquet", "time": {"column": "t", "zone": NEW_YORK}}
    data |= {"past": {"counters": "user"}}
    config = write_config(name="zoned", data=data, models={"m": SMALL | {"architecture": "dlrm"}})
    ctrflow.run(config, out="run")
    model = ctrflow.load_model("run")
    expected = model.predict(logs.assign(t=local.dt.strftime("%d %b %Y %H:%M:%S")))
    utc = local.dt.tz_convert("UTC")
    for times in (utc, local.dt.tz_localize(None), utc.astype(object), utc.astype("category")):
        np.testing.assert_array_equal(model.predict(logs.assign(t=times)), expected)
    few = logs.head(3).to_dict("list") | {"t": list(utc.head(3).dt.to_pydatetime())}
    np.testing.assert_allclose(model.predict(few), expected[:3], atol=1e-6)
    assert (model.predict(logs.assign(t=utc.dt.tz_localize(None))) != expected).any()


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "Pacific/Pago_Pago"])
def test_today_is_the_zones(zone):
    config = etl_config(train="{date}.csv", time={"column": "t", "zone": zone})
    before = datetime.now(ZoneInfo(zone)).date()
    date = load_config(config | {"daily": {"date": "today"}}).daily.date
    assert date in (str(before), str(datetime.now(ZoneInfo(zone)).date()))


def test_a_misspelt_zone_is_refused():
    with pytest.raises(UserError, match="America/New_York"):
        load_config(etl_config(time={"column": "t", "zone": "America/NewYork"}))
