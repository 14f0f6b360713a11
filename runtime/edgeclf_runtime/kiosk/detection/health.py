"""Detects a dark, blurred or covered camera."""

from dataclasses import asdict

import numpy as np

from edgeclf_runtime.kiosk.detection.events import CameraHealth
from edgeclf_runtime.kiosk.detection.lighting import (
    BRIGHTNESS_OFFSET,
    match_exposure,
)
from edgeclf_runtime.kiosk.detection.morphology import (
    FloatImage,
    box_blur,
    compute_brightness,
    compute_local_range,
)
from edgeclf_runtime.kiosk.detection.thresholds import AdaptiveThreshold

_MIN_FAULT_SECONDS = 3.0
_DARK_LEVEL = 32
_MIN_LIT_FRACTION = 0.003

_DETAIL_THRESHOLD = AdaptiveThreshold(base_levels=6, noise_factor=1)
_MAX_FEATURELESS_DETAIL_FRACTION = 0.002
_TABLE_DETAIL_FACTOR = 1.5
_MIN_TABLE_DETAIL_FRACTION = 0.3
# A faint texture: the table's median local range, and its ratio to the image's.
_MIN_TEXTURE_LEVELS = 4
_LOST_TEXTURE_RATIO = 3
# The ratio between the channels' gains that counts as a colour shift.
_OBSTRUCTED_GAIN_RATIO = 1.6

_COLOUR_EDGE_THRESHOLD = AdaptiveThreshold(base_levels=16, noise_factor=2)
_MIN_COLOUR_EDGE_FRACTION = 0.01
_SHARPNESS_QUANTILE = 0.9
_MIN_SHARPNESS = 0.5  # The 3x3 range over the 9x9 range.


def is_view_obstructed(image: FloatImage, table: FloatImage, noise: float) -> bool:
    """Whether `image` is featureless, and lacks the colour or the texture of `table`."""
    threshold = _DETAIL_THRESHOLD.compute_levels(noise)
    if _compute_detail_fraction(image, threshold) > _MAX_FEATURELESS_DETAIL_FRACTION:
        return False
    if _has_colour_shift(image, table) or _has_lost_texture(image, table):
        return True
    table_detail = _compute_detail_fraction(match_exposure(table, image), _TABLE_DETAIL_FACTOR * threshold)
    return table_detail > _MIN_TABLE_DETAIL_FRACTION


def detect_faults(image: FloatImage, table: FloatImage, noise: float) -> CameraHealth:
    """The faults in this one image."""
    if (image.max(axis=0) > _DARK_LEVEL).mean() < _MIN_LIT_FRACTION:
        return CameraHealth(dark=True)
    if is_view_obstructed(image, table, noise):
        return CameraHealth(covered=True)
    return CameraHealth(blurred=_is_blurred(image, noise))


def _is_blurred(image: FloatImage, noise: float) -> bool:
    """Measures only edges between colours, since a shadow is soft in a sharp image too."""
    brightness = compute_brightness(image) + BRIGHTNESS_OFFSET
    chromaticity = box_blur((image + BRIGHTNESS_OFFSET) / brightness)
    colour_range = compute_local_range(chromaticity, 3).max(axis=0) * brightness
    edges = colour_range > _COLOUR_EDGE_THRESHOLD.compute_levels(noise)
    if edges.mean() < _MIN_COLOUR_EDGE_FRACTION:
        return False
    fine, coarse = (
        np.quantile(compute_local_range(image, radius).max(axis=0)[edges], _SHARPNESS_QUANTILE)
        for radius in (1, 4)
    )
    return bool(fine < _MIN_SHARPNESS * coarse)


def _compute_detail_fraction(image: FloatImage, min_contrast: float) -> float:
    return float((_compute_detail(image) > min_contrast).mean())


def _compute_detail(image: FloatImage) -> FloatImage:
    return compute_local_range(box_blur(compute_brightness(image)), 1)


def _has_lost_texture(image: FloatImage, table: FloatImage) -> bool:
    # Dim light lowers a texture's contrast. Bright light must not amplify the table's noise into one.
    gain = min(1.0, float(image.mean() / (table.mean() + 1)))
    table_levels = gain * float(np.median(_compute_detail(table)))
    if table_levels < _MIN_TEXTURE_LEVELS:
        return False
    return table_levels > _LOST_TEXTURE_RATIO * float(np.median(_compute_detail(image)))


def _has_colour_shift(image: FloatImage, table: FloatImage) -> bool:
    sides = np.s_[:, ::4, [0, 1, 2, -3, -2, -1]]  # The table's model may have a garment in its centre.
    image_colour = image[sides].mean(axis=(1, 2)) + BRIGHTNESS_OFFSET
    gains = image_colour / (table[sides].mean(axis=(1, 2)) + BRIGHTNESS_OFFSET)
    is_darker = gains.max() < 1 / _OBSTRUCTED_GAIN_RATIO**2
    return bool(gains.max() > _OBSTRUCTED_GAIN_RATIO * gains.min() or is_darker)


class HealthMonitor:
    """Reports a fault once it has persisted, and clears it as soon as it ends."""

    def __init__(self) -> None:
        self.health = CameraHealth()
        self._start_seconds_by_fault: dict[str, float] = {}

    def record_faults(self, seconds: float, faults: CameraHealth) -> None:
        self._start_seconds_by_fault = {
            fault: self._start_seconds_by_fault.get(fault, seconds)
            for fault, is_present in asdict(faults).items()
            if is_present
        }
        has_persisted = {
            fault: seconds - start_seconds >= _MIN_FAULT_SECONDS
            for fault, start_seconds in self._start_seconds_by_fault.items()
        }
        self.health = CameraHealth(**has_persisted)
