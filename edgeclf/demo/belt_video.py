"""A scripted scene on a conveyor belt, with the time at which each object crosses the centre line."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edgeclf.demo.camera import Camera, Sensor, write_video
from edgeclf.demo.sprites import Surface, draw_table
from edgeclf_runtime.files import open_atomic
from edgeclf_runtime.images.decoding import Pixels

_TEXTURE_SIDE_PIXELS = 900
_BLUR_STEP_PIXELS = 1.5


@dataclass(frozen=True)
class _Load:
    sprite: Image.Image
    corner: NDArray[np.float64]
    """In the image, before the belt has moved."""
    crossing_travel_pixels: float


class BeltVideo:
    """`add` the objects, script the motion with `run`, then take `frames` or `write`.

    `direction_degrees` is clockwise from rightward. The belt's texture moves with the objects.
    """

    def __init__(
        self,
        surface: Surface = "plain",
        camera: Camera | None = None,
        *,
        direction_degrees: float = 0.0,
        exposure_seconds: float = 0.01,
        seed: int = 0,
    ) -> None:
        self.camera = camera or Camera()
        radians = math.radians(direction_degrees)
        self._direction = np.array([math.cos(radians), math.sin(radians)])
        self._exposure_seconds = exposure_seconds
        self._seed = seed
        self._texture = draw_table(surface, (_TEXTURE_SIDE_PIXELS,) * 2, np.random.default_rng(seed))
        self._loads: list[_Load] = []
        self._keyframe_seconds = [0.0]
        self._keyframe_travel_pixels = [0.0]
        #: How far before the line the next object's front edge lies. By default it is just out of view.
        self.next_front_pixels = float(np.abs(self._direction) @ self.camera.size) / 2

    def add(self, image: Image.Image, gap_pixels: float = 60, lateral_pixels: float = 0) -> Self:
        """Put `image` on the belt, `gap_pixels` behind the previous object."""
        sprite = image.convert("RGBA")
        rows, columns = np.nonzero(np.asarray(sprite)[..., 3] > 127)
        normal = self._direction[::-1] * (-1, 1)
        along, across = np.stack([self._direction, normal]) @ np.stack([columns, rows])
        front_pixels = self.next_front_pixels + gap_pixels
        corner = np.array(self.camera.size) / 2 - (front_pixels + along.max()) * self._direction
        corner += (lateral_pixels - (across.min() + across.max()) / 2) * normal
        self._loads.append(_Load(sprite, corner, front_pixels + np.ptp(along) / 2))
        self.next_front_pixels = front_pixels + np.ptp(along)
        return self

    def run(self, pixels_per_second: float, seconds: float) -> Self:
        """A speed of 0 stops the belt, and a negative one reverses it."""
        self._keyframe_seconds.append(self._keyframe_seconds[-1] + seconds)
        self._keyframe_travel_pixels.append(self._keyframe_travel_pixels[-1] + pixels_per_second * seconds)
        return self

    def run_to_line(self, pixels_per_second: float, index: int) -> Self:
        """Run until the centre of the object at `index` is on the line."""
        distance = self._loads[index].crossing_travel_pixels - self._keyframe_travel_pixels[-1]
        return self.run(pixels_per_second, distance / pixels_per_second)

    def run_until_empty(self, pixels_per_second: float) -> Self:
        distance = self.next_front_pixels + 0.6 * max(self.camera.size) - self._keyframe_travel_pixels[-1]
        return self.run(pixels_per_second, distance / pixels_per_second)

    def list_crossing_seconds(self) -> list[float]:
        """When the centre of each object first reaches the line, to a millisecond."""
        seconds = np.arange(0, self._keyframe_seconds[-1], 0.001)
        travel = np.interp(seconds, self._keyframe_seconds, self._keyframe_travel_pixels)
        return [float(seconds[(travel >= load.crossing_travel_pixels).argmax()]) for load in self._loads]

    def frames(self) -> Iterator[tuple[float, Pixels]]:
        sensor = Sensor(self.camera, self._texture, np.random.default_rng(self._seed))
        for index in range(round(self._keyframe_seconds[-1] * self.camera.fps)):
            seconds = index / self.camera.fps
            shutter_seconds = seconds + np.array([-0.5, 0.5]) * self._exposure_seconds
            start, end = np.interp(shutter_seconds, self._keyframe_seconds, self._keyframe_travel_pixels)
            yield seconds, sensor.capture(self._draw_blurred_scene(start, end), seconds)

    def write(self, path: Path) -> None:
        with open_atomic(path) as file:
            write_video(file, (pixels for _, pixels in self.frames()), self.camera)

    def _draw_blurred_scene(self, start_travel_pixels: float, end_travel_pixels: float) -> Pixels:
        blur_pixels = end_travel_pixels - start_travel_pixels
        margin = math.ceil(abs(blur_pixels) / 2)
        scene = self._draw_scene((start_travel_pixels + end_travel_pixels) / 2, margin)
        step_count = max(1, round(abs(blur_pixels) / _BLUR_STEP_PIXELS))
        width, height = self.camera.size
        total = np.zeros((height, width, 3), np.uint16)
        for fraction in (np.arange(step_count) + 0.5) / step_count - 0.5:
            left, top = np.rint(margin + fraction * blur_pixels * self._direction).astype(int)
            total += scene[top : top + height, left : left + width]
        return (total // step_count).astype(np.uint8)

    def _draw_scene(self, travel_pixels: float, margin: int) -> Pixels:
        offset = np.rint(travel_pixels * self._direction) + margin
        size = np.array(self.camera.size) + 2 * margin
        # The texture repeats by reflection, so that it has no seam.
        columns, rows = (
            np.abs(
                (np.arange(length) - int(shift)) % (2 * _TEXTURE_SIDE_PIXELS - 2) - _TEXTURE_SIDE_PIXELS + 1
            )
            for length, shift in zip(size, offset, strict=True)
        )
        scene = Image.fromarray(np.asarray(self._texture)[rows].take(columns, axis=1))
        for load in self._loads:
            corner = np.rint(load.corner) + offset
            if (corner < size).all() and (corner + load.sprite.size > 0).all():
                scene.paste(load.sprite, (int(corner[0]), int(corner[1])), load.sprite)
        return np.asarray(scene)
