"""A kiosk's subdirectory for daily backups. It is created only when the manager chooses its parent.

A backup never creates it, so nothing is written to the empty mount point of a drive that was removed.
"""

import errno
import os
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self

from edgeclf_runtime.errors import EdgeclfError, InputError
from edgeclf_runtime.files import open_atomic
from edgeclf_runtime.kiosk.storage.drives import find_drive, list_drives
from edgeclf_runtime.kiosk.storage.mounts import is_on_missing_drive

MAX_BACKUPS = 7
_BACKUP_PATTERN = "daily-backup-[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9].zip"
_PARTIAL_PATTERN = "." + "[0-9a-f]" * 12 + ".partial"
_REASON_BY_ERRNO = {
    errno.ENOSPC: "the drive is full",
    errno.EFBIG: "the backup is over the drive's limit for a file. Format it as exFAT",
    errno.EROFS: "it is read-only for the kiosk",
}

type _ChunkFactory = Callable[[Path], Generator[bytes]]
"""Takes the directory that the chunks will be written to."""


def _get_errno(error: BaseException) -> int | None:
    cause = error if isinstance(error, OSError) else error.__cause__
    return cause.errno if isinstance(cause, OSError) else None


def _describe_write_error(directory: Path, error: BaseException) -> str:
    code = _get_errno(error)
    if code is None:
        return str(error)
    return f"Cannot write to {directory}: {_REASON_BY_ERRNO.get(code) or os.strerror(code)}."


def _verify_archive(file: BinaryIO) -> None:
    """Read every member back and compare its checksum."""
    file.flush()
    os.fsync(file.fileno())
    if hasattr(os, "posix_fadvise"):  # The read must come from the drive, not from the page cache.
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    message = "The backup was damaged when it was read back. Try another drive."
    try:
        with zipfile.ZipFile(file.name) as archive:
            corrupt_member = archive.testzip()
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise EdgeclfError(message) from error
    if corrupt_member is not None:
        raise EdgeclfError(message)


@dataclass(frozen=True)
class BackupDirectory:
    path: Path
    drive: Path | None
    """The mount point that held `path` when it was chosen. None for the system's disk."""

    @classmethod
    def create(cls, parent: Path, name: str) -> Self:
        if is_on_missing_drive(parent):
            raise InputError(f"No drive is mounted at {parent}. Plug it in, or choose another folder.")
        path = parent if parent.name == name else parent / name
        try:
            path.mkdir(mode=0o700, exist_ok=True)
            tempfile.TemporaryFile(dir=path).close()
        except OSError as error:
            raise InputError(_describe_write_error(parent, error)) from error
        return cls(path, find_drive(path))

    def locate(self) -> Path:
        """A drive can come back under another letter or mount point, so every drive is searched."""
        candidates = [self.path]
        if self.drive is not None:
            drives = sorted(list_drives(), key=lambda drive: drive != self.drive)
            candidates = [drive / self.path.relative_to(self.drive) for drive in drives]
        for candidate in candidates:
            if candidate.is_dir():
                return candidate
        raise EdgeclfError(f"{self.path} is missing. Plug its drive in, or choose the folder again.")

    def write_backup(self, day: str, create_chunks: _ChunkFactory) -> Path:
        """Write and verify the backup of `day`, then remove all but the newest `MAX_BACKUPS`."""
        directory = self.locate()
        path = directory / f"daily-backup-{day}.zip"
        try:
            for partial_path in directory.glob(_PARTIAL_PATTERN):  # Left by a power cut.
                partial_path.unlink()
            _write_evicting_oldest(path, create_chunks)
            other_paths = [other_path for other_path in _list_backups(directory) if other_path != path]
            for old_path in other_paths[: 1 - MAX_BACKUPS]:
                old_path.unlink()
        except (EdgeclfError, OSError) as error:
            raise EdgeclfError(_describe_write_error(directory, error)) from error
        return path


def _list_backups(directory: Path) -> list[Path]:
    """Oldest first."""
    return sorted(path for path in directory.glob(_BACKUP_PATTERN) if path.is_file())


def _write_evicting_oldest(path: Path, create_chunks: _ChunkFactory) -> None:
    """On a full drive, older backups make room. The newest one is never removed for that."""
    while True:
        try:
            with open_atomic(path) as file, closing(create_chunks(path.parent)) as chunks:
                file.writelines(chunks)
                _verify_archive(file)
            return
        except EdgeclfError as error:
            backups = _list_backups(path.parent)
            if _get_errno(error) != errno.ENOSPC or len(backups) < 2:
                raise
            backups[0].unlink()
