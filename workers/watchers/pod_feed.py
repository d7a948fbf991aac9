"""Which pods the core hears of, and in what order: gone ones, then bound ones, then the rest."""

from collections.abc import Callable

from controlplane import intake
from controlplane.config.model import Settings
from controlplane.draft import Draft
from controlplane.gangs import PodInfo, PodReport
from controlplane.jobs import life
from controlplane.jobs import pods as job_pods
from controlplane.levels import LEVEL_WEIGHTS
from controlplane.state import State
from workers.adapters.hived.bind_info import read_isolation
from workers.adapters.registry import ADAPTERS, REFINERS
from workers.jobs.adapter import ending_of
from workers.kube.cache import Key
from workers.kube.objects import Pod
from workers.watchers.budgets import BUDGETS, Budgets
from workers.watchers.feeds import guarded, take
from workers.watchers.lookup import Caches, TrackingLookup
from workers.watchers.names import SchedulerNames
from workers.watchers.pods import PODS, PodTranslator


class PodFeed:
    def __init__(self, caches: Caches, names: SchedulerNames, wake: Callable[[], None]) -> None:
        self.also_ours: Callable[[Pod], bool] = lambda pod: False
        self.names = names
        self._wake = wake
        self._pods = caches[PODS].objects
        kinds = [kind for adapter in ADAPTERS for kind in adapter.kinds]
        kinds += [kind for refiner in REFINERS for kind in refiner.kinds]
        self._lookup = TrackingLookup(caches, kinds, self._queue, PODS, names)
        self._settings: Settings | None = None  # those that pods were translated under
        self._translator = PodTranslator(ADAPTERS, REFINERS, self._lookup)
        self._budgets = Budgets(caches[BUDGETS], caches[PODS], self._queue)
        self._leading = False
        self._gone: dict[str, Pod | None] = {}  # by uid: the pod, if it finished and is still there
        self._changed: dict[Key, None] = {}
        # Running where the state has them. There are many, so a takeover does not wait for them.
        self._familiar: dict[Key, None] = {}
        # Only while reconciling:
        self._bound: dict[Key, None] = {}
        self._strangers: dict[str, list[PodReport]] = {}  # bound pods to adopt, by gang name
        self._pending: dict[Key, None] = {}
        caches[PODS].listeners.append(self._on_change)

    @property
    def reconciled(self) -> bool:
        """Whether all that was queued at the takeover has been told."""
        return self._leading and not (self._gone or self._bound or self._strangers or self._pending)

    def ahead_of_cache(self, state: State) -> list[PodInfo]:
        """The pods of which the state knows something later than the cache does."""
        return [
            pod.info
            for pod in state.pods.values()
            if (cached := self._cached(pod.info)) is None
            or (pod.info.node and not cached.spec.node_name)
            or (pod.info.terminating and not cached.metadata.deletion_timestamp)
        ]

    def lead(self, state: State) -> None:
        self._leading = True
        for uid, known in state.pods.items():
            cached = self._cached(known.info)
            if cached is None or cached.finished:
                self._gone[uid] = cached
            elif _runs_as_known(cached, known.info) and (known.gang or not self.is_ours(cached)):
                self._familiar[cached.metadata.key] = None
        unfamiliar = (pod for key, pod in self._pods.items() if key not in self._familiar)
        for pod in sorted((pod for pod in unfamiliar if not pod.finished), key=_age):
            (self._bound if pod.spec.node_name else self._pending)[pod.metadata.key] = None

    def follow(self) -> None:
        self._leading = False
        self._lookup.clear()
        self._settings = None
        self._familiar.clear()
        for queue in (self._gone, self._changed, self._bound, self._strangers, self._pending):
            queue.clear()

    def feed(self, draft: Draft, limit: int) -> bool:
        self._read_from(draft.state)
        for uid, last in take(self._gone, limit):
            if uid in draft.state.pods:
                with guarded(draft, f"the end of pod {uid}"):
                    life.pod_gone(draft, uid, _outcome(last), *ending_of(last))
        if self._gone:
            return True
        if self._bound:
            self._feed_bound(draft, limit)
        if not self._bound:
            self._adopt(draft, limit)
        if self._bound or self._strangers:
            return True
        if self._tell(draft, self._pending, limit) or self._tell(draft, self._changed, limit):
            return True
        self._changed.update(dict.fromkeys(self._lookup.take_resized()))
        return self._tell(draft, self._changed, limit) or self._tell(draft, self._familiar, limit)

    def _tell(self, draft: Draft, queue: dict[Key, None], limit: int) -> bool:
        """True if more are queued."""
        for key, _ in take(queue, limit):
            with guarded(draft, f"pod {'/'.join(key)}"):
                if report := self._report(draft, key):
                    job_pods.observe_pod(draft, report)
        return bool(queue)

    def _read_from(self, state: State) -> None:
        self._lookup.state = state
        before, self._settings = self._settings, state.config.settings
        if self._leading and before is not None and before != self._settings:
            self._changed.update(dict.fromkeys(self._pods))

    def _feed_bound(self, draft: Draft, limit: int) -> None:
        for key, _ in take(self._bound, limit):
            with guarded(draft, f"pod {'/'.join(key)}"):
                report = self._report(draft, key)
                if report and report.gang and report.seats:
                    self._strangers.setdefault(report.gang.name, []).append(report)
                elif report:
                    job_pods.observe_pod(draft, report)
        if not self._bound:
            # Where a team's cells do not suffice for all, the gangs adopted first keep them.
            self._strangers = dict(sorted(self._strangers.items(), key=lambda of: _rank(of[1][0])))

    def _adopt(self, draft: Draft, limit: int) -> None:
        while self._strangers and limit > 0:
            ((name, reports),) = take(self._strangers, 1)
            limit -= len(reports)
            alive = [r for r in reports if (pod := self._cached(r.pod)) and not pod.finished]
            with guarded(draft, f"the running gang {name}"):
                intake.adopt_pods(draft, alive)
            for report in alive:
                if report.pod.uid not in draft.state.pods:  # its GPUs are taken all the same
                    with guarded(draft, f"pod {report.pod.name}"):
                        intake.observe_pod(draft, PodReport(report.pod))

    def _report(self, draft: Draft, key: Key) -> PodReport | None:
        pod = self._pods.get(key)
        if pod is None or pod.finished:
            return None
        known = draft.state.pods.get(pod.metadata.uid)
        ours = self.is_ours(pod)
        if not (ours or pod.spec.node_name):
            if known:  # it was ours under another list of scheduler names
                intake.observe_pod_gone(draft, pod.metadata.uid, "deleted")
            return None
        # A pod stays in its gang even if a leader with other scheduler names takes over.
        in_gang = known is not None and bool(known.gang)
        self._lookup.begin(key)
        report = self._translator.report(
            pod,
            ours=ours or in_gang,
            adopt=bool(pod.spec.node_name) and not _is_placed(draft.state, pod),
            protected=self._budgets.protects(pod.metadata),
        )
        return job_pods.vetted(draft.state, report)

    def is_ours(self, pod: Pod) -> bool:
        return pod.spec.scheduler_name in self.names or self.also_ours(pod)

    def _cached(self, info: PodInfo) -> Pod | None:
        pod = self._pods.get((info.namespace, info.name))
        return pod if pod and pod.metadata.uid == info.uid else None

    def _on_change(self, old: Pod | None, new: Pod | None) -> None:
        if not self._leading:
            return
        if new and not new.finished:
            self._queue(new.metadata.key)
        elif old and not old.finished:
            self._lookup.forget(old.metadata.key)
            self._changed.pop(old.metadata.key, None)  # or a namesake would inherit its turn
            self._gone[old.metadata.uid] = new
            self._wake()

    def _queue(self, key: Key) -> None:
        if self._leading:
            self._changed[key] = None
            self._wake()


def _is_placed(state: State, pod: Pod) -> bool:
    """Whether the state has this bound pod in its gang and in its place, or is evicting it."""
    known = state.pods.get(pod.metadata.uid)
    if known is None or not (known.gang or known.eviction):
        return False
    place = state.slot_of(known) or known
    gpus = read_isolation(pod.metadata.annotations) or place.gpus
    return pod.spec.node_name == place.node and set(gpus) == set(place.gpus)


def _runs_as_known(pod: Pod, known: PodInfo) -> bool:
    in_place = bool(known.node) and pod.spec.node_name == known.node
    return in_place and known.terminating == bool(pod.metadata.deletion_timestamp)


def _outcome(pod: Pod | None) -> str:
    return pod.status.phase.lower() if pod else "deleted"


def _age(pod: Pod) -> tuple[float, Key]:
    created = pod.metadata.creation_timestamp
    return (created.timestamp() if created else 0, pod.metadata.key)


def _rank(report: PodReport) -> tuple[int, int]:
    gang = report.gang
    assert gang
    return (-LEVEL_WEIGHTS[gang.level], -gang.priority)
