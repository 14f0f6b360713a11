"""Erases the images of deleted items once the undo window has passed.

While the daemon runs, only the monotonic clock advances the window, because the wall clock of a Pi jumps by
days. The wall clock is applied once, at start-up, so that the time switched off counts too.
"""

import logging
import os
import sqlite3
from collections.abc import Collection, Container
from contextlib import suppress
from datetime import datetime
from time import monotonic, time
from typing import Annotated, TypedDict

from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError

from edgeclf_runtime.files import sync_directory, write_json
from edgeclf_runtime.kiosk.storage.directory import DataDirectory
from edgeclf_runtime.kiosk.storage.image_files import clear_image_size
from edgeclf_runtime.validation import describe_validation_error

log = logging.getLogger(__name__)

UNDO_WINDOW_SECONDS = 3600
_DELETED_ITEMS_QUERY = """
    SELECT id, coalesce(labels.action, ''), labels.time
    FROM items INDEXED BY awaiting_purge LEFT JOIN labels
    ON labels.seq = (SELECT max(seq) FROM labels WHERE item = items.seq AND kind = 'delete')
    WHERE items.deleted AND picture_bytes > 0
"""


class _Timer(TypedDict):
    """An entry of `kiosk.pending-erasures.json`."""

    action: str
    elapsed_seconds: FiniteFloat
    deletion_timestamp: FiniteFloat


_TIMERS_SCHEMA = TypeAdapter(dict[Annotated[str, Field(pattern="^[0-9a-f]{32}$")], _Timer])


class ErasureSchedule:
    def __init__(self, directory: DataDirectory) -> None:
        self._directory = directory
        self._start_timestamp = time()
        self._last_update = monotonic()
        self._is_first_update = True
        self._pending = self._read_timers()
        self._inherited_actions = {timer["action"] for timer in self._pending.values()}
        for timer in self._pending.values():
            wall_seconds = self._start_timestamp - timer["deletion_timestamp"]
            timer["elapsed_seconds"] = max(timer["elapsed_seconds"], wall_seconds)

    def _read_timers(self) -> dict[str, _Timer]:
        path = self._directory.pending_erasures
        try:
            return _TIMERS_SCHEMA.validate_json(path.read_bytes())
        except FileNotFoundError:
            return {}
        except ValidationError as error:
            log.warning("%s is corrupt and is ignored: %s", path, describe_validation_error(error))
            return {}

    def erase_expired(self, db: sqlite3.Connection, immediate_ids: Container[str] = ()) -> int:
        """Advance each deleted item's timer, erase the images whose timer has expired, and count them.

        The deleted items among `immediate_ids` are erased whatever their timer.
        """
        current_time = monotonic()
        interval_seconds = current_time - self._last_update
        self._pending = {
            item_id: self._advance_timer(self._pending.get(item_id), action, event_time, interval_seconds)
            for item_id, action, event_time in db.execute(_DELETED_ITEMS_QUERY).fetchall()
        }
        self._last_update = current_time
        self._is_first_update = False
        expired_ids = [
            item_id
            for item_id, timer in self._pending.items()
            if timer["elapsed_seconds"] >= UNDO_WINDOW_SECONDS or item_id in immediate_ids
        ]
        self._erase_images(expired_ids)
        for item_id in expired_ids:
            clear_image_size(db, item_id)
        return len(expired_ids)

    def _advance_timer(
        self, timer: _Timer | None, action: str, event_time: str | None, interval_seconds: float
    ) -> _Timer:
        elapsed_seconds = 0.0
        if timer is not None and timer["action"] == action:
            elapsed_seconds = timer["elapsed_seconds"] + interval_seconds
            if action in self._inherited_actions:
                return {**timer, "elapsed_seconds": elapsed_seconds}
        elif self._is_first_update and event_time:  # The previous run may have saved no timer for it.
            with suppress(ValueError):
                event_timestamp = datetime.fromisoformat(event_time).timestamp()
                elapsed_seconds = max(0.0, self._start_timestamp - event_timestamp)
        # Recomputed throughout the run of the deletion, so that a clock correction moves the timestamp too.
        deletion_timestamp = time() - elapsed_seconds
        return _Timer(action=action, elapsed_seconds=elapsed_seconds, deletion_timestamp=deletion_timestamp)

    def erase_pending(self) -> None:
        """For when the database is lost: no deletion can be undone, and no record would lead to the image."""
        self._erase_images(self._pending)
        self._pending = {}

    def save(self) -> None:
        if self._pending:
            write_json(self._directory.pending_erasures, self._pending)
        else:
            self._directory.pending_erasures.unlink(missing_ok=True)

    def _erase_images(self, item_ids: Collection[str]) -> None:
        if not item_ids:
            return
        directories = [self._directory, *map(DataDirectory, self._directory.root.glob("damaged-*"))]
        paths = [directory.get_image_path(item_id) for directory in directories for item_id in item_ids]
        paths = [path for path in paths if path.exists()]
        for path in paths:
            path.unlink()
        for parent in {path.parent for path in paths}:
            sync_directory(parent)
        with self._directory.erasure_log.open("a", encoding="utf-8") as file:
            file.writelines(f"{item_id} {self._pending[item_id]['action']}\n" for item_id in item_ids)
            file.flush()
            os.fsync(file.fileno())


def read_erasure_log(directory: DataDirectory) -> dict[str, str]:
    """The delete action of each erased image, by item id. The log outlives a corrupt database."""
    try:
        text = directory.erasure_log.read_text(encoding="utf-8", errors="replace")
    except FileNotFoundError:
        return {}
    return {item_id: action for item_id, _, action in (line.partition(" ") for line in text.splitlines())}
