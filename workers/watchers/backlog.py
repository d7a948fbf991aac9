"""Works off watched changes so that one namespace's or team's flood keeps no other waiting."""

import re
from collections.abc import Callable, Collection, Iterator
from typing import TypeVar

from controlplane.state.state import State
from workers.fair import FairQueue, Lane
from workers.kube.pods import Pod
from workers.translate.adapters.common.attributes import TEAM_LABEL
from workers.translate.hived.spec import SPEC
from workers.translate.job_annotations import TEAM_ANNOTATION

K = TypeVar("K")

_SURELY_ONE_ROUND = 128  # keys; with more, the round's time may run out before the last
_HIVED_TEAM = re.compile(r"""virtualCluster["']?: *["']?([^\s,"'}]+)""")


class Backlog(FairQueue[K]):
    """Oldest first, since that gives new gangs their age. In turns once it has fallen behind."""

    _is_behind = False

    def take(
        self, limit: int, is_full: Callable[[], bool], but: Collection[str] = ()
    ) -> Iterator[K]:
        """Removes and yields keys, at least one if there is any outside these namespaces."""
        in_turns = self._is_behind or len(self) > min(limit, _SURELY_ONE_ROUND) or bool(but)
        for _ in range(limit):
            key = self.pop(but) if in_turns else self.pop_oldest()
            if key is None:
                break
            yield key
            if is_full():
                break
        self._is_behind = bool(self)


def lane_of(state: State, pod: Pod) -> Lane:
    """Its namespace and its likely team. A wrong guess costs only that namespace some order."""
    meta = pod.metadata
    team = meta.labels.get(TEAM_LABEL) or meta.annotations.get(TEAM_ANNOTATION) or meta.namespace
    if found := _HIVED_TEAM.search(meta.annotations.get(SPEC, "")):
        team = found[1]
    return meta.namespace, team if team in state.config.teams else ""
