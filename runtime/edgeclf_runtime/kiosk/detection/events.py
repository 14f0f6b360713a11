"""The watchers' events and states."""

from dataclasses import dataclass
from enum import StrEnum

from edgeclf_runtime.images.decoding import Pixels
from edgeclf_runtime.kiosk.detection.morphology import Mask
from edgeclf_runtime.kiosk.detection.view import Area
from edgeclf_runtime.kiosk.sources.frames import Frame


@dataclass(frozen=True, eq=False)
class ItemDetected:
    """A garment has come to rest. It replaces any item before it.

    `crops` are one to three upright RGB images of it to vote on, at the frame's own resolution.
    The last is the one to keep. `area` is where it lies within the table's area, before rotation, and
    `mask` is its shape over the whole area, at a low resolution.
    """

    seconds: float
    crops: tuple[Pixels, ...]
    area: Area
    mask: Mask | None = None


@dataclass(frozen=True)
class ItemRemoved:
    """The last item has left the table, so its prediction should be cleared."""

    seconds: float


@dataclass(frozen=True, eq=False)
class BeltCapture:
    """An object on a belt in its best frame so far, with any other object painted out."""

    frame: Frame
    item: ItemDetected


@dataclass(frozen=True)
class ItemCrossed:
    """An object's centre has crossed the belt's line."""

    seconds: float
    capture: BeltCapture


type Event = ItemDetected | ItemRemoved | ItemCrossed


class TableState(StrEnum):
    EMPTY = "empty"
    MOVING = "moving"
    OCCUPIED = "occupied"


@dataclass(frozen=True)
class CameraHealth:
    """Faults that have persisted for a few seconds."""

    dark: bool = False
    blurred: bool = False
    covered: bool = False
    frozen: bool = False
