"""The generated image on which `bench` and a training budget time a model."""

import io

import numpy as np
from PIL import Image

from edgeclf.data.dataset import MAX_NATIVE_SIDE
from edgeclf_runtime.images.preprocessing import Preprocessing

_CAMERA_SIZE = (640, 480)


def select_frame_size(preprocessing: Preprocessing, is_photo_data: bool = False) -> tuple[int, int]:
    """A camera's width and height, or the model's own if it takes small images."""
    size = preprocessing.width, preprocessing.height
    return _CAMERA_SIZE if is_photo_data or max(size) > MAX_NATIVE_SIDE else size


def generate_jpeg(size: tuple[int, int]) -> bytes:
    """A smooth image with noise. Decoding time depends on file size, which is near a webcam frame's."""
    generator = np.random.default_rng(0)
    background = Image.fromarray(generator.integers(0, 256, (12, 16, 3), np.uint8)).resize(
        size, Image.Resampling.BICUBIC
    )
    noisy = np.asarray(background) + generator.normal(0, 4, (size[1], size[0], 1))
    encoded = io.BytesIO()
    Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(encoded, "jpeg", quality=85)
    return encoded.getvalue()
