"""Segments the objects on a belt. Its texture moves, so the model is a mean image and a colour covariance."""

import numpy as np
from numpy.typing import NDArray

from edgeclf_runtime.kiosk.detection.lighting import BRIGHTNESS_OFFSET, CLIPPING_LEVEL
from edgeclf_runtime.kiosk.detection.morphology import (
    FloatImage,
    Mask,
    box_blur,
    compute_local_range,
    count_pixels,
    dilate,
    erode,
    fill_holes,
    find_components,
    merge_masks,
    open_mask,
)
from edgeclf_runtime.kiosk.detection.thresholds import AdaptiveThreshold

#: The smallest object, as a fraction of the area.
MIN_OBJECT_FRACTION = 0.006

# Distances from the belt's colour are Mahalanobis distances, in standard deviations.
_FOREGROUND_DISTANCE = 3.2
_SEED_DISTANCE = 3.5
_MIN_SEED_FRACTION = 0.1
_FAINT_DISTANCE = 2.2
_FAINT_RADIUS_PIXELS = 4
_BELT_DISTANCE = 2.5
_GHOST_DISTANCE = 7.0
# Lower bounds on the covariance: sensor noise, and the error of the lighting fit.
_NOISE_LEVELS = 1.3
_LIGHTING_ERROR_FRACTION = 0.02

# Changes of lighting, as fractions of the belt's brightness.
_MAX_SHADOW_FRACTION = 0.5
_MAX_GLARE_FRACTION = 0.25
_MAX_TINT_FRACTION = 0.025
_SHADOW_TINT_FRACTION = 0.1  # Of the change in brightness.
_EDGE_THRESHOLD = AdaptiveThreshold(base_levels=2, brightness_factor=0.015, texture_factor=1)
_SHARP_RANGE_FRACTION = 0.4  # The 3x3 range over the 9x9 range.
_MIN_OUTLINE_PIXELS = 40

_COLOUR_CANDIDATE_COUNT = 48
_COLOUR_RADIUS_LEVELS = 20
_TINT_RADIUS_LEVELS = 4
_INITIAL_FIT_ITERATIONS = 4
_SAMPLE = np.s_[..., ::3, ::3]
_GAIN_ITERATIONS = 2
_MAX_CLIPPED_FRACTION = 0.3
_NEARLY_CLIPPED_LEVEL = 228
_MAX_GAIN = 32
_SEAM_RADIUS_PIXELS = 2
_WIDE_SEAM_RADIUS_PIXELS = 4
_MAX_FAINT_AREA_FRACTION = 0.6
_MIN_PEAK_FRACTION = 0.3
_INITIAL_COVARIANCE_FACTOR = 3  # The mean image starts with one frame's texture in it.
_MARGIN_PIXELS = 3
_MIN_UPDATE_RATE = 0.04
_COVARIANCE_UPDATE_RATE = 0.15
_MIN_VISIBLE_FRACTION = 0.05


