"""What the watchers of a table and of a belt share: choosing and downscaling frames, and camera health."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np
from PIL import Image

from edgeclf_runtime.errors import PictureError
from edgeclf_runtime.kiosk.detection.events import CameraHealth, Event, ItemDetected, TableState
from edgeclf_runtime.kiosk.detection.freezing import FreezeDetector
from edgeclf_runtime.kiosk.detection.health import HealthMonitor, detect_faults
from edgeclf_runtime.kiosk.detection.morphology import FloatImage
from edgeclf_runtime.kiosk.detection.motion import FrameSample
from edgeclf_runtime.kiosk.detection.view import FULL_AREA, TableView
from edgeclf_runtime.kiosk.sources.frames import Frame

# A sample's longer side. It is the cheapest size to which a 720p JPEG decodes.
_SAMPLE_SIDE_PIXELS = 160
_MIN_SAMPLE_SIDE_PIXELS = 24
_TIMESTAMP_TOLERANCE_SECONDS = 1e-3
_HEALTH_CHECK_INTERVAL_SECONDS = 1.0


class Watcher(ABC):
    """Takes every frame, and chooses which to decode. Its only clock is their timestamps. Not thread-safe.

    `view` may be assigned at any time. For `--continuous`, `view.extract_image(frame)` is the image to
    classify; keep calling `process_frame` for `health`, and drop the events.
    """

    def __init__(self, view: TableView | None = None) -> None:
        self.view = view or TableView()
        self.state = TableState.EMPTY
        self._health_monitor = HealthMonitor()
        self._freeze_detector = FreezeDetector()
        self._connection_id = 0
        self._sample_seconds = -math.inf
        self._health_check_seconds = -math.inf

    @property
    def health(self) -> CameraHealth:
        health = self._health_monitor.health
        return replace(health, frozen=self._freeze_detector.is_frozen and not health.covered)

    def has_sampled(self, frame: Frame) -> bool:
        """Whether `state` reflects `frame`, which `process_frame` may have skipped."""
        return self._sample_seconds == frame.seconds

    def process_frame(self, frame: Frame, *, force: bool = False) -> list[Event]:
        """The events that `frame` causes, usually none. A damaged frame is skipped.

        A frame that is an item by itself is returned as one, cropped to `view.area`. A frame from a new
        connection resets the watcher first. `force` bypasses the sampling interval.
        """
        if frame.is_item:
            return [ItemDetected(frame.seconds, (self.view.extract_image(frame),), FULL_AREA)]
        if frame.connection_id != self._connection_id or frame.seconds < self._sample_seconds:
            self._connection_id = frame.connection_id
            self.reset()
        interval = self._get_sample_interval_seconds()
        if not force and frame.seconds - self._sample_seconds < interval - _TIMESTAMP_TOLERANCE_SECONDS:
            return []
        try:
            sample = FrameSample(frame, self._downscale_frame(frame))
        except PictureError:
            return []
        self._sample_seconds = frame.seconds
        return self._process_sample(sample)

    @abstractmethod
    def mark_empty(self) -> None:
        """Use the next frame as the background. The caller clears any displayed prediction."""

    def reset(self) -> None:
        """Call after missed frames. An object that is still in view causes no second item."""
        self._sample_seconds = -math.inf
        self._health_check_seconds = -math.inf

    @abstractmethod
    def _get_sample_interval_seconds(self) -> float: ...

    @abstractmethod
    def _process_sample(self, sample: FrameSample) -> list[Event]: ...

    def _check_health(
        self, sample: FrameSample, background: FloatImage, noise: float, is_still: bool
    ) -> None:
        seconds = sample.frame.seconds
        self._freeze_detector.add_sample(sample, is_still=is_still)
        if seconds - self._health_check_seconds >= _HEALTH_CHECK_INTERVAL_SECONDS:
            self._health_check_seconds = seconds
            self._health_monitor.record_faults(seconds, detect_faults(sample.image, background, noise))

    def _downscale_frame(self, frame: Frame) -> FloatImage:
        left, top, right, bottom = self.view.area
        area_width, area_height = frame.size[0] * (right - left), frame.size[1] * (bottom - top)
        scale = _SAMPLE_SIDE_PIXELS / max(area_width, area_height)
        size = (
            max(_MIN_SAMPLE_SIDE_PIXELS, round(area_width * scale)),
            max(_MIN_SAMPLE_SIDE_PIXELS, round(area_height * scale)),
        )
        pixels = frame.get_thumbnail(round(max(frame.size) * scale))
        height, width = pixels.shape[:2]
        if (width, height) != size or self.view.area != FULL_AREA:
            box = left * width, top * height, right * width, bottom * height
            pixels = np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.HAMMING, box))
        return np.ascontiguousarray(pixels.transpose(2, 0, 1), np.float32)
