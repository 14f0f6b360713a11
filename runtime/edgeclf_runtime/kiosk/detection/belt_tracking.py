"""Follows each object along a belt, and finds when its centre crosses the line.

The line passes through the centre of the area, at right angles to the measured axis of travel.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from edgeclf_runtime.kiosk.detection.belt_motion import BeltOdometer, Vector, shift_mask
from edgeclf_runtime.kiosk.detection.belt_surface import MIN_OBJECT_FRACTION, BeltSurface
from edgeclf_runtime.kiosk.detection.morphology import (
    FloatImage,
    Mask,
    count_pixels,
    create_border_mask,
    dilate,
    erode,
    find_components,
    merge_masks,
)

_GROUP_RADIUS_PIXELS = 1
_FRAGMENT_GAP_PIXELS = 6
_MAX_FRAGMENT_FRACTION = 0.3
_PAIR_RADIUS_PIXELS = 5
_MAX_CONTACT_FRACTION = 0.7
_MIN_OVERLAP_FRACTION = 0.25  # Of the smaller mask.
_MIN_WHOLE_SAMPLE_COUNT = 2
_MISSING_TIMEOUT_SECONDS = 0.5
_MIN_DISPLACEMENT_PIXELS = 6
_MAX_SAMPLE_GAP_SECONDS = 1.0
_MIN_UNCHANGED_FRACTION = 0.8
# What stays in one position while the belt moves this far is a fixture.
_FIXTURE_TRAVEL_PIXELS = 16
_MAX_COVERED_TRAVEL_FACTOR = 2  # Of the area's longer side.
_MAX_FOREGROUND_FRACTION = 0.9
_NEW_VIEW_SECONDS = 3.0


@dataclass(eq=False)
class Track:
    mask: Mask
    seen_seconds: float
    first_mask: Mask
    #: Whether it was in view when tracking began.
    is_initial: bool
    #: How far the belt has moved since the track began.
    travel_pixels: float = 0.0
    has_moved: bool = False
    #: The samples in which it was clear of the borders at which objects enter and leave.
    whole_sample_count: int = 0
    #: The unit vector along which it crossed the line.
    crossing_direction: Vector | None = None

    @property
    def has_crossed(self) -> bool:
        return self.crossing_direction is not None

    @property
    def displacement(self) -> Vector:
        return find_centre(self.mask) - find_centre(self.first_mask)

    @property
    def is_established(self) -> bool:
        """Whether it is a whole object, as opposed to one sleeve of an object that is entering."""
        return self.has_crossed or self.whole_sample_count >= _MIN_WHOLE_SAMPLE_COUNT


def list_points(mask: Mask) -> Vector:
    """The mask's pixels as [n, 2] of (x, y), from the centre of the area."""
    points: Vector = (np.argwhere(mask) - (np.array(mask.shape) - 1) / 2)[:, ::-1]
    return points


def find_centre(mask: Mask) -> Vector:
    points = list_points(mask)
    centre: Vector = (points.min(axis=0) + points.max(axis=0)) / 2
    return centre


def create_end_mask(shape: tuple[int, ...], axis: Vector | None) -> Mask:
    """The borders at which objects enter and leave. The others are the belt's sides."""
    ends = create_border_mask(shape, 1)
    if axis is not None:
        height, width = shape
        if abs(axis[1]) * width < abs(axis[0]) * height / 4:
            ends[[0, -1], 1:-1] = False
        elif abs(axis[0]) * height < abs(axis[1]) * width / 4:
            ends[1:-1, [0, -1]] = False
    return ends


