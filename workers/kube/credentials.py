"""Where the API server is and who we are, as kubernetes-asyncio reads them."""

import logging
import os
import ssl
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from workers.kube.protocol import KubeConfigError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Credentials:
    host: str
    tls: ssl.SSLContext
    server_name: str | None
    proxy: str | None
    # Gives the value of the Authorization header, renewed if its source has a newer one.
    authorization: Callable[[], Awaitable[str | None]]


async def load_credentials(kubeconfig: str | None, address: str | None) -> Credentials:
    """Takes the kubeconfig that is named, else the usual one, else the pod's service account."""
    # Importing the package takes about a second, which other commands should not pay.
    from kubernetes_asyncio import config
    from kubernetes_asyncio.client import Configuration

    settings = Configuration()
    loader = None
    path = _find_kubeconfig(kubeconfig)
    source = f"the kubeconfig {path}" if path else "the pod's service account"
    if not path and not address and "KUBERNETES_SERVICE_HOST" not in os.environ:
        raise KubeConfigError(
            "no Kubernetes cluster to talk to: give --kubeconfig, set KUBECONFIG, or run in a pod"
        )
    try:
        if path:
            loader = await config.load_kube_config(
                path, client_configuration=settings, persist_config=False
            )
        elif not address:
            config.load_incluster_config(settings)
        tls = _tls_context(settings)
    except Exception as error:  # a malformed file raises nearly anything in the loader
        raise KubeConfigError(f"cannot use {source}: {_describe(error)}") from error

    host = _check_address(address or settings.host or "")

    async def authorization() -> str | None:
        if host.startswith("http://"):
            return None  # like kubectl, never send a token in the clear
        try:
            if loader is not None:
                await loader.load_and_set(settings)
            await settings.get_api_key_with_prefix("BearerToken")
        except Exception as error:
            log.warning("cannot renew the token from %s: %s", source, _describe(error))
        token: str = settings.api_key.get("BearerToken", "")
        return token.strip() or None

    return Credentials(host, tls, settings.tls_server_name, settings.proxy, authorization)


def _find_kubeconfig(named: str | None) -> str | None:
    if named:
        named = os.path.expanduser(named)
        if not _any_exists(named):
            raise KubeConfigError(f"the kubeconfig {named} does not exist")
        return named
    usual = os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")
    return usual if _any_exists(usual) else None


def _any_exists(paths: str) -> bool:
    return any(path and Path(path).exists() for path in paths.split(os.pathsep))


def _check_address(address: str) -> str:
    try:
        parts = urlsplit(address)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise KubeConfigError(f"the API server's address {address!r} is not http[s]://host:port")
    return address.rstrip("/")


def _tls_context(settings: Any) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=settings.ssl_ca_cert)
    # Python 3.13 turns this on, and the authorities of many clusters do not pass it.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if settings.cert_file:
        context.load_cert_chain(settings.cert_file, settings.key_file)
    if not settings.verify_ssl:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


def _describe(error: Exception) -> str:
    # A YAML error goes on to quote the file, which holds secrets.
    return str(error).partition("\n")[0] or type(error).__name__
