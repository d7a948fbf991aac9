"""A pod that no other adapter knows is a gang of one."""

from controlplane.shapes import PodShape
from workers.adapters.parts.adapter import Reading, WorkloadAdapter, alone
from workers.adapters.parts.terms import Defaults
from workers.kube.objects import Pod
from workers.watchers.seams import Lookup


class PlainPodAdapter(WorkloadAdapter):
    source = "pod"
    kinds = ()

    def read(self, pod: Pod, shape: PodShape, lookup: Lookup) -> Reading:
        return alone(pod, Defaults())
