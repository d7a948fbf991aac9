"""Builders of jobs as users write them, and a client for a replica's job routes."""

from tests.support.waiting import eventually

JOB_LABEL = "cellwright.io/job"


def template(*, container=None, metadata=None, **spec):
    main = {"name": "main", "image": "trainer", **(container or {})}
    return {"spec": {"containers": [main], **spec}} | ({"metadata": metadata} if metadata else {})


def role(name="worker", replicas=1, gpus=8, **fields):
    return {"name": name, "replicas": replicas, "gpus": gpus, "template": template(), **fields}


def job(name="bert", *roles, team="a", **fields):
    return {"name": name, "virtualCluster": team, "roles": list(roles) or [role()], **fields}


class JobClient:
    def __init__(self, replica, kube, token=None):
        self.replica = replica
        self._kube = kube
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}

    async def call(self, method, path, body=None, *, expect=200, headers=None):
        headers = self.headers | (headers or {})
        answer = await self.replica.request(method, path, json=body, headers=headers)
        assert answer.status == expect, answer.text
        return answer.json

    async def submit(self, body, **options):
        return (await self.call("POST", "/v1/jobs", body, expect=201, **options))["id"]

    async def get(self, job_id, part=""):
        return await self.call("GET", f"/v1/jobs/{job_id}{part}")

    async def patch(self, job_id, **change):
        return await self.call("PATCH", f"/v1/jobs/{job_id}", change)

    async def cancel(self, job_id):
        return await self.call("DELETE", f"/v1/jobs/{job_id}")

    async def shows(self, job_id, **expected):
        """Waits until the job has these fields, and returns it."""

        async def matches():
            found = await self.get(job_id)
            assert {key: found[key] for key in expected} == expected, found
            return found

        return await eventually(matches)

    async def pods(self, job_id, namespace="default"):
        found = await self._kube.list("Pod", namespace, labelSelector=f"{JOB_LABEL}={job_id}")
        return {pod["metadata"]["name"].removeprefix(f"{job_id}-"): pod for pod in found}

    async def running(self, job_id, *names, namespace="default"):
        """Waits until the job has exactly these pods, all Running, and returns them."""

        async def all_run():
            pods = await self.pods(job_id, namespace)
            phases = {name: pod["status"]["phase"] for name, pod in pods.items()}
            assert phases == dict.fromkeys(names, "Running")
            assert not any("deletionTimestamp" in pod["metadata"] for pod in pods.values())
            return [pods]

        return (await eventually(all_run))[0]
