"""Finds thin foreground that crosses the table's border: an arm, or an overhanging sleeve."""

from dataclasses import dataclass

import numpy as np

from edgeclf_runtime.kiosk.detection.morphology import (
    FloatImage,
    Mask,
    count_pixels,
    create_border_mask,
    dilate,
    find_components,
    open_mask,
)

_MAX_AREA_FRACTION = 0.6
_MAX_WIDTH_FRACTION = 0.3  # Of the table's shorter side.
_MIN_ATTACHED_AREA_FRACTION = 0.006
_BORDER_PIXELS = 2
_BODY_MARGIN_PIXELS = 3

_SKIN_MIN_RED_TO_GREEN = 1.08
_SKIN_MAX_RED_TO_GREEN = 1.9
_SKIN_MAX_GREEN_TO_BLUE = 1.7
_SKIN_MIN_RED_LEVEL = 45
_MIN_SKIN_FRACTION = 0.12


@dataclass(frozen=True)
class Limb:
    has_skin_colour: bool
    is_attached_to_object: bool


def find_limb(mask: Mask, image: FloatImage) -> Limb | None:
    border = create_border_mask(mask.shape, _BORDER_PIXELS)
    if not (mask & border).any() or count_pixels(mask) > _MAX_AREA_FRACTION * mask.size:
        return None
    radius = max(1, round(_MAX_WIDTH_FRACTION * min(mask.shape) / 2))
    body = open_mask(np.pad(mask, 1), radius)[1:-1, 1:-1]
    min_pixels = _MIN_ATTACHED_AREA_FRACTION * mask.size if body.any() else 1
    thin_components = find_components(mask & ~dilate(body, _BODY_MARGIN_PIXELS), min_pixels)
    limbs = [component for component in thin_components if (component & border).any()]
    if not limbs:
        return None
    skin_fraction = compute_skin_fraction(image[:, np.logical_or.reduce(limbs)])
    return Limb(has_skin_colour=skin_fraction > _MIN_SKIN_FRACTION, is_attached_to_object=bool(body.any()))


def compute_skin_fraction(pixels: FloatImage) -> float:
    red, green, blue = pixels
    is_skin = (red > _SKIN_MIN_RED_TO_GREEN * green) & (red < _SKIN_MAX_RED_TO_GREEN * green)
    is_skin &= (green > blue) & (green < _SKIN_MAX_GREEN_TO_BLUE * blue)
    is_skin &= red > _SKIN_MIN_RED_LEVEL
    return float(is_skin.mean())
