"""The resampling filters."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edgeclf_runtime.images.resizing import Box, Interpolation, Size

type _Bytes = NDArray[np.uint8]

_WEIGHT_BITS = 7  # The most for which a weighted difference of two bytes fits int16.
_MAX_TWO_TAP_RATIO = 2  # Beyond it, two taps skip pixels, and the aliasing changes predictions.


class _Taps(NamedTuple):
    """For each output position, its two source indices and the fixed-point weight of the second."""

    first: NDArray[np.intp]
    second: NDArray[np.intp]
    weights: NDArray[np.int16]


def resample_image(image: Image.Image, size: Size, box: Box, interpolation: Interpolation) -> Image.Image:
    """Resize the region `box` of an image in mode L, RGB, RGBX or CMYK."""
    if interpolation != "fast-bilinear":
        return image.resize(size, Image.Resampling[interpolation.upper()], box, reducing_gap=3)
    pixels, reduced_box = _reduce_region(image, size, box)
    return Image.frombytes(image.mode, size, _interpolate_pixels(pixels, size, reduced_box))


def resample_fast_bilinear(pixels: _Bytes, size: Size, extent: tuple[float, float]) -> _Bytes:
    """`resample_image` from the origin to `extent`, for [height, width, 1 or 3] arrays."""
    box = 0.0, 0.0, *extent
    if _choose_box_factors(size, box) != (1, 1):
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        pixels, box = _reduce_region(image, size, box)
    return _interpolate_pixels(pixels, size, box)


def _choose_box_factors(size: Size, box: Box) -> tuple[int, int]:
    left, top, right, bottom = box
    return _choose_box_factor((right - left) / size[0]), _choose_box_factor((bottom - top) / size[1])


def _choose_box_factor(ratio: float) -> int:
    return int(ratio) if ratio > _MAX_TWO_TAP_RATIO else 1


def _reduce_region(image: Image.Image, size: Size, box: Box) -> tuple[_Bytes, Box]:
    """Apply a box filter to the pixels that `box` touches. Returns them, and `box` in their coordinates."""
    left, top, right, bottom = box
    x_factor, y_factor = _choose_box_factors(size, box)
    x, y = math.floor(left), math.floor(top)
    reduced = image.reduce((x_factor, y_factor), (x, y, math.ceil(right), math.ceil(bottom)))
    reduced_box = (left - x) / x_factor, (top - y) / y_factor, (right - x) / x_factor, (bottom - y) / y_factor
    return np.atleast_3d(np.asarray(reduced)), reduced_box


def _interpolate_pixels(pixels: _Bytes, size: Size, box: Box) -> _Bytes:
    """Blend the two nearest pixels on each axis, in integers, so that every processor gives the same bytes.

    Pillow's bilinear filter has no SIMD, and takes about twice as long.
    """
    left, top, right, bottom = box
    width, height = size
    source_height, source_width, channel_count = pixels.shape
    rows = pixels.reshape(source_height, -1)  # NumPy gathers single bytes faster than groups of three.
    if (left, right) != (0, width):
        first, second, weights = _compute_taps(left, right, source_width, width, channel_count)
        rows = _blend_in_place(rows.take(first, axis=1), rows.take(second, axis=1), weights)
    if (top, bottom) != (0, height):
        first, second, weights = _compute_taps(top, bottom, source_height, height, 1)
        rows = _blend_in_place(rows.take(first, axis=0), rows.take(second, axis=0), weights[:, None])
    return rows.reshape(height, width, channel_count)


@lru_cache(maxsize=64)
def _compute_taps(start: float, end: float, source_count: int, output_count: int, stride: int) -> _Taps:
    """Sample `start` to `end` at the centres of `output_count` pixels, each of `stride` elements."""
    centres = start + (np.arange(output_count) + 0.5) * ((end - start) / output_count)
    positions = (centres - 0.5).clip(0, source_count - 1)
    first = positions.astype(np.intp)
    second = np.minimum(first + 1, source_count - 1)
    weights = np.rint((positions - first) * (1 << _WEIGHT_BITS)).astype(np.int16)
    offsets = np.arange(stride)
    return _Taps(
        np.add.outer(first * stride, offsets).ravel(),
        np.add.outer(second * stride, offsets).ravel(),
        weights.repeat(stride),
    )


def _blend_in_place(first: _Bytes, second: _Bytes, weights: NDArray[np.int16]) -> _Bytes:
    """Overwrite `first` with its rounded weighted mean with `second`, and return it."""
    steps = np.subtract(second, first, dtype=np.int16)
    steps *= weights
    steps += 1 << (_WEIGHT_BITS - 1)
    steps >>= _WEIGHT_BITS
    first += steps.astype(np.uint8)  # Negative steps wrap around, and so subtract.
    return first
