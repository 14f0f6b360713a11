"""Image to tensor: the one rule for training, export, evaluation, `predict` and the kiosk."""

from dataclasses import dataclass

import numpy as np

from edgeclf_runtime.errors import InputError
from edgeclf_runtime.images.decoding import ImageInput, Pixels, read_resized_pixels
from edgeclf_runtime.images.resizing import INTERPOLATIONS, RESIZE_MODES, Interpolation, ResizeMode

MAX_SIDE = 2048
MIN_CROP_RATIO = 0.1
# ITU-R 601, as in Pillow; exact in float32.
_LUMA_WEIGHTS = np.array([19595, 38470, 7471], np.float32) / 65536


@dataclass(frozen=True)
class Preprocessing:
    """A model's input size and resize mode. Normalisation is in the graph.

    `resize` is "squash", "crop" or "pad". `crop_ratio` is the fraction of the shorter side that a crop keeps.
    """

    height: int
    width: int
    channels: int
    resize: ResizeMode = "squash"
    crop_ratio: float = 1.0
    interpolation: Interpolation = "bilinear"

    def __post_init__(self) -> None:
        if not (0 < self.height <= MAX_SIDE and 0 < self.width <= MAX_SIDE):
            raise InputError(
                f"an input must be 1 to {MAX_SIDE} pixels a side, not {self.width}x{self.height}"
            )
        if self.channels not in (1, 3):
            raise InputError(f"an input must have 1 or 3 channels, not {self.channels}")
        if self.resize not in RESIZE_MODES:
            raise InputError(f'unknown resize mode "{self.resize}": use {", ".join(RESIZE_MODES)}')
        if self.interpolation not in INTERPOLATIONS:
            raise InputError(f'unknown interpolation "{self.interpolation}": use {", ".join(INTERPOLATIONS)}')
        if not MIN_CROP_RATIO <= self.crop_ratio <= 1:
            raise InputError(f"a crop ratio must be from {MIN_CROP_RATIO} to 1, not {self.crop_ratio}")
        if self.crop_ratio != 1 and self.resize != "crop":
            raise InputError(f'a crop ratio needs the resize mode "crop", not "{self.resize}"')

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    def describe_resize(self) -> str:
        if self.resize == "crop":
            return f"a centre crop of {100 * self.crop_ratio:.4g}% of the shorter side"
        return "the whole image padded with black" if self.resize == "pad" else "the whole image squashed"

    def to_tensor(self, image: ImageInput) -> Pixels:
        """The image as uint8 [height, width, channels]."""
        height, width, channels = shape = self.shape
        if (
            isinstance(image, np.ndarray)
            and image.dtype == np.uint8
            and self.crop_ratio == 1
            and image.shape in ((height, width), (height, width, 1), (height, width, 3))
        ):
            if image.shape == shape:
                return image
            pixels = image
        else:
            pixels = read_resized_pixels(
                image, (width, height), self.resize, self.crop_ratio, self.interpolation
            )
        pixels = pixels.reshape(height, width, -1)
        if pixels.shape[2] == channels:
            return pixels
        if channels == 3:
            return pixels.repeat(3, axis=2)
        grey: Pixels = (pixels.reshape(-1, 3).dot(_LUMA_WEIGHTS) + 0.5).astype(np.uint8)
        return grey.reshape(height, width, 1)
