"""File system events for a directory tree. They are hints: a network share sends none."""

import logging
import threading
from collections import deque
from pathlib import Path

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.inotify_move_event_grouper import InotifyMoveEventGrouper

from edgeclf_runtime.images.discovery import is_image_name, is_system_file_name

log = logging.getLogger(__name__)

_MAX_QUEUED_NAMES = 100_000
# After a file is moved out of the tree, watchdog holds back all events for this long: 0.5 s by default.
_MOVE_PAIRING_SECONDS = 0.05
_EVENT_TYPES: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileModifiedEvent,
    events.FileMovedEvent,
    events.DirCreatedEvent,
    events.DirMovedEvent,
]


class DirectoryEvents(events.FileSystemEventHandler):
    """Collects the relative POSIX paths of changed images, and sets `wakeup` for each."""

    def __init__(self, directory: Path, wakeup: threading.Event) -> None:
        self._directory = directory.resolve()
        self._wakeup = wakeup
        self._names: deque[str] = deque(maxlen=_MAX_QUEUED_NAMES)
        self._observer = Observer()
        default_delay = InotifyMoveEventGrouper.delay
        InotifyMoveEventGrouper.delay = _MOVE_PAIRING_SECONDS
        try:
            self._observer.schedule(self, str(self._directory), recursive=True, event_filter=_EVENT_TYPES)
            self._observer.start()
        except OSError as error:
            log.warning(
                "%s gives no file system events (%s), so only scans find new images", directory, error
            )
        finally:
            InotifyMoveEventGrouper.delay = default_delay

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        path = Path(str(event.dest_path or event.src_path))
        if not event.is_directory and is_image_name(path.name) and path.is_relative_to(self._directory):
            relative_path = path.relative_to(self._directory)
            if not any(map(is_system_file_name, relative_path.parts)):
                self._names.append(relative_path.as_posix())
                self._wakeup.set()

    def pop_names(self) -> set[str]:
        return {self._names.popleft() for _ in range(len(self._names))}

    def close(self) -> None:
        self._observer.stop()
