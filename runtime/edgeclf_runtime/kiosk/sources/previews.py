"""Cameras that are open only while a page shows their previews."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from edgeclf_runtime.kiosk.sources.base import FrameSource
from edgeclf_runtime.kiosk.sources.frames import Frame


@dataclass
class _Preview:
    source: FrameSource
    idle_timeout_seconds: float
    frame: Frame | None = None
    last_read_time: float = field(default_factory=time.monotonic)


class PreviewPool:
    """Thread-safe. A preview is closed when nothing has read it for its idle timeout."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._previews: dict[str, _Preview] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._previews

    def open_preview(self, key: str, open_source: Callable[[], FrameSource], timeout_seconds: float) -> None:
        """Does nothing if `key` is open."""
        with self._lock:
            if key not in self._previews:
                self._previews[key] = _Preview(open_source(), timeout_seconds)

    def read_frame(self, key: str) -> tuple[Frame | None, str]:
        """The newest frame, or None and the reason."""
        with self._lock:
            preview = self._previews.get(key)
            if preview is None:
                return None, "the preview was closed"
            preview.last_read_time = time.monotonic()
            preview.frame = preview.source.read(0) or preview.frame
            status = preview.source.status
            return preview.frame if status.connected else None, status.message

    def detach_source(self, key: str) -> FrameSource | None:
        """The caller closes it."""
        with self._lock:
            preview = self._previews.pop(key, None)
        return preview.source if preview else None

    def close_preview(self, key: str) -> None:
        if source := self.detach_source(key):
            source.close()

    def close_idle_previews(self) -> None:
        for key, preview in self._previews.copy().items():
            if time.monotonic() - preview.last_read_time > preview.idle_timeout_seconds:
                self.close_preview(key)

    def close(self) -> None:
        for key in self._previews.copy():
            self.close_preview(key)
