"""Every name that a user's program may rely on. Add to `public_names.txt`; never take from it."""

import re
from pathlib import Path

import click
from prometheus_client.parser import text_string_to_metric_families

from cellwright.cli import COMMANDS, cli
from controlplane.config import settings
from controlplane.events import KINDS
from controlplane.reasons import Reason
from tests.support.jobs import JobClient, job
from tests.support.objects import rack_config, rack_nodes

ROOT = Path(__file__).parents[1]
RECORD = Path(__file__).with_name("public_names.txt")


def flags(command, words):
    yield f"command {words}"
    for parameter in command.params:
        if isinstance(parameter, click.Option):
            yield from (f"flag {words} {name}" for name in parameter.opts)
    for name, inner in getattr(command, "commands", {}).items():
        yield from flags(inner, f"{words} {name}")


def names_in_the_source():
    for name in COMMANDS:
        yield from flags(cli.get_command(click.Context(cli), name), name)
    for table in ("SETTING", "POLICY", "LIMIT", "PRIORITY_CLASS"):
        yield from (
            f"config {table.lower()} {key}" for key in getattr(settings, f"{table}_READERS")
        )
    yield from (f"reason {reason}" for reason in Reason)
    yield from (f"event {kind}" for kind in KINDS)
    for folder in ("cellwright", "controlplane", "workers"):
        for path in (ROOT / folder).rglob("*.py"):
            keys = re.findall(r'"([a-z.]*cellwright\.io/[a-z-]{3,})"', path.read_text())
            yield from (f"key {key}" for key in keys)


def names_in_the_api(document):
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield f"route {method.upper()} {path}"
            yield from (f"query {path} {each['name']}" for each in operation["parameters"])
    for model, schema in document["components"]["schemas"].items():
        yield from (f"field {model} {name}" for name in schema.get("properties", ()))


async def test_no_public_name_is_removed_or_added_unawares(kube, serve):
    await kube.create_all(rack_nodes())
    replica = await serve(rack_config({"a": 2}))
    await replica.leading()
    await JobClient(replica, kube).submit(job("any"))
    metrics = text_string_to_metric_families((await replica.request("GET", "/metrics")).text)
    names = {
        *names_in_the_source(),
        *names_in_the_api(await replica.get("/openapi.json")),
        *(f"metric {each.name}" for each in metrics if each.name.startswith("cellwright")),
    }
    recorded = set(RECORD.read_text().splitlines())
    assert sorted(recorded - names) == [], "released names must keep working"
    assert sorted(names - recorded) == [], f"add these to {RECORD.name}"
