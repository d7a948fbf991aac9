"""The fields and labels that Kubeflow's kinds share."""

import msgspec

from workers.adapters.parts.groups import PodGroup
from workers.adapters.parts.terms import Defaults
from workers.kube.objects import Fields, Meta, PodTemplate

JOB_NAME = "training.kubeflow.org/job-name"
OPERATOR_NAME = "training.kubeflow.org/operator-name"
JOB_ROLE = "training.kubeflow.org/job-role"
REPLICA_TYPE = "training.kubeflow.org/replica-type"
REPLICA_INDEX = "training.kubeflow.org/replica-index"


class ReplicaSpec(Fields):
    replicas: int | None = None
    template: PodTemplate = msgspec.field(default_factory=PodTemplate)


class SchedulingPolicy(Fields):
    min_available: int | None = None
    priority_class: str = ""


class RunPolicy(Fields):
    suspend: bool = False
    active_deadline_seconds: int | None = None
    scheduling_policy: SchedulingPolicy = msgspec.field(default_factory=SchedulingPolicy)


def stated_minimum(policy: RunPolicy, group: PodGroup | None) -> int | None:
    return (group and group.spec.min_member) or policy.scheduling_policy.min_available or None


def defaults_of(
    job: Meta, replicas: dict[str, ReplicaSpec], policy: RunPolicy, group: PodGroup | None
) -> Defaults:
    metas = (*(each.template.metadata for each in replicas.values()), job)
    from_group = group.spec.priority_class_name if group else ""
    return Defaults(
        metas=(*metas, group.metadata) if group else metas,
        priority_class=from_group or policy.scheduling_policy.priority_class,
        deadline_seconds=policy.active_deadline_seconds,
    )
