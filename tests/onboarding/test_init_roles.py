import re
from pathlib import Path

import pandas as pd
import pytest

import ctrflow
from public_shapes import SHAPES, Draws


def propose(cli, *arguments):
    cli("init", *arguments, "-o", "proposed.yaml")
    return ctrflow.load_config("proposed.yaml"), Path("proposed.yaml").read_text()


@pytest.mark.parametrize("shape", SHAPES)
def test_each_column_of_a_public_shape_gets_its_role_and_a_reason(cli, shape):
    logs, right = shape()
    pd.DataFrame(logs).to_csv("logs.csv", index=False)
    config, text = propose(cli, "logs.csv")
    data = config.data
    roles = {key: getattr(data, key) for key in ("dense", "categorical", "multi_valued", "vectors")}
    roles |= {"label": [data.label.column], "tasks": [own.column for own in data.tasks.values()]}
    roles |= {"time": data.time and [data.time.column], "position": [data.position or ""]}
    assert {key: names for key, own in roles.items() if (names := " ".join(own or []))} == right
    for name in logs:
        assert re.search(rf'\b{name}\b.*  # \w|# - "{name}": \w', text), name


def test_atomic_files_are_read_by_their_types_and_joined(cli):
    draw, folder = Draws(), Path("shop")
    folder.mkdir()
    tables = {
        "inter": {
            "user_id:token": draw.codes(50),
            "item_id:token": draw.codes(80),
            "rating:float": draw.codes(5) + 1,
            "timestamp:float": draw.unix(),
        },
        "user": {"user_id:token": range(50), "age:token": range(18, 68)},
        "item": {
            "item_id:token": range(80),
            "class:token_seq": draw.lists(9, " ", "g")[:80],
            "shelf:float": [own % 2 for own in range(80)],
            "look:float_seq": [f"{own} {own % 7} 1" for own in range(80)],
        },
    }
    for ending, columns in tables.items():
        pd.DataFrame(columns).to_csv(folder / f"shop.{ending}", sep="\t", index=False)
    data = propose(cli, "shop", "--label", "rating")[0].data
    assert data.categorical == ["user_id:token", "item_id:token", "age:token"]
    assert (data.dense, data.vectors) == (["shelf:float"], ["look:float_seq"])
    assert (data.multi_valued, data.time.format) == ({"class:token_seq": " "}, "unix")
    cli("etl", "proposed.yaml", "--out=out")


def test_joins_find_their_keys_follow_chains_and_take_no_outcomes(cli):
    draw = Draws()
    logs = {"user": draw.codes(300), "adgroup_id": draw.codes(200), "clk": draw.clicks()}
    logs |= {"nonclk": 1 - logs["clk"], "shelf": [f"s{own}" for own in draw.codes(40)]}
    pd.DataFrame(logs).to_csv("logs.csv", index=False)
    tables = {
        "brands": {"id": range(20), "origin": ["de", "fr"] * 10},
        "ads": {
            "adgroup_id": range(200),
            "brand_id": draw.codes(20)[:200],
            "price": draw.counts(90)[:200],
            "click_count": draw.counts(30)[:200],
        },
        "profiles": {"userid": range(300), "age_level": draw.codes(6)[:300]},
        "places": {"code": [f"s{own}" for own in range(40)], "floor": ["up", "down"] * 20},
        "visits": {"user": draw.codes(300), "page": draw.codes(9)},
    }
    for name, columns in tables.items():
        pd.DataFrame(columns).to_csv(f"{name}.csv", index=False)
    config, text = propose(cli, "logs.csv", *(f"{name}.csv" for name in tables))
    assert {join.key: join.take for join in config.data.joins} == {
        "adgroup_id": ["brand_id", "price"],
        "user": ["age_level"],
        "shelf": ["floor"],
        "brand_id": ["origin"],
    }
    unsure = text.partition("# Unsure:")[2]
    assert all(own in unsure for own in ("click_count", "places.csv: only", "visits.csv is not"))
    assert "nonclk" not in config.data.inputs
    assert "warning" not in cli("etl", "proposed.yaml", "--out=out")


@pytest.mark.parametrize(
    ("layout", "pattern"),
    [
        ("clicks_%Y%m%d.csv", "clicks_{date:%Y%m%d}.csv"),
        ("dt=%Y-%m-%d/part-%j.csv", "dt={date}"),
        ("year=%Y/month=%-m/day=%-d/a.csv", "year={date:%Y/month=%-m/day=%-d}"),
        ("%Y-%m-%d-%j.csv", "{date}*.csv"),
    ],
)
def test_a_file_a_day_gives_a_dated_path_and_a_schedule(cli, layout, pattern):
    draw = Draws()
    logs = pd.DataFrame({"y": draw.clicks(), "item": draw.codes(9)})[:50]
    for day in pd.date_range("2024-02-26", "2024-03-04").drop(["2024-02-28"]):
        path = Path("2020-01-01/logs", day.strftime(layout))
        path.parent.mkdir(parents=True, exist_ok=True)
        (logs.assign(price=logs.index / 4) if day.month == 3 else logs).to_csv(path, index=False)
    config, _ = propose(cli, "2020-01-01/logs")
    assert config.data.train == config.data.test == [f"{Path.cwd()}/2020-01-01/logs/{pattern}"]
    daily = config.daily
    assert (daily.train_days, daily.test_days, daily.exclude) == (6, 1, ["2024-02-28"])
    assert config.schedule
    assert config.data.optional_columns == config.data.dense == ["price"]


