"""The Python client, against a real replica that checks tokens with the real API server."""

import asyncio
import json
import pickle
from datetime import timedelta
from pathlib import Path
from typing import get_args

import pytest

from cellwright.parsing.addresses import DEFAULT_SERVER
from cellwright_client import Client, Failure, Refused, WaitTimeout, api, arguments, models
from cellwright_client.arguments import JobArguments, api_form, job_document
from controlplane.jobs.schema import JobRequest
from controlplane.model.jobs import JobState
from controlplane.model.levels import Level
from tests.support.objects import namespace, rack_config, rack_nodes


def test_it_keeps_up_with_the_server():
    assert set(JobRequest.model_fields) <= set(JobArguments.__annotations__)
    assert set(get_args(arguments.Level)) == set(Level)
    assert set(get_args(models.State)) == set(JobState)
    assert api.DEFAULT_SERVER == DEFAULT_SERVER


@pytest.mark.parametrize(
    ("keywords", "image"), [({}, "mine"), ({"workdir": "."}, "mine"), ({"image": "x"}, "x")]
)
def test_the_image_comes_from_the_variable_unless_one_is_given(monkeypatch, keywords, image):
    monkeypatch.setenv("CELLWRIGHT_IMAGE", "mine")
    [role] = job_document(None, keywords)["roles"]
    assert role["template"]["spec"]["containers"][0]["image"] == image


def test_keywords_become_fields_and_users_text_stays(monkeypatch):
    monkeypatch.setenv("CELLWRIGHT_NAMESPACE", "lab")
    monkeypatch.setenv("CELLWRIGHT_VIRTUAL_CLUSTER", "a")
    keywords = {"image": "x", "command": [Path("t.py"), 0.1], "env": {"my_rate": 3}, "gpus": None}
    keywords |= {"max_runtime_seconds": timedelta(hours=1), "array": 4, "depends_on": "prep-1"}
    job = job_document({"namespace": "own", "maxRuntimeSeconds": 1}, keywords | {"new_field": 1})
    [role] = job.pop("roles")
    assert job == {
        "name": "x",
        "namespace": "own",
        "virtualCluster": "a",
        "maxRuntimeSeconds": 3600,
        "array": {"count": 4},
        "dependsOn": [{"job": "prep-1"}],
        "newField": 1,
    }
    [container] = role["template"]["spec"]["containers"]
    assert (role["gpus"], container["command"]) == (1, ["t.py", "0.1"])
    assert container["env"] == [{"name": "my_rate", "value": "3"}]
    template = {"metadata": {"labels": {"my_label": "a_b"}}}
    assert api_form([{"max_replicas": 2, "template": template}]) == [
        {"maxReplicas": 2, "template": template}
    ]


@pytest.mark.parametrize(
    ("document", "keywords", "complaint"),
    [
        (None, {"name": "x"}, "needs image="),
        (None, {"image": "x", "command": "python train.py"}, "a list of words"),
        (None, {"image": "x", "env": {"KEY": None}}, "cannot hold None"),
        ({"roles": []}, {"gpus": 8}, "gpus= is for a job without roles"),
        ("job.yaml", {}, "as a dict"),
    ],
)
def test_a_mistake_is_named_before_anything_is_sent(document, keywords, complaint):
    with pytest.raises(TypeError, match=complaint):
        job_document(document, keywords)


def a_days_work(client):
    big = {"name": "bert", "image": "trainer", "gpus": 8, "replicas": 2}
    assert client.dry_run(**big).starts_now and not list(client.jobs())
    bert = client.submit(**big, idempotency_key="k")
    assert (bert.namespace, bert.virtual_cluster) == ("lab", "a")
    assert client.submit(**big, idempotency_key="k").id == bert.id
    running = client.wait("bert", timeout=60, until="running")
    assert [(pod.rank, len(pod.gpus)) for pod in running.pods] == [(0, 8), (1, 8)]

    short = client.submit(image="short", command=["sleep", 0])
    with pytest.raises(WaitTimeout, match=f"{short.id} is queued") as late:
        client.wait(short, timeout=0)
    assert isinstance(late.value, TimeoutError)
    assert client.explain(short).position == 1
    assert client.change(bert, priority=7).raw["priority"] == 7
    assert [job.id for job in client.jobs(state=["queued", "running"])] == [short.id, bert.id]
    with pytest.raises(Failure, match="has never run"):
        client.logs(short)

    followed = client.events(short, follow=True)
    seen = [next(followed)]
    everything = client.events(follow=True, kind="JobEnded")
    assert client.cancel(bert.id).state == "cancelled"
    seen += followed
    assert "JobEnded" in [each.kind for each in seen]
    assert list(client.events(short))[: len(seen)] == seen
    assert next(client.events(short, after=seen[0].seq)) == seen[1]
    assert [next(everything).gang, next(everything).gang] == [bert.id, short.id]
    assert client.wait(short).state == client.cancel(short).state == "succeeded"

    with pytest.raises(Refused) as refusal:
        client.submit(image="x", max_retrys=1)
    for error in (refusal.value, pickle.loads(pickle.dumps(refusal.value))):
        assert error.status == 422 and "maxRetrys" in str(error)
    with pytest.raises(Failure, match="there is no job"):
        client.job("../status")


def a_sweep_and_what_follows_it(client):
    sweep = client.submit(
        image="sweep", command=["sleep", 0], array={"count": 3, "max_parallel": 1}, suspend=True
    )
    ending = {"job": sweep, "condition": "finished"}
    report = client.submit(image="report", command=["sleep", 0], depends_on=[ending])
    assert sweep.trials["queued"] == 3 and report.reason == "WaitingForDependency"
    assert client.change(sweep, max_parallel=2).raw["array"]["maxParallel"] == 2
    client.cancel(sweep)
    assert client.wait(report, timeout=60).state == "succeeded"
    again = client.wait(client.rerun(sweep), timeout=60)
    trials = list(client.trials(again, state="succeeded"))
    assert [(each.index, each.exit_code) for each in trials] == [(0, 0), (1, 0), (2, 0)]
    assert client.job(trials[1]).id == f"{again.id}-1"


async def test_from_submit_to_the_end(serve, kube, tmp_path, monkeypatch):
    await kube.create_all([*rack_nodes(), namespace("lab")])
    replica = await serve(rack_config({"a": 2}), auth="kubernetes")
    kubeconfig = json.loads(kube.kubeconfig.read_text())
    kubeconfig["contexts"][0]["context"]["namespace"] = "lab"
    (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
    monkeypatch.setenv("CELLWRIGHT_SERVER", replica.url)

    # It signs in even where an event loop runs, as in a notebook.
    assert list(Client().jobs()) == []
    with pytest.raises(Refused, match="Log in again"):
        list(Client(replica.url, token="expired").jobs())
    await asyncio.to_thread(a_days_work, Client())
    await asyncio.to_thread(a_sweep_and_what_follows_it, Client())
