"""The rules that need only the pod and the node. Placement and explanations share them."""

from functools import lru_cache

from msgspec import Struct

from controlplane.cells.downtime import Downtime
from controlplane.cells.nodes import Machine, Totals, port_name, uses_device_plugin, volume_name
from controlplane.cells.ways import excluded_by, pods_by, way_of
from controlplane.fit.selectors import admits, tolerates
from controlplane.model.config import Delivery
from controlplane.model.messages import Message
from controlplane.model.shapes import NodeInfo, PodShape, RuleSource, Taint, source_message

_CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")
_ANY_ADDRESS = "0.0.0.0"


class Misfit(Struct, frozen=True, order=True, cache_hash=True, gc=False):
    """Why a node will not do."""

    code: str
    subject: str = ""
    between_pods: bool = False
    rule: RuleSource = ("", "")
    downtime: Downtime | None = None

    @property
    def message(self) -> Message:
        if self.rule[0]:
            return Message(self.code, {"subject": source_message(self.rule)})
        return Message(self.code, {"subject": self.subject} if self.subject else {})


_STEERED_GPUS = Misfit("node.used_by_index")
_UNORDERED = Misfit("node.unordered")


def node_misfit(shape: PodShape, machine: Machine) -> Misfit | None:
    """What rules the node out whoever else is on it."""
    info = machine.info
    if info is None or not info.ready:
        return Misfit("node.not_ready")
    if info.cordoned and not tolerates(shape.tolerations, _CORDON):
        return Misfit("node.cordoned")
    if machine.set_aside:
        return Misfit("node.set_aside")
    for taint in info.taints:
        if not tolerates(shape.tolerations, taint):
            return Misfit("node.taint", taint.key)
    for rule in shape.node_rules:
        if not admits(rule, info):
            return Misfit("node.rule", rule=rule.origin)
    if machine.unnamed_accelerators and not shape.cells:
        for name, amount in shape.requests:
            if amount and name in machine.unnamed_accelerators:
                return Misfit("node.uncharged_accelerator", name)
    if machine.in_maintenance:
        return downtime_misfit(machine)
    return _gpu_misfit(machine.shape_here(shape), machine, info) if shape.cells else None


def downtime_misfit(machine: Machine) -> Misfit:
    code = "node.in_maintenance" if machine.in_maintenance else "node.maintenance_ahead"
    return Misfit(code, downtime=machine.downtime)


def _gpu_misfit(shape: PodShape, machine: Machine, info: NodeInfo) -> Misfit | None:
    if not shape.cells:
        return None
    if uses_device_plugin(shape):
        if machine.gpu_health.plugin_lists_bad:
            return Misfit("node.plugin_lists_bad")
        return _STEERED_GPUS if info.claimed_gpus else None
    by_claim, health = shape.delivery is Delivery.DRA, machine.gpu_health
    if by_claim and not info.published_gpus:
        return Misfit("node.no_slices")
    if health.partitioned:
        return Misfit("node.partitioned")
    if health.indexes_unsafe:
        return Misfit("node.unnamed_bad_gpu")
    if health.order_unknown and not by_claim:
        return Misfit("node.order_unknown")
    return _UNORDERED if info.gpus_unordered and info.claimed_gpus and not by_claim else None


def room_misfit(shape: PodShape, machine: Machine, used: Totals, planned: Totals) -> Misfit | None:
    """What the pod lacks beside the node's `used` totals and those `planned` on top."""
    assert machine.info
    shape, allocatable = machine.shape_here(shape), machine.info.allocatable
    for name, amount in shape.requests:
        if amount + used.get(name, 0) + planned.get(name, 0) > allocatable.get(name, 0):
            return Misfit("node.not_enough", name)
    if (
        "pods" in allocatable
        and used.get("pods", 0) + planned.get("pods", 0) >= allocatable["pods"]
    ):
        return Misfit("node.pod_limit")
    for name, misfit in clashes(shape, machine):
        if used.get(name, 0) + planned.get(name, 0) > 0:
            return misfit
    return _volume_misfit(shape, machine.info, used, planned) if shape.volumes else None


def _volume_misfit(shape: PodShape, info: NodeInfo, used: Totals, planned: Totals) -> Misfit | None:
    for driver, limit in info.volume_limits.items():
        own = {volume_name(driver, each.handle) for each in shape.volumes if each.driver == driver}
        prefix = volume_name(driver, "")
        names = (name for name in (*used, *planned) if own and name.startswith(prefix))
        attached = {name for name in names if used.get(name, 0) + planned.get(name, 0) > 0}
        if own - attached and len(own | attached) > limit:
            return Misfit("node.volume_limit", driver)
    return None


def clashes(shape: PodShape, machine: Machine) -> tuple[tuple[str, Misfit], ...]:
    """The totals that must be zero on the pod's node."""
    return _clashes(shape, bool(machine.info and machine.info.gpus_unordered))


@lru_cache(maxsize=4096)
def _clashes(shape: PodShape, unordered: bool) -> tuple[tuple[str, Misfit], ...]:
    found, way = [], way_of(shape)
    for other in excluded_by(way, unordered):
        if other is Delivery.DEVICE_PLUGIN:
            found.append((pods_by(other), Misfit("node.used_by_plugin")))
        else:
            found.append(
                (pods_by(other), _STEERED_GPUS if uses_device_plugin(shape) else _UNORDERED)
            )
    for port in shape.ports:
        taken = Misfit("node.port_taken", f"{port.port}/{port.protocol}")
        addresses = ("*",) if port.ip == _ANY_ADDRESS else (port.ip, _ANY_ADDRESS)
        found += [(port_name(port.protocol, port.port, ip), taken) for ip in addresses]
    return tuple(found)
