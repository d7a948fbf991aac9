"""One API server for the whole run, emptied after each test, and a client for tests."""

import asyncio
import base64
import json
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection

import pytest

from cellwright.dev.client import KubeClient, KubeError
from cellwright.dev.cluster import local_cluster
from cellwright.dev.kubelet import Kubelet, ended_status
from cellwright.dev.nodes import simulated_nodes
from cellwright.dev.workspace import HOST
from tests.support.waiting import eventually

# What the API server keeps for itself. CRDs stay too, since a new one is slow for five seconds.
KEPT_KEYS = (
    b"/registry/apiextensions.k8s.io/",
    b"/registry/apiregistration.k8s.io/",
    b"/registry/configmaps/kube-system/",
    b"/registry/ipaddresses/10.96.0.1\0",
    b"/registry/leases/kube-system/",
    b"/registry/ranges/",
    b"/registry/servicecidrs/",
    b"/registry/services/specs/default/kubernetes\0",
)
ETCD_MAX_OPERATIONS = 128


class Kube(KubeClient):
    @property
    def kubeconfig(self):
        return self.cluster.kubeconfig

    async def create(self, manifest):
        """Admission reads PriorityClasses from a cache, which may not have a new one yet."""
        for _ in range(100):
            try:
                return await super().create(manifest)
            except KubeError as error:
                if "no PriorityClass with name" not in str(error):
                    raise
            await asyncio.sleep(0.1)
        return await super().create(manifest)

    async def list(self, kind, namespace=None, **query):
        path = (await self.resource(kind)).path(namespace)
        return (await self.request("GET", path, **query))["items"]

    async def pods(self, namespace="default"):
        return {pod["metadata"]["name"]: pod for pod in await self.list("Pod", namespace)}

    async def add_nodes(self, config):
        return await self.create_all(simulated_nodes(config))

    async def bound(self, *names, namespace="default"):
        """Wait until each of these pods has a node, and return them."""

        async def all_bound():
            pods = await self.pods(namespace)
            unbound = {
                name: waiting_message(pods[name]) if name in pods else "absent"
                for name in names
                if "nodeName" not in pods.get(name, {}).get("spec", {})
            }
            assert not unbound, f"not bound: {unbound}"
            return [pods[name] for name in names]

        return await eventually(all_bound)

    async def gone(self, *names, namespace="default"):
        async def all_gone():
            assert not (await self.pods(namespace)).keys() & set(names)
            return True

        await eventually(all_gone)

    async def set_phase(self, name, phase, namespace="default"):
        status = {"phase": phase}
        if phase in ("Succeeded", "Failed"):
            status = ended_status(await self.get("Pod", name, namespace), int(phase == "Failed"))
        return await self.patch("Pod", name, {"status": status}, namespace, "status")

    async def set_node_ready(self, name, ready):
        status = {"conditions": [{"type": "Ready", "status": str(ready)}]}
        return await self.patch("Node", name, {"status": status}, subresource="status")

    async def install_crd(self, crd):
        """Create or replace it, and wait until it is served. It outlives the test."""
        path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
        await self.request(
            "PATCH",
            f"{path}/{crd['metadata']['name']}",
            crd,
            content_type="application/apply-patch+yaml",
            fieldManager="tests",
            force="true",
        )
        spec = crd["spec"]

        async def served():
            with suppress(KubeError):
                for version in spec["versions"]:
                    if version["served"]:
                        await self.list(
                            f"{spec['group']}/{version['name']}/{spec['names']['kind']}"
                        )
                await self.list(spec["names"]["kind"])
                return True

        await eventually(served)

    async def token_for(self, service_account, namespace="default"):
        """A token of this service account, which is made if it does not exist."""
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts"
        if not await self.get("ServiceAccount", service_account, namespace):
            await self.request("POST", path, {"metadata": {"name": service_account}})
        answer = await self.request("POST", f"{path}/{service_account}/token", {"spec": {}})
        return answer["status"]["token"]

    async def restart_api_server(self):
        self.cluster.api_server.stop()
        await asyncio.to_thread(self.cluster.start_api_server)


def condition(pod, kind):
    conditions = pod["status"].get("conditions", ())
    return next((each for each in conditions if each["type"] == kind), {})


def waiting_message(pod):
    return condition(pod, "PodScheduled").get("message", "")


class Sweeper:
    """Deletes all that is newer than itself, straight from etcd, where no finalizer can object."""

    def __init__(self, cluster):
        self._port = cluster.etcd_port
        self._original = self._keys()

    def sweep(self):
        keys = [
            key for key in self._keys() - self._original if not (key + b"\0").startswith(KEPT_KEYS)
        ]
        for start in range(0, len(keys), ETCD_MAX_OPERATIONS):
            batch = keys[start : start + ETCD_MAX_OPERATIONS]
            deletions = [{"requestDeleteRange": {"key": _encode(key)}} for key in batch]
            self._call("txn", success=deletions)

    def _keys(self):
        first, beyond = _encode(b"/registry/"), _encode(b"/registry0")
        answer = self._call("range", key=first, range_end=beyond, keys_only=True)
        return {base64.b64decode(item["key"]) for item in answer["kvs"]}

    def _call(self, verb, **body):
        with closing(HTTPConnection(HOST, self._port)) as connection:
            connection.request("POST", f"/v3/kv/{verb}", json.dumps(body))
            response = connection.getresponse()
            text = response.read()
        assert response.status == 200, text
        return json.loads(text)


def _encode(key):
    return base64.b64encode(key).decode()


@pytest.fixture(scope="session")
def session_cluster():
    with local_cluster() as cluster:
        yield cluster, Sweeper(cluster)


@pytest.fixture
def cluster(request):
    """The run's API server, or a new one if the test asks for `private_kube`."""
    if "private_kube" in request.fixturenames:
        with local_cluster() as private:
            yield private
    else:
        common, sweeper = request.getfixturevalue("session_cluster")
        sweeper.sweep()  # again: a process that was killed may have had a write under way
        yield common
        sweeper.sweep()


@pytest.fixture
async def kubelet(cluster):
    async with KubeClient(cluster) as client:
        kubelet = Kubelet(client)
        task = asyncio.create_task(kubelet.run())
        yield kubelet
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


@pytest.fixture
async def kube(cluster, kubelet):
    async with Kube(cluster) as client:
        yield client


@pytest.fixture
def private_kube(kube):
    """Asking for this moves all of a test's fixtures to an API server of its own."""
    return kube


@pytest.fixture
def controllers(cluster, show_log):
    """kube-controller-manager, for this test alone: it deletes pods whose owner is made up."""
    service = show_log(cluster.start_controllers())
    yield service
    service.stop()


@pytest.fixture
def kube_scheduler(cluster, show_log):
    """Starts the real kube-scheduler, with any further KubeSchedulerConfiguration settings."""
    with ExitStack() as started:

        def start(settings=None):
            service = show_log(cluster.start_kube_scheduler(settings))
            started.callback(service.stop)
            return service

        yield start
