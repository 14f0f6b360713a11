"""The garments on the table, updated from one image at a time."""

import math
from collections.abc import Iterable

import numpy as np

from edgeclf_runtime.kiosk.detection.alignment import warp_image, warp_mask
from edgeclf_runtime.kiosk.detection.background import Background
from edgeclf_runtime.kiosk.detection.foreground import MIN_GARMENT_FRACTION, Difference
from edgeclf_runtime.kiosk.detection.limbs import find_limb
from edgeclf_runtime.kiosk.detection.morphology import (
    Box,
    FloatImage,
    Mask,
    count_pixels,
    create_border_mask,
    dilate,
    find_components,
    merge_masks,
    open_mask,
)
from edgeclf_runtime.kiosk.detection.motion import STILL_SECONDS, MotionHistory
from edgeclf_runtime.kiosk.detection.tracking import Garment, Observation

# Components this close are one group: a pair of shoes, or the high-contrast parts of a garment.
_GROUP_GAP_PIXELS = 4
_GARMENT_MARGIN_PIXELS = 2
_MAX_GARMENTS = 8

# How long a group that crosses the border must be still before it counts as a garment.
_SLEEVE_STILL_SECONDS = 1.0
_ARM_STILL_SECONDS = 4.0
_MAX_RECENT_FRACTION = 0.2
# Foreground that appears with no motion in this period is a lighting change.
_ARRIVAL_MOTION_SECONDS = _ARM_STILL_SECONDS + 1
# New foreground that touches a known garment must be this fraction of its area.
_MIN_ADJOINING_FRACTION = 0.25
_MIN_PART_FRACTION = 0.1  # Of the largest new part.

# A garment is present if this fraction of its mask has changed from the table.
_MIN_PRESENT_FRACTION = 0.25
# A garment that has been away from its position this long is removed, even if there is still motion.
_REMOVAL_TIMEOUT_SECONDS = 2.0

_MAX_UNTRACKED_FRACTION = 0.1
_GHOST_MOTION_SECONDS = 1
_FRAGMENT_AREA_FACTOR = 10
_FRAGMENT_DISTANCE_PIXELS = 3 * _GROUP_GAP_PIXELS

_BACKGROUND_MAX_AGE_SECONDS = 15.0
_BACKGROUND_MARGIN_PIXELS = 3
# A shadow or a stain that persists this long becomes background.
_PERSISTENT_CHANGE_SECONDS = 10.0
_MAX_TRANSIENT_FRACTION = 0.1

# The fractions of the border that must be foreground for a new view, and for a garment that fills it.
_VIEW_BORDER_PIXELS = 6
_NEW_VIEW_BORDER_FRACTION = 0.55
_FULL_VIEW_BORDER_FRACTION = 0.85


