"""Writes one backup a day to the directory that the manager chose."""

import errno
import logging
import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import TypedDict

from pydantic import TypeAdapter

from edgeclf_runtime.errors import EdgeclfError, InputError
from edgeclf_runtime.files import write_json
from edgeclf_runtime.kiosk.services.models import ModelService
from edgeclf_runtime.kiosk.services.settings import SettingsService
from edgeclf_runtime.kiosk.storage import image_files
from edgeclf_runtime.kiosk.storage.backup import stream_backup
from edgeclf_runtime.kiosk.storage.backup_directory import BackupDirectory
from edgeclf_runtime.kiosk.storage.store import Store
from edgeclf_runtime.kiosk.validation import VersionedDocument, parse_versioned_json
from edgeclf_runtime.kiosk.warning_kind import WarningKind

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
RETRY_INTERVAL_SECONDS = 600
STALE_AGE_SECONDS = 2 * 24 * 3600
_MIN_AVAILABLE_BYTES = 200 << 20
"""Left for sorting, when the backups share the data directory's disk."""
_STALE_WARNING = "The daily backup is not working. Please tell the manager."


class _PlanFields(TypedDict):
    directory: str
    drive: str | None
    chosen_unix_time: float
    success_unix_time: float | None


class _PlanFile(VersionedDocument, _PlanFields):
    pass


_FILE_SCHEMA = TypeAdapter(_PlanFile)


@dataclass(frozen=True)
class BackupPlan:
    directory: BackupDirectory
    chosen_time: float
    success_time: float | None = None


@dataclass(frozen=True)
class DailyBackupStatus:
    plan: BackupPlan | None
    failure_reason: str | None
    is_running: bool
    is_stale: bool


def _read_plan(path: Path) -> BackupPlan:
    document = parse_versioned_json(path.read_bytes(), _FILE_SCHEMA, FORMAT_VERSION, path)
    directory = Path(document["directory"])
    drive = Path(document["drive"]) if document["drive"] else None
    if drive and not directory.is_relative_to(drive):
        raise ValueError("directory is not on drive")
    return BackupPlan(
        BackupDirectory(directory, drive), document["chosen_unix_time"], document["success_unix_time"]
    )


def _write_plan(path: Path, plan: BackupPlan) -> None:
    document = _PlanFile(
        format_version=FORMAT_VERSION,
        directory=str(plan.directory.path),
        drive=str(plan.directory.drive) if plan.directory.drive else None,
        chosen_unix_time=plan.chosen_time,
        success_unix_time=plan.success_time,
    )
    write_json(path, document)


class BackupService:
    """`run_if_due` has a thread of its own. It holds no lock while it uses the drive, which may hang."""

    def __init__(
        self,
        store: Store,
        settings: SettingsService,
        models: ModelService,
        stop_event: threading.Event,
        get_time: Callable[[], float] = time.time,
    ) -> None:
        self._store = store
        self._settings = settings
        self._models = models
        self._stop_event = stop_event
        self._get_time = get_time
        self._path = store.directory.daily_backup
        self._lock = threading.Lock()
        self._plan: BackupPlan | None = None
        self._failure_reason: str | None = None
        self._failure_time: float | None = None
        self._is_requested = False
        self._is_running = False
        try:
            self._plan = _read_plan(self._path)
        except FileNotFoundError:
            pass
        except ValueError as error:
            self._failure_reason = f"{self._path.name} is damaged ({error}). Choose the folder again."

    def stream_backup(self) -> Generator[bytes]:
        loaded = self._models.loaded
        model = loaded.classifier.model if loaded.classifier else None
        return stream_backup(self._store.directory, self._settings.saved.values, model, loaded.heads_content)

    def get_status(self) -> DailyBackupStatus:
        with self._lock:
            is_running = self._is_running or self._is_requested
            return DailyBackupStatus(self._plan, self._failure_reason, is_running, self._is_stale())

    def set_directory(self, parent: Path) -> None:
        """Back up to a subdirectory of `parent`, starting now."""
        if parent.is_relative_to(self._store.directory.root.resolve()):
            raise InputError(f"{parent} holds the kiosk's own data. Choose another folder.")
        kiosk_id = "".join(filter(str.isalnum, self._settings.saved.kiosk_id))
        plan = BackupPlan(BackupDirectory.create(parent, f"edgeclf-backups-{kiosk_id}"), self._get_time())
        with self._lock:
            _write_plan(self._path, plan)
            self._replace_plan(plan)

    def disable_backups(self) -> None:
        """The existing backups stay."""
        with self._lock:
            self._path.unlink(missing_ok=True)
            self._replace_plan(None)

    def request_backup(self) -> None:
        with self._lock:
            if self._plan is None:
                raise InputError("Choose a folder for the daily backup first.")
            self._is_requested = True

    def run_if_due(self) -> None:
        with self._lock:
            plan = self._plan if self._is_due() else None
            self._is_requested = False
            self._is_running = plan is not None
        try:
            if plan is not None:
                self._run_backup(plan)
        finally:
            with self._lock:
                self._is_running = False
                self._update_warning()

    def _replace_plan(self, plan: BackupPlan | None) -> None:
        self._plan = plan
        self._failure_reason = None
        self._failure_time = None
        self._is_requested = plan is not None
        self._update_warning()

    def _is_due(self) -> bool:
        if self._plan is None or self._is_requested:
            return self._is_requested
        now = self._get_time()
        if self._failure_time is not None:
            return abs(now - self._failure_time) >= RETRY_INTERVAL_SECONDS
        success_time = self._plan.success_time
        return success_time is None or date.fromtimestamp(success_time) != date.fromtimestamp(now)

    def _is_stale(self) -> bool:
        """An old backup counts only once an attempt has failed, since the kiosk may have been off."""
        if self._failure_reason is None:
            return False
        if self._plan is None:
            return True
        return self._get_time() - (self._plan.success_time or self._plan.chosen_time) > STALE_AGE_SECONDS

    def _update_warning(self) -> None:
        if self._is_stale():
            self._store.warnings[WarningKind.BACKUP] = _STALE_WARNING
        else:
            self._store.warnings.pop(WarningKind.BACKUP, None)

    def _run_backup(self, plan: BackupPlan) -> None:
        start_time = self._get_time()
        try:
            path = plan.directory.write_backup(
                date.fromtimestamp(start_time).isoformat(), self._stream_with_checks
            )
            log.info("Backed up to %s", path)
            with self._lock:
                if self._plan is plan:
                    self._plan = replace(plan, success_time=start_time)
                    self._failure_reason = None
                    self._failure_time = None
                    _write_plan(self._path, self._plan)
        except Exception as error:
            with self._lock:
                if self._plan and self._plan.directory is plan.directory:
                    self._failure_reason = str(error)
                    self._failure_time = self._get_time()
            raise  # The supervisor logs it.

    def _stream_with_checks(self, destination: Path) -> Generator[bytes]:
        data_directory = self._store.directory
        shares_disk = destination.stat().st_dev == data_directory.root.stat().st_dev
        with closing(self.stream_backup()) as chunks:
            for chunk in chunks:
                if self._stop_event.is_set():
                    raise EdgeclfError("the backup was interrupted, because the kiosk is stopping")
                if shares_disk and image_files.get_available_bytes(data_directory) < _MIN_AVAILABLE_BYTES:
                    raise OSError(errno.ENOSPC, "the remaining space is reserved for sorting")
                yield chunk
