"""Each gang's pods and slots, sorted into the groups that decisions ask about."""

from controlplane.records import Pod, Slot, SlotKey


class Members:
    __slots__ = ("gpus", "leaving", "pending", "pods", "seated", "slots", "standby", "vacant")

    def __init__(self) -> None:
        self.pods: dict[str, Pod] = {}
        self.pending: dict[str, Pod] = {}  # those that want a slot, gated or not
        self.leaving: dict[str, Pod] = {}  # those that were evicted
        self.seated: dict[str, Slot] = {}  # by pod
        self.slots: dict[SlotKey, Slot] = {}
        self.vacant: dict[SlotKey, Slot] = {}
        self.standby: dict[SlotKey, Slot] = {}
        self.gpus = 0

    def sort_pod(self, uid: str, pod: Pod | None) -> None:
        self.pending.pop(uid, None)
        self.leaving.pop(uid, None)
        if pod is None:
            self.pods.pop(uid, None)
            return
        self.pods[uid] = pod
        info = pod.info
        if pod.eviction:
            self.leaving[uid] = pod
        elif not (uid in self.seated or info.node or info.terminating or info.problem):
            self.pending[uid] = pod

    def add_slot(self, key: SlotKey, slot: Slot) -> None:
        if slot.standby:
            self.standby[key] = slot
            return
        self.slots[key] = slot
        self.gpus += len(slot.gpus)
        if slot.pod:
            self.seated[slot.pod] = slot
        else:
            self.vacant[key] = slot

    def remove_slot(self, key: SlotKey, slot: Slot) -> None:
        if slot.standby:
            del self.standby[key]
            return
        del self.slots[key]
        self.gpus -= len(slot.gpus)
        if slot.pod:
            del self.seated[slot.pod]
        else:
            del self.vacant[key]
