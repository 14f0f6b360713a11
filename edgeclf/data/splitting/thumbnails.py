"""The small images on which duplicates are searched. They depend on content only, not on the input size."""

import numpy as np

from edgeclf.data.dataset import Dataset
from edgeclf.data.loading import LoadedData, decode_images
from edgeclf.data.splitting.alignment import SIDE
from edgeclf_runtime.images.decoding import ImageInput, Pixels, open_image
from edgeclf_runtime.images.preprocessing import Preprocessing

MAX_ALIGNED_SMALL_IMAGES = 20_000
"""Aligning a small image costs about ten times as much as decoding it."""
_OVERSAMPLING = 4


class _ThumbnailPreprocessing(Preprocessing):
    def to_tensor(self, image: ImageInput) -> Pixels:
        # A JPEG decoded at an eighth has its size rounded up, which shifts it against a resized copy.
        oversampled = open_image(image, (_OVERSAMPLING * self.width, _OVERSAMPLING * self.height))
        return np.asarray(oversampled.reduce(_OVERSAMPLING).convert("RGB"))


THUMBNAIL_PREPROCESSING = _ThumbnailPreprocessing(SIDE, SIDE, 3)


def are_small_arrays(sources: object) -> bool:
    """Whether `sources` are raw pixels that are small enough to be their own thumbnails."""
    return isinstance(sources, np.ndarray) and _fits_thumbnail(sources.shape[1:])


def is_large_set_of_small_images(dataset: Dataset) -> bool:
    if len(dataset) <= MAX_ALIGNED_SMALL_IMAGES or are_small_arrays(dataset.sources):
        return False
    return dataset.native_shape is not None


def select_thumbnail_preprocessing(dataset: Dataset) -> Preprocessing:
    shape = dataset.native_shape
    return Preprocessing(*shape) if shape and _fits_thumbnail(shape) else THUMBNAIL_PREPROCESSING


def load_thumbnails(loaded: LoadedData) -> Pixels:
    preprocessing = select_thumbnail_preprocessing(loaded.dataset)
    if preprocessing == loaded.preprocessing:
        return loaded.pixels
    pixels, failures = decode_images(loaded.dataset, loaded.hashes, preprocessing)
    if not failures:
        return pixels
    # A file that was deleted after loading gets a blank thumbnail, which matches nothing.
    positions = [index - offset for offset, index in enumerate(failures)]
    return np.insert(pixels, positions, 0, axis=0)


def _fits_thumbnail(shape: tuple[int, ...]) -> bool:
    return all(2 <= side <= SIDE for side in shape[:2])
