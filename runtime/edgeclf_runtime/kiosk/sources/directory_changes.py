"""Finds the new and changed images in a directory tree, from file system events and periodic scans."""

import heapq
import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from edgeclf_runtime.images.discovery import find_image_names
from edgeclf_runtime.kiosk.sources.base import SourceStatus

log = logging.getLogger(__name__)

_SETTLE_SECONDS = 0.2  # How long a file must stay unchanged.
_MIN_SCAN_INTERVAL_SECONDS = 0.2
_MAX_SCAN_TIME_FRACTION = 0.05
_SCAN_STEP_FILE_COUNT = 500  # A scan pauses after this many, so that it does not delay a new image.


class ChangedFile(NamedTuple):
    modified_ns: int
    name: str
    """The relative POSIX path."""
    version: int
    is_backlog: bool
    """Whether it arrived while the directory was not being watched."""


def _read_status(directory: Path, name: str) -> os.stat_result:
    return os.stat(f"{directory}/{name}")  # noqa: PTH116 (a Path costs more than the call)


def _compute_version(status: os.stat_result) -> int:
    # `st_ctime_ns` also changes when a file's permissions are repaired, or its `st_mtime_ns` is restored.
    return hash((status.st_mtime_ns, status.st_size, status.st_ctime_ns))


class DirectoryChanges:
    """Gives each version of each image once, oldest first, when it has stopped changing.

    `version_by_name` holds the versions that need not be given. `on_removed` gets the names that have gone.
    """

    def __init__(
        self, directory: Path, version_by_name: dict[str, int], on_removed: Callable[[set[str]], None]
    ) -> None:
        self.status = SourceStatus(True)
        self.drained_time = time.monotonic()
        """Every image that existed at this `time.monotonic()` timestamp has been given."""
        self._directory = directory
        self._version_by_name = version_by_name
        self._on_removed = on_removed
        self._wakeup = threading.Event()
        self._pending_by_name: dict[str, ChangedFile] = {}
        self._settling_files: deque[tuple[float, ChangedFile]] = deque()
        self._settled_heap: list[ChangedFile] = []
        self._scan: Iterator[bool] | None = None
        self._next_scan_time = self._last_scan_start = self._last_scan_end = self.drained_time
        self._scan_seconds = 0.0
        self._is_catching_up = True
        self._root_id: tuple[int, int] | None = None
        self._logged_errors: set[str] = set()
        self._start_events()

    def _start_events(self) -> None:
        from edgeclf_runtime.kiosk.sources.directory_events import DirectoryEvents

        self._events = DirectoryEvents(self._directory, self._wakeup)

    def pop_file(self) -> ChangedFile | None:
        """Does a bounded amount of work. Call `wait_for_work` after None."""
        self._wakeup.clear()
        if not self._is_catching_up:  # Otherwise a new image would overtake the older ones.
            for name in self._events.pop_names():
                self._observe_file(name, is_backlog=False)
        self._advance_scan()
        while self._settling_files and self._settling_files[0][0] <= time.monotonic():
            heapq.heappush(self._settled_heap, self._settling_files.popleft()[1])
        while self._settled_heap:
            file = heapq.heappop(self._settled_heap)
            self._observe_file(file.name, file.is_backlog)
            if self._pending_by_name.get(file.name) is file:
                del self._pending_by_name[file.name]
                self._version_by_name[file.name] = file.version
                return file
        if not self._pending_by_name:
            self.drained_time = self._last_scan_start
        return None

    def wait_for_work(self, deadline: float) -> None:
        if self._settling_files:
            deadline = min(deadline, self._settling_files[0][0])
        self._wakeup.wait(max(0, min(deadline, self._next_scan_time) - time.monotonic()))

    def request_scan(self) -> None:
        """Scan at the minimum interval, however long a listing takes."""
        self._next_scan_time = min(self._next_scan_time, self._last_scan_end + _MIN_SCAN_INTERVAL_SECONDS)

    def close(self) -> None:
        self._events.close()
        self._wakeup.set()

    def _observe_file(self, name: str, is_backlog: bool) -> None:
        """Start the file's timer if it has changed since it was last observed."""
        previous_file = self._pending_by_name.pop(name, None)
        try:
            status = _read_status(self._directory, name)
        except OSError:  # A scan reports it.
            return
        version = _compute_version(status)
        if previous_file and previous_file.version == version:
            self._pending_by_name[name] = previous_file
        elif status.st_size and version != self._version_by_name.get(name):
            file = self._pending_by_name[name] = ChangedFile(status.st_mtime_ns, name, version, is_backlog)
            self._settling_files.append((time.monotonic() + _SETTLE_SECONDS, file))

    def _advance_scan(self) -> None:
        start_time = time.monotonic()
        if start_time < self._next_scan_time:
            return
        self._scan = self._scan or self._scan_directory()
        is_unfinished = next(self._scan, False)
        end_time = time.monotonic()
        self._scan_seconds += end_time - start_time
        if not is_unfinished:
            interval_seconds = max(_MIN_SCAN_INTERVAL_SECONDS, self._scan_seconds / _MAX_SCAN_TIME_FRACTION)
            self._next_scan_time = end_time + interval_seconds
            self._last_scan_end = end_time
            self._scan_seconds = 0
            self._scan = None

    def _scan_directory(self) -> Iterator[bool]:
        """Yields True at each pause."""
        start_time = time.monotonic()
        errors: list[OSError] = []
        missing_names = set(self._version_by_name)
        changed_files: list[tuple[int, str]] = []
        try:
            root_status = self._directory.stat()
            os.scandir(self._directory).close()  # An unreadable root must not restart the watch.
            self._follow_root((root_status.st_dev, root_status.st_ino))
            for index, (name, status) in enumerate(_list_files(self._directory, errors.append), 1):
                missing_names.discard(name)
                if _compute_version(status) != self._version_by_name.get(name):
                    changed_files.append((status.st_mtime_ns, name))
                if index % _SCAN_STEP_FILE_COUNT == 0:
                    yield True
        except OSError as error:
            errors.append(error)
            self.status = SourceStatus(False, f"cannot list {error.filename}: {error.strerror}")
        else:
            self.status = SourceStatus(True)
            self._queue_files([name for _, name in sorted(changed_files)])
            self._last_scan_start = start_time
            for name in missing_names:
                del self._version_by_name[name]
            if missing_names:
                self._on_removed(missing_names)
        self._log_new_errors(errors)

    def _follow_root(self, root_id: tuple[int, int]) -> None:
        """Watch again after an outage, a replacement of the directory, or a mount over it."""
        if not self.status.connected or self._root_id not in (None, root_id):
            self._is_catching_up = True
            self._events.close()
            self._start_events()
        self._root_id = root_id

    def _queue_files(self, scanned_names: list[str]) -> None:
        event_names = self._events.pop_names()
        for name in (*scanned_names, *event_names):
            self._observe_file(name, is_backlog=self._is_catching_up and name not in event_names)
        self._is_catching_up = False

    def _log_new_errors(self, errors: list[OSError]) -> None:
        messages = {f"{error.filename} is skipped until it can be read: {error.strerror}" for error in errors}
        for message in sorted(messages - self._logged_errors):
            log.warning("%s", message)
        self._logged_errors = messages


def _list_files(directory: Path, on_error: Callable[[OSError], None]) -> Iterator[tuple[str, os.stat_result]]:
    for name in find_image_names(directory, on_error):
        try:
            yield name, _read_status(directory, name)
        except FileNotFoundError:
            continue
        except OSError as error:
            on_error(error)
