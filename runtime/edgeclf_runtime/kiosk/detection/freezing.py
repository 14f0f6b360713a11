"""Detects a camera that repeats one frame."""

import numpy as np

from edgeclf_runtime.kiosk.detection.motion import FrameSample
from edgeclf_runtime.kiosk.sources.frames import DecodedFrame

_FREEZE_SECONDS = 4.0
# H.264 and H.265 repeat a static scene exactly until the next keyframe.
_DECODED_FREEZE_SECONDS = 20.0
# A shorter run of equal samples is a duplicated frame, as when a camera lowers its rate in dim light.
_MAX_DUPLICATE_SECONDS = 1.0
_MIN_NOISY_SAMPLE_COUNT = 5
_UNCLIPPED_LEVELS = (16, 235)
_MIN_UNCLIPPED_FRACTION = 0.01


class FreezeDetector:
    """Equal samples are a fault only after sensor noise, since a noise-free source repeats a static scene."""

    def __init__(self) -> None:
        self.is_frozen = False
        self._changed_sample: FrameSample | None = None
        self._repeat_seconds = 0.0
        self._noisy_sample_count = 0

    def add_sample(self, sample: FrameSample, *, is_still: bool) -> None:
        """`is_still` is whether nothing moves, so that any difference between samples is noise."""
        previous = self._changed_sample
        if previous is None or not np.array_equal(previous.image, sample.image):
            if self._repeat_seconds > _MAX_DUPLICATE_SECONDS:
                self._noisy_sample_count = 0
            elif is_still:
                self._noisy_sample_count += 1
            self._changed_sample = sample
            self._repeat_seconds = 0.0
            self.is_frozen = False
            return
        self._repeat_seconds = sample.frame.seconds - previous.frame.seconds
        timeout_seconds = (
            _DECODED_FREEZE_SECONDS if isinstance(sample.frame, DecodedFrame) else _FREEZE_SECONDS
        )
        if self._noisy_sample_count >= _MIN_NOISY_SAMPLE_COUNT and self._repeat_seconds >= timeout_seconds:
            self.is_frozen = not _is_clipped(sample)


def _is_clipped(sample: FrameSample) -> bool:
    """An overexposed white table or a black one has no noise."""
    low, high = _UNCLIPPED_LEVELS
    return bool(((sample.image > low) & (sample.image < high)).mean() < _MIN_UNCLIPPED_FRACTION)