class Scene:
    def __init__(self, image: FloatImage, motion: MotionHistory) -> None:
        self.background = Background(image)
        self.garments: list[Garment] = []
        #: Whether some foreground has not come to rest.
        self.is_moving = False
        self.motion = motion
        self._empty_mask = np.zeros(image.shape[1:], bool)
        self._full_view_garment: Garment | None = None
        self._image = image
        self._seconds = motion.last_motion_seconds
        self._view_check_seconds = -math.inf
        self._background_update_seconds = self._seconds
        # When each pixel became foreground, or changed. Infinite where it has not.
        self._foreground_start_seconds = np.full(self._empty_mask.shape, np.inf)
        self._change_start_seconds = np.full(self._empty_mask.shape, np.inf)

    def has_garment(self, garment: Garment) -> bool:
        return garment is self._full_view_garment or garment in self.garments

    def record_interruption(self, seconds: float) -> None:
        """The table was not visible until `seconds`, so each garment must be re-identified."""
        self._view_check_seconds = -math.inf
        for garment in self.garments:
            garment.rest_seconds = min(garment.rest_seconds, seconds - STILL_SECONDS)

    def process_image(self, image: FloatImage, seconds: float) -> Garment | None:
        """Returns the new garment that has just come to rest, if there is one."""
        self._image = image
        self._seconds = seconds
        if self._full_view_garment is None and self.background.was_underexposed(image):
            self.background.replace_table(image, self._merge_garment_masks())
        difference = self._compute_difference()
        components = difference.find_foreground_components()
        if self._may_be_new_view(components):
            self._view_check_seconds = self.motion.last_motion_seconds
            previous_garment = self._full_view_garment
            if self._handle_view_change(difference, components):
                if self._full_view_garment not in (None, previous_garment):
                    return self._full_view_garment
                difference = self._compute_difference()
                components = difference.find_foreground_components()
        difference, components = self._remove_ghosts(difference, components)
        self._record_start_times(difference, components)

        resting = self._empty_mask
        moving_groups = []
        for group in self._group_components(components):
            if self._is_at_rest(group):
                resting = resting | group
            else:
                moving_groups.append(group)
        self.is_moving = bool(moving_groups)
        tracked = self._track_garments(difference, resting, moving_groups)
        new_garment = self._detect_new_garment(difference, resting, tracked)
        self._update_background(difference, moving_groups)
        return new_garment

    def _remove_ghosts(self, difference: Difference, components: list[Mask]) -> tuple[Difference, list[Mask]]:
        remaining = components
        for component in components:
            others = [other for other in remaining if other is not component]
            if not self._may_be_ghost(component, others):
                continue
            if self.background.remove_ghost(difference, component, self._merge_masks(others)):
                difference = self._compute_difference()
                remaining = others
        return difference, remaining

    def _may_be_ghost(self, component: Mask, others: list[Mask]) -> bool:
        if not self._is_still(component) or _is_fragment(component, others):
            return False
        untracked_count = count_pixels(component & ~self._merge_garment_masks())
        is_untracked = untracked_count > _MAX_UNTRACKED_FRACTION * count_pixels(component)
        return is_untracked or not self._is_still(component, _GHOST_MOTION_SECONDS)

    def _record_start_times(self, difference: Difference, components: list[Mask]) -> None:
        change_starts = np.minimum(self._change_start_seconds, self._seconds)
        self._change_start_seconds = np.where(difference.changed, change_starts, np.inf)
        foreground = dilate(self._merge_masks(components), 1)
        foreground_starts = np.minimum(self._foreground_start_seconds, self._seconds)
        self._foreground_start_seconds = np.where(foreground, foreground_starts, np.inf)

    def _update_background(self, difference: Difference, moving_groups: list[Mask]) -> None:
        seconds = self._seconds
        # People cast shadows and garments occlude the table, so update when it is empty, or else rarely.
        is_idle = not self.is_moving and self.motion.last_motion_seconds <= seconds - STILL_SECONDS
        is_stale = seconds - self._background_update_seconds > _BACKGROUND_MAX_AGE_SECONDS
        if not (is_stale or (is_idle and not self.garments)):
            return
        occupied = self._fill_bounding_boxes(self._merge_masks([*moving_groups, self._merge_garment_masks()]))
        is_recent = self._change_start_seconds > seconds - _PERSISTENT_CHANGE_SECONDS
        transient = open_mask(difference.changed & is_recent)
        if self.background.is_overexposed(self._image, ~occupied):
            return
        if is_stale or count_pixels(transient & ~occupied) < _MAX_TRANSIENT_FRACTION * transient.size:
            self._background_update_seconds = seconds
            moved = ~self.motion.find_still_pixels(seconds - STILL_SECONDS)
            excluded = dilate(occupied | moved | transient, _BACKGROUND_MARGIN_PIXELS)
            self.background.update_table(difference, ~excluded)

    def _compute_difference(self) -> Difference:
        return self.background.compute_difference(self._image, self._merge_garment_masks(), self.motion.noise)

    def _merge_masks(self, masks: Iterable[Mask]) -> Mask:
        return merge_masks(self._empty_mask.shape, masks)

    def _merge_garment_masks(self) -> Mask:
        return self._merge_masks(garment.last.mask for garment in self.garments)

    def _subtract_garments(self, mask: Mask) -> Mask:
        return mask & ~dilate(self._merge_garment_masks(), _GARMENT_MARGIN_PIXELS)

    def _fill_bounding_boxes(self, mask: Mask) -> Mask:
        boxes = self._empty_mask.copy()
        for component in find_components(mask):
            boxes[Box.from_mask(component).slices] = True
        return boxes

    def _group_components(self, components: list[Mask]) -> list[Mask]:
        if len(components) < 2:
            return components
        union = self._merge_masks(components)
        return [union & group for group in find_components(dilate(union, _GROUP_GAP_PIXELS // 2 + 1))]

    def _is_still(self, mask: Mask, duration_seconds: float = STILL_SECONDS) -> bool:
        return not self.motion.has_moved_since(
            self._seconds - duration_seconds, dilate(mask, _GROUP_GAP_PIXELS)
        )

    def _is_at_rest(self, group: Mask) -> bool:
        # A blurred object has no moving edges, so it must also have been present for some time.
        recent = group & (self._foreground_start_seconds > self._seconds - STILL_SECONDS / 2)
        if not self._is_still(group) or count_pixels(recent) > _MAX_RECENT_FRACTION * count_pixels(group):
            return False
        limb = find_limb(group, self._image)
        if limb is None or count_pixels(self._subtract_garments(group)) < MIN_GARMENT_FRACTION * group.size:
            return True
        if not limb.has_skin_colour:
            return self._is_still(group, _SLEEVE_STILL_SECONDS)
        touches_garment = (group & self._merge_garment_masks()).any()
        return (
            limb.is_attached_to_object and not touches_garment and self._is_still(group, _ARM_STILL_SECONDS)
        )

    def _may_be_new_view(self, components: list[Mask]) -> bool:
        """Whether there is new, still foreground that a shift of the table's own pattern could explain."""
        if self.motion.last_motion_seconds <= self._view_check_seconds:
            return False
        untracked = self._subtract_garments(self._merge_masks(components))
        if count_pixels(untracked) < MIN_GARMENT_FRACTION * untracked.size:
            return False
        touches_border = bool((untracked & create_border_mask(untracked.shape, _VIEW_BORDER_PIXELS)).any())
        return (len(components) > 1 or touches_border) and self._is_still(untracked)

    def _handle_view_change(self, difference: Difference, components: list[Mask]) -> bool:
        """Update the background if the whole view has changed. Returns whether it has."""
        if self.background.restore_saved_table(difference, self.motion.noise):
            self._full_view_garment = None
            return True
        occupied = self._merge_garment_masks()
        transform = self.background.compensate_camera_shift(difference, occupied, self.motion.noise)
        if transform is not None:
            for garment in self.garments:
                mask = warp_mask(garment.last.mask, transform)
                if mask.any():
                    observation = Observation(warp_image(garment.last.image, transform), mask)
                    garment.record_rest(observation, garment.rest_seconds)
            return True
        border = create_border_mask(occupied.shape, _VIEW_BORDER_PIXELS)
        border_count = count_pixels(border)
        if count_pixels(dilate(difference.foreground, 3) & border) < _NEW_VIEW_BORDER_FRACTION * border_count:
            return False
        if self._full_view_garment is None and self.background.matches_palette(self._image, occupied):
            self.background.replace_table(self._image, occupied)
            return True
        if count_pixels(self._merge_masks(components) & border) < _FULL_VIEW_BORDER_FRACTION * border_count:
            return False
        self.background.save_and_replace_table(self._image)
        self.garments = []
        self.is_moving = False
        observation = Observation(self._image, ~self._empty_mask)
        self._full_view_garment = Garment.from_observation(observation, self._seconds)
        return True

    def _track_garments(self, difference: Difference, resting: Mask, moving_groups: list[Mask]) -> Mask:
        """Update each garment's position, drop those that are absent, and return the mask of the rest."""
        tracked = self._empty_mask
        changed = self._merge_masks([resting, *moving_groups, difference.changed])
        for garment in self.garments[::-1]:
            last_mask = garment.last.mask
            is_in_place = count_pixels(last_mask & changed) > _MIN_PRESENT_FRACTION * count_pixels(last_mask)
            garment.was_lifted |= not is_in_place
            vicinity = last_mask if is_in_place else dilate(garment.trail | last_mask, 2 * _GROUP_GAP_PIXELS)
            touching_groups = [group for group in moving_groups if (group & vicinity).any()]
            if is_in_place:
                is_handled = bool(touching_groups) or not self._is_still(last_mask)
            else:
                has_timed_out = self._seconds - garment.rest_seconds > _REMOVAL_TIMEOUT_SECONDS
                is_handled = bool(touching_groups) and not has_timed_out
            mask: Mask | None = None
            if is_in_place and not self.motion.has_moved_since(garment.rest_seconds, last_mask):
                mask = last_mask
            elif is_handled:
                garment.trail = self._merge_masks(touching_groups)
                tracked = tracked | last_mask
                continue
            elif is_in_place or resting.any():
                mask = garment.find_mask(self._image, self._seconds)
            if mask is None or count_pixels(mask & changed & ~tracked) < _MIN_PRESENT_FRACTION * count_pixels(
                mask
            ):
                self.garments.remove(garment)
            else:
                garment.record_rest(Observation(self._image, mask), self._seconds)
                tracked = tracked | mask
        return tracked

    def _find_new_parts(self, difference: Difference, resting: Mask, tracked: Mask) -> list[Mask]:
        """The resting foreground that is not a tracked garment, a lighting change or a hand."""
        parts = []
        for group in self._group_components(find_components(resting)):
            if not (group & tracked).any():
                parts.append(group)
                continue
            tracked_boxes = dilate(self._fill_bounding_boxes(tracked), _GARMENT_MARGIN_PIXELS)
            adjoining = open_mask(group & ~tracked_boxes, 2)
            is_large = count_pixels(adjoining) > _MIN_ADJOINING_FRACTION * count_pixels(group & tracked)
            if is_large and not difference.is_shadow(adjoining):
                parts.append(adjoining)
        return [
            part
            for part in parts
            if not (self._is_still(part, _ARRIVAL_MOTION_SECONDS) or difference.is_hand(part))
        ]

    def _detect_new_garment(self, difference: Difference, resting: Mask, tracked: Mask) -> Garment | None:
        parts = self._find_new_parts(difference, resting, tracked)
        is_alone = not tracked.any()
        if not any(
            difference.is_garment(part, among_shadows=self.is_moving, is_alone=is_alone) for part in parts
        ):
            return None
        min_pixels = _MIN_PART_FRACTION * max(map(count_pixels, parts))
        mask = self._merge_masks(part for part in parts if count_pixels(part) > min_pixels)
        boxes = self._fill_bounding_boxes(dilate(mask, _GROUP_GAP_PIXELS))
        if difference.matches_surroundings(boxes):  # The model is wrong here, as after overexposure.
            self.background.update_table(difference, boxes & ~tracked)
            return None
        garment = Garment.from_observation(Observation(self._image, mask), self._seconds)
        self.garments = [*self.garments, garment][-_MAX_GARMENTS:]
        # If something filled the view, this garment lies on it, so it is a new table.
        self.background.discard_saved_table()
        self._full_view_garment = None
        return garment


def _is_fragment(mask: Mask, others: list[Mask]) -> bool:
    """Whether `mask` adjoins a far larger component. Plain fabric on a patterned table resembles a ghost."""
    vicinity = dilate(mask, _FRAGMENT_DISTANCE_PIXELS)
    min_pixels = _FRAGMENT_AREA_FACTOR * count_pixels(mask)
    return any(
        count_pixels(other) > min_pixels and vicinity[Box.from_mask(other).slices].any() for other in others
    )
