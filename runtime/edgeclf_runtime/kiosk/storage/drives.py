"""The removable drives and the directories that the manager can choose for backups."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

from edgeclf_runtime.errors import InputError
from edgeclf_runtime.kiosk.storage.mounts import DRIVE_PARENTS

MAX_LISTED_DIRECTORIES = 500


def list_drives() -> list[Path]:
    """The mount points of the drives other than the system's."""
    partitions = psutil.disk_partitions(all=True)
    if os.name == "nt":
        # Windows reports a USB disk as fixed, so every other drive with a medium is listed.
        system_drive = Path(os.environ.get("SYSTEMDRIVE", "C:") + "\\")
        mount_points = {Path(partition.mountpoint) for partition in partitions if partition.fstype}
        return sorted(mount_points - {system_drive})
    mount_points = {Path(partition.mountpoint) for partition in partitions}
    return sorted(path for path in mount_points if any(parent in path.parents for parent in DRIVE_PARENTS))


def find_drive(directory: Path) -> Path | None:
    """The mount point of the innermost drive that holds `directory`."""
    return max((drive for drive in list_drives() if directory.is_relative_to(drive)), default=None)


def parse_directory(text: str) -> Path:
    """The resolved path of an existing directory."""
    path = Path(os.path.expanduser(text.strip().strip('"')))  # noqa: PTH111  (It never raises.)
    if not path.is_absolute():
        raise InputError(f'"{text:.200}" is not a full path. Type one such as {Path.home()}.')
    if not path.is_dir():
        raise InputError(f"There is no folder {path!s:.200}. Check the path, and plug its drive in.")
    return path.resolve()


def list_subdirectories(directory: Path) -> list[Path]:
    """Hidden ones are left out, and so are names that are not Unicode text."""
    subdirectories = []
    try:
        with os.scandir(directory) as entries:
            for entry in entries:
                with suppress(OSError):
                    if entry.is_dir() and entry.name.isprintable() and not entry.name.startswith((".", "$")):
                        subdirectories.append(Path(entry.path))
    except OSError as error:
        raise InputError(f"Cannot open {directory}: {error.strerror}.") from error
    return sorted(subdirectories, key=lambda path: path.name.casefold())[:MAX_LISTED_DIRECTORIES]
