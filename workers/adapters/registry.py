"""The adapters and refiners in use. The first adapter that knows a pod decides its gang."""

from workers.adapters.hived.adapter import HivedAdapter
from workers.adapters.plain import PlainPodAdapter
from workers.watchers.seams import Adapter, Refiner

ADAPTERS: tuple[Adapter, ...] = (
    HivedAdapter(),
    PlainPodAdapter(),  # last: it takes any pod
)

REFINERS: tuple[Refiner, ...] = ()
