"""Install or upgrade the kiosk as a service with a full-screen browser, or uninstall it."""

from __future__ import annotations

import argparse
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from bootstrap.commands import BootstrapError, run_command
from bootstrap.environments import NETWORK_ADVICE
from bootstrap.pi import desktop, drives, releases, service, units
from bootstrap.pi.layout import Layout


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="Other options go to `edgeclf kiosk`, and are kept for later runs.",
        allow_abbrev=False,
    )
    parser.add_argument("--uninstall", action="store_true", help="remove the program and keep the data")
    parser.add_argument("--user", metavar="NAME", help="the kiosk's user; by default, the one who ran sudo")
    parser.add_argument("--reset-options", action="store_true", help="drop the kept options but --data-dir")
    options, kiosk_arguments = parser.parse_known_args()
    if options.uninstall and (kiosk_arguments or options.user or options.reset_options):
        parser.error("--uninstall takes no other option")

    _check_system()
    os.umask(0o022)  # The service's user must be able to read the release.
    layout = Layout()
    with lock_installer(layout):
        if options.uninstall:
            uninstall_kiosk(layout)
        else:
            install_kiosk(layout, kiosk_arguments, user=options.user, reset_options=options.reset_options)
    return 0


def _check_system() -> None:
    if not shutil.which("systemctl"):
        raise BootstrapError("this installer needs Linux with systemd. On a laptop, run: python3 start.py")
    if sys.maxsize < 2**32:
        raise BootstrapError("this system is 32-bit: write Raspberry Pi OS (64-bit) to the card")
    if os.geteuid() != 0:
        raise BootstrapError("this installer needs root: put `sudo` before the command")


@contextmanager
def lock_installer(layout: Layout) -> Iterator[None]:
    import fcntl  # Windows has none, and must get as far as `_check_system`.

    # The lock is on a directory that outlives an uninstall, so it leaves no file behind.
    layout.install_directory.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(layout.install_directory.parent, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BootstrapError("another install_pi.py is running: wait for it to finish") from None
        yield
    finally:
        os.close(descriptor)


def install_kiosk(
    layout: Layout, kiosk_arguments: list[str], *, user: str | None = None, reset_options: bool = False
) -> None:
    previous_unit = units.read_unit(layout.unit_file)
    saved_unit = previous_unit or units.read_unit(layout.uninstalled_unit_file)
    user = _select_user(user, saved_unit)
    home_directory = _get_home_directory(user)
    if saved_unit is None:
        kept_arguments = ["--data-dir", str(home_directory / "kiosk-data")]
    elif reset_options:
        kept_arguments = ["--data-dir", saved_unit.get_option("--data-dir")]
    else:
        kept_arguments = saved_unit.kiosk_arguments

    _install_system_packages(layout)
    merged_arguments = units.merge_arguments(kept_arguments, kiosk_arguments)
    release, unit = _start_release(layout, user, merged_arguments, previous_unit)

    layout.command_link.parent.mkdir(parents=True, exist_ok=True)
    layout.command_link.unlink(missing_ok=True)
    layout.command_link.symlink_to(release / "bin/edgeclf")
    if desktop.has_desktop(layout):
        if not layout.browser_launcher.exists():  # A later run keeps the owner's own choices.
            desktop.configure_login(user)
        desktop.install_launcher(layout, release, unit, home_directory)
        layout.mount_rule_file.unlink(missing_ok=True)
        next_step = "To show it full-screen, run: sudo reboot"
    else:
        drives.install_mount_rule(layout, user)
        next_step = "This system has no desktop, so no browser is set up."
    releases.remove_other_releases(layout, release)
    layout.uninstalled_unit_file.unlink(missing_ok=True)
    print(f"The kiosk is running at {desktop.format_page_url(unit)} and starts at boot.")
    print(f"Its data is in {unit.get_option('--data-dir')}")
    print(next_step)


def _select_user(requested_user: str | None, saved_unit: units.Unit | None) -> str:
    if saved_unit:
        if requested_user not in (None, saved_unit.user):
            raise BootstrapError(
                f"the kiosk's data belongs to {saved_unit.user}, so --user {requested_user} could not "
                "read it: leave out --user"
            )
        return saved_unit.user
    user = requested_user or os.environ.get("SUDO_USER")
    if not user:
        raise BootstrapError("no user for the kiosk: run this with sudo as that user, or give --user NAME")
    return user


def _get_home_directory(user: str) -> Path:
    try:
        return Path(f"~{user}").expanduser()
    except RuntimeError:
        raise BootstrapError(f'this system has no user "{user}": check --user') from None


def _install_system_packages(layout: Layout) -> None:
    packages = []
    if find_spec("ensurepip") is None:
        packages.append("python3-venv")
    if desktop.has_desktop(layout) and not desktop.find_browser():
        packages.append("chromium")
    if packages:
        message = f"apt-get could not install {' and '.join(packages)}. {NETWORK_ADVICE}"
        environment = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
        run_command(["apt-get", "update"], message, environment)
        run_command(["apt-get", "install", "--yes", *packages], message, environment)


def _start_release(
    layout: Layout, user: str, kiosk_arguments: list[str], previous_unit: units.Unit | None
) -> tuple[Path, units.Unit]:
    """Build this directory's release if necessary, and switch the service to it."""
    release = releases.get_release_directory(layout)
    if not releases.is_complete(release):
        print("Installing edgeclf. This needs the internet and takes a few minutes.", flush=True)
        releases.build_release(layout, release)
    unit = units.render_unit(layout, release, user, kiosk_arguments)
    if unit.get_option("--port") == "0":
        raise BootstrapError("--port 0 changes at every start, so the browser would not find the page")
    service.activate_unit(layout, unit, previous_unit)
    return release, unit


def uninstall_kiosk(layout: Layout) -> None:
    unit = units.read_unit(layout.unit_file) or units.read_unit(layout.uninstalled_unit_file)
    service.remove_service(layout)
    for path in (*layout.desktop_entries, layout.mount_rule_file):
        path.unlink(missing_ok=True)
    link = layout.command_link
    if link.is_symlink() and link.readlink().is_relative_to(layout.releases_directory):
        link.unlink()
    _remove_program_files(layout)
    print("edgeclf is uninstalled.")
    if unit:
        print(f"Its data is still in {unit.get_option('--data-dir')}, and the next install will use it.")


def _remove_program_files(layout: Layout) -> None:
    """Remove only the installer's own entries: someone may keep the source or the data in /opt/edgeclf."""
    directory = layout.install_directory
    for name in ("releases", "python", "uv", "cache"):
        if (directory / name).exists():
            shutil.rmtree(directory / name)
    layout.browser_launcher.unlink(missing_ok=True)
    (directory / "health.py").unlink(missing_ok=True)
    if directory.exists() and not any(directory.iterdir()):
        directory.rmdir()
