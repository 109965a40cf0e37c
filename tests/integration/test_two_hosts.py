import sys
from pathlib import Path

from support import read
from training_support import assert_same_model, prepare, train


def test_torchrun_on_two_hosts_gives_one_workers_model(cli, start):
    prepare(one={}, two={"sharding": {"tables": {"items": "row_wise"}}})
    cli(*train("one"))
    script = Path(__file__).with_name("two_hosts.sh")
    isolated = ["unshare", "--map-root-user", "--net", "--mount", script, sys.executable]
    status = start(*isolated, *train("two"), OMP_NUM_THREADS="1").wait(240)
    assert status == 0, "\n".join(log.read_text() for log in Path().glob("*.log"))
    assert read("out/train/two/summary.json")["workers"] == 2
    assert int(Path("sent_bytes.txt").read_text()) > 100_000
    assert_same_model("two", "one", 1e-5)
