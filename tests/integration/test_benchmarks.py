"""The main benchmarks run with their real peers, on a few rows. No time is judged."""

import re
import subprocess
import sys

import pytest

from support import ROOT


def tables(*arguments):
    command = [sys.executable, "-m", "benchmarks", "--repeats=1", *arguments]
    output = subprocess.check_output(command, cwd=ROOT, text=True)
    sections = (section.splitlines() for section in output.split("\n## ")[1:])
    return {lines[0]: [line[2:-2].split(" | ") for line in lines[4:]] for lines in sections}


@pytest.mark.timeout(1200)
def test_the_speed_benchmarks_print_their_tables(side_environment):
    for name in ("nvtabular", "triton"):
        side_environment(name)
    rows = {"etl": 3, "training": 3, "requests": 2, "triton": 6, "files": 2}
    printed = tables("--scale=0.004", *rows)
    assert {suite: len(table) for suite, table in printed.items()} == rows
    assert all(re.match(r"\d", c) for t in printed.values() for row in t for c in row[1:])


@pytest.mark.parametrize(
    ("argument", "remedy"),
    [("--scale=0", "above zero"), ("--data=nowhere", "ml-latest-small && ctrflow fetch adult")],
)
def test_a_mistake_is_named_before_any_suite_runs(argument, remedy):
    command = [sys.executable, "-m", "benchmarks", argument]
    refused = subprocess.run(command, cwd=ROOT, text=True, capture_output=True, check=False)
    assert (refused.returncode, refused.stdout) == (2, "")
    assert remedy in refused.stderr
