"""The Helm chart, run by the real helm."""

import os
import subprocess
import tempfile
from pathlib import Path

import yaml

from cellwright.dev.programs import locate
from tests.support.waiting import DEADLINE_SECONDS

CHART = Path(__file__).parents[2] / "deploy"
RELEASE = NAMESPACE = "cellwright"


class HelmError(Exception):
    pass


def helm(*arguments, values=None, cluster=None):
    """It sees none of the developer's settings, and no cluster but the one given."""
    with tempfile.TemporaryDirectory() as home:
        done = subprocess.run(
            [locate("helm"), *arguments, "--namespace", NAMESPACE]
            + ([] if values is None else ["--values", "-"]),
            input=yaml.safe_dump(values),
            env={"HOME": home, "KUBECONFIG": str(cluster.kubeconfig) if cluster else os.devnull},
            capture_output=True,
            text=True,
            timeout=2 * DEADLINE_SECONDS,
        )
    if done.returncode:
        raise HelmError(done.stdout + done.stderr)
    return done.stdout


def render(*flags, values=None):
    text = helm("template", RELEASE, CHART, *flags, values=values)
    return [each for each in yaml.safe_load_all(text) if each]


def install(cluster, *flags, values=None):
    """Install or upgrade."""
    arguments = ["upgrade", "--install", "--create-namespace", RELEASE, CHART, *flags]
    return helm(*arguments, values=values, cluster=cluster)


def stand_in_crd(api_version, kind, status=True):
    """Another project's kind, with any content."""
    group, version = api_version.split("/")
    plural = f"{kind.lower()}s"
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    served = {"name": version, "served": True, "storage": True}
    served |= {"schema": {"openAPIV3Schema": schema}}
    served |= {"subresources": {"status": {}} if status else {}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [served],
        },
    }
