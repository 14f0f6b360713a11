"""One pass over a data set's images, which reads and decodes each once for its hash, size and thumbnail."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edgeclf.data.dataset import Dataset, get_image_size
from edgeclf.data.loading import LoadedData, decode_dataset, exclude_unreadable, map_images
from edgeclf.data.splitting.thumbnails import are_small_arrays, select_thumbnail_preprocessing
from edgeclf_runtime.errors import PictureError
from edgeclf_runtime.files import compute_content_hash
from edgeclf_runtime.images.decoding import Pixels, open_image
from edgeclf_runtime.images.preprocessing import Preprocessing


class ScannedData(NamedTuple):
    loaded: LoadedData
    """The readable images, with their thumbnails as its pixels."""
    sizes: NDArray[np.int64]
    """[N, 2]: the width and height of each, as stored."""


def scan_images(dataset: Dataset, *, is_halved: bool) -> ScannedData:
    """`is_halved` gives thumbnails at the size of their sketches. It is for small images in files."""
    preprocessing = select_thumbnail_preprocessing(dataset)
    height, width, channels = preprocessing.shape
    if are_small_arrays(dataset.sources):
        loaded = decode_dataset(dataset, preprocessing)
        return ScannedData(loaded, np.tile([width, height], (len(dataset), 1)))

    def scan_image(index: int) -> tuple[str, tuple[int, int], Pixels]:
        image = dataset.read_image(index)
        content_hash = compute_content_hash(image if isinstance(image, bytes) else image.tobytes())
        if is_halved:
            return content_hash, *_decode_halved(image, preprocessing)
        thumbnail = preprocessing.to_tensor(image)
        return content_hash, get_image_size(image), thumbnail

    divisor = 2 if is_halved else 1
    thumbnails = np.empty((len(dataset), height // divisor, width // divisor, channels), np.uint8)
    sizes = np.empty((len(dataset), 2), np.int64)
    hashes: list[str] = []
    failures = {}
    for index, result in enumerate(map_images("Decoding", dataset, scan_image)):
        if isinstance(result, PictureError):
            failures[index] = str(result)
        else:
            content_hash, sizes[len(hashes)], thumbnails[len(hashes)] = result
            hashes.append(content_hash)
    loaded = LoadedData(exclude_unreadable(dataset, failures), thumbnails[: len(hashes)], hashes)
    return ScannedData(loaded, sizes[: len(hashes)])


def _decode_halved(source: bytes | Pixels, preprocessing: Preprocessing) -> tuple[tuple[int, int], Pixels]:
    image = open_image(source)
    height, width = preprocessing.height // 2, preprocessing.width // 2
    if image.size == (2 * width, 2 * height):
        halved = image.reduce(2)
    else:
        # Of Pillow's filters, Hamming is nearest to a thumbnail's resampling followed by a sketch's pooling.
        halved = image.resize((width, height), Image.Resampling.HAMMING)
    mode = "L" if preprocessing.channels == 1 else "RGB"
    content = (halved if halved.mode.startswith(mode) else halved.convert(mode)).tobytes("raw", mode)
    return image.size, np.frombuffer(content, np.uint8).reshape(height, width, -1)
