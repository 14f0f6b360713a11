"""Aligns an object's crop to the axis of mirror symmetry of its mask."""

import math

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_COARSE_STEP_DEGREES = 4
_MAX_POINT_COUNT = 1000
# Folded sleeves and hangers move the centroid off the axis. These are in standard deviations of the mask.
_AXIS_OFFSETS = (-0.08, 0.0, 0.08)
# A garment that is nearly symmetric about two axes, as trousers are, is usually longer than it is wide.
_ELONGATION_WEIGHT = 0.03
MARGIN_FRACTION = 0.04
# Rows run from the top to the middle, and columns outwards. `python -m bench.upright_outline` fits these.
_UPRIGHT_WEIGHTS = np.array([[1.4, -19.5, -16.5], [13.9, 9.2, 16.3], [3.2, 4.9, -16.0]])


def find_symmetry_axis(mask: NDArray[np.bool_]) -> float:
    """The angle of the axis of best mirror symmetry, in degrees clockwise from vertical, from -90 to 90.

    `mask` has square pixels, and at least one that is set.
    """
    coarse_angles = np.arange(-90.0, 90.0, _COARSE_STEP_DEGREES)
    best_angle = coarse_angles[_score_axes(mask, coarse_angles).argmax()]
    fine_angles = best_angle + np.arange(1 - _COARSE_STEP_DEGREES, _COARSE_STEP_DEGREES)
    best_angle = fine_angles[_score_axes(mask, fine_angles).argmax()]
    return float((best_angle + 90) % 180 - 90)


def compute_outline_features(mask: NDArray[np.bool_], axis_degrees: float) -> NDArray[np.float64]:
    """For each cell of the aligned `mask`, the difference in area between its top and bottom halves."""
    rows, columns = np.nonzero(mask)
    cosine, sine = math.cos(math.radians(axis_degrees)), math.sin(math.radians(axis_degrees))
    across = columns * cosine + rows * sine
    distances = np.abs(across - (across.min() + across.max()) / 2)
    row_count, column_count = _UPRIGHT_WEIGHTS.shape
    counts = np.histogram2d(rows * cosine - columns * sine, distances, (2 * row_count, column_count))[0]
    areas = np.sqrt(counts / len(rows))
    return np.asarray((areas - areas[::-1])[:row_count])


def is_likely_inverted(mask: NDArray[np.bool_], axis_degrees: float) -> bool:
    """A guess from a garment's outline alone, which is correct about four times in five."""
    return bool((compute_outline_features(mask, axis_degrees) * _UPRIGHT_WEIGHTS).sum() < 0)


def crop_aligned(
    pixels: NDArray[np.uint8],
    mask: NDArray[np.bool_],
    axis_degrees: float,
    max_size: int = 448,
    margin_fraction: float = MARGIN_FRACTION,
) -> NDArray[np.uint8]:
    """The square around the object, rotated so that the axis at `axis_degrees` is vertical.

    `pixels` is the RGB table area, and `mask` covers the same area at any resolution. Where the square
    extends past the area, it has the table's median colour. Its side is at most `max_size` pixels.
    """
    height, width = pixels.shape[:2]
    rows, columns = np.nonzero(mask)
    x = (columns + 0.5) * width / mask.shape[1]
    y = (rows + 0.5) * height / mask.shape[0]
    cosine, sine = math.cos(math.radians(axis_degrees)), math.sin(math.radians(axis_degrees))
    across = x * cosine + y * sine
    along = y * cosine - x * sine
    side = max(np.ptp(across), np.ptp(along), width / mask.shape[1]) * (1 + 2 * margin_fraction)
    min_across = (across.min() + across.max() - side) / 2
    min_along = (along.min() + along.max() - side) / 2
    origin_x = min_across * cosine - min_along * sine
    origin_y = min_across * sine + min_along * cosine

    # Only the square's bounding box is copied. Reducing it first avoids aliasing.
    corners_x = origin_x + side * np.array([0, cosine, -sine, cosine - sine])
    corners_y = origin_y + side * np.array([0, sine, cosine, sine + cosine])
    left, top = max(0, math.floor(corners_x.min())), max(0, math.floor(corners_y.min()))
    region = pixels[top : math.ceil(corners_y.max()), left : math.ceil(corners_x.max())]
    reduction = math.ceil(side / max_size)
    size = max(1, round(side / reduction))
    step = side / size / reduction
    x_coefficients = (step * cosine, -step * sine, (origin_x - left) / reduction)
    y_coefficients = (step * sine, step * cosine, (origin_y - top) / reduction)
    crop = (
        Image.fromarray(region)
        .reduce(reduction)
        .transform(
            (size, size),
            Image.Transform.AFFINE,
            (*x_coefficients, *y_coefficients),
            Image.Resampling.BILINEAR,
            fillcolor=_estimate_table_colour(pixels, mask),
        )
    )
    return np.asarray(crop)


def _score_axes(mask: NDArray[np.bool_], degrees: NDArray[np.float64]) -> NDArray[np.float32]:
    """For each axis, the fraction of the mask whose reflection is in the mask, plus the elongation term."""
    rows, columns = np.nonzero(mask)
    centre_x, centre_y = float(columns.mean()), float(rows.mean())
    stride = math.ceil(len(rows) / _MAX_POINT_COUNT)
    x = columns[::stride].astype(np.float32) - centre_x
    y = rows[::stride].astype(np.float32) - centre_y
    variance = max(float((x**2 + y**2).mean()), 1.0)
    radians = np.radians(degrees, dtype=np.float32)[:, None]
    normal_x, normal_y = np.cos(radians), np.sin(radians)
    distances = x * normal_x + y * normal_y
    padded = np.pad(mask, 1)

    overlaps = []
    for offset in _AXIS_OFFSETS:
        shifts = 2 * (distances - offset * math.sqrt(variance))
        # The 1.5 is the padding, and rounding to the nearest pixel.
        mirrored_x = (x - shifts * normal_x + (centre_x + 1.5)).clip(0, padded.shape[1] - 1).astype(np.int32)
        mirrored_y = (y - shifts * normal_y + (centre_y + 1.5)).clip(0, padded.shape[0] - 1).astype(np.int32)
        overlaps.append(padded.take(mirrored_y * padded.shape[1] + mirrored_x).mean(1, np.float32))
    elongation = 1 - 2 * (distances**2).mean(1) / variance
    scores: NDArray[np.float32] = np.max(overlaps, 0) + _ELONGATION_WEIGHT * elongation
    return scores


def _estimate_table_colour(pixels: NDArray[np.uint8], mask: NDArray[np.bool_]) -> tuple[int, ...]:
    rows, columns = np.nonzero(mask if mask.all() else ~mask)
    stride = math.ceil(len(rows) / _MAX_POINT_COUNT)
    y = rows[::stride] * pixels.shape[0] // mask.shape[0]
    x = columns[::stride] * pixels.shape[1] // mask.shape[1]
    return tuple(int(level) for level in np.median(pixels[y, x], 0))
