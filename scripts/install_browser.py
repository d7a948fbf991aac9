"""Gets Chromium for the console's tests, unless one starts already: make test runs this."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import Error, sync_playwright

from cellwright.dev.programs import cache_folder

MISSING = (
    "The console's tests need Chromium. Put `chromium` on PATH, or run "
    "`python -m scripts.install_browser`, which tries apt and then Playwright's own download."
)
# Without these, Chromium calls its maker's hosts at every start.
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
APT_INSTALL = ["install", "--yes", "--no-install-recommends", "chromium", "fonts-dejavu-core"]


def find_chromium() -> str | None:
    """None leaves the choice to Playwright, which knows where its own download is."""
    return shutil.which("chromium") or shutil.which(unpacked_folder() / "chromium")


def unpacked_folder() -> Path:
    return cache_folder() / "chromium"


def can_start() -> bool:
    with sync_playwright() as playwright:
        try:
            playwright.chromium.launch(executable_path=find_chromium(), args=FLAGS).close()
        except Error:
            return False
    return True


def install_with_apt() -> None:
    run("apt-get", "-qq", "update")
    run("apt-get", "-qq", *APT_INSTALL)


def unpack_from_apt() -> None:
    """Without root, apt can still download the packages that the system lacks."""
    folder = unpacked_folder()
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        for name in ("lists/partial", "archives/partial"):
            Path(scratch, name).mkdir(parents=True)
        apt = ["apt-get", "-qq", "-o", "Debug::NoLocking=1", "-o", f"Dir::Cache={scratch}"]
        apt += ["-o", f"Dir::State::Lists={scratch}/lists"]
        run(*apt, "update")
        # The browser looks for its data beside itself, so the system's copy would not do.
        run(*apt, *APT_INSTALL, "chromium-common", "--download-only", "--reinstall")
        for package in Path(scratch, "archives").glob("*.deb"):
            run("dpkg-deb", "--extract", package, folder)
    if not (folder / "usr/lib/chromium/chromium").exists():  # Ubuntu's only installs a snap
        raise OSError("this system's chromium package holds no browser")
    write_launcher(folder)


def write_launcher(folder: Path) -> None:
    libraries = sorted({str(path.parent) for path in folder.rglob("lib*.so*")})
    fonts = folder / "fonts.conf"
    fonts.write_text('<fontconfig><dir prefix="relative">usr/share/fonts</dir></fontconfig>\n')
    launcher = folder / "chromium"
    launcher.write_text(
        "#!/bin/sh\n"
        f"export LD_LIBRARY_PATH={shlex.quote(':'.join(libraries))}\n"
        f"export FONTCONFIG_FILE={shlex.quote(str(fonts))}\n"
        f'exec {shlex.quote(str(folder / "usr/lib/chromium/chromium"))} "$@"\n'
    )
    launcher.chmod(0o755)


def download_with_playwright() -> None:
    (unpacked_folder() / "chromium").unlink(missing_ok=True)  # it did not start
    libraries = ["--with-deps"] if os.geteuid() == 0 and shutil.which("apt-get") else []
    run(sys.executable, "-m", "playwright", "install", *libraries, "--only-shell", "chromium")


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True, env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"})


def main() -> None:
    if can_start():
        return
    print("Fetching Chromium for the console's tests (once)", file=sys.stderr)
    from_apt = install_with_apt if os.geteuid() == 0 else unpack_from_apt
    for fetch in (from_apt, download_with_playwright):
        try:
            fetch()
        except (OSError, subprocess.CalledProcessError) as error:
            print(f"That failed: {error}", file=sys.stderr)
        if can_start():
            return
    sys.exit(MISSING)


if __name__ == "__main__":
    main()