class BeltSurface:
    """Colours are held at the exposure of the first image."""

    def __init__(self, image: FloatImage) -> None:
        """`image` may show objects. Its most common colour is taken to be the belt's."""
        self._is_clipped = image > CLIPPING_LEVEL
        colour = _find_common_colour(image)
        levels = image + BRIGHTNESS_OFFSET
        image = (
            _estimate_clipped_levels(levels, colour + BRIGHTNESS_OFFSET, self._is_clipped, levels)
            - BRIGHTNESS_OFFSET
        )
        belt, self._covariance = _fit_belt(image, colour)
        self._belt_colour: FloatImage = belt.mean(axis=(1, 2), keepdims=True)
        self._gains: FloatImage = np.ones((3, 1, 1), np.float32)
        self._mean_image = image.copy()
        self._is_lower_bound = self._is_clipped.copy()
        self._sample_counts = np.ones(image.shape[1:], np.float32)
        unlike_belt = open_mask(self._measure_distances(box_blur(image - belt)) > _SEED_DISTANCE)
        fixtures = merge_masks(
            unlike_belt.shape, filter(_spans_image, find_components(unlike_belt, min(unlike_belt.shape)))
        )
        for region in self._segment_residual(image - belt):
            if not (region & fixtures).any():  # Otherwise it is a rail, or the floor beside the belt.
                covered = dilate(region, _MARGIN_PIXELS)
                self._mean_image[:, covered] = belt[:, covered]
                self._is_lower_bound &= ~covered
        self._covariance *= _INITIAL_COVARIANCE_FACTOR
        self._residual: FloatImage = image - self._mean_image

    @property
    def expected_image(self) -> FloatImage:
        """The empty belt at the exposure of the latest image."""
        return self._apply_gains(self._mean_image).clip(0, 255)

    def find_objects(self, image: FloatImage, expected_objects: Mask) -> list[Mask]:
        """The connected regions that are not belt. `expected_objects` is left out of the exposure's fit."""
        self._is_clipped = image > CLIPPING_LEVEL
        self._fit_gains(image, ~dilate(expected_objects, _MARGIN_PIXELS))
        self._residual = self._compute_residual(image)
        self._remove_ghosts()
        # An error in the exposure is proportional to the brightness, and rails may be far brighter.
        scale = np.maximum(1, self._mean_image.sum(axis=0) / (self._belt_colour + BRIGHTNESS_OFFSET).sum())
        return self._segment_residual(self._residual / scale)

    def update(self, objects: Mask) -> None:
        """Learn from the latest image, outside `objects`."""
        # An object that is too faint to segment must not widen the covariance, and so hide the next one.
        faint = open_mask(
            self._measure_distances(box_blur(self._residual)) > _FAINT_DISTANCE, _FAINT_RADIUS_PIXELS
        )
        visible = ~dilate(objects, _MARGIN_PIXELS)
        if visible.mean() < _MIN_VISIBLE_FRACTION:
            return
        # Texture that has stood still is in the mean image, and becomes residual when the belt starts.
        detail = self._mean_image - box_blur(self._mean_image, 1, 3)
        is_belt = visible & ~dilate(self._find_fixtures(), _MARGIN_PIXELS + 1)
        covariance = _compute_covariance(self._residual, visible & ~dilate(faint, 2)) + _compute_covariance(
            detail, is_belt
        )
        self._covariance += _COVARIANCE_UPDATE_RATE * (covariance - self._covariance)
        self._sample_counts += visible
        rates = np.maximum(1 / self._sample_counts, _MIN_UPDATE_RATE) * visible
        self._mean_image += rates * self._residual

    def absorb(self, mask: Mask) -> None:
        """Take `mask` of the latest image as background."""
        self._mean_image += mask * self._residual
        self._residual *= ~mask
        self._sample_counts[mask] = 1

    def _apply_gains(self, colours: FloatImage) -> FloatImage:
        return (colours + BRIGHTNESS_OFFSET) * self._gains - BRIGHTNESS_OFFSET

    def _fit_gains(self, image: FloatImage, visible: Mask) -> None:
        is_sampled = (visible if visible.mean() >= _MIN_VISIBLE_FRACTION else np.ones_like(visible))[_SAMPLE]
        actual = box_blur(image)[_SAMPLE][:, is_sampled] + BRIGHTNESS_OFFSET
        mean = self._mean_image[_SAMPLE][:, is_sampled][:, None]
        if (actual > CLIPPING_LEVEL + BRIGHTNESS_OFFSET).mean(axis=1).max() > _MAX_CLIPPED_FRACTION:
            darkest = np.argsort(mean.sum(axis=0)[0])[: 1 + actual.shape[1] // 4]
            actual, mean = actual[:, darkest], mean[..., darkest]
        for _ in range(_GAIN_ITERATIONS):
            expected = self._apply_gains(mean)[:, 0].clip(0, 255) + BRIGHTNESS_OFFSET
            # The interquartile mean, since the median of a chequered belt jumps between its colours.
            ratios = np.sort(actual / expected, axis=1)
            quartile = ratios.shape[1] // 4
            corrections = ratios[:, quartile : ratios.shape[1] - quartile].mean(axis=1, dtype=np.float32)
            self._gains = (self._gains * corrections[:, None, None]).clip(1 / _MAX_GAIN, _MAX_GAIN)

    def _compute_residual(self, image: FloatImage) -> FloatImage:
        levels = (image + BRIGHTNESS_OFFSET) / self._gains
        if self._is_lower_bound.any():
            is_revealed = self._is_lower_bound & ~self._is_clipped & (levels > self._mean_image)
            self._mean_image = np.where(is_revealed, levels - BRIGHTNESS_OFFSET, self._mean_image)
            self._is_lower_bound &= ~is_revealed
        mean = self._mean_image.clip(0) + BRIGHTNESS_OFFSET
        if self._is_clipped.any():
            lower_bounds = np.where(self.expected_image > _NEARLY_CLIPPED_LEVEL, 0, levels)
            levels = _estimate_clipped_levels(levels, mean, self._is_clipped, lower_bounds)
        residual: FloatImage = levels - mean
        return residual

    def _find_fixtures(self) -> Mask:
        return self._measure_distances(self._mean_image - self._belt_colour) > _GHOST_DISTANCE

    def _remove_ghosts(self) -> None:
        """Where the model holds a fixture and the image shows the belt's colour, an object has left."""
        fixtures = self._find_fixtures()
        if fixtures.any():
            distances = self._measure_distances(
                box_blur(self._mean_image + self._residual) - self._belt_colour
            )
            ghosts = open_mask(fixtures & (distances < _BELT_DISTANCE))
            self.absorb(dilate(ghosts, 2) & dilate(fixtures, 2))

    def _measure_distances(self, residual: FloatImage) -> FloatImage:
        return _compute_distances(residual, self._covariance, self._belt_colour.ravel())

    def _find_lighting_changes(self, residual: FloatImage) -> Mask:
        """Light and shadow barely tint the belt, and have no outline."""
        belt = self._belt_colour + BRIGHTNESS_OFFSET
        change = box_blur(residual)
        relative_change = change.sum(axis=0) / belt.sum()
        tint = _measure_tint(change, belt)
        is_plausible = (relative_change > -_MAX_SHADOW_FRACTION) & (relative_change < _MAX_GLARE_FRACTION)
        is_plausible &= (
            tint < (_MAX_TINT_FRACTION + _SHADOW_TINT_FRACTION * np.abs(relative_change)) * belt.mean()
        )
        steps = compute_local_range(change, 1).max(axis=0)
        edges = steps > _EDGE_THRESHOLD.compute_levels(
            brightness=float(belt.mean()), texture=float(np.median(steps[_SAMPLE]))
        )
        edges &= steps > _SHARP_RANGE_FRACTION * compute_local_range(change, 4).max(axis=0)
        enclosed = np.zeros_like(edges)
        for outline in find_components(dilate(edges, 1), _MIN_OUTLINE_PIXELS):
            enclosed |= _fill_outline(outline)
        lighting_changes: Mask = is_plausible & ~enclosed
        return lighting_changes

    def _segment_residual(self, residual: FloatImage) -> list[Mask]:
        # Blurring suppresses noise, and the minimum keeps it from widening seams and closing gaps.
        distances = np.minimum(self._measure_distances(box_blur(residual)), self._measure_distances(residual))
        distances *= ~self._find_lighting_changes(residual)
        # The blurred fringe of a distinct object would bridge the gap to the next one.
        distances *= distances > _MIN_PEAK_FRACTION * dilate(distances, 1)
        changed = erode(dilate(distances > _FOREGROUND_DISTANCE, 1), 1)
        thick = changed & dilate(open_mask(changed, _SEAM_RADIUS_PIXELS), 1)
        faint = erode(dilate((distances > _FAINT_DISTANCE) & ~thick, 1), 1)
        thick |= open_mask(faint, _FAINT_RADIUS_PIXELS)
        min_pixels = MIN_OBJECT_FRACTION * distances.size / 2
        for region in find_components(thick, min(distances.shape)):
            if _spans_image(region):
                thick &= ~region | _find_objects_in_span(region, distances)
        seeds = distances > _SEED_DISTANCE
        return [
            fill_holes(region)
            for region in find_components(thick, min_pixels)
            if count_pixels(region & seeds) > _MIN_SEED_FRACTION * count_pixels(region)
        ]


def _estimate_clipped_levels(
    levels: FloatImage, belt: FloatImage, is_clipped: Mask, lower_bounds: FloatImage
) -> FloatImage:
    """The levels nearest to the hue of `belt`, so that clipping alone does not tint a pixel.

    A clipped channel has the same ratio to `belt` as the others. If all are clipped, the ratio is the
    smallest that meets `lower_bounds`.
    """
    unclipped_counts = (~is_clipped).sum(axis=0, dtype=np.float32)
    ratios = np.where(
        unclipped_counts > 0,
        (levels / belt * ~is_clipped).sum(axis=0) / unclipped_counts.clip(1),
        (lower_bounds / belt).max(axis=0).clip(1),
    )
    return np.where(is_clipped, np.maximum(lower_bounds, ratios * belt), levels)


def _measure_tint(change: FloatImage, belt: FloatImage) -> FloatImage:
    """The part of `change`, in levels, that is not a change in the brightness of `belt`."""
    tint: FloatImage = np.abs(change - change.sum(axis=0) / belt.sum(axis=0) * belt).max(axis=0)
    return tint


def _fill_outline(outline: Mask) -> Mask:
    """The pixels with `outline` on at least three sides, since the border may cut off the fourth."""
    accumulate = np.logical_or.accumulate
    sides = [accumulate(outline, axis) for axis in (0, 1)]
    sides += [np.flip(accumulate(np.flip(outline, axis), axis), axis) for axis in (0, 1)]
    enclosed: Mask = np.sum(sides, axis=0, dtype=np.uint8) >= 3
    return enclosed


def _find_objects_in_span(region: Mask, distances: FloatImage) -> Mask:
    """A region that spans the image may be objects joined by a wide seam, or by an error in the exposure."""
    if region.mean() > _MAX_FAINT_AREA_FRACTION:
        region = region & (distances > _GHOST_DISTANCE)
    return region & dilate(open_mask(region, _WIDE_SEAM_RADIUS_PIXELS), 2)


def _spans_image(mask: Mask) -> bool:
    return bool(mask.any(axis=0).all() or mask.any(axis=1).all())


def _compute_covariance(residual: FloatImage, mask: Mask) -> NDArray[np.float64]:
    values = box_blur(residual)[_SAMPLE][:, mask[_SAMPLE]].astype(np.float64)
    covariance: NDArray[np.float64] = values @ values.T / max(1, values.shape[1])
    return covariance


def _compute_distances(
    residual: FloatImage, covariance: NDArray[np.float64], belt_colour: FloatImage
) -> FloatImage:
    lighting_error = _LIGHTING_ERROR_FRACTION * belt_colour
    covariance = covariance + _NOISE_LEVELS**2 * np.eye(3) + np.outer(lighting_error, lighting_error)
    whitening = np.linalg.inv(np.linalg.cholesky(covariance)).astype(np.float32)
    distances: FloatImage = np.sqrt(np.square(np.tensordot(whitening, residual, 1)).sum(axis=0))
    return distances


def _match_colour(colours: FloatImage, reference: FloatImage) -> Mask:
    """Texture and uneven light vary the belt's brightness far more than its hue."""
    change = colours - reference
    is_near: Mask = np.abs(change).max(axis=0) < _COLOUR_RADIUS_LEVELS
    return is_near & (_measure_tint(change, reference + BRIGHTNESS_OFFSET) < _TINT_RADIUS_LEVELS)


def _find_common_colour(image: FloatImage) -> FloatImage:
    """The most common colour in `image`, as [3, 1, 1]."""
    colours = box_blur(image, 1, 3)[_SAMPLE].reshape(3, -1)
    candidates = colours[:, np.linspace(0, colours.shape[1] - 1, _COLOUR_CANDIDATE_COUNT).astype(int)]
    match_counts = _match_colour(colours[:, None], candidates[:, :, None]).sum(axis=1)
    return candidates[:, match_counts.argmax()].reshape(3, 1, 1)


def _fit_belt(image: FloatImage, colour: FloatImage) -> tuple[FloatImage, NDArray[np.float64]]:
    """The belt as a plane of colour, and its covariance, grown from the pixels that match `colour`."""
    blurred = box_blur(image)
    inliers = _match_colour(box_blur(image, 1, 3), colour)
    terms = np.stack([np.ones(inliers.shape), *np.indices(inliers.shape)]).astype(np.float32)
    for _ in range(_INITIAL_FIT_ITERATIONS):
        coefficients = np.linalg.lstsq(terms[:, inliers].T, blurred[:, inliers].T)[0]
        belt: FloatImage = np.tensordot(coefficients.T, terms, 1).clip(0, 255)
        covariance = _compute_covariance(image - belt, inliers)
        outliers = _compute_distances(blurred - belt, covariance, colour.ravel()) > _FOREGROUND_DISTANCE
        remaining = ~dilate(open_mask(outliers, 2), _MARGIN_PIXELS)
        inliers = remaining if remaining.any() else inliers
    return belt, covariance
