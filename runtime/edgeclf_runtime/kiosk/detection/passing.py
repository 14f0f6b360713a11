"""Detects objects that pass through a table's area without stopping, as they do on a belt."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from edgeclf_runtime.kiosk.detection.belt_motion import Vector
from edgeclf_runtime.kiosk.detection.belt_tracking import BeltTracker, Track, create_end_mask, list_points
from edgeclf_runtime.kiosk.detection.limbs import compute_skin_fraction
from edgeclf_runtime.kiosk.detection.morphology import FloatImage, create_border_mask
from edgeclf_runtime.kiosk.detection.motion import FrameSample

_SAMPLE_INTERVAL_SECONDS = 0.11
_IDLE_INTERVAL_SECONDS = 5.0  # Often enough to follow the daylight.
_MEMORY_SECONDS = 120.0
#: The `evidence` from which objects are reported as passing.
MIN_PASS_COUNT = 2
_SKIN_EVIDENCE = 0.5  # Where any other object is 1. It may be a hand, or a cardboard box.
_MIN_SKIN_FRACTION = 0.6
_MIN_DIRECTION_COSINE = 0.9
# Of the area's length along the direction of travel.
_MIN_DISPLACEMENT_FRACTION = 0.55


class _Pass(NamedTuple):
    seconds: float
    direction: Vector
    evidence: float


class PassingDetector:
    """A pass runs from one end of the area to the other, clear of the sides. An arm or a person is not."""

    def __init__(self) -> None:
        self._tracker: BeltTracker | None = None
        self._tracked_seconds = -math.inf
        self._evidence_by_track: dict[Track, float] = {}
        self._passes: deque[_Pass] = deque()

    @property
    def evidence(self) -> float:
        """The number of recent passes in the direction of the latest one."""
        return sum(
            pass_.evidence
            for pass_ in self._passes
            if pass_.direction @ self._passes[-1].direction > _MIN_DIRECTION_COSINE
        )

    def record_item(self) -> None:
        """What is in view has come to rest, so it is not passing."""
        for track in self._tracker.tracks if self._tracker else ():
            self._evidence_by_track[track] = 0

    def add_sample(self, sample: FrameSample, *, has_motion: bool) -> None:
        seconds = sample.frame.seconds
        while self._passes and not 0 <= seconds - self._passes[0].seconds < _MEMORY_SECONDS:
            self._passes.popleft()
        interval = _SAMPLE_INTERVAL_SECONDS if has_motion else _IDLE_INTERVAL_SECONDS
        if 0 <= seconds - self._tracked_seconds < interval:
            return
        self._tracked_seconds = seconds
        tracker = self._tracker = self._tracker or BeltTracker(sample.image, seconds)
        tracker.process_image(sample.image, seconds)
        self._evidence_by_track = {
            track: evidence for track, evidence in self._evidence_by_track.items() if track in tracker.tracks
        }
        for track in tracker.tracks:
            if not track.has_crossed and tracker.measure_remaining_pixels(track) <= 0:
                tracker.mark_crossed(track)
                self._evidence_by_track.setdefault(track, _compute_evidence(track, sample.image))
            if track.crossing_direction is not None and self._evidence_by_track.get(track):
                self._record_if_passed(track, track.crossing_direction, seconds)

    def _record_if_passed(self, track: Track, direction: Vector, seconds: float) -> None:
        length_pixels = np.ptp(list_points(np.ones_like(track.mask)) @ direction)
        if track.displacement @ direction > _MIN_DISPLACEMENT_FRACTION * length_pixels:
            self._passes.append(_Pass(seconds, direction, self._evidence_by_track[track]))
            self._evidence_by_track[track] = 0


def _compute_evidence(track: Track, image: FloatImage) -> float:
    """The weight of `track`, which is on the line."""
    border = create_border_mask(track.mask.shape, 1)
    sides = border & ~create_end_mask(track.mask.shape, track.crossing_direction)
    if (track.mask & (sides if sides.any() else border)).any():
        return 0
    return _SKIN_EVIDENCE if compute_skin_fraction(image[:, track.mask]) > _MIN_SKIN_FRACTION else 1
