"""Measures how far a belt has moved, from the masks of its objects. Vectors are (x, y) in pixels."""

import numpy as np
from numpy.typing import NDArray

from edgeclf_runtime.kiosk.detection.morphology import Mask, count_pixels, dilate

type Vector = NDArray[np.float64]

_MAX_NOISE_PIXELS = 12
_CHANGE_MARGIN_PIXELS = 3
# Costs in the search, where a mismatched pixel near a change has 1.
_UNCHANGED_COST = 0.15  # Low, so that a fixture does not outvote a moving object.
_ENTERING_COST = 0.2
_COST_PER_UNEXPECTED_PIXEL = 0.4
# A smaller shift is left to accumulate, since rounding would distort its direction.
_MIN_SHIFT_PIXELS = 2
_AXIS_MEMORY_PIXELS = 500
_MIN_AXIS_TRAVEL_PIXELS = 6


def shift_mask(mask: Mask, shift: Vector) -> Mask:
    x, y = np.rint(shift).astype(int)
    height, width = mask.shape
    shifted = np.zeros_like(mask)
    if abs(x) < width and abs(y) < height:
        source = mask[max(0, -y) : height - max(0, y), max(0, -x) : width - max(0, x)]
        shifted[max(0, y) : height - max(0, -y), max(0, x) : width - max(0, -x)] = source
    return shifted


class BeltOdometer:
    def __init__(self, foreground: Mask, seconds: float) -> None:
        #: In pixels a second.
        self.velocity: Vector = np.zeros(2)
        self._reference = foreground
        self._reference_seconds = seconds
        self._seconds = seconds
        # The sum of the shifts at twice their angles, in which opposite directions agree.
        self._doubled_travel = 0j
        self._padded_shape = tuple(length * 3 // 2 for length in foreground.shape)
        self._inside_spectrum = np.fft.rfft2(np.ones(foreground.shape, np.float32), self._padded_shape)

    @property
    def axis(self) -> Vector | None:
        """The unit vector of travel, with either sign. None until an object has moved."""
        if abs(self._doubled_travel) < _MIN_AXIS_TRAVEL_PIXELS:
            return None
        radians = np.angle(self._doubled_travel) / 2
        return np.array([np.cos(radians), np.sin(radians)])

    def restart_at(self, foreground: Mask, seconds: float) -> None:
        self._reference = foreground
        self._reference_seconds = seconds

    def predict_shift(self, seconds: float) -> Vector:
        return self.velocity * (seconds - self._seconds)

    def measure_shift(self, foreground: Mask, seconds: float) -> Vector:
        """The shift since the last nonzero one."""
        shift = np.zeros(2)
        is_measurable = self._reference.any() and foreground.any()
        if is_measurable and count_pixels(foreground ^ self._reference) > _MAX_NOISE_PIXELS:
            shift = self._search_shift(foreground, self.predict_shift(seconds))
        distance = float(np.hypot(*shift))
        # A large shift cannot have accumulated: the belt has just started.
        start_seconds = self._seconds if distance > 2 * _MIN_SHIFT_PIXELS else self._reference_seconds
        self._seconds = seconds
        if is_measurable and seconds > start_seconds:
            self.velocity = shift / (seconds - start_seconds)
            if distance < _MIN_SHIFT_PIXELS:
                return np.zeros(2)
            self._doubled_travel *= np.exp(-distance / _AXIS_MEMORY_PIXELS)
            self._doubled_travel += complex(*shift) ** 2 / distance
        self.restart_at(foreground, seconds)
        return shift

    def _search_shift(self, foreground: Mask, expected_shift: Vector) -> Vector:
        """The shift of the reference with the fewest mismatched pixels, for all shifts at once."""
        shape = self._padded_shape
        changed = dilate(foreground ^ self._reference, _CHANGE_MARGIN_PIXELS)
        weights = np.where(changed, 1, _UNCHANGED_COST)
        planes = [np.where(foreground, -weights, weights), foreground * weights, self._reference]
        signed, covered, reference = np.fft.rfft2(np.array(planes, np.float32), shape)
        spectrum = signed * reference.conj() + (1 - _ENTERING_COST) * covered * self._inside_spectrum.conj()
        y, x = (np.arange(-(length // 2) + 1, length // 2) for length in foreground.shape)
        costs = np.fft.irfft2(spectrum, shape)[np.ix_(y, x)]
        costs += _COST_PER_UNEXPECTED_PIXEL * np.hypot(x - expected_shift[0], y[:, None] - expected_shift[1])
        row, column = np.unravel_index(costs.argmin(), costs.shape)
        return np.array([x[column], y[row]], float)
