"""A run's images, decoded when they are read. An export reads only a sample of the training images."""

import math
from typing import Any, cast

import numpy as np

from edgeclf.data.dataset import Dataset
from edgeclf.data.loading import LoadedData
from edgeclf_runtime.errors import PictureError
from edgeclf_runtime.images.decoding import Pixels
from edgeclf_runtime.images.preprocessing import Preprocessing
from edgeclf_runtime.parallel import map_ordered

_MAX_CACHE_BYTES = 32 << 20
_MIN_PARALLEL_VALUE_COUNT = 64 * 64 * 3  # Scheduling a smaller image costs more than decoding it.


class LazyPixels:
    """Stands for a uint8 [N, H, W, C] array that is indexed along its first axis only."""

    def __init__(self, dataset: Dataset, preprocessing: Preprocessing) -> None:
        self._dataset = dataset
        self._preprocessing = preprocessing
        self._cache: dict[int, Pixels] = {}
        self.shape = (len(dataset), *preprocessing.shape)

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, key: Any) -> Pixels:
        if isinstance(key, int | np.integer):
            return self._read_cached_image(int(key))
        indices = range(len(self))[key] if isinstance(key, slice) else np.asarray(key).tolist()
        is_small = math.prod(self.shape[1:]) < _MIN_PARALLEL_VALUE_COUNT
        pixels = np.empty((len(indices), *self.shape[1:]), np.uint8)
        for row, image in enumerate(map_ordered(self._decode_image, indices, 1 if is_small else None)):
            pixels[row] = image
        return pixels

    def _read_cached_image(self, index: int) -> Pixels:
        """Fine-tuning reads single images, each many times."""
        image = self._cache.get(index)
        if image is None:
            image = self._decode_image(index)
            if len(self._cache) * image.nbytes < _MAX_CACHE_BYTES:
                self._cache[index] = image
        return image

    def _decode_image(self, index: int) -> Pixels:
        try:
            return self._preprocessing.to_tensor(self._dataset.read_image(index))
        except PictureError as error:
            raise PictureError(f"{self._dataset.samples[index].name}: {error}") from error


def load_lazily(dataset: Dataset, hashes: list[str], preprocessing: Preprocessing) -> LoadedData:
    """`hashes` are the run's, so every image was readable when the run was made."""
    return LoadedData(dataset, cast(Pixels, LazyPixels(dataset, preprocessing)), hashes, preprocessing)
