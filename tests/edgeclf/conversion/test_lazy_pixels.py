import numpy as np
import pytest

from edgeclf.conversion.lazy_pixels import LazyPixels
from edgeclf.data.dataset import DataSpec
from edgeclf.data.loading import load_images
from edgeclf.data.reading import read_dataset
from edgeclf_runtime.errors import PictureError
from edgeclf_runtime.images.preprocessing import Preprocessing
from tests.support.images import write_blobs


@pytest.mark.parametrize("side", [8, 64])
def test_only_the_requested_images_are_decoded(tmp_path, side):
    write_blobs(tmp_path / "data", 4)
    dataset = read_dataset(DataSpec(str(tmp_path / "data")))
    preprocessing = Preprocessing(side, side, 3)
    expected = load_images(dataset, preprocessing).pixels
    dataset.get_path(0).write_bytes(b"truncated")

    pixels = LazyPixels(dataset, preprocessing)
    assert pixels.shape == expected.shape
    for key in (1, np.int64(2), slice(1, None), np.array([3, 1, 3])):
        np.testing.assert_array_equal(pixels[key], expected[key])
    with pytest.raises(PictureError, match=dataset.samples[0].name):
        pixels[:1]
