"""The daily backup, and browsing for its directory."""

from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel, Field

from edgeclf_runtime.kiosk.storage import drives
from edgeclf_runtime.kiosk.web.bodies import create_router
from edgeclf_runtime.kiosk.web.context import KioskDependency

router = create_router("backup")


class DailyBackup(BaseModel):
    directory: str | None = Field(description="Null while the daily backup is off.")
    last_success: datetime | None
    error: str | None = Field(description="Why the latest attempt failed.")
    is_running: bool
    is_stale: bool


class DailyBackupRequest(BaseModel):
    directory: str | None = Field(description="A full path, or null to turn the daily backup off.")


class DirectoryEntry(BaseModel):
    name: str
    path: str


class DirectoryListing(BaseModel):
    path: str
    parent: str | None
    subdirectories: list[DirectoryEntry]


class BackupDestinations(BaseModel):
    drives: list[DirectoryEntry]
    home: str


def _describe_directory(path: Path) -> DirectoryEntry:
    return DirectoryEntry(name=path.name or str(path), path=str(path))


@router.get("/api/daily-backup")
def get_daily_backup(kiosk: KioskDependency) -> DailyBackup:
    status = kiosk.backups.get_status()
    success_time = status.plan.success_time if status.plan else None
    return DailyBackup(
        directory=str(status.plan.directory.path) if status.plan else None,
        last_success=None if success_time is None else datetime.fromtimestamp(success_time, UTC),
        error=status.failure_reason,
        is_running=status.is_running,
        is_stale=status.is_stale,
    )


@router.post("/api/daily-backup")
def set_daily_backup(body: DailyBackupRequest, kiosk: KioskDependency) -> DailyBackup:
    """Choose the directory, which starts a backup."""
    if body.directory is None:
        kiosk.backups.disable_backups()
    else:
        kiosk.backups.set_directory(drives.parse_directory(body.directory))
    return get_daily_backup(kiosk)


@router.post("/api/daily-backup/run", status_code=202)
def start_daily_backup(kiosk: KioskDependency) -> DailyBackup:
    kiosk.backups.request_backup()
    return get_daily_backup(kiosk)


@router.get("/api/drives")
def list_backup_destinations() -> BackupDestinations:
    entries = [_describe_directory(drive) for drive in drives.list_drives() if str(drive).isprintable()]
    return BackupDestinations(drives=entries, home=str(Path.home()))


@router.get("/api/directories")
def list_directories(path: str) -> DirectoryListing:
    """The first 500 subdirectories of `path`."""
    directory = drives.parse_directory(path)
    return DirectoryListing(
        path=str(directory),
        parent=str(directory.parent) if directory.parents else None,
        subdirectories=[_describe_directory(entry) for entry in drives.list_subdirectories(directory)],
    )
