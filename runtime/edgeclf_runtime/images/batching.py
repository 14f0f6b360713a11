"""Groups images into batches, and converts a batch to tensors."""

import time
from collections.abc import Iterable, Iterator, Sequence
from operator import length_hint

import numpy as np
from PIL import Image

from edgeclf_runtime.errors import PictureError
from edgeclf_runtime.images.decoding import ImageInput, Pixels
from edgeclf_runtime.images.preprocessing import Preprocessing

_MAX_BATCH_BYTES = 6 << 20
_MAX_FILL_SECONDS = 0.02
_MIN_BATCHES_PER_WORKER = 4
_PILLOW_BYTES_PER_PIXEL = 4


def iterate_batches(
    images: Iterable[ImageInput], max_size: int, worker_count: int
) -> Iterator[list[ImageInput]]:
    """Yield `images` in order, in lists of up to `max_size`.

    Batches stay small enough to occupy every worker, so those of an iterator grow from one image. A batch
    also ends at a size in bytes, and after a time, so that a camera's frames are not held back.
    """
    is_iterator = not isinstance(images, Sequence | np.ndarray)
    known_count = length_hint(images)
    min_batch_count = _MIN_BATCHES_PER_WORKER * worker_count
    read_count = 0
    iterator = iter(images)
    while True:
        size = min(max_size, max(read_count, known_count) // min_batch_count)
        batch = _read_batch(iterator, size, is_iterator)
        if not batch:
            return
        read_count += len(batch)
        yield batch


def _read_batch(images: Iterator[ImageInput], size: int, may_reuse_objects: bool) -> list[ImageInput]:
    """`may_reuse_objects`: the producer may overwrite or close an image when it is asked for the next."""
    batch: list[ImageInput] = []
    byte_count = 0
    deadline = time.perf_counter() + _MAX_FILL_SECONDS
    for image in images:
        if isinstance(image, np.ndarray):
            byte_count += image.nbytes
            batch.append(image.copy() if may_reuse_objects else image)
        elif isinstance(image, bytes | bytearray | memoryview):
            byte_count += len(image)
            batch.append(bytes(image))
        elif isinstance(image, Image.Image):
            byte_count += image.width * image.height * _PILLOW_BYTES_PER_PIXEL
            batch.append(image)
            if may_reuse_objects:  # A copy would decode it on this thread, and lose its metadata.
                break
        else:
            batch.append(image)
        if len(batch) >= size or byte_count >= _MAX_BATCH_BYTES or time.perf_counter() > deadline:
            break
    return batch


def convert_to_tensors(
    preprocessing: Preprocessing, images: Iterable[ImageInput]
) -> list[Pixels | PictureError]:
    """Return each image's tensor, or its error."""
    tensors: list[Pixels | PictureError] = []
    for image in images:
        try:
            tensors.append(preprocessing.to_tensor(image))
        except PictureError as error:
            tensors.append(error)
    return tensors
