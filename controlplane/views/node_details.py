"""What is wrong with a node, in words, and the pods on it that belong to no gang."""

from controlplane.model.accelerators import gpu_count
from controlplane.model.gpus import GpuAmount
from controlplane.model.records import Pod
from controlplane.state.state import State
from controlplane.views.node_rows import NodeState
from controlplane.views.pools import pool_problem
from controlplane.wording.health import health_summary
from controlplane.wording.phrases import listed
from controlplane.wording.render import words

_OUT_OF_SERVICE: dict[NodeState, str] = {
    "notReady": "not ready, so it gets no new work",
    "cordoned": "cordoned, so it gets no new work",
    "maintenance": "in maintenance",
    "missing": "not in the cluster",
    "leavingPool": "leaving its pool, so it gets no new work",
}


def node_message(state: State, name: str, node_state: NodeState) -> str:
    said = filter(None, (_OUT_OF_SERVICE.get(node_state), *node_troubles(state, name)))
    return "; ".join(said) or "in service"


def node_troubles(state: State, name: str) -> list[str]:
    """All that holds at once, since its state tells only the first."""
    machine, health, troubles = state.machines.get(name), state.health.get(name), []
    if health and (health.set_aside or health.suspect):
        troubles.append(health_summary(health))
    if machine and (doubt := machine.gpu_health.doubt(name)):
        troubles.append(words(doubt))
    if machine and (bad := machine.gpu_health.bad) and not machine.gpu_health.nonsense:
        numbers = listed([str(gpu) for gpu in bad])
        one_or_some = f"GPU {numbers} is bad" if len(bad) == 1 else f"GPUs {numbers} are bad"
        are_all = all(gpu in bad for gpu in machine.gpus)
        troubles.append("all its GPUs are bad" if are_all else one_or_some)
    if problem := pool_problem(state, name):
        troubles.append(words(problem))
    return troubles


def back_in_service_ms(state: State, name: str) -> int | None:
    """For a node that is set aside for a time."""
    health = state.health.get(name)
    return health.set_aside.until_ms if health and health.set_aside else None


def stray_pods(state: State, name: str) -> list[tuple[Pod, GpuAmount]]:
    """Another scheduler's, and those whose gang has ended, each with the GPUs that it holds."""
    machine = state.machines.get(name)
    pods = [pod for pod in machine.pods.values() if not pod.gang] if machine else []
    held = [(pod, pod.gpu_amount or gpu_count(pod.info.shape.requests)) for pod in pods]
    return [(pod, gpus) for pod, gpus in sorted(held, key=lambda each: each[0].order) if gpus]
