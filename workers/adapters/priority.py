"""Gives a plain pod the level and priority of its PriorityClass."""

from typing import Any

from workers.adapters.parts.terms import Defaults, terms_of, with_terms
from workers.kube.cache import Kind
from workers.kube.objects import Pod
from workers.watchers.seams import Lookup, Membership


class PriorityRefiner:
    kinds: tuple[Kind[Any], ...] = ()

    def refine(self, pod: Pod, membership: Membership, lookup: Lookup) -> Membership:
        if membership.gang.source != "pod" or not pod.spec.priority_class_name:
            return membership
        gang = with_terms(membership.gang, {terms_of(pod)}, Defaults(), lookup)
        return membership._replace(gang=gang)
