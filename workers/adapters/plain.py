"""A pod that no other adapter knows is a gang of one. Also what any pod says of its gang."""

from typing import Any

from msgspec.structs import replace

from controlplane.gangs import GangSpec, Group, PodSet
from controlplane.shapes import PodShape
from workers.kube.cache import Kind
from workers.kube.objects import Meta, Pod
from workers.watchers.seams import Lookup, Membership, PodProblem

TEAM_LABEL = "cellwright.io/virtual-cluster"
USER_KEY = "cellwright.io/user"
MAX_USER_LENGTH = 256

_ONLY_SET = "pod"
_ALONE = Group(sets=(PodSet(_ONLY_SET, 1, 1),))


class PlainPodAdapter:
    kinds: tuple[Kind[Any], ...] = ()

    def describe(self, pod: Pod, shape: PodShape, lookup: Lookup) -> Membership:
        meta = pod.metadata
        gang = GangSpec(
            name=f"{meta.namespace}/{meta.name}",
            team=team_of(meta),
            root=_ALONE,
            namespace=meta.namespace,
            generation=meta.uid,
            source="pod",
        )
        return Membership(with_pod_terms(gang, pod), _ONLY_SET, shape)


def team_of(meta: Meta) -> str:
    return meta.labels.get(TEAM_LABEL) or meta.namespace


def user_of(meta: Meta) -> str:
    user = meta.labels.get(USER_KEY) or meta.annotations.get(USER_KEY, "").strip()
    if len(user) > MAX_USER_LENGTH or not user.isprintable():
        raise PodProblem(
            f"the annotation {USER_KEY} must be one line of at most {MAX_USER_LENGTH} characters"
        )
    return user or meta.namespace


def with_pod_terms(gang: GangSpec, pod: Pod) -> GangSpec:
    """The gang with the user, preemption policy and time limit that its pod gives."""
    return replace(
        gang,
        user=user_of(pod.metadata),
        may_preempt=pod.spec.preemption_policy != "Never",
        max_runtime_seconds=pod.spec.active_deadline_seconds,
    )
