"""Filters and connected components for the watcher's downscaled images."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

#: Levels from 0 to 255, as [3, height, width] for an image or [height, width] for one plane.
type FloatImage = NDArray[np.floating[Any]]
type Mask = NDArray[np.bool_]


class Box(NamedTuple):
    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def from_mask(cls, mask: Mask) -> Box:
        rows = np.flatnonzero(mask.any(axis=1))
        columns = np.flatnonzero(mask.any(axis=0))
        return cls(int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1)

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    @property
    def longer_side(self) -> int:
        return max(self.bottom - self.top, self.right - self.left)


def count_pixels(mask: Mask) -> int:
    return int(np.count_nonzero(mask))


def merge_masks(shape: tuple[int, ...], masks: Iterable[Mask]) -> Mask:
    union: Mask = np.logical_or.reduce([np.zeros(shape, bool), *masks])
    return union


def compute_brightness(image: FloatImage) -> FloatImage:
    mean: FloatImage = (image[0] + image[1] + image[2]) / 3
    return mean


def _filter_square[Array: NDArray[Any]](values: Array, radius: int, combine: Callable[..., Any]) -> Array:
    """Combine each square neighbourhood, in steps that double."""
    for _ in range(2):
        covered_radius = 0
        while covered_radius < radius:
            step = min(covered_radius + 1, radius - covered_radius)
            filtered = values.copy(order="K")
            combine(filtered[..., step:, :], values[..., :-step, :], out=filtered[..., step:, :])
            combine(filtered[..., :-step, :], values[..., step:, :], out=filtered[..., :-step, :])
            values = filtered
            covered_radius += step
        values = values.swapaxes(-1, -2)
    return values


def dilate[Array: NDArray[Any]](values: Array, radius: int) -> Array:
    return _filter_square(values, radius, np.maximum)


def erode[Array: NDArray[Any]](values: Array, radius: int) -> Array:
    return _filter_square(values, radius, np.minimum)


def open_mask(mask: Mask, radius: int = 1) -> Mask:
    """Morphological opening: keeps the parts that are thicker than twice `radius`."""
    return dilate(erode(mask, radius), radius)


def compute_local_range(values: FloatImage, radius: int) -> FloatImage:
    return dilate(values, radius) - erode(values, radius)


def box_blur(values: FloatImage, *steps: int) -> FloatImage:
    """Average with the neighbours at each distance in turn: (1,) is a 3x3 mean and (1, 3) a 9x9 one."""
    for _ in range(2):
        for step in steps or (1,):
            total = values.copy(order="K")
            total[..., step:, :] += values[..., :-step, :]
            total[..., :step, :] += values[..., :step, :]
            total[..., :-step, :] += values[..., step:, :]
            total[..., -step:, :] += values[..., -step:, :]
            total /= 3
            values = total
        values = values.swapaxes(-1, -2)
    return values


def create_border_mask(shape: tuple[int, ...], width: int) -> Mask:
    mask = np.ones(shape[-2:], bool)
    mask[width:-width, width:-width] = False
    return mask


def fill_holes(mask: Mask) -> Mask:
    """Adds every pixel that has `mask` to its left, right, top and bottom."""
    accumulate = np.logical_or.accumulate
    vertical: Mask = accumulate(mask, 0) & accumulate(mask[::-1], 0)[::-1]
    horizontal: Mask = accumulate(mask, 1) & accumulate(mask[:, ::-1], 1)[:, ::-1]
    return vertical & horizontal


def find_components(mask: Mask, min_pixels: float = 1) -> list[Mask]:
    """The 8-connected components of at least `min_pixels` pixels."""
    height, width = mask.shape
    padded = np.zeros((height, width + 2), bool)
    padded[:, 1:-1] = mask
    flat = padded.ravel()
    starts, ends = (np.flatnonzero(flat[1:] != flat[:-1]) + 1).reshape(-1, 2).T
    # For each run of pixels, the runs in the row above that touch it.
    first_neighbours = np.searchsorted(ends, starts - (width + 2)).tolist()
    last_neighbours = np.searchsorted(starts, ends - (width + 2), side="right").tolist()
    parents = list(range(len(starts)))

    def find_root(run: int) -> int:
        while parents[run] != run:
            parents[run] = parents[parents[run]]
            run = parents[run]
        return run

    for run, (first, last) in enumerate(zip(first_neighbours, last_neighbours, strict=True)):
        for neighbour in range(first, last):
            parents[find_root(neighbour)] = find_root(run)
    labels = np.full(mask.shape, -1)
    labels[mask] = np.repeat(np.array([find_root(run) for run in range(len(parents))], int), ends - starts)
    return [labels == label for label in np.flatnonzero(np.bincount(labels[mask]) >= max(min_pixels, 1))]
