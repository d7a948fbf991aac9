"""`cellwright logs`."""

import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import click

from cellwright.commands import remote
from cellwright.commands.common import json_option, one_of, print_json

if TYPE_CHECKING:
    from cellwright.client.api import Api, Json
    from cellwright.client.errors import Failure
    from cellwright.client.pod_logs import PodLogs, Selection, Source

Output = Iterable[tuple["Source", "bytes | Failure"]]


@click.command()
@remote.job_argument
@click.option("--role", help="Only this role's pods.")
@click.option("--rank", type=click.IntRange(0), help="Only this pod of a role, counting from 0.")
@click.option("-c", "--container", help="[default: the first]")
@click.option("--tail", type=click.IntRange(0), help="Only each pod's last lines.")
@click.option("-f", "--follow", is_flag=True, help="Go on until the job has finished.")
@remote.namespace_option
@json_option
@remote.with_api
def command(
    api: "Api", job: str, follow: bool, namespace: str | None, as_json: bool, **choices: Any
) -> None:
    """Print the output of a job's pods. JOB is an id or a name.

    It is read from Kubernetes, through your kubeconfig. Where there are several pods, each line
    begins with its pod's role and rank.
    """
    from cellwright.client.errors import Failure
    from cellwright.client.jobs import find_job, is_finished, path_of, wait_for
    from cellwright.client.pod_logs import PodLogs, Selection

    form = one_of("follow", "as_json")
    follow, as_json = form == "follow", form == "as_json"
    found, selection = find_job(api, job, namespace), Selection(**choices)
    several = _most_pods(found, selection) > 1
    if api.kube_context is None:
        raise Failure(
            "logs are read from Kubernetes, and there is no kubeconfig; give --kubeconfig",
            "The nodes of `cellwright dev` are simulated, and have no logs.",
        )
    logs = PodLogs(api.kube_context, found, selection)
    if follow and not is_finished(found):
        wait_for(api, [found], until_running=True, timeout_seconds=None)
        return _print(logs.follow(lambda: is_finished(api.get(path_of(found)))), several)
    sources = logs.sources()
    if not sources:
        raise Failure(*_why_none(found, str(logs.url)))
    if not as_json:
        return _print(_in_turn(logs, sources), several)
    items = [
        {"pod": each.pod, "role": each.role, "rank": each.rank}
        | {"log": b"".join(logs.lines(each)).decode(errors="replace")}
        for each in sources
    ]
    return print_json({"items": items})


def _most_pods(job: "Json", selection: "Selection") -> int:
    from cellwright.client.errors import Failure

    sizes: dict[str, int] = {r["name"]: r["maxReplicas"] or r["replicas"] for r in job["roles"]}
    chosen = [size for role, size in sizes.items() if selection.role in (None, role)]
    if not chosen:
        raise Failure(f"{job['id']} has no role {selection.role}; it has {', '.join(sizes)}")
    if selection.rank is None:
        return sum(chosen)
    if selection.rank >= max(chosen):
        raise Failure(f"there is no rank {selection.rank}; the highest is {max(chosen) - 1}")
    return sum(selection.rank < size for size in chosen)


def _why_none(job: "Json", kubernetes: str) -> tuple[str, str]:
    none = f"{job['id']} is {job['state']}, and Kubernetes at {kubernetes} has no output of it"
    if job["state"] == "queued":
        return none, f"--follow waits for it, and `cellwright explain {job['id']}` says why."
    if job["state"] == "running":
        return none, "Its containers may still be starting: try --follow, or check --context."
    return (
        none,
        "A log goes with its pod: on a cancel or a retry, or after ttlSecondsAfterFinished.",
    )


def _in_turn(logs: "PodLogs", sources: list["Source"]) -> Iterator[tuple["Source", Any]]:
    """One node that is down must not hide the others' output."""
    from cellwright.client.errors import Failure

    for source in sources:
        try:
            for line in logs.lines(source):
                yield source, line
        except Failure as failure:
            yield source, failure


def _print(output: Output, several: bool) -> None:
    from cellwright.client.pod_logs import for_terminal

    on_terminal, exit_code = sys.stdout.isatty(), 0
    for source, line in output:
        if not isinstance(line, bytes):
            click.echo(f"Error: {source.pod}: {line.message}", err=True)
            exit_code = line.exit_code
            continue
        if several:
            line = f"[{source.title}] ".encode() + line.rstrip(b"\r\n") + b"\n"
        click.echo(for_terminal(line) if on_terminal else line, nl=False)
    click.get_current_context().exit(exit_code)
