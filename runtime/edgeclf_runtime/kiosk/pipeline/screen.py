"""The screen's state machine. It does no I/O, and takes the time as a parameter."""

import threading
from collections import deque
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import islice

from edgeclf_runtime.kiosk.detection.events import TableState
from edgeclf_runtime.kiosk.storage.records import Item


class ScreenMode(StrEnum):
    ITEM = "item"
    EMPTY = "empty"
    DETECTING = "looking"
    NO_CAMERA = "blind"


MAX_MOTION_SECONDS = 0.8
"""After this much movement the table may hold another garment, so the prediction is hidden."""
LATE_TAP_SECONDS = 20
LATE_BIN_SECONDS = 10
"""How long a lifted garment's bin is displayed after a tap."""
STILL_IMAGE_SECONDS = 60
"""How long a watched directory's prediction is displayed, since its removal cannot be detected."""
BELT_ITEM_SECONDS = 5
"""How long a belt item's bin is displayed if no other item follows."""
_LISTED_BELT_ITEM_COUNT = 6
_TAPPABLE_BELT_ITEM_COUNT = 120  # A minute at two items a second.


@dataclass(frozen=True)
class DisplayedItem:
    item: Item
    choices: tuple[str, ...]


@dataclass(frozen=True)
class BeltState:
    items: tuple[DisplayedItem, ...]
    """Newest first."""
    axis_degrees: int | None


@dataclass(frozen=True)
class ScreenState:
    mode: ScreenMode
    displayed: DisplayedItem | None
    """The item that a tap would label. Its bin is displayed only in `ScreenMode.ITEM`."""
    moving: bool = False
    """While this is true, a tap must wait: the motion may be another garment."""
    belt: BeltState | None = None


class Screen:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._displayed: DisplayedItem | None = None
        self._removal_time = float("inf")
        self._late_tap_time = float("-inf")
        self._moving_since: float | None = None
        self._is_unverified = False
        self._are_taps_blocked = False
        self._is_belt = False
        self._belt_axis_degrees: int | None = None
        self._belt_items: deque[DisplayedItem] = deque(maxlen=_TAPPABLE_BELT_ITEM_COUNT)

    @property
    def item_id(self) -> str | None:
        displayed = self._displayed
        return displayed.item.id if displayed else None

    def show_item(self, displayed: DisplayedItem, now: float, duration_seconds: float = float("inf")) -> None:
        with self._lock:
            self._displayed = displayed
            if self._is_belt:
                self._belt_items.appendleft(displayed)
            self._removal_time = now + duration_seconds
            self._late_tap_time = float("-inf")
            self._moving_since = None
            self._is_unverified = False
            self._are_taps_blocked = False

    def observe_belt(self, is_belt: bool, axis_degrees: int | None) -> None:
        with self._lock:
            if is_belt != self._is_belt:
                self._displayed = None
                self._moving_since = None
                self._belt_items.clear()
            self._is_belt = is_belt
            self._belt_axis_degrees = axis_degrees

    def has_belt_item(self, item_id: str) -> bool:
        with self._lock:
            return any(displayed.item.id == item_id for displayed in self._belt_items)

    def block_taps(self) -> None:
        """Reject taps until the next item, without changing what is displayed."""
        with self._lock:
            self._are_taps_blocked = True

    def is_tap_target(self, item_id: str, screen_state: ScreenState) -> bool:
        if screen_state.displayed is None or self._are_taps_blocked:
            return False
        return screen_state.displayed.item.id == item_id

    def record_tap(self, item_id: str, now: float) -> None:
        """If the garment has been lifted, display its bin for `LATE_BIN_SECONDS`."""
        with self._lock:
            if item_id == self.item_id and self._removal_time <= now < self._get_expiry_time():
                self._late_tap_time = now

    def _get_expiry_time(self) -> float:
        return max(self._removal_time, self._late_tap_time) + LATE_TAP_SECONDS

    def update_item(self, item: Item) -> None:
        with self._lock:
            if self._displayed and self._displayed.item.id == item.id:
                self._displayed = replace(self._displayed, item=item)
            for index, displayed in enumerate(self._belt_items):
                if displayed.item.id == item.id:
                    self._belt_items[index] = replace(displayed, item=item)
                    break

    def mark_removed(self, now: float) -> None:
        with self._lock:
            self._removal_time = min(self._removal_time, now)

    def mark_unverified(self) -> None:
        """Frames were missed, so the prediction is hidden until the table is observed at rest."""
        with self._lock:
            self._is_unverified = True

    def observe_table(self, state: TableState, now: float) -> None:
        with self._lock:
            if state != TableState.MOVING:
                self._moving_since = None
                self._is_unverified = False
            elif self._moving_since is None:
                self._moving_since = now
            if state == TableState.OCCUPIED and now >= self._removal_time:
                self._displayed = None  # A tap may refer to the garment that is still on the table.
            if state == TableState.EMPTY:
                self._removal_time = min(self._removal_time, now)

    def get_state(self, now: float, has_camera: bool) -> ScreenState:
        with self._lock:
            if self._is_belt:
                return self._get_belt_state(now, has_camera)
            if not has_camera:
                return ScreenState(ScreenMode.NO_CAMERA, None)
            displayed = self._displayed if now < self._get_expiry_time() else None
            is_on_table = displayed is not None and now < self._removal_time
            if is_on_table and self._is_unverified:
                return ScreenState(ScreenMode.DETECTING, None)
            if self._moving_since is not None:
                is_displayed = is_on_table and now - self._moving_since <= MAX_MOTION_SECONDS
                mode = ScreenMode.ITEM if is_displayed else ScreenMode.DETECTING
                return ScreenState(mode, displayed, moving=True)
            if is_on_table or now < self._late_tap_time + LATE_BIN_SECONDS:
                return ScreenState(ScreenMode.ITEM if displayed else ScreenMode.EMPTY, displayed)
            return ScreenState(ScreenMode.EMPTY, displayed)

    def _get_belt_state(self, now: float, has_camera: bool) -> ScreenState:
        belt = BeltState(tuple(islice(self._belt_items, _LISTED_BELT_ITEM_COUNT)), self._belt_axis_degrees)
        if not has_camera:
            return ScreenState(ScreenMode.NO_CAMERA, None, belt=belt)
        displayed = self._displayed if now < self._removal_time else None
        return ScreenState(ScreenMode.ITEM if displayed else ScreenMode.EMPTY, displayed, belt=belt)
