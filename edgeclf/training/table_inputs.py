"""Reads the files that `--masks` and `--negatives` name."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from edgeclf.data.dataset import Dataset
from edgeclf.data.readers.archives import Archive
from edgeclf.runs.metadata import TrainedRunMetadata
from edgeclf_runtime.errors import InputError, PictureError
from edgeclf_runtime.images.decoding import open_image, read_image_file
from edgeclf_runtime.images.discovery import find_images, is_image_name
from edgeclf_runtime.images.preprocessing import Preprocessing

log = logging.getLogger(__name__)

MAX_NEGATIVE_COUNT = 5000
_MASK_SIZE = 128

type ImageFiles = dict[PurePosixPath, Callable[[], bytes]]


@dataclass(frozen=True)
class Masks:
    """`indices` maps a dataset's image index to a row of the other two tensors. Row 0 is the empty mask."""

    indices: Tensor
    pixels: Tensor
    aspect_ratios: Tensor

    def select_images(self, image_indices: Tensor, device_name: str) -> Masks:
        """The masks of a subset of the dataset, on the device `device_name`."""
        indices = self.indices[image_indices].to(device_name)
        return Masks(indices, self.pixels.to(device_name), self.aspect_ratios.to(device_name))

    def select_batch(self, image_indices: Tensor) -> tuple[Tensor, Tensor]:
        """The masks and the aspect ratios of these images."""
        rows = self.indices[image_indices]
        return self.pixels[rows], self.aspect_ratios[rows]


@dataclass(frozen=True)
class TableInputs:
    masks: Masks | None = None
    negatives: Tensor = field(default_factory=lambda: torch.empty(0))
    """uint8 [N, H, W, C]."""


def load_table_inputs(metadata: TrainedRunMetadata, dataset: Dataset) -> TableInputs:
    """Load the masks and the negatives that `metadata` names."""
    image_names = [sample.name for sample in dataset.samples]
    return TableInputs(
        load_masks(Path(metadata.masks) if metadata.masks else None, image_names),
        load_negatives(Path(metadata.negatives) if metadata.negatives else None, metadata.preprocessing),
    )


def load_masks(location: Path | None, image_names: Sequence[str]) -> Masks:
    """Load each image's mask from the directory or zip `location`. A mask is white on the object.

    The mask of `train/hat/1.jpg` is `train/hat/1.png`, `hat/1.png` or `1.png`, in any image format.
    """
    indices = torch.zeros(len(image_names), dtype=torch.int64)
    pixels = [np.zeros((_MASK_SIZE, _MASK_SIZE), np.uint8)]
    aspect_ratios = [1.0]
    if location is not None:
        files = _list_image_files(location, "--masks")
        for image_index, path in _match_masks(location, files, image_names).items():
            with _name_file_in_errors(location, path):
                mask = open_image(files[path]()).convert("L")
            # Masks are stored with 1 or with 255 on the object.
            levels = np.asarray(mask)
            binary_mask = Image.fromarray(levels > levels.max() // 2).convert("L")
            indices[image_index] = len(pixels)
            pixels.append(np.asarray(binary_mask.resize((_MASK_SIZE, _MASK_SIZE), Image.Resampling.BOX)))
            aspect_ratios.append(mask.width / mask.height)
        log.info("%d of %d images have a mask.", len(pixels) - 1, len(image_names))
    return Masks(indices, torch.from_numpy(np.stack(pixels)), torch.tensor(aspect_ratios))


def load_negatives(location: Path | None, preprocessing: Preprocessing) -> Tensor:
    """The images in the directory or zip `location`, as uint8 [N, H, W, C]."""
    files = {} if location is None else _list_image_files(location, "--negatives")
    if len(files) > MAX_NEGATIVE_COUNT:
        raise InputError(f"--negatives {location} has over {MAX_NEGATIVE_COUNT:,} images: remove some")
    pixels = np.empty((len(files), *preprocessing.shape), np.uint8)
    for index, (path, read_file) in enumerate(files.items()):
        with _name_file_in_errors(location, path):
            pixels[index] = preprocessing.to_tensor(read_file())
    return torch.from_numpy(pixels)


def _list_image_files(location: Path, option: str) -> ImageFiles:
    files: ImageFiles
    if location.is_dir():
        files = {
            PurePosixPath(path.relative_to(location).as_posix()): partial(read_image_file, path)
            for path in find_images(location)
        }
    elif location.is_file():
        files = {
            PurePosixPath(*parts): member.read
            for parts, member in Archive(location).list_members().items()
            if is_image_name(member.name)
        }
    else:
        raise InputError(f"{option} {location} does not exist: give a directory or a zip of images")
    if not files:
        raise InputError(f"{option} {location} contains no image: give a directory or a zip of images")
    return files


def _match_masks(location: Path, files: ImageFiles, image_names: Sequence[str]) -> dict[int, PurePosixPath]:
    """By image index, the mask whose path shares the most trailing components with the image's name."""
    masks_by_suffix = defaultdict(list)
    for path in files:
        for suffix in _list_path_suffixes(path):
            masks_by_suffix[suffix].append(path)
    images_by_suffix = defaultdict(list)
    for index, name in enumerate(image_names):
        for suffix in _list_path_suffixes(PurePosixPath(name)):
            images_by_suffix[suffix].append(index)

    matches: dict[int, PurePosixPath] = {}
    matched_masks = set()
    for suffix in sorted(masks_by_suffix.keys() & images_by_suffix.keys(), key=lambda key: (-len(key), key)):
        paths = [path for path in masks_by_suffix[suffix] if path not in matched_masks]
        indices = [index for index in images_by_suffix[suffix] if index not in matches]
        if not paths or not indices:
            continue
        if len(paths) > 1 or len(indices) > 1:
            raise InputError(
                f'--masks {location}: the name "{"/".join(suffix)}" matches {len(paths)} masks and '
                f"{len(indices)} images: put the masks in the same subdirectories as the images"
            )
        matches[indices[0]] = paths[0]
        matched_masks.add(paths[0])
    if not matches:
        raise InputError(
            f"--masks {location}: no mask has the name of an image: the mask of photo.jpg is photo.png"
        )
    return dict(sorted(matches.items()))


def _list_path_suffixes(path: PurePosixPath) -> list[tuple[str, ...]]:
    parts = (*path.parent.parts, path.stem)
    return [parts[start:] for start in range(len(parts))]


@contextmanager
def _name_file_in_errors(location: Path | None, path: PurePosixPath) -> Iterator[None]:
    try:
        yield
    except PictureError as error:
        raise InputError(f"{location}/{path}: {error}: replace or remove the file") from error
