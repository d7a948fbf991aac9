"""Makes a virtual environment with pip, even where Python comes without ensurepip (Debian)."""

import hashlib
import importlib.util
import os
import re
import subprocess
import sys
import tempfile
import venv
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import urlopen

PIP_WHEEL = "pip-25.2-py3-none-any.whl"
PIP_SHA256 = "6d67a2b4e7f14d8b31b8b52648866fa717f45a1eb70e83002f4331d07e953717"


def download_pip() -> bytes:
    index = os.environ.get("PIP_INDEX_URL", "https://pypi.org/simple").rstrip("/")
    with urlopen(f"{index}/pip/", timeout=60) as page:
        link = re.search(rf'href="([^"#]*{re.escape(PIP_WHEEL)})', page.read().decode())
    if link is None:
        raise OSError(f"the package index does not list {PIP_WHEEL}")
    with urlopen(urljoin(page.url, link[1]), timeout=60) as download:
        wheel: bytes = download.read()
    if hashlib.sha256(wheel).hexdigest() != PIP_SHA256:
        raise OSError(f"{PIP_WHEEL} has the wrong checksum")
    return wheel


def make_venv(folder: Path) -> None:
    has_ensurepip = importlib.util.find_spec("ensurepip") is not None
    venv.create(folder, symlinks=True, with_pip=has_ensurepip)
    if has_ensurepip:
        return
    with tempfile.TemporaryDirectory() as downloads:
        wheel = Path(downloads, PIP_WHEEL)
        wheel.write_bytes(download_pip())
        # pip runs straight from its wheel, and installs itself.
        pip = [str(folder / "bin/python"), str(wheel / "pip")]
        subprocess.run([*pip, "install", "--quiet", "--no-index", str(wheel)], check=True)


if __name__ == "__main__":
    try:
        make_venv(Path(sys.argv[1]))
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        sys.exit(
            f"Could not make a virtual environment: {error}\n"
            "On Debian or Ubuntu, `apt install python3-venv` provides what it needs."
        )
