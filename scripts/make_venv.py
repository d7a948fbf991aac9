"""Makes a virtual environment with pip, even where Python comes without ensurepip (Debian)."""

import importlib.util
import subprocess
import sys
import tempfile
import venv
from pathlib import Path


def fetch_pip(scratch: Path) -> Path:
    """apt can download and unpack its own wheel of pip without root."""
    (scratch / "lists/partial").mkdir(parents=True)
    apt = ["apt-get", "-qq", "-o", "Debug::NoLocking=1", "-o", f"Dir::Cache={scratch}"]
    apt += ["-o", f"Dir::State::Lists={scratch}/lists", "-o", "APT::Sandbox::User=root"]
    subprocess.run([*apt, "update"], check=True)
    subprocess.run([*apt, "download", "python3-pip-whl"], check=True, cwd=scratch)
    (package,) = scratch.glob("*.deb")
    subprocess.run(["dpkg-deb", "--extract", package, scratch], check=True)
    (wheel,) = scratch.glob("usr/share/python-wheels/pip-*.whl")
    return wheel


def make_venv(folder: Path) -> None:
    has_ensurepip = importlib.util.find_spec("ensurepip") is not None
    venv.create(folder, symlinks=True, with_pip=has_ensurepip)
    if has_ensurepip:
        return
    with tempfile.TemporaryDirectory() as scratch:
        wheel = fetch_pip(Path(scratch))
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
