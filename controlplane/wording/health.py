"""Why a node is set aside, and the sentences for the events of its health."""

from typing import assert_never

from controlplane.model import health as h
from controlplane.wording.phrases import count_of

_CAUSES = {
    h.FailureKind.JOB: "jobs of several virtual clusters kept failing on it",
    h.FailureKind.REFUSAL: "its kubelet kept refusing pods",
    h.FailureKind.OUTAGE: "it kept going down",
}
_FAILURES = {
    h.FailureKind.JOB: "failed job",
    h.FailureKind.REFUSAL: "refused pod",
    h.FailureKind.OUTAGE: "outage",
}


def why_set_aside(aside: h.SetAside) -> str:
    return _CAUSES[aside.cause] if aside.cause else f"it reports {', '.join(aside.conditions)}"


def health_summary(health: h.NodeHealth) -> str:
    """Of a node that is set aside, or suspect."""
    if health.set_aside:
        return f"set aside: {why_set_aside(health.set_aside)}"
    return "chosen last, since it failed recently"


def health_sentence(event: h.HealthEvent) -> str:
    node = f"Node {event.name}"
    match event:
        case h.NodeFailuresChanged(failures=()):
            return f"{node} had {count_of(len(event.forgotten), 'failure')} forgotten."
        case h.NodeFailuresChanged():
            first = event.failures[0]
            if not first.count:
                return f"{node} is not blamed for {count_of(len(event.failures), 'failure')}."
            return f"{node} is blamed for {count_of(first.count, _FAILURES[first.kind])}."
        case h.NodeOutageChanged():
            return f"{node} {'went down' if event.down else 'is no longer down'}."
        case h.NodeSetAside():
            return f"{node} was set aside: {why_set_aside(event.set_aside)}."
        case h.NodeRestored():
            return f"{node} was restored by {event.by}." if event.by else f"{node} is in service."
        case _:
            assert_never(event)
