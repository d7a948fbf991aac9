"""Nodes, their GPUs and their failures, as the API shows them."""

from typing import Literal

from pydantic import Field

from api.schemas.base import Gpus, Schema, Time
from controlplane.views.node_rows import NodeState


class SharedGpuView(Schema):
    index: int
    used: Gpus = Field(description="The sum of the fractions on it.")
    virtual_cluster: str | None = Field(description="Null while it passes from one to another.")


class NodeMaintenance(Schema):
    """Windows that overlap count as one."""

    window: str = Field(description="The id of the first.")
    start: Time
    end: Time


class NodeView(Schema):
    """Each GPU, or part of one, is in the first count after `gpus` that is true of it."""

    name: str
    state: NodeState = Field(
        description="`damaged` has a bad GPU; `missing` is not in the cluster."
    )
    skus: list[str] = Field(description="Empty for a node that is not in the config.")
    pool_problem: str | None = Field(description="Why a pool that selects it cannot use it fully.")
    gpus: int
    gpus_used: Gpus = Field(description="By teams in their own cells, whatever the node's state.")
    gpus_borrowed: Gpus
    gpus_stopping: Gpus = Field(description="By evicted pods that have not gone yet.")
    gpus_in_maintenance: Gpus
    gpus_bad: Gpus = Field(description="Broken, or on a node that takes no work.")
    gpus_foreign: Gpus = Field(description="Held by something that Cellwright cannot move.")
    gpus_free: Gpus
    shared_gpus: list[SharedGpuView] = Field(description="Those that fractions are on.")
    virtual_clusters: list[str] = Field(description="Those whose work is on it.")
    failing: bool = Field(description="It is set aside, or has failed of late.")
    set_aside: bool = Field(description="Nothing new is placed on it. Its pods run on.")
    reason: Literal["JobFailures", "KubeletRefusals", "Outages", "NodeCondition"] | None
    message: str = Field(description="What keeps work off it or some of its GPUs, if anything.")
    since: Time | None
    until: Time | None = Field(description="When it comes back. Null while a condition lasts.")
    failures: int = Field(description="Those that count against it.")
    maintenance: NodeMaintenance | None = Field(description="Under way, or else the next.")


class NodeList(Schema):
    items: list[NodeView]
    next: str | None
