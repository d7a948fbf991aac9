"""`cellwright serve`"""

import re
from ipaddress import ip_network
from pathlib import Path

import click

from cellwright.parsing.addresses import Address, AddressType


@click.command()
@click.option(
    "--config",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The config, bare or in a ConfigMap. It is loaded again when it changes.",
)
@click.option(
    "--database-url",
    required=True,
    metavar="URL",
    help="postgresql://user:password@host/database. The tables are created at start.",
)
@click.option(
    "--kubeconfig",
    metavar="FILE",
    help="Default: the config's keys, $KUBECONFIG, ~/.kube/config, then the pod's own account.",
)
@click.option(
    "--listen", type=AddressType(), help="Default: the config's webServerAddress, then :9096."
)
@click.option(
    "--auth",
    type=click.Choice(["kubernetes", "none"]),
    default="kubernetes",
    help="How callers of the API are checked.",
)
@click.option(
    "--insecure-allow-remote",
    is_flag=True,
    help="With --auth none, listen beyond loopback. Anyone there can then run pods.",
)
@click.option(
    "--tls-cert-file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Serve HTTPS with this PEM certificate. It is loaded again when it changes.",
)
@click.option(
    "--tls-key-file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The certificate's private key.",
)
@click.option(
    "--advertise-url",
    default="",
    metavar="URL",
    help="Where jobs' pods reach the replicas, to fetch their working directory. "
    "Default: this replica's own address.",
)
@click.option(
    "--workdir-image",
    default="",
    metavar="IMAGE",
    help="Any image with python3, for the container that fetches it. Default: the job's own.",
)
@click.option(
    "--prometheus-url",
    default="",
    metavar="URL",
    help="A Prometheus that has dcgm-exporter's metrics, for `cellwright utilization`.",
)
@click.option(
    "--max-request-rate",
    type=click.IntRange(1, 10**9),
    default=5_000,
    metavar="N",
    help="Requests a second that this replica takes from one caller.",
)
@click.option(
    "--scheduler-name",
    "scheduler_names",
    multiple=True,
    metavar="NAME",
    help="Schedule pods with this schedulerName; may be repeated, and may end in *. "
    "Default: cellwright, hivedscheduler, hivedscheduler-ds-*.",
)
@click.option(
    "--extender",
    is_flag=True,
    help="Serve HiveD's extender routes to a kube-scheduler on loopback, and take every pod "
    "that asks for its pod-scheduling-enable resource.",
)
@click.option(
    "--extender-allow",
    multiple=True,
    metavar="CIDR",
    help="Let these addresses call the extender, in place of loopback; may be repeated.",
)
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="info",
    help="With debug, every event gets a line.",
)
def command(
    config: Path,
    database_url: str,
    kubeconfig: str | None,
    listen: Address | None,
    auth: str,
    insecure_allow_remote: bool,
    tls_cert_file: Path | None,
    tls_key_file: Path | None,
    max_request_rate: int,
    advertise_url: str,
    workdir_image: str,
    prometheus_url: str,
    scheduler_names: tuple[str, ...],
    extender: bool,
    extender_allow: tuple[str, ...],
    log_level: str,
) -> None:
    """Run one replica of the scheduler.

    Any number of replicas can share a database. One leads, and all of them answer the API.
    """
    if bool(tls_cert_file) != bool(tls_key_file):
        raise click.UsageError("--tls-cert-file and --tls-key-file go together")
    if advertise_url and not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./-]*)?", advertise_url):
        raise click.UsageError(
            "--advertise-url is an address such as https://cellwright.ops.svc:9096"
        )
    if prometheus_url and not _is_web_address(prometheus_url):
        raise click.UsageError("--prometheus-url is an address such as http://prometheus:9090")
    if extender_allow and not extender:
        raise click.UsageError("--extender-allow needs --extender")
    try:
        words = ",".join(extender_allow).replace(",", " ").split()
        callers = tuple(ip_network(word, strict=False) for word in words)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--extender-allow") from None

    import gc

    gc.disable()  # imports make many objects and no garbage; `serve.run` turns it on again

    from cellwright.server import logs, serve

    logs.configure(log_level)
    names = tuple(name for given in scheduler_names for name in given.split(",") if name)
    options = serve.ServeOptions(
        config,
        database_url,
        kubeconfig,
        listen,
        auth,
        names,
        extender,
        callers,
        tls_files=(tls_cert_file, tls_key_file) if tls_cert_file and tls_key_file else None,
        insecure_allow_remote=insecure_allow_remote,
        max_request_rate=max_request_rate,
        advertise_url=advertise_url.rstrip("/"),
        workdir_image=workdir_image,
        prometheus_url=prometheus_url.strip(),
    )
    try:
        serve.run(options)
    except serve.ServeError as error:
        raise click.ClickException(str(error)) from error


def _is_web_address(text: str) -> bool:
    from yarl import URL

    try:
        url = URL(text.strip())
    except ValueError:
        return False
    return url.scheme in ("http", "https") and bool(url.host)
