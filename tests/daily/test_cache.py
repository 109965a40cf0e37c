"""Parsed days are kept. Each result is held to that of a run without the cache, byte for byte."""

import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

from support import DAILY, SHOP, day, shop_logs, stage, write_config, write_days

_numbers = itertools.count()


def results(out):
    files = (path for path in Path(out, "etl").rglob("*") if path.is_file())
    named = {str(path.relative_to(out)): path.read_bytes() for path in files}
    return {name: content for name, content in named.items() if name != "etl/manifest.json"}


def messages(output):
    """Without the times."""
    return [line for line in output.splitlines() if "warning" in line or "data.joins" in line]


def kept_days(folder="runs"):
    return sorted({path.parts[-3] for path in Path(folder).glob("*/*/.ctrflow/cache/*/*/*/*")})


@pytest.fixture
def etl(cli):
    def run(number, *settings, reused):
        command = ["etl", "config.yaml", f"--date={day(number)}", *(f"--set={s}" for s in settings)]
        warm = cli(*command, f"--out={(out := f'runs/cached/{next(_numbers):03}')}")
        cold = cli(
            *command, f"--out={(other := f'cold/{next(_numbers)}')}", "--set=etl.cache=false"
        )
        assert f"reused {reused} of" in warm if reused else " days, as parsed" not in warm
        assert results(out) == results(other)
        assert messages(warm) == messages(cold)
        assert not Path(other, ".ctrflow/cache").exists()
        return warm

    return run


def test_the_next_day_parses_only_what_is_new_or_corrected(etl):
    write_days(range(1, 7), rows=300)
    path = Path(f"logs/{day(3)}.csv")
    path.write_bytes(
        path.read_bytes() + b'1,oops,1,1\n0,1,caf\xe9,1\n0,1,"a\n' + b"b\n" * 2000 + b'",1\n'
    )
    data = DAILY | {"bad_rows": "skip", "crosses": {"pair": ["user", "item"]}}
    write_config(data=data, daily={"train_days": 3}, etl={"partition_size": "2KB"})
    etl(5, reused=0)
    output = etl(6, reused=3)
    assert "are bad" in output
    assert "Windows-1252" in output
    assert kept_days() == [day(2), day(3), day(4), day(5)]
    assert len(list(Path("runs").glob("*/*/.ctrflow/cache/*/*"))) == 4, "each day is kept once"

    path = Path(f"logs/{day(4)}.csv")
    before = path.stat()
    path.write_text(path.read_text().replace("\n0,", "\n1,", 1))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    os.utime(f"logs/{day(5)}.csv")
    etl(7, reused=2)
    assert len(list(Path("runs").glob("*/*/.ctrflow/cache/*/*/*"))) == 4, "a corrected one too"
    etl(7, "etl.cache=false", "daily.train_days=1", reused=0)
    assert kept_days() == [day(5), day(6)]


def test_a_setting_is_never_answered_from_the_cache_of_another(etl):
    write_days(range(1, 4), rows=300)
    write_config(data=DAILY, daily={"train_days": 2})
    etl(4, reused=0)
    for counting in ("etl.dense.log=false", "etl.columns.user={hash_only: true, buckets: 8}"):
        etl(4, counting, reused=3)
    etl(4, "data.missing=[7]", reused=0)
    etl(4, "etl.shared.both=[user, item]", reused=0)
    etl(4, "data.downsample.keep_negatives=0.5", reused=0)
    etl(4, "data.downsample.keep_negatives=0.5", "seed=1", reused=3)


def test_reused_days_meet_corrected_side_tables_and_the_past(etl):
    write_days(range(1, 5), rows=300)
    Path("items").mkdir()

    def write_items(number, items):
        table = pd.DataFrame({"item": range(items), "brand": [at % number for at in range(items)]})
        table.to_csv(f"items/{day(number)}.csv", index=False)

    for number in range(1, 5):
        logs = pd.read_csv(path := f"logs/{day(number)}.csv")
        logs.assign(when=[f"{day(number)} {at % 24:02}:00" for at in logs.index]).to_csv(path)
        write_items(number, 30)
    data = DAILY | {
        "categorical": ["user", "item", "brand"],
        "joins": [{"path": "items/{date}.csv", "key": "item", "take": ["brand"]}],
        "crosses": {"pair": ["user", "brand"]},
        "time": "when",
        "past": {"counters": ["user", "brand"]},
    }
    write_config(data=data, daily={"train_days": 2})
    etl(4, reused=0)
    write_items(2, 20)
    assert "data.joins.0 lacks" in etl(5, reused=2)


def test_a_damaged_entry_is_made_again(etl):
    write_days(range(1, 4), rows=300)
    write_config(data=DAILY, daily={"train_days": 2})

    def flip(path):
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 1
        path.write_bytes(content)

    def edit(old, new):
        return lambda path: path.write_text(path.read_text().replace(old, new))

    etl(4, reused=0)
    for files, damage, reused in (
        ("*.parsed", flip, 2),
        ("*.counts", flip, 3),
        ("*.parsed", Path.unlink, 2),
        ("*.json", lambda path: path.write_text(""), 2),
        ("*.json", edit(": 300", ": 299"), 2),
        ("*.json", edit('"version": 1', '"version": 2'), 2),
    ):
        found = list(Path("runs").glob(f"*/*/.ctrflow/cache/*/{day(1)}/*/{files}"))
        assert found
        for path in found:
            damage(path)
        etl(4, reused=reused)


def test_runs_at_once_take_days_from_each_other():
    write_days(range(1, 6), rows=300)
    write_config(data=DAILY, daily={"train_days": 2}, etl={"partition_size": "2KB"})

    def run(number, out, *settings):
        stage("etl", "config.yaml", f"--date={day(number)}", f"--out={out}", *settings)
        return results(out)

    cold = [run(number, f"cold/{number}", "--set=etl.cache=false") for number in (5, 6)]
    run(4, "runs/first")
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, [5, 6] * 2, (f"runs/{at}" for at in range(4)))) == cold * 2


def test_an_etl_that_failed_goes_on_from_the_files_it_had_parsed(cli):
    shop_logs(300).to_csv("a.csv.gz", index=False)
    Path("b.csv").write_text("y,price,user,item\n1,oops,u1,1\n" * 99)
    write_config(data=SHOP | {"train": ["a.csv.gz", "b.csv"], "bad_rows": "skip"})
    cli("etl", "config.yaml", "--out=out", status=2)
    shop_logs(300, seed=1).to_csv("b.csv", index=False)
    assert "reused 1 of 2 parts" in cli("etl", "config.yaml", "--out=out")
    assert not Path("out/.ctrflow/cache").exists()
    cli("etl", "config.yaml", "--out=cold", "--set=etl.cache=false")
    assert results("out") == results("cold")
