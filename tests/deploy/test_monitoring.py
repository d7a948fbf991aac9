"""The metrics and logs of a real replica, and the dashboard, alerts and page that name them."""

import json
import re
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.jobs import JobClient, job, role
from tests.support.objects import hived_pod, rack_config, rack_nodes
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/monitoring.md").read_text()
DASHBOARD = json.loads((ROOT / "deploy/monitoring/dashboard.json").read_text())
RULES = yaml.safe_load((ROOT / "deploy/monitoring/alerts.yaml").read_text())["groups"][0]["rules"]

# Each expression, with the text that shows its labels.
QUERIES = [
    *((rule["expr"], rule["annotations"]["summary"]) for rule in RULES),
    *((t["expr"], t["legendFormat"]) for panel in DASHBOARD["panels"] for t in panel["targets"]),
    (DASHBOARD["templating"]["list"][1]["query"], ""),
]
ADDED_BY_PROMETHEUS = {"up", "job", "instance"}
KEYWORDS = {"by", "on", "and", "or"}


def unknown_words(expression, caption, samples):
    """Those that are neither a metric, nor a label or a label's value of the metrics named."""
    bare = re.sub(r'"[^"]*"|\[[^]]*\]', "", expression)
    words = set(re.findall(r"\b[a-z_]\w*\b(?!\(| by )", bare))
    words |= set(re.findall(r"{{ ?(?:\$labels\.)?(\w+) ?}}", caption))
    words |= set(re.findall(r'\b(?!job)\w+="[^"]*"', expression))
    known = ADDED_BY_PROMETHEUS | KEYWORDS
    for sample in samples:
        if sample.name in words:
            pairs = (f'{label}="{value}"' for label, value in sample.labels.items())
            known |= {sample.name, *sample.labels, *pairs}
    return words - known


async def scrape(replica):
    answer = await replica.request("GET", "/metrics")  # with no token
    assert answer.status == 200
    return list(text_string_to_metric_families(answer.text))


async def shows(replica, **expected):
    """Waits for these values. A metric with labels is a dict by their values, less the zeros."""

    async def matches():
        found = {}
        for family in await scrape(replica):
            for name, labels, value, *_ in family.samples:
                name = name.removeprefix("cellwright_")
                if not labels:
                    found[name] = value
                elif found.setdefault(name, {}) is not None and value:
                    found[name][" ".join(labels.values())] = value
        assert {name: found.get(name) for name in expected} == expected
        return found

    return await eventually(matches)


async def test_metrics_follow_the_cluster(serve, kube):
    await kube.create_all(rack_nodes())
    config = rack_config({"a": 1, "b": 1})
    replica = await serve(config, auth="kubernetes")
    api = JobClient(replica, kube, kube.cluster.token)
    await shows(replica, leader=1, ready=1, leader_epoch=1, config_refused=0)

    small = await api.submit(job("small", role(gpus=3)))
    await api.running(small, "worker-0")
    borrower = await api.submit(job("borrower", opportunistic=True))
    await api.running(borrower, "worker-0")
    await api.submit(job("waits"))
    await kube.create_all(hived_pod(f"lost-{n}", f"typo-{n}", 1) for n in range(2))
    sku = (await api.call("GET", "/v1/clusters"))["items"][0]["skus"][0]["sku"]
    found = await shows(
        replica,
        gpus={f"{sku} used a": 3, f"{sku} free a": 5, f"{sku} borrowed a": 8, f"{sku} free b": 8},
        hardware_gpus={f"{sku} guaranteed": 3, f"{sku} borrowed": 8, f"{sku} idle": 5},
        fragmented_gpus={f"{sku} a": 5},
        fragmentation_ratio={sku: 1},
        queue_depth={"a": 1, "(unknown)": 2},
        queue_wait_seconds_count={"a": 2},
        bind_duration_seconds_count=2,
        follower_lag_events=0,
    )
    assert list(found["queue_head_wait_seconds"]) == ["a"]
    assert found["decision_duration_seconds_sum"] > 0 and found["append_duration_seconds_sum"] > 0

    owner = await api.submit(job("owner", team="b"))
    [pod] = (await api.running(owner, "worker-0")).values()
    await shows(replica, preemptions_total={"reclaimed a": 1})
    await kube.set_node_ready(pod["spec"]["nodeName"], False)
    replica.write_config("virtualClusters: [")
    found = await shows(replica, config_refused=1)
    replica.write_config(config)
    bad = (await shows(replica, config_refused=0))["bad_cells"]
    assert (bad[f"{sku} {sku}"], bad[f"NODE {sku}"], bad[f"RACK {sku}"]) == (8, 1, 1)

    families = await scrape(replica)
    samples = [sample for family in families for sample in family.samples]
    for expression, caption in QUERIES:
        assert not unknown_words(expression, caption, samples), expression
    misspelt = 'sum by (team) (cellwright_gpus{state="lent"}) / cellwright_nodes'
    assert unknown_words(misspelt, "{{le}}", samples) == {
        "team",
        'state="lent"',
        "cellwright_nodes",
        "le",
    }
    ours = {each.name for each in families if each.name.startswith("cellwright_")}
    assert ours == set(re.findall(r"`(cellwright_\w+?)(?:_total)?`", PAGE))

    lines = [json.loads(line) for line in replica.log().splitlines()]
    [placed] = [
        each for each in lines if (each["message"], each.get("gang")) == ("GangPlaced", owner)
    ]
    [event] = (await api.call("GET", f"/v1/events?after={placed['seq'] - 1}&limit=1"))["items"]
    assert (event["kind"], event["gang"]) == ("GangPlaced", owner)


@pytest.mark.parametrize("alert", [rule["alert"] for rule in RULES])
def test_the_page_says_what_to_do(alert):
    assert f"| `{alert}` |" in PAGE
