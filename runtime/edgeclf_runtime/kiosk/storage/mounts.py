"""The drive that a directory is on, which a service or a backup must wait for."""

from contextlib import suppress
from pathlib import Path

import psutil

from edgeclf_runtime.errors import InputError

FSTAB = Path("/etc/fstab")
DRIVE_PARENTS = (Path("/media"), Path("/run/media"), Path("/mnt"), Path("/Volumes"))


def find_mount_point(directory: Path) -> Path | None:
    """The mount point that holds `directory`, or that will by /etc/fstab. None for the root file system."""
    resolved = directory.resolve()
    mount_points = _list_mount_points()
    mount_point = next((path for path in (resolved, *resolved.parents[:-1]) if path in mount_points), None)
    for parent in DRIVE_PARENTS:
        is_on_drive = mount_point is not None and mount_point.is_relative_to(parent)
        if resolved.is_relative_to(parent) and not is_on_drive and not resolved.is_dir():
            raise InputError(
                f"no drive is mounted for --data-dir {directory}: mount it, "
                "or create the directory if it belongs on the system's disk"
            )
    return mount_point


def is_on_missing_drive(directory: Path) -> bool:
    """Whether the resolved `directory` is where a drive belongs, and none is mounted there."""
    mounted_points = _list_mounted_points()
    expected_points = _list_mount_points() - mounted_points
    if any(directory.is_relative_to(point) for point in expected_points):
        return True
    return any(
        not any(point.is_relative_to(parent) and directory.is_relative_to(point) for point in mounted_points)
        for parent in DRIVE_PARENTS
        if directory.is_relative_to(parent)
    )


def _list_mounted_points() -> set[Path]:
    return {Path(partition.mountpoint) for partition in psutil.disk_partitions(all=True)}


def _list_mount_points() -> set[Path]:
    mount_points = _list_mounted_points()
    with suppress(OSError):
        for line in FSTAB.read_text(errors="replace").splitlines():
            fields = line.partition("#")[0].split()
            if len(fields) > 1:
                mount_points.add(Path(fields[1].replace(r"\040", " ")))
    return mount_points
