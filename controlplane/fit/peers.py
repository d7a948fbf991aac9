"""The rules between pods: affinity, anti-affinity both ways, spread, and claims for one pod."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

from controlplane.cells.nodes import Machine
from controlplane.fit.member import Member
from controlplane.fit.node import Misfit
from controlplane.fit.occupants import Occupant, Occupants, planned
from controlplane.fit.selectors import selects
from controlplane.fit.tallies import Companions, Rivals, Skew, SoleClaims, Tally, term_selects
from controlplane.records import Pod, Slot, SlotKey
from controlplane.shapes import PeerTerm, PodShape
from controlplane.state import State

Domains = dict[str, set[str]]  # the values of each topology key


class Peers:
    """Judges members against the state and against each other. Good until the state changes.

    `ignoring` leaves out one slot, and `ignoring_gang` all of a gang's. With `firm`, borrowers
    and evicted pods keep nobody out: the caller must wait for those that `in_the_way` names.
    """

    def __init__(
        self,
        state: State,
        ignoring: SlotKey | None = None,
        *,
        ignoring_gang: str = "",
        firm: bool = False,
    ) -> None:
        self._state = state
        self._occupants = Occupants(state, ignoring, ignoring_gang)
        self._firm = firm
        self._planned: list[tuple[Member, Machine]] = []
        self._planned_terms: dict[PeerTerm, Counter[str]] = {}
        self._tallies: list[Tally] = []
        self._companions: dict[tuple[PeerTerm, ...], Companions] = {}
        self._rivals: dict[PeerTerm, Rivals] = {}
        self._skews: dict[tuple[PodShape, str], list[Skew]] = {}
        self._barred: dict[tuple[object, ...], Domains] = {}

    def concerns(self, member: Member) -> bool:
        """Whether any rule bears on the member, given those that are planned so far."""
        shape = member.shape
        if shape.affinity or shape.anti_affinity or shape.spread or shape.sole_claims:
            return True
        return bool(self._barred_domains(member)) or any(
            self._selects(term, member) for term in self._planned_terms
        )

    def misfit(self, member: Member, machine: Machine) -> Misfit | None:
        assert machine.info
        shape, labels = member.shape, machine.info.labels
        if shape.sole_claims and (claim := self._sole_claims.taken_from(member)):
            return _misfit("another pod uses the ReadWriteOncePod claim {}", claim)
        for skew in self._skews_of(member) if shape.spread else ():
            if not skew.allows(member.labels, labels):
                return _misfit("no match for the pod's topology spread over {}", skew.key)
        if shape.affinity and (key := self._companions_of(shape).missing_key(member, labels)):
            return _misfit("no match for the pod's affinity in its {}", key)
        for term in shape.anti_affinity:
            if self._rivals_of(term).occupy(labels):
                return _misfit("ruled out by the pod's anti-affinity over {}", term.topology_key)
        if key := self._repelled_over(member, labels):
            return _misfit("ruled out by another pod's anti-affinity over {}", key)
        return None

    def add(self, member: Member, machine: Machine) -> None:
        """Plan a member. Add those that no rule concerns too: a later one may select them."""
        self._planned.append((member, machine))
        self._count(member, machine, +1)

    def remove(self, member: Member, machine: Machine) -> None:
        """Take back the member that was added last."""
        self._planned.pop()
        self._count(member, machine, -1)

    def in_the_way(self, member: Member, machine: Machine) -> list[Slot | Pod]:
        """The borrowed slots and evicted pods that anti-affinity sets against the member there."""
        assert machine.info
        labels, own = machine.info.labels, member.shape.anti_affinity
        namespaces = self._state.namespaces

        def clash(term: PeerTerm, target: Member | Occupant, other: Occupant) -> bool:
            domain = labels.get(term.topology_key)
            shared = domain is not None and domain == other.node.labels.get(term.topology_key)
            return shared and term_selects(term, target, namespaces)

        return [
            other.holder
            for other in (self._occupants.all if own else self._occupants.repelling)
            if other.holder and other.gives_way
            if any(clash(term, other, other) for term in own)
            or any(clash(term, member, other) for term in other.anti_affinity)
        ]

    def _selects(self, term: PeerTerm, member: Member) -> bool:
        return term_selects(term, member, self._state.namespaces)

    def _count(self, member: Member, machine: Machine, sign: int) -> None:
        assert machine.info
        for term in member.shape.anti_affinity:
            domain = machine.info.labels.get(term.topology_key)
            if domain is not None:
                counts = self._planned_terms.setdefault(term, Counter())
                counts[domain] += sign
                if not counts[domain]:
                    del counts[domain]
                if not counts:
                    del self._planned_terms[term]
        if self._tallies:
            occupant = planned(member, machine)
            for tally in self._tallies:
                tally.count(occupant, sign)

    def _everyone(self) -> Iterator[Occupant]:
        yield from self._occupants.all
        for member, machine in self._planned:
            yield planned(member, machine)

    def _start(self, tally: Tally) -> None:
        for occupant in self._everyone():
            tally.count(occupant, +1)
        self._tallies.append(tally)

    @cached_property
    def _sole_claims(self) -> SoleClaims:
        self._start(claims := SoleClaims())
        return claims

    def _companions_of(self, shape: PodShape) -> Companions:
        terms = shape.affinity
        if terms not in self._companions:
            self._companions[terms] = Companions(terms, self._state.namespaces)
            self._start(self._companions[terms])
        return self._companions[terms]

    def _rivals_of(self, term: PeerTerm) -> Rivals:
        if term not in self._rivals:
            self._rivals[term] = Rivals(term, self._state.namespaces, self._firm)
            self._start(self._rivals[term])
        return self._rivals[term]

    def _skews_of(self, member: Member) -> list[Skew]:
        shape, namespace = key = member.shape, member.namespace
        if key not in self._skews:
            nodes = self._state.nodes.values()
            self._skews[key] = [Skew(spread, shape, namespace, nodes) for spread in shape.spread]
            for skew in self._skews[key]:
                self._start(skew)
        return self._skews[key]

    def _repelled_over(self, member: Member, node_labels: dict[str, str]) -> str:
        for key, domains in self._barred_domains(member).items():
            if node_labels.get(key) in domains:
                return key
        for term, counts in self._planned_terms.items():
            if node_labels.get(term.topology_key) in counts and self._selects(term, member):
                return term.topology_key
        return ""

    @cached_property
    def _standing_terms(self) -> dict[PeerTerm, set[str]]:
        """The anti-affinity terms in the state, each with the domains that it holds."""
        found: dict[PeerTerm, set[str]] = {}
        for other in self._occupants.repelling:
            if not (self._firm and other.gives_way):
                for term in other.anti_affinity:
                    if term.topology_key in other.node.labels:
                        found.setdefault(term, set()).add(other.node.labels[term.topology_key])
        return found

    def _barred_domains(self, member: Member) -> Domains:
        if not self._standing_terms:
            return {}
        identity = (member.namespace, *member.labels.items())
        if identity not in self._barred:
            barred: Domains = {}
            for term, domains in self._standing_terms.items():
                if self._selects(term, member):
                    barred.setdefault(term.topology_key, set()).update(domains)
            # The first key is named in the reason, which must not depend on the state's history.
            self._barred[identity] = dict(sorted(barred.items()))
        return self._barred[identity]


def _misfit(rule: str, subject: str) -> Misfit:
    return Misfit(rule, subject, between_pods=True)


def placement_order(members: Sequence[Member]) -> list[Member]:
    """The members with the targets of affinity first, and otherwise in the order given."""
    wants = {member.shape.affinity for member in members}
    if not any(wants):
        return list(members)
    targets = {
        terms: {each.shape.affinity for each in members if terms and _may_satisfy(each, terms)}
        for terms in wants
    }
    turns: dict[tuple[PeerTerm, ...], int] = {}
    while wants:
        ready = {terms for terms in wants if not (targets[terms] & wants) - {terms}}
        # A circle can start only with members that are their own target, by the first-pod rule.
        ready = ready or {terms for terms in wants if terms in targets[terms]} or set(wants)
        turns.update(dict.fromkeys(ready, len(turns)))
        wants -= ready
    return sorted(members, key=lambda member: turns[member.shape.affinity])


def _may_satisfy(member: Member, terms: tuple[PeerTerm, ...]) -> bool:
    return all(t.selector is not None and selects(t.selector, member.labels) for t in terms)
