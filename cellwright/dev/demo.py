"""The example cluster of `cellwright dev`, and the gangs that it starts with."""

from importlib.resources import files
from typing import NamedTuple

import yaml

from cellwright.dev.client import KubeClient, Object
from cellwright.dev.nodes import simulated_node
from workers.translate.hived.bind_info import ISOLATION
from workers.translate.hived.spec import SPEC


class DemoGang(NamedTuple):
    name: str
    team: str
    pods: int
    gpus_per_pod: int
    run_seconds: int
    priority: int = 0


# Small, and at the lowest priorities, so that they are in nobody's way.
DEMO_GANGS = (
    DemoGang("demo-bert", "research", pods=2, gpus_per_pod=8, run_seconds=3_600),
    DemoGang("demo-resnet", "vision", pods=4, gpus_per_pod=2, run_seconds=3_600),
    DemoGang("demo-sweep", "vision", pods=1, gpus_per_pod=4, run_seconds=120, priority=-1),
)


def example_config() -> bytes:
    return files("cellwright.dev").joinpath("example.yaml").read_bytes()


async def start_demo(client: KubeClient) -> None:
    await client.create(simulated_node("cpu-node0"))
    for gang in DEMO_GANGS:
        await client.create_all(_demo_pod(gang, index) for index in range(gang.pods))


def _demo_pod(gang: DemoGang, index: int) -> Object:
    request = {
        "virtualCluster": gang.team,
        "priority": gang.priority,
        "leafCellNumber": gang.gpus_per_pod,
        "affinityGroup": {
            "name": gang.name,
            "members": [{"podNumber": gang.pods, "leafCellNumber": gang.gpus_per_pod}],
        },
    }
    container = {"name": "main", "image": "busybox", "command": ["sleep", str(gang.run_seconds)]}
    gpus = {"fieldRef": {"fieldPath": f"metadata.annotations['{ISOLATION}']"}}
    variables = [{"name": "NVIDIA_VISIBLE_DEVICES", "valueFrom": gpus}]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": f"{gang.name}-{index}",
            "annotations": {SPEC: yaml.safe_dump(request, sort_keys=False)},
        },
        "spec": {
            "schedulerName": "cellwright",
            "restartPolicy": "Never",
            "containers": [{**container, "env": variables}],
        },
    }
