"""Faults in a pod or a template that would not stop it, but would make it run wrongly."""

from controlplane.shapes import GPU_RESOURCE
from workers.adapters.hived.bind_info import BIND_INFO, ISOLATION
from workers.adapters.hived.spec import ENABLE_RESOURCE, SPEC
from workers.adapters.parts.kubeflow import JOB_ROLE, REPLICA_INDEX, REPLICA_TYPE
from workers.kube.objects import PodSpec, PodTemplate

_ISOLATION_PATH = f"metadata.annotations['{ISOLATION}']"
_ROLE_LABELS = (JOB_ROLE, REPLICA_TYPE, "mpi-job-role", "mpi_role_type")  # newest first

NOT_PASSED_ON = (
    "the chosen GPUs do not reach the container, which may then use any GPU of the node: no "
    "container reads the isolation annotation. Add this env entry: {name: NVIDIA_VISIBLE_DEVICES, "
    f'valueFrom: {{fieldRef: {{fieldPath: "{_ISOLATION_PATH}"}}}}}}'
)
ASKED_TWICE = (
    f"it has a HiveD annotation and also asks for {GPU_RESOURCE}. The device plugin picks GPUs by "
    "itself, so the pod may get others than those chosen for it; remove the limit, or use DRA"
)
IDLE_LAUNCHER = (
    "this launcher holds a GPU through its HiveD annotation, though a launcher does no GPU work; "
    "remove the annotation from it, and its entry from the gang's members"
)
NOT_ASKED = (
    f"it has a HiveD annotation, but neither a schedulerName of Cellwright's nor the resource "
    f"{ENABLE_RESOURCE}, so kube-scheduler places it without asking Cellwright, and no GPUs are "
    "chosen for it"
)
NOT_HANDED_OVER = (
    f"unlike its siblings, it lacks the resource {ENABLE_RESOURCE}. Where Cellwright runs as an "
    "extender, kube-scheduler places it without asking"
)


def pod_warnings(pod: PodTemplate, *, ours: bool, idle_launcher: bool = False) -> tuple[str, ...]:
    """`idle_launcher` is for templates, which lack the labels that would tell."""
    meta, spec = pod.metadata, pod.spec
    if SPEC not in meta.annotations:
        return ()
    found = []
    if not (ours or BIND_INFO in meta.annotations) and misses_extender(pod):
        found.append(NOT_ASKED)
    is_launcher = any(meta.labels.get(key, "").lower() == "launcher" for key in _ROLE_LABELS)
    # The MPI operator numbers a launcher only if it is a worker too.
    if idle_launcher or (is_launcher and REPLICA_INDEX not in meta.labels):
        found.append(IDLE_LAUNCHER)
    if not (_reads_isolation(spec) or spec.resource_claims):
        found.append(NOT_PASSED_ON)
    if asks_for(spec, GPU_RESOURCE):
        found.append(ASKED_TWICE)
    return tuple(found)


def misses_extender(pod: PodTemplate) -> bool:
    return SPEC in pod.metadata.annotations and not asks_for(pod.spec, ENABLE_RESOURCE)


def asks_for(spec: PodSpec, resource: str) -> bool:
    asked = (each.resources for each in (*spec.containers, *spec.init_containers))
    return any(str((r.limits | r.requests).get(resource, 0)) != "0" for r in asked if r)


def _reads_isolation(spec: PodSpec) -> bool:
    sources = (variable.value_from for each in spec.containers for variable in each.env)
    return any(s and s.field_ref and s.field_ref.field_path == _ISOLATION_PATH for s in sources)
