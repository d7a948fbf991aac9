"""The adapters and refiners in use. The first adapter that knows a pod decides its gang."""

from workers.adapters.hived.adapter import HivedAdapter
from workers.adapters.job import IndexedJobAdapter
from workers.adapters.jobset import JobSetAdapter
from workers.adapters.lws import LwsAdapter
from workers.adapters.mpi import MpiAdapter
from workers.adapters.plain import PlainPodAdapter
from workers.adapters.podgroup import PodGroupAdapter
from workers.adapters.pytorch import PyTorchAdapter
from workers.devices.claims import DeviceRefiner
from workers.jobs.adapter import JobPodAdapter
from workers.volumes.claims import VolumeRefiner
from workers.watchers.seams import Adapter, Refiner

ADAPTERS: tuple[Adapter, ...] = (
    JobPodAdapter(),  # first: nothing in a template may move a job's pod to another gang
    HivedAdapter(),
    LwsAdapter(),
    MpiAdapter(),
    PyTorchAdapter(),
    JobSetAdapter(),
    PodGroupAdapter(),  # before Jobs, since one PodGroup may span several
    IndexedJobAdapter(),
    PlainPodAdapter(),  # last: it takes any pod
)

REFINERS: tuple[Refiner, ...] = (VolumeRefiner(), DeviceRefiner())
