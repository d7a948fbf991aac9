"""replay, story, usage and log, as a user runs them."""

import asyncio
import json
import stat
from pathlib import Path

import asyncpg
import pytest
from click.testing import CliRunner

from cellwright.cli import cli
from tests.support import sample_log as sample

FIXTURE = Path(__file__).parents[2] / "fixtures" / "format-1"
FROM_FILE = f"--file={FIXTURE / 'log.jsonl'}"


def run(*arguments, **options):
    result = CliRunner().invoke(cli, list(map(str, arguments)), **options)
    assert result.exit_code == 0, result.output
    return result.stdout


def report(*arguments, **options):
    return json.loads(run(*arguments, "--json", **options))


def refusal(*arguments):
    result = CliRunner().invoke(cli, list(map(str, arguments)))
    assert result.exit_code != 0 and not result.stdout
    assert "--debug" not in result.stderr, "an error that nobody expected"
    return result.stderr


def query(url, *statements):
    async def fetch():
        connection = await asyncpg.connect(url)
        try:
            return [[tuple(row) for row in await connection.fetch(each)] for each in statements]
        finally:
            await connection.close()

    return asyncio.run(fetch())


def contents(url):
    tables = (f"SELECT * FROM {name} ORDER BY seq" for name in ("events", "snapshots", "jobs"))
    return query(url, *tables, "SELECT * FROM requests", "SELECT seq, hash, pruned_seq FROM head")


@pytest.fixture
def url(database_url):
    return asyncio.run(sample.fill(database_url))


