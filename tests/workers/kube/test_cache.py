"""The list-and-watch cache and the client, on the real API server."""

import asyncio
from contextlib import AsyncExitStack, aclosing

import pytest

from tests.support.objects import node
from tests.support.waiting import eventually
from workers.kube import cache as cache_module
from workers.kube.cache import Cache, Kind
from workers.kube.client import connect
from workers.kube.objects import Fields, Object
from workers.kube.protocol import KubeError

NODES = Kind("/api/v1/nodes", Object)


class Recording:
    """A cache, and its changes as "+name", "~name" and "-name"."""

    def __init__(self, client, kind):
        self.cache = Cache(client, kind)
        self.changes = []
        self.cache.listeners.append(self._note)

    def _note(self, old, new):
        sign = "~" if old and new else "+" if new else "-"
        self.changes.append(sign + (new or old).metadata.name)

    async def expect(self, *changes):
        await eventually(lambda: len(self.changes) >= len(changes))
        assert self.changes == list(changes)
        self.changes.clear()


@pytest.fixture
async def stack(kube):
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
async def link(kube, proxy):
    return await proxy(kube.cluster.port)


@pytest.fixture
async def client(kube, link, stack):
    address = link.reroute(kube.cluster.url)
    return await stack.enter_async_context(connect(str(kube.kubeconfig), address))


@pytest.fixture
def follow(client, stack):
    async def start(kind):
        recording = Recording(client, kind)
        task = asyncio.create_task(recording.cache.run())
        stack.push_async_callback(asyncio.wait, [task])
        stack.callback(task.cancel)
        await recording.cache.synced.wait()
        return recording

    return start


async def test_it_follows_through_dropped_and_silent_connections(
    kube, link, follow, monkeypatch, caplog
):
    monkeypatch.setattr(cache_module, "PAGE_SIZE", 2)
    monkeypatch.setattr(cache_module, "WATCH_SECONDS", 1)
    monkeypatch.setattr(cache_module, "LATE_SECONDS", 1)
    await kube.create_all([node(name) for name in "abc"])
    seen = await follow(NODES)
    await seen.expect("+a", "+b", "+c")

    link.refuse()
    await kube.delete("Node", "a")
    await kube.set_node_ready("b", False)  # a field that this kind does not read
    await kube.patch("Node", "c", {"metadata": {"labels": {"new": "yes"}}})
    link.restore()
    await seen.expect("-a", "~c")

    caplog.clear()
    link.stall()
    await kube.create(node("d"))
    await eventually(lambda: "went silent" in caplog.text)
    link.restore()
    await seen.expect("+d")


async def test_a_restart_expires_the_version_and_the_list_is_compared_by_uid(
    private_kube, link, client, follow
):
    kube = private_kube
    *_, last = [await kube.create(node(name)) for name in "abc"]
    seen = await follow(NODES)
    await seen.expect("+a", "+b", "+c")

    link.refuse()
    await kube.delete("Node", "a")
    await kube.delete("Node", "c")
    await kube.create(node("a"))
    await kube.restart_api_server()
    link.restore()
    await seen.expect("-c", "-a", "+a")  # a replayed watch would have told of `a` first
    await kube.create(node("d"))
    await seen.expect("+d")

    path = f"/api/v1/nodes?watch=true&resourceVersion={last['metadata']['resourceVersion']}"
    async with aclosing(client.watch(path)) as stream:
        assert b'"code":410' in b"".join([line async for lines in stream for line in lines])


class WidgetSpec(Fields):
    size: int = 0
    text: str = ""


class Widget(Object):
    spec: WidgetSpec | None = None


WIDGETS = Kind("/apis/cache.example.com/v1/widgets", Widget, optional=True)
WIDGET_CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "widgets.cache.example.com"},
    "spec": {
        "group": "cache.example.com",
        "scope": "Namespaced",
        "names": {"plural": "widgets", "kind": "Widget"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {
                    "openAPIV3Schema": {
                        "type": "object",
                        "x-kubernetes-preserve-unknown-fields": True,
                    }
                },
            }
        ],
    },
}


def widget(name, **spec):
    return {
        "apiVersion": "cache.example.com/v1",
        "kind": "Widget",
        "metadata": {"name": name, "namespace": "default"},
        "spec": spec,
    }


async def test_a_custom_kind_comes_and_goes_with_odd_and_large_objects(kube, follow, monkeypatch):
    monkeypatch.setattr(cache_module, "ABSENT_POLL_SECONDS", 0.1)
    seen = await follow(WIDGETS)
    assert not seen.cache.objects

    await kube.install_crd(WIDGET_CRD)
    await kube.create(widget("first"))
    await seen.expect("+first")
    await kube.create(widget("odd", size="large"))
    await kube.create(widget("long", text="x" * 1_200_000))
    await seen.expect("+long")
    assert "spec.size" in seen.cache.unreadable["default", "odd"]

    await seen.cache.catch_up(relist=True)
    assert list(seen.cache.unreadable) == [("default", "odd")]
    await kube.patch("Widget", "odd", {"spec": {"size": 3}})
    await seen.expect("+odd")
    assert not seen.cache.unreadable

    await kube.delete("CustomResourceDefinition", WIDGET_CRD["metadata"]["name"])
    await eventually(lambda: not seen.cache.objects)


async def test_a_refusal_carries_the_servers_words(client):
    with pytest.raises(KubeError, match='nodes "none" not found') as refusal:
        await client.request("GET", "/api/v1/nodes/none")
    assert (refusal.value.status, refusal.value.transient) == (404, False)
