"""The gang of a pod that carries HiveD's scheduling spec."""

from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from controlplane.config.model import Delivery
from controlplane.gangs import GangSpec, Group, PodSet
from controlplane.shapes import PodShape
from workers.adapters.hived.fields import AnnotationError
from workers.adapters.hived.spec import OPPORTUNISTIC, SPEC, read_request
from workers.adapters.plain import with_pod_terms
from workers.kube.cache import Kind
from workers.kube.objects import Pod, PodTemplate
from workers.watchers.seams import Lookup, Membership, PodProblem

SOURCES = {"v1": "hived", "v2": "hived-v2"}


class HivedAdapter:
    kinds: tuple[Kind[Any], ...] = ()

    def describe(self, pod: Pod, shape: PodShape, lookup: Lookup) -> Membership | None:
        meta = pod.metadata
        text = meta.annotations.get(SPEC)
        if text is None:
            return None
        # Labels differ from pod to pod, and matter to a template only if members select each other.
        selects_peers = shape.affinity or shape.anti_affinity or shape.spread
        labels = tuple(meta.labels.items()) if selects_peers else ()
        try:
            gang, set_name, shape = _describe(text, meta.namespace, shape, labels)
        except AnnotationError as error:
            raise PodProblem(f"the annotation {SPEC} is invalid: {error}") from None
        if not gang.name:
            gang = replace(gang, name=f"{meta.namespace}/{meta.name}", generation=meta.uid)
        return Membership(with_pod_terms(gang, pod), set_name, shape)


def wants_old_isolation(pod: PodTemplate) -> bool:
    """A manifest that says `gpuNumber` reads its GPUs from the annotation of that time."""
    text = pod.metadata.annotations.get(SPEC)
    try:
        return text is not None and read_request(text).old_spelling
    except AnnotationError:
        return False


@lru_cache(maxsize=1024)
def _describe(
    text: str, namespace: str, shape: PodShape, labels: tuple[tuple[str, str], ...]
) -> tuple[GangSpec, str, PodShape]:
    request = read_request(text)

    def shape_of(members: PodSet) -> PodShape:
        # Only its own size is known to be like the pod. A guess at another member's CPU or memory
        # could keep a gang that fits waiting; each real pod is checked against its place anyway.
        like = shape
        if members.name != request.own_set.name:
            like = PodShape(node_rules=shape.node_rules, tolerations=shape.tolerations)
        asked = members.template or PodShape()
        return replace(
            like, cells=asked.cells, cell_type=asked.cell_type, delivery=Delivery.ANNOTATION
        )

    def fill(group: Group) -> Group:
        sets = tuple(
            replace(members, template=shape_of(members), labels=dict(labels))
            for members in group.sets
        )
        return replace(group, sets=sets, groups=tuple(map(fill, group.groups)))

    gang = GangSpec(
        name=request.gang_name,
        team=request.team,
        root=fill(request.root),
        namespace=namespace,
        source=SOURCES[request.version],
        priority=max(request.priority, 0),
        opportunistic=request.priority == OPPORTUNISTIC,
        pinned_cell=request.pinned_cell,
        lazy_preemption=request.lazy_preemption,
    )
    return gang, request.own_set.name, shape_of(request.own_set)
