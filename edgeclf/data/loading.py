"""Decoding a data set once, to the tensors that a model takes."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from typing import Self

import numpy as np
from numpy.typing import NDArray

from edgeclf.data.dataset import Dataset
from edgeclf.data.pixel_cache import DecodedImages, load_cached_pixels
from edgeclf.data.problems import Problem, ProblemKind, log_problems
from edgeclf.progress import show_progress
from edgeclf_runtime import __version__
from edgeclf_runtime.errors import InputError, PictureError
from edgeclf_runtime.files import compute_content_hash
from edgeclf_runtime.images.decoding import Pixels
from edgeclf_runtime.images.preprocessing import Preprocessing
from edgeclf_runtime.parallel import map_ordered

log = logging.getLogger(__name__)

MAX_MEMORY_BYTES = 768 << 20
"""Decoded images beyond this size are memory-mapped from the cache."""
_IMAGES_PER_TASK = 16  # Scheduling one small image costs more than decoding it.


@dataclass(frozen=True, eq=False)
class LoadedData:
    dataset: Dataset
    pixels: Pixels = field(repr=False)
    """[N, H, W, C]. Read it by the batch, and never write to it: it may be a memory map."""
    hashes: list[str] = field(repr=False)
    preprocessing: Preprocessing | None = None
    """What produced `pixels`, if they were decoded. It is part of their cache key."""
    duplicate_set_by_hash: Mapping[str, int] = field(default_factory=dict, repr=False)
    """The result of the duplicate search in `assign_splits`, which `make_folds` reuses."""

    def select(self, indices: NDArray[np.integer] | list[int]) -> Self:
        """These images, in this order. Beyond `MAX_MEMORY_BYTES` they are memory-mapped."""
        rows = np.asarray(indices, np.int64)
        dataset = self.dataset.select(rows)
        hashes = [self.hashes[row] for row in rows.tolist()]
        if self.pixels is self.dataset.sources and isinstance(dataset.sources, np.ndarray):
            pixels = dataset.sources
        else:
            preprocessing = self.preprocessing or Preprocessing(*self.pixels.shape[1:])
            pixels = _collect_tensors(
                hashes, preprocessing, lambda: (self.pixels[row] for row in rows)
            ).pixels
        return replace(self, dataset=dataset, pixels=pixels, hashes=hashes)


def load_images(dataset: Dataset, preprocessing: Preprocessing) -> LoadedData:
    """Decode every image. Unreadable ones are logged, added to the problems and left out."""
    loaded = decode_dataset(dataset, preprocessing)
    problems = loaded.dataset.problems[len(dataset.problems) :]
    if problems:
        log.warning("Skipping unreadable images (%s):", f"{len(problems):,}")
        log_problems(problems)
    return loaded


def decode_dataset(dataset: Dataset, preprocessing: Preprocessing) -> LoadedData:
    """`load_images` for a caller that shows the problems itself."""
    hashes = compute_content_hashes(dataset)
    pixels, failures = decode_images(dataset, hashes, preprocessing)
    readable_hashes = [value for index, value in enumerate(hashes) if value and index not in failures]
    return LoadedData(exclude_unreadable(dataset, failures), pixels, readable_hashes, preprocessing)


def exclude_unreadable(dataset: Dataset, failures: Mapping[int, str]) -> Dataset:
    """`dataset` with a problem in place of each image whose index is in `failures`."""
    if not failures:
        return dataset
    problems = [
        Problem(ProblemKind.UNREADABLE, dataset.samples[index].name, message)
        for index, message in failures.items()
    ]
    if len(failures) == len(dataset):
        raise InputError(f"no image in {dataset.spec.source} can be read, starting with {problems[0]}")
    readable = [index for index in range(len(dataset)) if index not in failures]
    return replace(dataset.select(readable), problems=(*dataset.problems, *problems))


def apply_preprocessing(data: LoadedData, preprocessing: Preprocessing) -> LoadedData:
    """The same samples, decoded again if `preprocessing` differs from theirs."""
    if preprocessing == data.preprocessing:
        return data
    pixels, failures = decode_images(data.dataset, data.hashes, preprocessing)
    for index, message in failures.items():
        raise PictureError(f"{data.dataset.samples[index].name}: {message}")
    return replace(data, pixels=pixels, preprocessing=preprocessing)


def compute_content_hashes(dataset: Dataset) -> list[str | None]:
    """A hash of each file's bytes or raw pixels, or None where the file cannot be opened."""
    if isinstance(dataset.sources, np.ndarray):
        content = dataset.sources.reshape(-1).data
        image_bytes = math.prod(dataset.sources.shape[1:])
        offsets = range(0, len(content), image_bytes)
        return [compute_content_hash(content[offset : offset + image_bytes]) for offset in offsets]

    def hash_image(index: int) -> str:
        image = dataset.read_image(index)
        return compute_content_hash(image if isinstance(image, bytes) else image.tobytes())

    results = map_images("Reading", dataset, hash_image)
    return [result if isinstance(result, str) else None for result in results]


def decode_images(
    dataset: Dataset, hashes: Sequence[str | None], preprocessing: Preprocessing
) -> DecodedImages:
    if (
        isinstance(dataset.sources, np.ndarray)
        and dataset.sources.shape[1:] == preprocessing.shape
        and preprocessing.crop_ratio == 1
    ):
        return DecodedImages(dataset.sources, {})

    def decode_tensor(index: int) -> Pixels:
        image = dataset.read_image(index)
        if hashes[index] is None:
            raise PictureError("the file changed while it was being read")
        return preprocessing.to_tensor(image)

    return _collect_tensors(hashes, preprocessing, lambda: map_images("Decoding", dataset, decode_tensor))


def map_images[Result](
    title: str, dataset: Dataset, function: Callable[[int], Result]
) -> Iterator[Result | PictureError]:
    """Apply `function` to each image's index, with a progress bar. Yields in order."""

    def call_catching_errors(index: int) -> Result | PictureError:
        try:
            return function(index)
        except PictureError as error:
            return PictureError(str(error))  # Without the traceback, which holds the file's bytes.

    def process_batch(batch: range) -> list[Result | PictureError]:
        return list(map(call_catching_errors, batch))

    # A small image is decoded mostly in Python, so threads only contend for the GIL.
    worker_count = 1 if dataset.native_shape else None
    indices = range(len(dataset))
    batches = (indices[start : start + _IMAGES_PER_TASK] for start in indices[::_IMAGES_PER_TASK])
    with show_progress(f"{title} images", len(dataset)) as advance:
        for results in map_ordered(process_batch, batches, worker_count):
            advance(len(results))
            yield from results


def _collect_tensors(
    hashes: Sequence[str | None],
    preprocessing: Preprocessing,
    generate_tensors: Callable[[], Iterator[Pixels | PictureError]],
) -> DecodedImages:
    shape = preprocessing.shape
    if len(hashes) * math.prod(shape) > MAX_MEMORY_BYTES:
        decoders = [__version__, *map(version, ("pillow", "simplejpeg", "pillow-heif"))]
        key = compute_content_hash(repr((decoders, preprocessing, hashes)).encode())
        return load_cached_pixels(key, len(hashes), shape, generate_tensors)
    pixels = np.empty((len(hashes), *shape), np.uint8)
    failures: dict[int, str] = {}
    for index, result in enumerate(generate_tensors()):
        if isinstance(result, PictureError):
            failures[index] = str(result)
        else:
            pixels[index - len(failures)] = result
    return DecodedImages(pixels[: len(hashes) - len(failures)], failures)
