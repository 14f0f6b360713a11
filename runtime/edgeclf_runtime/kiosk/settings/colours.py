"""Bin colours that differ visibly from each other and from the screen's own."""

from collections.abc import Iterable, Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray
from PIL import ImageColor

from edgeclf_runtime.errors import InputError

NOT_SURE_COLOUR = "#ffd23f"
MIN_DISTANCE = 0.05
"""In Oklab, where 0.02 is just noticeable."""

_PALETTE = (
    *("#1d6fd1", "#e8710a", "#13864b", "#b83a8f", "#52c4e8", "#c93030"),
    *("#7450d1", "#9bcf3a", "#8a5a2b", "#f59ac2", "#0b7f86", "#d9dde3"),
)
_MIN_PALETTE_DISTANCE = 0.08
_MIN_NOT_SURE_DISTANCE = 0.15
_MIN_LIGHTNESS = 0.45  # A darker colour resembles the idle and fault panels.
_CHANNEL_LEVELS = range(0, 256, 15)
_LMS_FROM_RGB = np.array(
    [[0.412221, 0.536333, 0.051446], [0.211903, 0.680700, 0.107397], [0.088302, 0.281719, 0.629979]]
)
_OKLAB_FROM_LMS = np.array(
    [[0.210454, 0.793618, -0.004072], [1.977998, -2.428592, 0.450594], [0.025904, 0.782772, -0.808676]]
)
_LUMINANCE_WEIGHTS = np.array([0.2126, 0.7152, 0.0722])
_EQUAL_CONTRAST_LUMINANCE = 0.179  # Black and white both have a WCAG contrast of 4.58 here.


def parse_colour(text: str, bin_name: str) -> str:
    try:
        return "#" + bytes(ImageColor.getrgb(text.strip())[:3]).hex()
    except ValueError:
        raise InputError(
            f'the bin "{bin_name}" needs a colour like "blue" or "#1d6fd1", not "{text}"'
        ) from None


def _convert_to_linear_rgb(colours: Iterable[str]) -> NDArray[np.float64]:
    content = bytes.fromhex("".join(colour[1:] for colour in colours))
    rgb = np.frombuffer(content, np.uint8).reshape(-1, 3) / 255
    return np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)


def _convert_to_oklab(colours: Iterable[str]) -> NDArray[np.float64]:
    lms = np.cbrt(_convert_to_linear_rgb(colours) @ _LMS_FROM_RGB.T)
    points: NDArray[np.float64] = lms @ _OKLAB_FROM_LMS.T
    return points


def _compute_distances(points: NDArray[np.float64], colour: str) -> NDArray[np.float64]:
    distances: NDArray[np.float64] = np.linalg.norm(points - _convert_to_oklab([colour]), axis=1)
    return distances


def find_similar_colour(colour: str, others: Sequence[str]) -> str | None:
    """The first of `NOT_SURE_COLOUR` and `others` that is within `MIN_DISTANCE` of `colour`."""
    candidates = [NOT_SURE_COLOUR, *others]
    indices = np.flatnonzero(_compute_distances(_convert_to_oklab(candidates), colour) < MIN_DISTANCE)
    return candidates[indices[0]] if len(indices) else None


def select_text_colour(background: str) -> str:
    [luminance] = _convert_to_linear_rgb([background]) @ _LUMINANCE_WEIGHTS
    return "#000000" if luminance > _EQUAL_CONTRAST_LUMINANCE else "#ffffff"


def generate_colours(count: int, used_colours: Iterable[str]) -> list[str]:
    """Unused palette colours in order, then each time the colour farthest from all those in use."""
    if count == 0:
        return []
    candidates = [*_PALETTE, *("#" + bytes(rgb).hex() for rgb in product(_CHANNEL_LEVELS, repeat=3))]
    points = _convert_to_oklab(candidates)
    distances = _compute_distances(points, NOT_SURE_COLOUR)
    is_excluded = (distances < _MIN_NOT_SURE_DISTANCE) | (points[:, 0] < _MIN_LIGHTNESS)
    is_excluded[: len(_PALETTE)] = False
    distances[is_excluded] = -1
    for colour in used_colours:
        distances = np.minimum(distances, _compute_distances(points, colour))
    colours = []
    for _ in range(count):
        free_indices = np.flatnonzero(distances[: len(_PALETTE)] >= _MIN_PALETTE_DISTANCE)
        colours.append(candidates[free_indices[0] if len(free_indices) else distances.argmax()])
        distances = np.minimum(distances, _compute_distances(points, colours[-1]))
    return colours