class BeltTracker:
    def __init__(self, image: FloatImage, seconds: float) -> None:
        self.surface = BeltSurface(image)
        self.tracks: list[Track] = []
        self.shape = image.shape[1:]
        self.odometer = BeltOdometer(np.zeros(self.shape, bool), seconds)
        self._seconds = seconds
        self._start_seconds = seconds
        self._clear_seconds = seconds
        # How far the belt has moved while each pixel was foreground.
        self._covered_travel_pixels = np.zeros(self.shape)

    def process_image(self, image: FloatImage, seconds: float) -> None:
        previous = merge_masks(self.shape, (track.mask for track in self.tracks))
        expected = previous | shift_mask(previous, self.odometer.predict_shift(seconds))
        regions = self.surface.find_objects(image, expected)
        foreground = merge_masks(self.shape, regions)
        if foreground.mean() < _MAX_FOREGROUND_FRACTION:
            self._clear_seconds = seconds
        elif seconds - self._clear_seconds > _NEW_VIEW_SECONDS:
            self.surface = BeltSurface(image)
            self._clear_seconds = seconds
            return
        if seconds - self._seconds > _MAX_SAMPLE_GAP_SECONDS and not _is_unchanged(previous, foreground):
            self.tracks = []  # The belt has run unobserved, so these may be other objects.
            self.odometer.restart_at(foreground, seconds)
        self._seconds = seconds
        shift = self.odometer.measure_shift(foreground, seconds)
        self._match_tracks(_group_regions(foreground), shift)
        self._absorb_fixtures(foreground, float(np.hypot(*shift)))
        self.surface.update(merge_masks(self.shape, (track.mask for track in self.tracks)))

    def measure_remaining_pixels(self, track: Track) -> float:
        """How far `track` has yet to move to cross the line. Infinite unless it is carried toward it."""
        axis = self.odometer.axis
        if axis is None or track.seen_seconds < self._seconds:
            return math.inf
        displacement = float(track.displacement @ axis)
        direction = np.sign(displacement) * axis
        # An object that lies across the line at the start has had no item.
        origins = list_points(track.first_mask) if track.is_initial else find_centre(track.first_mask)
        if (
            abs(displacement) < _MIN_DISPLACEMENT_PIXELS
            or np.min(origins @ direction) >= 0
            or track.mask.mean() < MIN_OBJECT_FRACTION
        ):
            return math.inf
        positions = list_points(track.mask) @ direction
        return -float(positions.min() + positions.max()) / 2

    def is_whole(self, track: Track) -> bool:
        return not (track.mask & create_end_mask(self.shape, self.odometer.axis)).any()

    def mark_crossed(self, track: Track) -> None:
        axis = self.odometer.axis
        assert axis is not None
        track.crossing_direction = np.sign(track.displacement @ axis) * axis

    def _match_tracks(self, groups: list[Mask], shift: Vector) -> None:
        for track in self.tracks:
            track.mask = shift_mask(track.mask, shift)
            track.travel_pixels += float(np.hypot(*shift))
        tracks = [track for track in self.tracks if track.mask.any()]
        masks_by_track: dict[Track, list[Mask]] = {}
        matched_tracks = set()
        for group in groups:
            candidates = [track for track in tracks if _overlaps(track.mask, group)]
            matched_tracks.update(candidates)
            for track, mask in self._divide_group(group, candidates):
                masks_by_track.setdefault(track, []).append(mask)
        self.tracks = [
            track
            for track in tracks
            if track not in matched_tracks and self._seconds - track.seen_seconds < _MISSING_TIMEOUT_SECONDS
        ]
        for track, masks in masks_by_track.items():
            self.tracks += self._split_track(track, masks)

    def _split_track(self, track: Track, masks: list[Mask]) -> list[Track]:
        """Objects that were taken for one get a track each once they are seen apart."""
        if len(masks) == 1:
            return [self._record_mask(track, masks[0])]
        if track.crossing_direction is not None:
            # Only what has yet to reach the line can be an object without an item.
            others = [mask for mask in masks if (list_points(mask) @ track.crossing_direction).max() < 0]
        else:
            others = sorted(masks, key=count_pixels)[:-1]
        min_count = _MAX_FRAGMENT_FRACTION * max(map(count_pixels, masks))
        others = [mask for mask in others if count_pixels(mask) >= min_count]
        remainder = merge_masks(self.shape, masks) & ~merge_masks(self.shape, others)
        if not others or not remainder.any():
            return [self._record_mask(track, merge_masks(self.shape, masks))]
        track.whole_sample_count = 0
        tracks = [self._record_mask(replace(track, crossing_direction=None), mask) for mask in others]
        return [self._record_mask(track, remainder), *tracks]

    def _divide_group(self, group: Mask, candidates: list[Track]) -> list[tuple[Track, Mask]]:
        """Objects that have been seen apart stay separate when their masks touch."""
        if not candidates:
            return [(Track(group, self._seconds, group, self._seconds == self._start_seconds), group)]
        owners = [track for track in candidates if track.is_established]
        others = [track for track in candidates if not track.is_established]
        if others:
            largest = max(others, key=lambda track: count_pixels(track.mask))
            owners.append(largest)
        max_count = max(count_pixels(track.mask) for track in owners)
        owners = [
            track
            for track in owners
            if track.has_crossed
            or count_pixels(track.mask) >= _MAX_FRAGMENT_FRACTION * max_count
            or not track.whole_sample_count
        ]
        if len(owners) == 1:
            return [(owners[0], group)]
        parts = _partition_mask(group, [track.mask for track in owners])
        if len(owners) == 2 and _are_parts_of_one_object(parts[0], parts[1]):
            return [(max(owners, key=lambda track: track.has_crossed), group)]
        return [(track, part) for track, part in zip(owners, parts, strict=True) if part.any()]

    def _record_mask(self, track: Track, mask: Mask) -> Track:
        track.mask = mask
        track.seen_seconds = self._seconds
        track.has_moved |= np.hypot(*track.displacement) >= _MIN_DISPLACEMENT_PIXELS
        track.whole_sample_count += self.is_whole(track)
        return track

    def _absorb_fixtures(self, foreground: Mask, distance_pixels: float) -> None:
        """Foreground is timed by the belt's travel, so an object on a stopped belt is never absorbed."""
        self._covered_travel_pixels = (self._covered_travel_pixels + distance_pixels) * foreground
        fixtures = self._covered_travel_pixels > _MAX_COVERED_TRAVEL_FACTOR * max(self.shape)
        for track in self.tracks[:]:
            is_seen = track.seen_seconds == self._seconds
            if is_seen and not track.has_moved and track.travel_pixels > _FIXTURE_TRAVEL_PIXELS:
                fixtures |= track.mask & (self._covered_travel_pixels > _FIXTURE_TRAVEL_PIXELS)
        if fixtures.any():
            self.surface.absorb(dilate(fixtures, 1))


