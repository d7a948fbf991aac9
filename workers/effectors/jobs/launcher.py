"""Creates a placed job's pods, and tells the core when Kubernetes refuses them."""

import asyncio
from dataclasses import dataclass
from functools import partial

from controlplane.fit.sku_share import sku_share
from controlplane.jobs import lifecycle, naming
from controlplane.jobs.pods import slots_needing_pods
from controlplane.jobs.templates import Json
from controlplane.model.jobs import Job, Role
from controlplane.model.messages import Message, message, quoted
from controlplane.model.records import Slot, SlotKey
from workers.effectors.context import EffectorContext
from workers.effectors.jobs import manifests, sku_resources
from workers.effectors.jobs.cleanup import delete_pod
from workers.effectors.jobs.containers import ContainerMonitor
from workers.effectors.jobs.gpus import Handover, handover_for, handover_on
from workers.effectors.jobs.preflight import is_refusal
from workers.effectors.pacing import MAX_PER_GANG, RequestLimiter
from workers.effectors.volumes import awaits_own_volumes
from workers.kube.pods import Pod, pod_path
from workers.kube.protocol import MERGE_PATCH, KubeError
from workers.translate.volumes.claims import is_missing_claim

RECHECK_SECONDS = 1.0
WATCH_MS = 3_000
LONGEST_REPLACEMENT_PAUSE_MS = 30_000


@dataclass(slots=True)
class _Tries:
    """The pods that were lately made for one slot."""

    count: int = 0
    last_ms: int = 0
    vacancy_ms: int = -1  # the vacancy that the last one was made for

    def pause_ms(self) -> int:
        """A pod that dies as soon as it is made must not be made again at full speed."""
        doubled: int = 250 * 2 ** min(self.count, 8)
        return min(doubled, LONGEST_REPLACEMENT_PAUSE_MS) if self.count > 2 else 0


