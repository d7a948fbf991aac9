"""The log of real replicas: inspected, followed, replayed, pruned and moved."""

import asyncio
import json

import aiohttp
from click.testing import CliRunner

from cellwright.cli import cli
from tests.support import sample_log as sample
from tests.support.objects import gpus_of, hived_gang, rack_config, rack_nodes
from tests.support.streams import next_events
from tests.support.waiting import eventually

GROUPS = "/v1/inspect/affinitygroups/"


async def test_a_preemption_is_replayed_pruned_and_moved_to_another_database(
    kube, serve, database_url, new_database, tmp_path
):
    async def report(*arguments, url=database_url):
        words = [*map(str, arguments), f"--database-url={url}", "--json"]
        done = await asyncio.to_thread(CliRunner().invoke, cli, words)
        assert done.exit_code == 0, done.stderr
        return json.loads(done.stdout)

    config = rack_config({"a": 1, "b": 1})
    await kube.create_all(rack_nodes())
    replicas = await asyncio.gather(serve(config), serve(config))
    one, other = replicas
    await kube.create_all(hived_gang("low", "a", [8], priority=1))
    await kube.bound("low-0")
    await eventually(lambda: other.get(f"{GROUPS}low"))
    before = await other.get("/v1/status")

    async with aiohttp.request(
        "GET", f"{other.url}/v1/events?follow=true&kind=GangReleased"
    ) as sse:
        await kube.create_all(hived_gang("high", "a", [4, 4], priority=9))
        [release] = await next_events(sse, 1)
    assert "evicted: high" in release["message"]
    pods = await kube.bound("high-0", "high-1")

    async def allocated():
        status = (await one.get(f"{GROUPS}high"))["status"]
        return status["state"] == "Allocated" and status

    gpus = sorted(gpu for pod in pods for gpu in gpus_of(pod))
    assert (await eventually(allocated))["physicalPlacement"] == {pods[0]["spec"]["nodeName"]: gpus}
    past = await one.get(GROUPS, params={"at": before["seq"]})
    assert [group["metadata"]["name"] for group in past["items"]] == ["low"]
    replayed = await report("replay", "--verify", "--to", before["seq"])
    assert replayed["stateHash"] == before["stateHash"]
    [life] = (await report("story", "low"))["lives"]
    assert release["message"] in " ".join(entry["message"] for entry in life["entries"])

    epoch = (await one.get("/v1/status"))["epoch"]
    pruning = asyncio.create_task(report("log", "prune", "--before=now"))
    added = 0
    while not pruning.done() and added < 8:
        await kube.create_all(hived_gang(f"more{added}", "b", [1]))
        await kube.bound(f"more{added}-0")
        added += 1
        await asyncio.wait([pruning], timeout=0.3)
    assert (await pruning)["deletedEvents"] > before["seq"]

    # A follower that sleeps through a prune finds its next event gone, and rebuilds.
    follower = one if (await one.get("/v1/status"))["role"] == "follower" else other
    follower.freeze()
    await kube.delete("Pod", "more0-0", grace=0)
    await kube.create_all(hived_gang("last", "b", [1]))
    await kube.bound("last-0")
    await report("log", "prune", "--before=now")
    follower.thaw()

    async def agree():
        verified = await report("replay", "--verify")
        statuses = [await replica.get("/v1/status") for replica in replicas]
        assert {(s["stateHash"], s["epoch"]) for s in statuses} == {(verified["stateHash"], epoch)}
        return verified

    verified = await eventually(agree)
    file, copy = tmp_path / "log.jsonl.gz", new_database()
    await report("log", "export", file)
    for replica in replicas:
        replica.kill()
    await report("log", "import", file, url=copy)
    await one.restart(copy)
    moved = await one.get("/v1/status", params={"at": verified["seq"]})
    assert moved["stateHash"] == verified["stateHash"]
    await kube.create_all(hived_gang("after", "a", [8], priority=99))
    await kube.bound("after-0")


async def test_a_caller_reads_the_history_of_their_own_namespace_only(kube, serve, database_url):
    await sample.fill(database_url)
    replica = await serve(rack_config({"b": 1}, nodes_per_rack=4), auth="kubernetes")
    rbac = "rbac.authorization.k8s.io"
    common = {"apiVersion": f"{rbac}/v1", "metadata": {"name": "reader", "namespace": "default"}}
    rule = {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}
    binding = {
        "roleRef": {"apiGroup": rbac, "kind": "Role", "name": "reader"},
        "subjects": [{"kind": "ServiceAccount", "name": "reader", "namespace": "default"}],
    }
    await kube.create({**common, "kind": "Role", "rules": [rule]})
    await kube.create({**common, "kind": "RoleBinding", **binding})
    reader, admin = await kube.token_for("reader"), kube.cluster.token

    async def ask(token, path):
        return await replica.request("GET", path, headers={"Authorization": f"Bearer {token}"})

    at = "?at=2026-03-14T03:00Z"
    for path in ("/v1/events", "/v1/stories/tune", "/v1/events?gang=tune", GROUPS + at):
        assert (await replica.request("GET", path)).status == 401
        everything = (await ask(admin, path)).text
        assert sample.JOB in everything and sample.TEMPLATE_SECRET not in everything
        assert sample.JOB not in (await ask(reader, path)).text
    assert "bert" in (await ask(reader, GROUPS + at)).text
    assert (await ask(reader, "/v1/stories/bert")).status == 200
    assert (await ask(reader, "/v1/events?gang=bert")).json["items"][0]["message"]
    assert (await ask(reader, "/v1/usage")).json["items"] == []
    assert (await ask(admin, "/v1/usage")).json["items"]