def _is_unchanged(before: Mask, after: Mask) -> bool:
    return count_pixels(before & after) >= _MIN_UNCHANGED_FRACTION * count_pixels(before | after)


def _overlaps(first: Mask, second: Mask) -> bool:
    min_count = _MIN_OVERLAP_FRACTION * min(count_pixels(first), count_pixels(second))
    return count_pixels(first & second) > min_count


def _are_parts_of_one_object(first: Mask, second: Mask, radius_pixels: int = 1) -> bool:
    """Separate objects come within `radius_pixels` at a point, and two parts of one along a long boundary."""
    side_pixels = math.sqrt(min(count_pixels(first), count_pixels(second)))
    contact = dilate(first, radius_pixels) & second & ~erode(second, 1)
    return count_pixels(contact) > _MAX_CONTACT_FRACTION * side_pixels


def _group_regions(foreground: Mask) -> list[Mask]:
    """Join a small region to a far larger one nearby (a cuff), and regions that lie side by side (shoes)."""
    regions = [foreground & region for region in find_components(dilate(foreground, _GROUP_RADIUS_PIXELS))]
    groups: list[Mask] = []
    for region in sorted(regions, key=count_pixels, reverse=True):
        vicinity = dilate(region, _FRAGMENT_GAP_PIXELS)
        for group in groups:
            if (vicinity & group).any() and (
                count_pixels(region) < _MAX_FRAGMENT_FRACTION * count_pixels(group)
                or _are_parts_of_one_object(group, region, _PAIR_RADIUS_PIXELS)
            ):
                group |= region
                break
        else:
            groups.append(region)
    return groups


def _partition_mask(mask: Mask, seeds: list[Mask]) -> list[Mask]:
    """Give each pixel of `mask` to the nearest of `seeds`, none of which is empty."""
    parts = [np.zeros_like(mask) for _ in seeds]
    unassigned = mask.copy()
    while unassigned.any():
        for part, seed in zip(parts, seeds, strict=True):
            part |= unassigned & seed
            unassigned &= ~seed
        seeds = [dilate(seed, 1) for seed in seeds]
    return parts
