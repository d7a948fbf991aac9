"""`cellwright simulate` as users run it."""

import csv
import json
import re
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from cellwright.cli import cli
from cellwright.simulator import tasks
from tests.support.objects import rack_config

TRACE = """job_id,virtual_cluster,submit_time,duration,gpus
first,A,100,600,8
=1+1,a,400,60.5,8
<script>alert(1)</script>,a,400,60,64
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "trace.csv").write_text(TRACE)
    (tmp_path / "now.json").write_text(json.dumps(rack_config({"a": 1, "b": 1})))
    (tmp_path / "more.json").write_text(json.dumps(rack_config({"a": 2})))


def invoke(flags, **options):
    return CliRunner().invoke(cli, ["simulate", *flags.split()], **options)


def simulate(flags="", **options):
    result = invoke(f"--config now.json --trace trace.csv {flags}", **options)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_table_csv_and_page(tmp_path):
    text = simulate("--jobs-out jobs.csv --report report.html")
    assert re.search(r"^cells +2 +2\.50 +2\.50 +5\.00 +0\.00 +2\.50$", text, re.MULTILINE)
    assert "1 job could never run (<script>alert(1)</script>): needs 8 whole nodes" in text
    rows = list(csv.DictReader((tmp_path / "jobs.csv").read_text().splitlines()))
    assert [(r["job_id"], r["start_time"], r["end_time"], r["status"]) for r in rows] == [
        ("first", "100", "700", "finished"),
        ("'=1+1", "700", "760.5", "finished"),
        ("<script>alert(1)</script>", "", "", "never_ran"),
    ]
    page = (tmp_path / "report.html").read_text()
    assert not re.search("<script|<link|src=|http", page)
    plots = [ElementTree.fromstring(svg) for svg in re.findall("<svg.*?</svg>", page, re.DOTALL)]
    assert len(plots) == 9


def test_configs_loads_and_policies_side_by_side():
    flags = "--config more.json --load 1 --load 2 --policy private,cells+borrow --json"
    runs = json.loads(simulate(flags))["runs"]
    waits = {run["label"]: run["overall"]["p99WaitSeconds"] for run in runs}
    assert len(waits) == 8
    assert {label: wait for label, wait in waits.items() if wait} == {
        "now.json: private at 1x": 300,
        "now.json: private at 2x": 450,
    }


def test_a_named_failure_and_a_checkpoint():
    flags = "--fail-node r0-n0@5m+1h --checkpoint 2m --json"
    (run,) = json.loads(simulate(flags))["runs"]
    assert (run["nodeFailureRestarts"], run["lostGpuHours"]) == (1, round(8 / 60, 3))


def test_a_flag_wins_over_a_variable_meant_for_other_commands():
    assert simulate(env={"CELLWRIGHT_DATABASE_URL": "not a URL"}) == simulate()


def test_a_trace_in_which_no_job_can_run_still_gives_a_report(tmp_path):
    (tmp_path / "trace.csv").write_text(TRACE.lower().replace(",a,", ",nobody,"))
    assert "3 jobs could never run" in simulate("--policy all --report report.html")


def test_several_processes_give_what_one_does(monkeypatch):
    alone = simulate("--policy all --json")
    monkeypatch.setattr(tasks, "PARALLEL_FROM_JOBS", 1)
    assert simulate("--policy all --json") == alone


def test_the_hash_seed_changes_nothing(cellwright, tmp_path):
    def output(hash_seed):
        jobs = tmp_path / f"jobs-{hash_seed}.csv"
        flags = "--synthetic 150 --load 2 --node-mtbf 2d --policy cells,quota --borrow --json"
        environment = {"PYTHONHASHSEED": hash_seed}
        done = cellwright("simulate", *flags.split(), "--jobs-out", str(jobs), env=environment)
        assert done.returncode == 0, done.stderr
        return done.stdout, jobs.read_text()

    assert output("1") == output("2")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "give one of --trace"),
        ("--trace trace.csv", "give --config"),
        ("--config now.json --trace absent.csv", "cannot read absent.csv"),
        ("--config now.json --trace now.json", "now.json: no header line names job_id"),
        ("--config now.json --trace trace.csv --jobs-out trace.csv", "would be overwritten"),
        ("--synthetic 5 --report absent/report.html", "folder is missing"),
        ("--synthetic 5 --policy fifo", "'fifo' is not one of private, quota"),
        ("--synthetic 5 --trace trace.csv", "give --trace or --synthetic, not both"),
        ("--synthetic 5 --jobs-out -", "name a file"),
        ("--synthetic 99999999999", "may have 5,000,000 jobs"),
        ("--synthetic 5 --spread", "--spread needs --policy quota"),
        ("--synthetic 5 --from 2026-03-14", "are for an event log"),
        ("--synthetic 5 --fail-node elsewhere@1h", "the config has no node 'elsewhere'"),
        ("--synthetic 5 --node-mtbf 0.001 --node-repair 0.001", "raise --node-mtbf"),
        ("--synthetic 5 --checkpoint often", "is not a length of time"),
    ],
)
def test_mistakes(flags, message):
    result = invoke(flags)
    assert result.exit_code != 0
    assert message in result.stderr
