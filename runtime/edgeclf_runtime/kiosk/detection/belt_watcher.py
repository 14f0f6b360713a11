"""The state machine that converts the frames of a belt to item events."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from PIL import Image

from edgeclf_runtime.images.decoding import Pixels
from edgeclf_runtime.kiosk.detection.belt_motion import Vector
from edgeclf_runtime.kiosk.detection.belt_tracking import BeltTracker, Track
from edgeclf_runtime.kiosk.detection.events import (
    BeltCapture,
    CameraHealth,
    Event,
    ItemCrossed,
    ItemDetected,
    TableState,
)
from edgeclf_runtime.kiosk.detection.framing import compute_crop_area
from edgeclf_runtime.kiosk.detection.limbs import find_limb
from edgeclf_runtime.kiosk.detection.morphology import FloatImage, Mask, count_pixels, dilate, merge_masks
from edgeclf_runtime.kiosk.detection.motion import FrameSample
from edgeclf_runtime.kiosk.detection.sampling import Watcher
from edgeclf_runtime.kiosk.detection.view import FULL_AREA, TableView, crop_to_area
from edgeclf_runtime.kiosk.sources.frames import ArrayFrame, Frame

_IDLE_SAMPLE_INTERVAL_SECONDS = 0.09
_MOVING_SAMPLE_INTERVAL_SECONDS = 0.045
# How long before its crossing an object is offered for classification.
_APPROACH_SECONDS = 0.35
# One frame is sharper than another if the belt is this much slower in it, as a factor and in pixels a second.
_SHARPER_SPEED_FACTOR = 2
_SHARPER_SPEED_MARGIN = 20
_MAX_MASK_CHANGE_FRACTION = 0.2
_NEIGHBOUR_MARGIN_PIXELS = 2
# Motion blur is corrected for this exposure time, up to a radius of one pixel of the sample.
_ASSUMED_EXPOSURE_SECONDS = 0.01
_NOISE_LEVELS = 1.0


@dataclass(eq=False)
class _Sighting:
    """One object in one frame. The frame is decoded only if `capture` is read."""

    view: TableView
    frame: Frame
    mask: Mask
    neighbours: Mask
    empty_belt: FloatImage
    is_whole: bool
    velocity: Vector
    is_offered: bool = False

    @property
    def speed(self) -> float:
        return float(np.hypot(*self.velocity))

    @cached_property
    def capture(self) -> BeltCapture:
        pixels = self.frame.get_pixels().copy()
        region = crop_to_area(pixels, self.view.area)
        size = region.shape[1::-1]
        covered = dilate(self.neighbours, _NEIGHBOUR_MARGIN_PIXELS) & ~dilate(self.mask, 1)
        if self.neighbours.any():
            belt = Image.fromarray(self.empty_belt.transpose(1, 2, 0).astype(np.uint8)).resize(size)
            is_covered = np.asarray(Image.fromarray(covered).resize(size))
            np.copyto(region, np.asarray(belt), where=is_covered[..., None])
        blur_radius = self.velocity * min(_ASSUMED_EXPOSURE_SECONDS / 2, 1 / max(self.speed, 1))
        region[:] = _sharpen_along(region, blur_radius * size[0] / self.mask.shape[1])
        frame = ArrayFrame(pixels, self.frame.seconds)
        # Like a table's masks, it has a margin of one pixel.
        mask = dilate(self.mask, 1)
        area = compute_crop_area(mask)
        crop = self.view.extract_image(frame, area if self.view.crop else FULL_AREA)
        return BeltCapture(frame, ItemDetected(frame.seconds, (crop,), area, mask))

    def is_sharper_than(self, other: _Sighting) -> bool:
        return _SHARPER_SPEED_FACTOR * self.speed + _SHARPER_SPEED_MARGIN < other.speed

    def should_replace(self, best: _Sighting) -> bool:
        if self.is_whole != best.is_whole:
            return self.is_whole
        best_count = count_pixels(best.mask)
        if abs(count_pixels(self.mask) - best_count) > _MAX_MASK_CHANGE_FRACTION * best_count:
            return True
        return self.is_sharper_than(best) if best.is_offered else not best.is_sharper_than(self)


class BeltWatcher(Watcher):
    def __init__(self, view: TableView | None = None) -> None:
        super().__init__(view)
        #: The objects that are about to cross, which can be classified in advance.
        self.approaching: list[BeltCapture] = []
        self._tracker: BeltTracker | None = None
        self._tracker_view = self.view
        self._best_by_track: dict[Track, _Sighting] = {}

    @property
    def health(self) -> CameraHealth:
        return replace(super().health, blurred=False)  # Motion blur is no fault.

    @property
    def axis_degrees(self) -> int | None:
        """The axis of travel, clockwise from horizontal in the camera's image. None until it is measured."""
        axis = self._tracker.odometer.axis if self._tracker else None
        return None if axis is None else round(float(np.degrees(np.arctan2(axis[1], axis[0])))) % 180

    def mark_empty(self) -> None:
        self._tracker = None

    def _get_sample_interval_seconds(self) -> float:
        is_empty = self.state == TableState.EMPTY
        return _IDLE_SAMPLE_INTERVAL_SECONDS if is_empty else _MOVING_SAMPLE_INTERVAL_SECONDS

    def _process_sample(self, sample: FrameSample) -> list[Event]:
        seconds = sample.frame.seconds
        tracker = self._tracker
        if (
            tracker is None
            or self._tracker_view.area != self.view.area
            or tracker.shape != sample.image.shape[1:]
        ):
            tracker = self._tracker = BeltTracker(sample.image, seconds)
            self._tracker_view = self.view
        tracker.process_image(sample.image, seconds)
        speed = float(np.hypot(*tracker.odometer.velocity))
        is_moving = bool(tracker.tracks) and speed > 0
        empty_belt = tracker.surface.expected_image
        self._check_health(sample, empty_belt, _NOISE_LEVELS, is_still=not is_moving)
        self.state = TableState.EMPTY
        if tracker.tracks:
            self.state = TableState.MOVING if is_moving else TableState.OCCUPIED

        self._update_sightings(tracker, sample.frame, empty_belt)
        remaining_by_track = {track: tracker.measure_remaining_pixels(track) for track in self._best_by_track}
        self.approaching = []
        events: list[Event] = []
        for track in sorted(remaining_by_track, key=remaining_by_track.__getitem__):
            best = self._best_by_track[track]
            if remaining_by_track[track] <= 0:
                if not _is_arm(track, sample.image):
                    tracker.mark_crossed(track)
                    events.append(ItemCrossed(seconds, best.capture))
            elif best.is_whole and (
                best.is_offered or remaining_by_track[track] <= speed * _APPROACH_SECONDS
            ):
                best.is_offered = True
                self.approaching.append(best.capture)
        return events

    def _update_sightings(self, tracker: BeltTracker, frame: Frame, empty_belt: FloatImage) -> None:
        previous_by_track = self._best_by_track
        self._best_by_track = {}
        for track in tracker.tracks:
            if track.has_crossed:
                continue
            best = previous_by_track.get(track)
            neighbours = merge_masks(
                tracker.shape, (other.mask for other in tracker.tracks if other is not track)
            )
            sighting = _Sighting(
                self.view,
                frame,
                track.mask,
                neighbours,
                empty_belt,
                tracker.is_whole(track),
                tracker.odometer.velocity,
            )
            is_better = best is None or (
                track.seen_seconds == frame.seconds and sighting.should_replace(best)
            )
            self._best_by_track[track] = sighting if best is None or is_better else best


def _sharpen_along(pixels: Pixels, offset: Vector) -> Pixels:
    """An unsharp mask in one direction, which restores some of the detail lost to motion blur."""
    x, y = np.rint(offset).astype(int)
    levels = pixels.astype(np.int16)
    neighbours = np.roll(levels, (y, x), (0, 1)) + np.roll(levels, (-y, -x), (0, 1))
    sharpened: Pixels = (2 * levels - neighbours // 2).clip(0, 255).astype(np.uint8)
    return sharpened


def _list_touched_borders(mask: Mask) -> list[bool]:
    return [bool(border.any()) for border in (mask[0], mask[-1], mask[:, 0], mask[:, -1])]


def _is_arm(track: Track, image: FloatImage) -> bool:
    """An arm stays on the one border at which it entered, whereas an object on the belt leaves it."""
    first_borders = _list_touched_borders(track.first_mask)
    if sum(first_borders) != 1 or not _list_touched_borders(track.mask)[first_borders.index(True)]:
        return False
    limb = find_limb(track.mask, image)
    return limb is not None and not limb.is_attached_to_object