def test_sparks_quotes_and_a_date_that_reads_two_ways(cli):
    rows = [f'{n % 2},"a \\"{n % 5}\\" screen",0{n % 9 + 1}/03/2024\n' for n in range(99)]
    Path("logs.csv").write_text("y,title,day\n" + "".join(rows))
    config, text = propose(cli, "logs.csv")
    assert (config.data.escape, config.data.bad_rows) == ("backslash", "stop")
    assert "reads two ways" in text.partition("# Unsure:")[2]


@pytest.mark.parametrize(
    ("spelling", "right"), [("%s", "unix"), ("%y%m%d%H", "%y%m%d%H"), ("%Y%m%d", "%Y%m%d")]
)
def test_numbers_are_times_without_a_telling_name(cli, spelling, right):
    times = pd.date_range("2024-03-01", periods=400, freq="37min")
    logs = {"y": Draws().clicks()[:400], "f1": times.strftime(spelling)}
    logs["f2"] = [1_000_000_000 + 7919 * (row % 50) ** 2 for row in range(400)]
    pd.DataFrame(logs).to_csv("logs.csv", index=False)
    config, text = propose(cli, "logs.csv")
    assert (config.data.time.column, config.data.time.format) == ("f1", right)
    assert '"f1": only its values' in text.partition("# Unsure:")[2]


def test_columns_that_look_like_lists_amounts_or_outcomes_and_are_none(cli):
    draw = Draws()
    clicks, times = draw.clicks(), pd.to_datetime(list(draw.unix()), unit="s")
    logs = {
        "y": clicks,
        "place": [f"Town {own}, S{own % 4}" for own in draw.codes(30)],
        "agent": [f"Mozilla/5.0 (X11; Linux; rv:{own}.0) Gecko" for own in draw.codes(30)],
        "app_version": [f"5.{own}" for own in draw.codes(9)],
        "is_subscribed_user": draw.codes(2),
        "off": [f"{own}%" for own in draw.codes(30)],
        "daily_time_spent": draw.counts(50),
        "is_paid": [row % 2 for row in range(len(clicks))],
        "day_seen": times.strftime("%m %d, %Y"),
        "clock": times.strftime("%H:%M:%S"),
        "propensity_score": draw.counts(50) / 1000,
        "sales_amount": (draw.counts(50) + 2) * clicks - 1,
    }
    pd.DataFrame(logs).to_csv("logs.csv", index=False)
    config, text = propose(cli, "logs.csv")
    data, unsure = config.data, text.partition("# Unsure:")[2]
    assert data.categorical == ["place", "agent", "app_version", "is_subscribed_user", "off"]
    assert (data.dense, data.multi_valued, list(data.tasks)) == (["daily_time_spent"], {}, ["paid"])
    assert all(f'"{name}"' in unsure for name in ("off", "is_paid", "day_seen", "clock"))


@pytest.mark.parametrize(
    ("partitions", "path", "pattern"),
    [
        (["dt"], "logs", "logs/dt={date}"),
        (["arm", "dt"], "logs@0/arm=1", "logs@0/arm=1/dt={date}"),
        (["year", "month", "day"], "logs", "logs/year={date:%Y}/month={date:%-m}/day={date:%-d}"),
        (["arm", "dt"], "spark", "spark/arm=*/dt={date}"),
    ],
)
def test_partitions_by_day_give_a_dated_path(cli, partitions, path, pattern):
    from deltalake import write_deltalake

    draw, days = Draws(), pd.date_range("2024-02-27", periods=5).repeat(80)
    parts = {"dt": days.date, "year": days.year, "month": days.month, "day": days.day}
    parts["arm"] = [0, 1] * 200
    logs = pd.DataFrame({"y": draw.clicks()[:400], "item": draw.codes(9)[:400]})
    logs = logs.assign(**{name: parts[name] for name in partitions})
    write_deltalake("logs", logs, partition_by=partitions)
    logs.to_parquet("spark", partition_cols=partitions)
    config, _ = propose(cli, path)
    assert config.data.train == config.data.test == [f"{Path.cwd()}/{pattern}"]
    assert not {"year", "month", "day"} & set(config.data.categorical)
    assert (config.daily.train_days, config.daily.test_days) == (3, 1)
    cli("plan", "proposed.yaml", "--out=out")


@pytest.mark.parametrize("marks", [",.", ".,", " ,"])
def test_a_spreadsheet_with_a_title_thousands_an_error_and_a_total(cli, marks):
    rows = [f"{int(n % 3 > 0)};{n * 37.25:,.2f};{n * 1234:,};{n / 8}" for n in range(200)]
    rows = [row.translate(str.maketrans(",.", marks)) for row in rows]
    rows = ["Report;;;", "click;cost;reach;score", "0;1;1;#DIV/0!", *rows, "133;;;"]
    Path("logs.csv").write_text("\n".join(rows))
    data = propose(cli, "logs.csv")[0].data
    assert (data.dense, data.missing) == (["cost", "reach", "score"], ["#DIV/0!"])
    assert (data.decimal, data.label.above) == (marks[1], None)
    assert "1 of 202 rows" in cli("etl", "proposed.yaml", "--out=out")
