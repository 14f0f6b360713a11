"""The belt set: the table set's garments, at the same angles and sizes, moved along generated belts."""

import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from bench.table_set import SURFACES, create_sprite, list_scenes
from edgeclf.demo.belt_video import BeltVideo
from edgeclf.demo.camera import Camera

CAMERA = Camera(fps=15)
# These lengths and that of `SURFACES` are coprime, so the scenes cover their combinations.
DIRECTIONS_DEGREES = (0, 180, 90, 0, 200, 180, 270)
OBJECTS_PER_SECOND = (2, 1.25, 2)
GAP_PIXELS = (30, 110)
EXPOSURE_SECONDS = 0.01


@dataclass(frozen=True)
class BeltScene:
    name: str
    video: BeltVideo
    photos: list[Path]


def generate_scenes(data_directory, name):
    """The scenes of the set `name`. Each starts with its belt running."""
    with zipfile.ZipFile(data_directory / "clothing-masks.zip") as masks:
        for seed, photos in list_scenes(data_directory, name):
            random = np.random.default_rng(seed)
            angles = random.uniform(0, 360, len(photos))
            surface = SURFACES[seed % len(SURFACES)]
            direction = DIRECTIONS_DEGREES[seed % len(DIRECTIONS_DEGREES)]
            rate = OBJECTS_PER_SECOND[seed % len(OBJECTS_PER_SECOND)]
            video = BeltVideo(
                surface, CAMERA, direction_degrees=direction, exposure_seconds=EXPOSURE_SECONDS, seed=seed
            )
            if seed % 2:  # The first garment is in view at the start.
                video.next_front_pixels = 0
            start_pixels = video.next_front_pixels
            for photo, angle in zip(photos, angles, strict=True):
                sprite = create_sprite(photo, masks.read(f"{photo.stem}.png"), angle)
                scale = random.uniform(0.6, 0.85) * CAMERA.size[1] / max(sprite.size)
                size = round(sprite.width * scale), round(sprite.height * scale)
                sprite = sprite.resize(size, Image.Resampling.BICUBIC)
                video.add(sprite, random.uniform(*GAP_PIXELS), random.uniform(-20, 20))
            video.run_until_empty(rate * (video.next_front_pixels - start_pixels) / len(photos))
            yield BeltScene(f"{seed}-{surface}-{direction}-{rate}", video, photos)
