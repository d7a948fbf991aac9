"""A pod's claims: why they keep it waiting, and what they add to its shape."""

from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from controlplane.model.messages import Message, message
from controlplane.model.shapes import Attachment, NodeRule, PodShape
from workers.kube.pods import Pod, PodSpec
from workers.kube.storage import STORAGE_CLASSES, STORAGE_KINDS, VOLUME_CLAIMS, VOLUMES, VolumeClaim
from workers.translate.checkpoints import checkpoints
from workers.translate.problems import PodProblem
from workers.translate.protocols import Membership, ObjectReader
from workers.translate.volumes.matching import rules_for_unbound, waiting_for
from workers.translate.volumes.offers import volume_rules


class VolumeResolver:
    kinds = STORAGE_KINDS

    def resolve(self, pod: Pod, membership: Membership, reader: ObjectReader) -> Membership:
        if pod.spec.node_name and checkpoints(pod):  # it moves only as far as its volumes reach
            shape = with_named_volumes(membership.shape, pod.spec, pod.metadata.namespace, reader)
            return membership._replace(shape=shape)
        if not pod.spec.volumes or pod.spec.node_name:
            return membership
        claims = usable_volume_claims(pod, reader)
        rules = (*rules_for_bound(claims, reader), *rules_for_unbound(claims, reader))
        return membership._replace(shape=_with_rules(membership.shape, rules))


def usable_volume_claims(pod: Pod, reader: ObjectReader) -> list[VolumeClaim]:
    """Each is bound, or waits for this pod. Otherwise raises PodProblem."""
    for volume in pod.spec.volumes:
        if volume.is_inline_disk:
            raise PodProblem(message("volume.inline_disk", name=volume.name))
    claims = []
    for name, ephemeral in _claim_names(pod).items():
        claim = reader.get(VOLUME_CLAIMS, pod.metadata.namespace, name)
        if claim is None:
            if ephemeral:
                raise waiting_for(name, message("volume.not_made_yet"))
            raise waiting_for(name, message("volume.missing"))
        owner = claim.metadata.controller
        if ephemeral and not (owner and owner.uid == pod.metadata.uid):
            raise waiting_for(name, message("volume.other_owner"))
        if objection := _objection(claim, reader):
            raise waiting_for(name, objection)
        claims.append(claim)
    return claims


def _objection(claim: VolumeClaim, reader: ObjectReader) -> Message | None:
    volume_name = claim.spec.volume_name
    if claim.metadata.deletion_timestamp:
        return message("volume.being_deleted")
    if claim.status.phase == "Lost" or (claim.bound and not reader.get(VOLUMES, "", volume_name)):
        return message("volume.lost", volume=volume_name)
    if claim.bound:
        return None
    if volume_name or not claim.class_name:
        return message("volume.unbound")
    storage_class = reader.get(STORAGE_CLASSES, "", claim.class_name)
    if storage_class is None:
        return message("volume.no_class", storage_class=claim.class_name)
    if storage_class.volume_binding_mode != "WaitForFirstConsumer":
        return message("volume.binds_first", storage_class=claim.class_name)
    return None


def rules_for_bound(claims: list[VolumeClaim], reader: ObjectReader) -> Iterator[NodeRule]:
    for claim in claims:
        if claim.bound and (volume := reader.get(VOLUMES, "", claim.spec.volume_name)):
            yield from volume_rules(volume, ("rule.volume", claim.metadata.name))


def with_named_volumes(
    shape: PodShape, spec: PodSpec, namespace: str, reader: ObjectReader
) -> PodShape:
    """A template's shape, confined to where the bound claims that it names can be reached."""
    names = (each.persistent_volume_claim for each in spec.volumes)
    claims = [reader.get(VOLUME_CLAIMS, namespace, name.claim_name) for name in names if name]
    return _with_rules(shape, tuple(rules_for_bound(list(filter(None, claims)), reader)))


def with_attachments(shape: PodShape, pod: Pod, reader: ObjectReader) -> PodShape:
    """Adds what the volumes take from other pods. It holds for any scheduler's pod."""
    attachments, sole_claims = [], []
    for name in _claim_names(pod):
        with suppress(PodProblem):  # an unreadable claim holds back only the pods that wait
            if claim := reader.get(VOLUME_CLAIMS, pod.metadata.namespace, name):
                if "ReadWriteOncePod" in claim.spec.access_modes:
                    sole_claims.append(name)
                attachments.append(_attachment(claim, reader))
    volumes = tuple(dict.fromkeys(filter(None, attachments)))
    return replace(shape, volumes=volumes, sole_claims=tuple(sole_claims))


def _attachment(claim: VolumeClaim, reader: ObjectReader) -> Attachment | None:
    name = claim.spec.volume_name
    if name and (volume := reader.get(VOLUMES, "", name)):
        csi = volume.spec.csi
        return Attachment(csi.driver, csi.volume_handle) if csi else None
    storage_class = reader.get(STORAGE_CLASSES, "", claim.class_name)
    if storage_class and storage_class.provisions:
        return Attachment(storage_class.provisioner, "/".join(claim.metadata.key))
    return None


def _claim_names(pod: Pod) -> dict[str, bool]:
    """The names of the pod's claims, each with whether it is ephemeral."""
    names = {}
    for volume in pod.spec.volumes:
        if volume.persistent_volume_claim:
            names[volume.persistent_volume_claim.claim_name] = False
        elif volume.ephemeral:
            names[f"{pod.metadata.name}-{volume.name}"] = True
    return names


def _with_rules(shape: PodShape, rules: tuple[NodeRule, ...]) -> PodShape:
    added = tuple(rule for rule in rules if rule not in shape.node_rules)
    return replace(shape, node_rules=shape.node_rules + added) if added else shape


def is_missing_claim(problem: Message) -> bool:
    return problem.values.get("why") == message("volume.missing")