def test_replay_by_number_and_time_on_a_database_that_refuses_writes(url):
    query(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET default_transaction_read_only = on")
    source, then = f"--database-url={url}", sample.state_at(119)

    whole = report("replay", source, "--verify")
    assert (whole["seq"], whole["stateHash"]) == (sample.state_at().seq, sample.state_at().hash())
    past = report("replay", source, "--to", "2026-03-14T01:59:59.999Z")
    assert past == report("replay", source, "--to", then.seq)
    assert past["stateHash"] == then.hash()
    assert [(gang["name"], gang["state"]) for gang in past["gangs"]] == [
        ("sweep", "running"),
        ("old", "running"),
        ("bert", "queued"),
        ("late", "queued"),
    ]
    assert past["virtualClusters"]["a"] == {
        "gpus": 16,
        "gpusUsed": 8,
        "gpusBorrowed": 0,
        "queue": ["bert#1", "late"],
    }
    assert report("replay", source, "--to", "2026-03-14T02:00:00Z")["seq"] == then.seq + 4
    assert report("replay", source, "--to", "2020-01-01")["gangs"] == []
    assert "2. late (normal, priority 0)" in run("replay", source, "--to", then.seq)
    assert "the log ends at" in refusal("replay", source, "--to", 9999)


def test_replay_of_an_empty_database_creates_nothing(database_url):
    assert "holds no Cellwright log" in refusal("replay", f"--database-url={database_url}")
    assert "holds no Cellwright log" in refusal("log", "export", f"--database-url={database_url}")
    assert query(database_url, "SELECT * FROM pg_tables WHERE schemaname = 'public'") == [[]]


def test_wrong_arguments_are_explained(tmp_path):
    assert "--database-url or --file" in refusal("replay")
    assert "not both" in refusal("replay", FROM_FILE, "--database-url=postgresql:///x")
    assert "may mean" in refusal("replay", FROM_FILE, "--to=01/02/2026")
    assert "No such file" in refusal("replay", "--file", tmp_path / "absent")
    assert "no gang or job 'nobody'" in refusal("story", "nobody", FROM_FILE)
    assert "virtualCluster, user, sku" in refusal("usage", FROM_FILE, "--by=colour")
    assert report("replay", FROM_FILE, env={"CELLWRIGHT_DATABASE_URL": "postgresql:///x"})["seq"]


def test_a_typed_flag_wins_over_a_variable_that_excludes_it():
    variables = {"CELLWRIGHT_JSON": "1", "CELLWRIGHT_TO": "2026-03-15"}
    assert run("usage", FROM_FILE, "--csv", env=variables).startswith("virtualCluster,")
    assert report("replay", FROM_FILE, "--diff", 1, 9, env=variables)["to"]["seq"] == 9


def test_diff_shows_what_changed():
    moments = ("2026-03-14T01:30Z", "2026-03-14T02:10Z")
    text = run("replay", FROM_FILE, "--diff", *moments)
    assert "bad: r0-n3 [0-7]" in text
    assert "- gang old (a): ended; it was running on r0-n1 [0-7]" in text
    assert "~ gang bert (a): queued (NotEnoughGpus) -> running on r0-n0 [0-7], r0-n1 [0-7]" in text
    difference = report("replay", FROM_FILE, "--diff", *moments)
    assert difference["gangs"].keys() == {"sweep", "old", "bert#1"}
    assert difference["cluster"]["gpusBad"] == {"before": 0, "after": 8}
    assert "Nothing changed" in run("replay", FROM_FILE, "--diff", 9, 9)


def test_stories_by_name_id_and_job(url):
    def told(name):
        lives = report("story", name, f"--database-url={url}")["lives"]
        assert lives == report("story", name, FROM_FILE)["lives"]
        return [" ".join(entry["message"] for entry in life["entries"]) for life in lives]

    first, second = told("bert")
    assert "Waited (NotEnoughGpus): a has 8 of the 16" in first
    assert "r0-n0 [0-7], r0-n1 [0-7]; 2 pods must leave first" in first
    assert "It had waited for 53 min. 2 pods were bound: bert-0, bert-1." in first
    assert "Lost its cells to a new config" in second
    assert told("bert#2") == [second]
    assert "Waited behind bert" in told("late")[0]
    assert "Was evicted: bert of the same virtual cluster ranks higher" in told("old")[0]
    assert "the GPUs were borrowed, and bert needed them" in told("sweep")[0]
    assert told("tune") == told("vision/tune") == told(sample.JOB)
    assert "submitted by dana" in told("tune")[0] and "The job succeeded" in told("tune")[0]
    assert "2 of 2 with this name" in run("story", "bert", FROM_FILE)


def test_usage_as_table_json_and_csv():
    period = (FROM_FILE, "--from=2026-03-14T01:00Z", "--to=2026-03-14T02:00Z")
    assert run("usage", *period).splitlines()[-1].split() == ["(all)", "8.00", "8.00", "16.00"]
    teams = report("usage", *period, "--by=team")["items"]
    assert [(row["virtualCluster"], row["ownGpuHours"]) for row in teams] == [("a", 8), ("b", 0)]
    assert run("usage", *period, "--csv").splitlines() == [
        "virtualCluster,user,sku,ownGpuHours,borrowedGpuHours,gpuHours,"
        "ownCoreHours,borrowedCoreHours,coreHours,ownCost,borrowedCost,cost",
        "a,alice,A100,8.000000,0.000000,8.000000,0.000000,0.000000,0.000000,,,",
        "b,'=bob,A100,0.000000,8.000000,8.000000,0.000000,0.000000,0.000000,,,",
    ]


def test_prune_export_and_import_lose_nothing_that_is_left(url, new_database, tmp_path):
    source, cut, file = f"--database-url={url}", sample.state_at(215).seq, tmp_path / "log.gz"
    query(url, "INSERT INTO requests VALUES ('r', 'k', 'key', 'é', 'accepted', 9, now(), now())")
    whole, before = report("replay", source), "--before=2026-03-14T03:40Z"

    assert report("log", "prune", source, before, "--dry-run")["deletedEvents"] == cut
    assert len(contents(url)[0]) == whole["seq"]
    assert f"Nothing before event {cut} " in run("log", "prune", source, before)
    assert contents(url)[0][0][0] == cut + 1
    assert report("log", "prune", source, "--before=5")["deletedEvents"] == 0
    assert f"earliest state left is at event {cut}" in refusal("replay", source, "--to", cut - 1)
    assert "was pruned" in refusal("replay", source, "--to=2026-03-14T01:00Z")
    assert report("replay", source, "--to", cut)["stateHash"] == sample.state_at(215).hash()
    assert [life["truncated"] for life in report("story", "bert", source)["lives"]] == [True, False]

    run("log", "export", file, source)
    assert file.read_bytes()[:2] == b"\x1f\x8b" and stat.S_IMODE(file.stat().st_mode) == 0o600
    assert "--force" in refusal("log", "export", file, source)
    assert report("replay", "--file", file) == whole
    assert report("replay", "--file=-", input=run("log", "export", source)) == whole

    copy = new_database()
    run("log", "import", file, f"--database-url={copy}")
    assert contents(copy) == contents(url) and all(contents(copy))
    assert "is not empty" in refusal("log", "import", file, f"--database-url={copy}")

    run("log", "prune", source, "--before=now")
    assert contents(url)[0] == []
    run("log", "export", file, source, "--force")
    assert report("replay", "--file", file, "--verify")["stateHash"] == whole["stateHash"]


def test_finished_jobs_and_their_templates_can_be_pruned_too(url):
    def pruned(before, *flags):
        return report("log", "prune", f"--database-url={url}", before, *flags)["deletedJobs"]

    assert pruned("--before=2026-03-14T03:20Z", "--jobs") == 0  # it still ran then
    assert pruned("--before=now") == 0
    assert pruned("--before=now", "--jobs", "--dry-run") == 1
    query(url, "UPDATE jobs SET created_ms = extract(epoch FROM now()) * 1000")
    assert pruned("--before=now", "--jobs") == 0  # its idempotency key is still good
    query(url, "UPDATE jobs SET created_ms = 0")
    assert sample.TEMPLATE_SECRET in str(contents(url))
    assert pruned("--before=now", "--jobs") == 1
    assert sample.TEMPLATE_SECRET not in str(contents(url))


def test_a_damaged_file_leaves_the_database_untouched(database_url, tmp_path):
    file = tmp_path / "log.jsonl"
    file.write_bytes((FIXTURE / "log.jsonl").read_bytes().replace(b"carol", b"carl"))
    assert f"{file}, line " in refusal("log", "import", file, f"--database-url={database_url}")
    assert query(database_url, "SELECT * FROM pg_tables WHERE schemaname = 'public'") == [[]]


def test_a_name_cannot_steer_the_terminal(database_url):
    arrival = sample.arrival(sample.at(1), "x\x1b[2J\nfake", "a", user="\x07")
    asyncio.run(sample.fill(database_url, [sample.founding(), arrival]))
    text = run("replay", f"--database-url={database_url}", color=True)
    assert r"x\x1b[2J\nfake" in text and "\x1b" not in text