class Launcher:
    """Lives while one job is placed. It keeps nothing that must outlast a leader."""

    def __init__(self, context: EffectorContext, limiter: RequestLimiter, job_id: str) -> None:
        self._context = context
        self._limiter = limiter
        self._id = job_id
        self._began_ms = context.now_ms()
        self._supporting_objects: set[tuple[str, str]] = set()  # by API path and name
        self._tries: dict[SlotKey, _Tries] = {}
        self._containers = ContainerMonitor(context, limiter, job_id)

    async def sync(self, job: Job) -> float | None:
        """Returns the seconds until the next sync is due. Raises a transient KubeError."""
        state, feedback = self._context.state, self._context.watchers.feedback
        if lifecycle.is_complete(state, job):
            feedback.post(job.id, partial(lifecycle.end_if_complete, job_id=job.id))
        slots = slots_needing_pods(state, job)
        if slots:
            await self._launch(job, slots)
        again_seconds = await self._containers.sync()
        return RECHECK_SECONDS if slots else again_seconds

    async def _launch(self, job: Job, slots: list[Slot]) -> None:
        # Under a quota, extra pods must not take the room that the minimum needs.
        slots.sort(key=lambda slot: (slot.extra, slot.rank))
        needed = [slot for slot in slots if not slot.extra]
        try:
            await self._create_supporting_objects(job, slots)
        except KubeError as error:
            if not is_refusal(error):
                raise
            self._refuse(slots[0], quoted(error.message))
            return
        refused, todo = asyncio.Event(), iter(needed or slots)
        failures: list[Exception] = []

        # A task for each slot of a large job would have them all start in one turn of the loop.
        async def fill_some() -> None:
            for slot in todo:
                try:
                    await self._fill(job, slot, refused)
                except Exception as error:
                    failures.append(error)
                await asyncio.sleep(0)

        await asyncio.gather(*(fill_some() for _ in slots[:MAX_PER_GANG]))
        if failures:
            raise failures[0]

    async def _create_supporting_objects(self, job: Job, slots: list[Slot]) -> None:
        for name, node in dict.fromkeys((slot.set_name, slot.node) for slot in slots):
            role = job.spec.role(name)
            assert role
            for path, manifest in manifests.supporting_objects(
                job, role, self._handover(role, node)
            ):
                if (key := (path, manifest["metadata"]["name"])) not in self._supporting_objects:
                    await self._create_each([(path, manifest)])
                    self._supporting_objects.add(key)

    def _handover(self, role: Role, node: str) -> Handover:
        return handover_on(self._context.state, role, node, self._context.watchers.caches)

    async def _create_each(self, wanted: list[tuple[str, Json]]) -> None:
        for path, manifest in wanted:
            async with self._limiter.acquire(self._id):
                await self._create(path, manifest)

    async def _fill(self, job: Job, slot: Slot, refused: asyncio.Event) -> None:
        context = self._context
        tries = self._tries.setdefault(slot.key, _Tries())
        name = self._name_for(job, slot)
        holder = self._pod_named(job, name)
        if holder and naming.issued_ms(job.secret, name, holder.metadata.labels) == slot.since_ms:
            if not holder.finished:
                since_ms = max(slot.since_ms, tries.last_ms, self._began_ms)
                self._check_unassigned_pod(slot, holder, since_ms)
                return
        elif tries.vacancy_ms == slot.since_ms and context.now_ms() < tries.last_ms + WATCH_MS:
            return  # it was created, and the watch has yet to show it
        if context.now_ms() < tries.last_ms + tries.pause_ms():
            return
        async with self._limiter.acquire(job.id):
            if refused.is_set() or context.state.slots.get(slot.key) != slot:
                return
            role = job.spec.role(slot.set_name)
            assert role
            scheduler = context.watchers.pod_feed.names.own
            try:
                if holder:
                    await delete_pod(context, holder)
                    return
                await self._take_out_of_dns(job, slot)
                defaults = context.state.policy(job.spec.virtual_cluster).pod_defaults
                share = sku_share(context.state, slot, role.shape)
                handover = handover_for(context.state, role, slot, context.watchers.caches)
                manifest = manifests.pod(
                    job,
                    role,
                    slot.rank,
                    name,
                    slot.since_ms,
                    scheduler,
                    defaults,
                    share,
                    handover,
                    context.workdirs,
                )
                await self._create(manifests.pods_path(job.spec.namespace), manifest)
            except KubeError as error:
                if not is_refusal(error):
                    raise
                refused.set()
                self._refuse(slot, quoted(error.message))
            else:
                tries.vacancy_ms = slot.since_ms
            lasted = context.now_ms() - tries.last_ms > 2 * LONGEST_REPLACEMENT_PAUSE_MS
            tries.count, tries.last_ms = 1 if lasted else tries.count + 1, context.now_ms()

    def _name_for(self, job: Job, slot: Slot) -> str:
        """The usual name, unless a foreign pod has it, or one of ours that may never go."""
        name = naming.pod_name(job.id, slot.set_name, slot.rank)
        salt = naming.ticket(job.secret, "", slot.set_name, str(slot.rank), slot.since_ms)
        spare = f"{name}-x{salt[-6:]}"
        holder = self._pod_named(job, name)
        if self._pod_named(job, spare):
            return spare
        if holder is None:
            return name
        is_ours = naming.issued_ms(job.secret, name, holder.metadata.labels) is not None
        timeout_ms = self._context.state.config.settings.hold_seconds * 1000 // 2
        waited = self._context.now_ms() - slot.since_ms > timeout_ms
        is_stranded = self._context.state.is_down(holder.spec.node_name)
        is_slow = waited and holder.metadata.deletion_timestamp
        return name if is_ours and not (is_slow or is_stranded) else spare

    async def _take_out_of_dns(self, job: Job, slot: Slot) -> None:
        """The Service lists a pod until it is gone, so its hostname would get two addresses."""
        members = self._context.state.members.get(job.id)
        for info in [pod.info for pod in members.leaving.values()] if members else ():
            if (info.set_name, info.rank) == (slot.set_name, slot.rank) and info.node:
                patch = {"metadata": {"uid": info.uid, "labels": {naming.JOB_LABEL: None}}}
                path = pod_path(info.namespace, info.name)
                try:
                    await self._context.write("PATCH", path, patch, MERGE_PATCH)
                except KubeError as error:
                    if error.transient:
                        raise

    def _pod_named(self, job: Job, name: str) -> Pod | None:
        return self._context.watchers.pods.objects.get((job.spec.namespace, name))

    async def _create(self, path: str, manifest: Json) -> None:
        try:
            await sku_resources.post(partial(self._context.write, "POST", path), manifest)
        except KubeError as error:
            # A quota that two writers update at once gives 409 too.
            if not (error.status == 409 and "already exists" in error.message):
                raise

    def _check_unassigned_pod(self, slot: Slot, pod: Pod, since_ms: int) -> None:
        """Handles a pod that exists but has not taken its slot, so that the hold on it ends."""
        state = self._context.state
        known = state.pods.get(pod.metadata.uid)
        if known and known.gang and not known.info.gates:
            uid, share = known.info.uid, sku_resources.added(pod.metadata.annotations)
            feedback = partial(lifecycle.pod_misfits, slot=slot, uid=uid, sku_share=share)
            self._context.watchers.feedback.post(str(slot.key), feedback)
            return
        waited_ms, problem = self._context.now_ms() - since_ms, known and known.info.problem
        cause = problem.message if problem else message("launch.changed_by_admission")
        why = message("launch.cannot_start", pod=pod.metadata.name, cause=cause)
        settings = state.config.settings
        # Its own volumes would go with the pod, so they get the time that they need.
        awaits_volumes = problem and awaits_own_volumes(pod, self._context.watchers.caches)
        limit_seconds = settings.late_member_seconds if awaits_volumes else settings.hold_seconds
        limit_ms = max(limit_seconds, settings.hold_seconds) * 1000
        if problem and is_missing_claim(problem.message):  # nothing is under way that would make it
            limit_ms = WATCH_MS
        if waited_ms > limit_ms:
            self._refuse(slot, why)
        elif problem and waited_ms > WATCH_MS:
            feedback = partial(lifecycle.show_refusal, slot=slot, why=why)
            self._context.watchers.feedback.post(slot.gang, feedback)

    def _refuse(self, slot: Slot, why: Message) -> None:
        feedback = partial(lifecycle.pod_refused, slot=slot, why=why)
        self._context.watchers.feedback.post(str(slot.key), feedback)
