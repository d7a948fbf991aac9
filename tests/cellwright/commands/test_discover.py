import asyncio
import json

from click.testing import CliRunner

from cellwright.cli import cli
from cellwright.discover import inventory
from controlplane.config.reader import read_config
from tests.support.objects import node

TOPOLOGY = """\
$ nvidia-smi topo -m
      GPU0  GPU1  GPU2  GPU3  CPU Affinity
GPU0   X    SYS   NV4   SYS   0-15
GPU1  SYS    X    SYS   NV4   16-31
GPU2  NV4   SYS    X    SYS   0-15
GPU3  SYS   NV4   SYS    X    16-31
"""


def labelled(name, product, gpus, rack, allocatable):
    labels = {"nvidia.com/gpu.product": product, "nvidia.com/gpu.count": str(gpus), "rack": rack}
    return node(name, allocatable, labels=labels)


async def discover(kubeconfig, *arguments):
    words = ["discover", "--kubeconfig", *map(str, (kubeconfig, *arguments))]
    return await asyncio.to_thread(CliRunner().invoke, cli, words)


async def test_a_live_cluster_becomes_a_config_and_is_compared_with_it(kube, tmp_path, monkeypatch):
    monkeypatch.setattr(inventory, "PAGE_SIZE", 2)
    await kube.create(node("cpu-only", 0))
    result = await discover(kube.kubeconfig)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "found no GPUs" in result.stderr

    await kube.create_all(
        [
            labelled("big-1", "A100-1.5", 8, "r1", allocatable=8),
            labelled("big-2", "A100-1.5", 8, "r1", allocatable=7),
            labelled("small", "L40", 4, "r1", allocatable=0),
            node("bare", 2),
        ]
    )
    topology, path = tmp_path / "topo.txt", tmp_path / "cluster.yaml"
    topology.write_text(TOPOLOGY, encoding="utf-16")
    flags = ["--rack-label", "rack", "--topology", topology, "--virtual-cluster", "a=L40:4,b"]
    result = await discover(kube.kubeconfig, *flags)
    assert result.exit_code == 0, result.stderr
    chains = {chain.name: chain for chain in read_config(result.stdout).chains}
    assert list(chains) == ["A100-1-5-RACK", "GPU-NODE", "L40-RACK"]
    assert chains["L40-RACK"].nodes[0].gpus == (0, 2, 1, 3)
    assert "so the SKU is GPU: bare" in result.stderr
    document = json.loads((await discover(kube.kubeconfig, *flags, "--json")).stdout)
    assert (document["config"], document["virtualClusters"]) == (result.stdout, {"a": 4, "b": 18})

    path.write_text(result.stdout)
    assert "the same GPU nodes" in (await discover(kube.kubeconfig, "--against", path)).stdout
    await kube.delete("Node", "big-1")
    await kube.create(node("new", 8))
    await kube.patch("Node", "small", {"metadata": {"labels": {"nvidia.com/gpu.count": "3"}}})
    assert json.loads((await discover(kube.kubeconfig, "--against", path, "--json")).stdout) == {
        "notInConfig": ["new"],
        "notInCluster": ["big-1"],
        "otherGpuCount": {"small": {"config": 4, "cluster": 3}},
    }
    assert "config lacks (1):\n  new" in (await discover(kube.kubeconfig, "--against", path)).stdout


async def test_a_missing_kubeconfig_is_named(tmp_path):
    result = await discover(tmp_path / "absent")
    assert result.exit_code == 1
    assert "absent does not exist" in result.stderr
