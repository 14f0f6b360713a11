"""What the sorting loop has observed, for the threads that serve the screen."""

import threading
import time
from dataclasses import replace

from edgeclf_runtime.kiosk.detection.events import CameraHealth
from edgeclf_runtime.kiosk.pipeline.screen import Screen, ScreenMode, ScreenState
from edgeclf_runtime.kiosk.pipeline.watermark import Watermark
from edgeclf_runtime.kiosk.sources.base import FrameSource
from edgeclf_runtime.kiosk.sources.frames import Frame

_STALL_SECONDS = 3
_TAP_TIMEOUT_SECONDS = 8
# The table may be at rest for a sample or two before a new garment is detected.
_SETTLE_SECONDS = 0.4


class Table:
    """Only the sorting loop assigns the attributes. Any thread may read them."""

    def __init__(self, source: FrameSource) -> None:
        self.source = source
        self.screen = Screen()
        self.watermark = Watermark()
        self.health = CameraHealth()
        self.is_passing = False
        """Whether objects pass without stopping, which only belt mode can sort."""
        self.latest_frame: Frame | None = None
        self.last_step_time: float | None = None
        self.empty_request = threading.Event()
        """Set when a person says that the table is empty, and cleared by the sorting loop."""
        self._item_id_before_dark: str | None = None

    @property
    def failure_reason(self) -> str | None:
        """Why nothing is being sorted, as text for the screen."""
        if self.last_step_time is None:
            return "starting"
        source_status = self.source.status
        if not source_status.connected:
            return source_status.message or "no picture from the camera"
        if time.monotonic() - self.last_step_time > _STALL_SECONDS:
            return "the kiosk is stuck"
        return None

    def update_health(self, health: CameraHealth) -> None:
        if not self.health.dark:
            is_displayed = self.screen.get_state(time.monotonic(), True).mode == ScreenMode.ITEM
            self._item_id_before_dark = self.screen.item_id if health.dark and is_displayed else None
        self.health = replace(health, frozen=False) if self.source.is_recording else health

    def get_screen_state(self) -> ScreenState:
        # A black table is dark too and must still work, so only an item from before the darkness is hidden.
        item_id = self._item_id_before_dark
        is_hidden = self.health.dark and item_id is not None and item_id == self.screen.item_id
        is_blocked = self.health.covered or self.health.frozen
        has_camera = self.failure_reason is None and not is_blocked and not is_hidden
        return self.screen.get_state(time.monotonic(), has_camera)

    def mark_empty(self) -> None:
        self.empty_request.set()
        self.screen.mark_removed(time.monotonic())

    def verify_tap_target(self, item_id: str) -> bool:
        """Whether a tap made now can only refer to `item_id`. Blocks until the table is sampled at rest.

        The screen lags the table, so a garment may have been swapped with no sign of it yet. Motion may be
        a hand or another garment, which is known only once it has ended.
        """
        if self.screen.has_belt_item(item_id):
            return True  # It was selected by its image, so what is now under the camera is irrelevant.
        deadline = time.monotonic() + _TAP_TIMEOUT_SECONDS
        settled_time = 0.0
        screen_state = self.get_screen_state()
        while self.screen.is_tap_target(item_id, screen_state):
            now = time.monotonic()
            if screen_state.moving:
                settled_time = now + _SETTLE_SECONDS
            if not self.watermark.wait_until(now, deadline - now):
                break
            screen_state = self.get_screen_state()
            if not screen_state.moving and now >= settled_time:
                return self.screen.is_tap_target(item_id, screen_state)
        return False
