"""Immutable snapshots of the kiosk's state, for the screen, the health check and the metrics."""

from collections.abc import Mapping
from dataclasses import dataclass

from edgeclf_runtime.kiosk.deployment.active_model import ActiveModel
from edgeclf_runtime.kiosk.pipeline.screen import ScreenMode, ScreenState
from edgeclf_runtime.kiosk.pipeline.table import Table
from edgeclf_runtime.kiosk.services.changes import ChangeNotifier
from edgeclf_runtime.kiosk.storage.store import Store
from edgeclf_runtime.kiosk.supervisor import Supervisor
from edgeclf_runtime.kiosk.warning_kind import WarningKind

_TASK_WARNING = "Part of the kiosk has stopped working. Sorting goes on. Please tell whoever looks after it."
_COVERED_WARNING = "The camera seems to be covered. Clear the lens, or else tap “Table is empty”."
_PASSING_WARNING = "Items are moving past without being sorted. For a moving belt, choose “Belt” in Setup."
_FROZEN_WARNING = "The camera has frozen. Unplug it and plug it in again, or restart it."


@dataclass(frozen=True)
class KioskStatus:
    screen: ScreenState
    failure_reason: str | None
    """Why no frames are being processed."""
    failed_tasks: tuple[str, ...]
    warnings: Mapping[WarningKind, str]

    @property
    def is_sorting(self) -> bool:
        """False whenever the screen says "No camera", so also for a frozen or covered camera."""
        return self.screen.mode != ScreenMode.NO_CAMERA

    @property
    def is_healthy(self) -> bool:
        return self.is_sorting and not self.failed_tasks


class StatusService:
    def __init__(
        self, table: Table, store: Store, model: ActiveModel, supervisor: Supervisor, changes: ChangeNotifier
    ) -> None:
        self._table = table
        self._store = store
        self._model = model
        self._supervisor = supervisor
        self._changes = changes
        self._notified_status: KioskStatus | None = None

    def get_snapshot(self) -> KioskStatus:
        health = self._table.health
        failed_tasks = self._supervisor.failed_tasks
        warnings = {}
        if health.covered:
            warnings[WarningKind.COVERED] = _COVERED_WARNING
        if health.frozen:
            warnings[WarningKind.FROZEN] = _FROZEN_WARNING
        if health.dark:
            warnings[WarningKind.DARK] = "The picture is dark. Switch on a light."
        if health.blurred:
            warnings[WarningKind.BLURRED] = "The picture is blurred. Wipe or focus the lens."
        if self._table.is_passing:
            warnings[WarningKind.PASSING] = _PASSING_WARNING
        if model_warning := self._model.loaded.warning:
            warnings[WarningKind.MODEL] = model_warning
        if failed_tasks:
            warnings[WarningKind.TASK] = _TASK_WARNING
        return KioskStatus(
            screen=self._table.get_screen_state(),
            failure_reason=self._table.failure_reason,
            failed_tasks=failed_tasks,
            warnings=warnings | self._store.warnings,
        )

    def notify_if_changed(self) -> None:
        """Only the sorting loop calls this."""
        status = self.get_snapshot()
        if status != self._notified_status:
            self._notified_status = status
            self._changes.notify()
