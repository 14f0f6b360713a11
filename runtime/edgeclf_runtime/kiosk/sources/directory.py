"""A watched directory, in which each image is one item."""

import logging
import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgeclf_runtime.errors import PictureError
from edgeclf_runtime.files import compute_content_hash
from edgeclf_runtime.images.decoding import open_reduced_image, read_image_file
from edgeclf_runtime.kiosk.sources.base import FrameSource, SourceStatus
from edgeclf_runtime.kiosk.sources.crash_journal import CrashJournal
from edgeclf_runtime.kiosk.sources.directory_changes import ChangedFile, DirectoryChanges
from edgeclf_runtime.kiosk.sources.frames import ArrayFrame, Frame

log = logging.getLogger(__name__)

# A phone's photo is reduced, to no less than this.
_MIN_SIDE_PIXELS = 1024
_CACHE_INTERVAL_SECONDS = 1


class SortedFile(NamedTuple):
    name: str
    version: int
    key: str


class VersionCache:
    """Lets a restart skip unchanged files without reading them. This base class stores nothing."""

    def load_versions(self) -> dict[str, int]:
        return {}

    def add_files(self, files: Iterable[SortedFile]) -> None:
        pass

    def remove_files(self, names: Iterable[str]) -> None:
        pass


class DirectorySource(FrameSource):
    """Yields each image once, oldest first, when it has stopped changing and decodes whole.

    The directory is never written to. Each frame's `key` is a hash of the file's name and content. Store it
    in the same transaction as the item and implement `is_sorted` on that store: after any restart or crash,
    images that arrived meanwhile are sorted, and none is sorted twice. `is_sorted` is called by `read`.

    An image counts as handled at the next `read`. With `journal_path`, one that the process keeps dying on
    is skipped: see `CrashJournal`.
    """

    is_live = False

    def __init__(
        self,
        directory: Path,
        is_sorted: Callable[[str], bool] | None = None,
        journal_path: Path | None = None,
        version_cache: VersionCache | None = None,
    ) -> None:
        self.name = str(directory)
        self._directory = directory
        self._is_sorted = is_sorted or (lambda _: False)
        self._journal = CrashJournal(journal_path)
        self._start_time = self._last_cache_time = time.monotonic()
        self._cache = version_cache or VersionCache()
        self._uncached_files: list[SortedFile] = []
        self._key_by_name: dict[str, str] = {}
        self._changes = DirectoryChanges(directory, self._cache.load_versions(), self._remove_files)

    @property
    def status(self) -> SourceStatus:
        return self._changes.status

    @property
    def drained_time(self) -> float:
        """Every image that existed at this `time.monotonic()` timestamp has been read."""
        return self._changes.drained_time

    def read(self, timeout: float = 1.0) -> Frame | None:
        deadline = time.monotonic() + timeout
        while not self.has_ended:
            self._journal.finish_attempt()
            if time.monotonic() - self._last_cache_time > _CACHE_INTERVAL_SECONDS:
                self._update_cache()
            file = self._changes.pop_file()
            frame = self._load_frame(file) if file else None
            if frame:
                return frame
            if time.monotonic() >= deadline:
                break
            if file is None:
                self._changes.wait_for_work(deadline)
        return None

    def request_scan(self) -> None:
        self._changes.request_scan()

    def close(self) -> None:
        self.has_ended = True
        self._changes.close()
        self._update_cache()

    def _update_cache(self) -> None:
        files, self._uncached_files = self._uncached_files, []
        if files:
            self._cache.add_files(files)
        self._last_cache_time = time.monotonic()

    def _remove_files(self, names: set[str]) -> None:
        self._update_cache()
        self._cache.remove_files(names)
        for name in names:
            self._key_by_name.pop(name, None)

    def _load_frame(self, file: ChangedFile) -> Frame | None:
        """None for an image that is sorted already, or unreadable until it changes again."""
        path = self._directory / file.name
        encoded_name = os.fsencode(file.name)
        try:
            content = read_image_file(path)
            key = compute_content_hash(encoded_name + b"\0" + compute_content_hash(content).encode())
            self._uncached_files.append(SortedFile(file.name, file.version, key))
            if key == self._key_by_name.get(file.name) or self._is_sorted(key):
                return None
            if self._journal.has_crashed(key):
                raise PictureError("the kiosk crashed on it before")
            self._journal.start_attempt(key)
            image = open_reduced_image(content, _MIN_SIDE_PIXELS).convert("RGB")
        except (PictureError, MemoryError) as error:
            self._journal.finish_attempt()
            log.warning("%s is skipped until it changes: %s", path, str(error) or "out of memory")
            return None
        self._key_by_name[file.name] = key
        frame = ArrayFrame(np.asarray(image), time.monotonic() - self._start_time, key=key)
        frame.file = encoded_name.decode(errors="replace")  # JSON and SQLite take only valid UTF-8.
        frame.is_backlog = file.is_backlog
        return frame
