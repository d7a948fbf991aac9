"""From the keyword arguments of `Client.submit` to a job as the API takes it."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, TypedDict

from cellwright_client.api import Json
from cellwright_client.job_request import DEFAULT_IMAGE, given, job_of_one_role
from cellwright_client.models import Job
from cellwright_client.role_edits import RoleEdits, Secret, Volume

Level = Literal["production", "normal", "offline", "experiment"]


class JobArguments(TypedDict, total=False):
    """None is the same as leaving one out."""

    # The one role of a job that gives no `roles`.
    image: str
    command: Sequence[str | float | os.PathLike[str]] | None
    gpus: float | None  # whole ones, or a fraction such as 0.25
    gpu_memory: str | None  # such as "20Gi": the fraction of one GPU that has so much
    replicas: int | None
    max_replicas: int | None
    sku: str | None
    cpu: str | float | None
    memory: str | None
    env: Mapping[str, str | float] | None
    volumes: Sequence[str] | None  # each like "datasets:/data"
    secrets: Sequence[str] | None

    name: str | None
    namespace: str | None
    virtual_cluster: str | None
    level: Level | None
    priority: int | None
    opportunistic: bool | None
    burst: bool | None
    within: str | None
    pinned_cell: str | None
    workdir: str | os.PathLike[str] | None
    heartbeat_timeout_seconds: int | timedelta | None
    max_runtime_seconds: int | timedelta | None
    max_retries: int | None
    max_requeues: int | None
    grace_seconds: int | timedelta | None
    checkpoints: bool | None
    suspend: bool | None
    completion_role: str | None
    ttl_seconds_after_finished: int | timedelta | None
    array: int | Mapping[str, int | str] | None
    depends_on: Sequence[Job | str | Mapping[str, Job | str]] | Job | str | None
    roles: Sequence[Mapping[str, Any]] | None


_OF_THE_ROLE = (
    "image",
    "command",
    "gpus",
    "gpu_memory",
    "replicas",
    "max_replicas",
    "sku",
    "cpu",
    "memory",
    "env",
    "volumes",
    "secrets",
)


def job_document(document: Mapping[str, Any] | None, arguments: Mapping[str, Any]) -> Json:
    """An argument wins over the document, which wins over a variable.

    Unknown fields are passed on: the server names a misspelt one, and may know a newer one.
    """
    if not isinstance(document, Mapping | None):
        raise TypeError("give a job as a dict, or by keywords such as image=")
    fields = given(dict(arguments))
    of_role = {name: fields.pop(name) for name in _OF_THE_ROLE if name in fields}
    if isinstance(fields.get("array"), int):
        fields["array"] = {"count": fields["array"]}
    if "depends_on" in fields:
        fields["depends_on"] = _dependencies(fields["depends_on"])
    job: Json = dict(document or {}) | api_form(fields)
    if "roles" not in job:
        image = os.environ.get("CELLWRIGHT_IMAGE") or (
            DEFAULT_IMAGE if job.get("workdir") else None
        )
        job = _one_role(**given({"image": image}) | of_role) | job
    elif of_role:
        raise TypeError(f"{next(iter(of_role))}= is for a job without roles; set it in the role")
    variables = {
        "namespace": os.environ.get("CELLWRIGHT_NAMESPACE") or None,
        "virtualCluster": os.environ.get("CELLWRIGHT_VIRTUAL_CLUSTER") or None,
    }
    return given(variables) | job


def api_form(value: Any) -> Any:
    """Keys in camelCase, jobs as ids and spans as seconds. A pod template stays as it is."""
    if isinstance(value, Mapping):
        return {
            _camel_case(key): item if key == "template" else api_form(item)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return list(map(api_form, value))
    if isinstance(value, timedelta):
        return math.ceil(value.total_seconds())
    return value.id if isinstance(value, Job) else value


def _camel_case(key: str) -> str:
    return re.sub("_([a-z])", lambda found: found[1].upper(), key)


def _dependencies(wanted: Any) -> list[Mapping[str, Any]]:
    several = [wanted] if isinstance(wanted, Job | str | Mapping) else wanted
    return [each if isinstance(each, Mapping) else {"job": each} for each in several]


def _one_role(
    image: str = "",
    command: Sequence[object] = (),
    gpus: float = 1,
    gpu_memory: str | None = None,
    replicas: int = 1,
    max_replicas: int | None = None,
    sku: str | None = None,
    cpu: object = None,
    memory: str | None = None,
    env: Mapping[str, object] | None = None,
    volumes: Sequence[str] = (),
    secrets: Sequence[str] = (),
) -> Json:
    if not image:
        raise TypeError("a job needs image=, or roles=")
    if isinstance(command, str | bytes):
        raise TypeError('command= is a list of words, such as ["python", "train.py"]')
    if None in (*command, *(env or {}).values()):
        raise TypeError("command= and env= cannot hold None")
    if isinstance(volumes, str) or isinstance(secrets, str):
        raise TypeError('volumes= and secrets= are lists, such as ["datasets:/data"] and ["wandb"]')
    edits = RoleEdits(
        image=image,
        command=list(map(str, command)),
        gpus=gpus,
        gpu_memory=gpu_memory,
        replicas=replicas,
        max_replicas=max_replicas,
        sku=sku,
        cpu=None if cpu is None else str(cpu),
        memory=memory,
        env=[(name, str(value)) for name, value in (env or {}).items()],
        volumes=list(map(Volume.parse, volumes)),
        secrets=list(map(Secret.parse, secrets)),
    )
    return job_of_one_role(edits)
