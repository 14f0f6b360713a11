import io

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps
from scipy.ndimage import map_coordinates

from edgeclf_runtime.errors import PictureError
from edgeclf_runtime.images.decoding import open_image
from edgeclf_runtime.images.interpolation import resample_image
from edgeclf_runtime.images.preprocessing import Preprocessing
from edgeclf_runtime.model.file import ModelInfo, SelfCheck


def resample_fast(image, size):
    return np.asarray(resample_image(image, size, (0, 0, *image.size), "fast-bilinear"))


def generate_gradient(width, height):
    y, x = np.mgrid[:height, :width] + 0.5
    channels = [x / width, y / height, (x / width + y / height) / 2]
    return Image.fromarray((255 * np.stack(channels, axis=2)).round().astype(np.uint8))


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBX", "CMYK"])
def test_fast_bilinear_matches_float_interpolation(mode):
    generator = np.random.default_rng(0)
    channel_count = Image.getmodebands(mode)
    for _ in range(50):
        width, height = map(int, generator.integers(1, 40, 2))
        size = tuple(int(generator.integers(side // 2 + 1, 60)) for side in (width, height))
        # Extreme values would show an overflow.
        pixels = generator.choice(np.uint8([0, 1, 128, 255]), (height, width, channel_count))
        image = Image.frombytes(mode, (width, height), pixels.tobytes())
        y, x = np.mgrid[: size[1], : size[0]] + 0.5
        positions = y * height / size[1] - 0.5, x * width / size[0] - 0.5
        actual = np.atleast_3d(resample_fast(image, size))
        for channel in range(channel_count):
            expected = map_coordinates(pixels[..., channel], positions, float, order=1, mode="nearest")
            np.testing.assert_allclose(actual[..., channel], expected, atol=3)


def test_fast_bilinear_pixels_are_stable():
    """Model files depend on these values."""
    image = Image.fromarray(np.uint8([[0, 255, 10], [200, 3, 90]]))
    assert resample_fast(image, (4, 3)).tolist() == [
        [0, 159, 163, 10],
        [100, 118, 100, 50],
        [200, 77, 36, 90],
    ]


@pytest.mark.parametrize("factor", [2, 3, 4, 7])
def test_fast_bilinear_averages_every_pixel_of_a_whole_reduction(factor):
    pixels = np.random.default_rng(0).integers(0, 256, (8 * factor, 8 * factor), np.uint8)
    expected = pixels.reshape(8, factor, 8, factor).mean(axis=(1, 3))
    np.testing.assert_allclose(resample_fast(Image.fromarray(pixels), (8, 8)), expected, atol=1)


@pytest.mark.parametrize("resize", ["squash", "crop", "pad"])
@pytest.mark.parametrize("size", [(17, 23), (333, 71), (1001, 757)])
def test_fast_bilinear_keeps_the_geometry_of_bilinear(resize, size):
    crop_ratio = 0.7 if resize == "crop" else 1.0
    fast = Preprocessing(24, 32, 3, resize, crop_ratio, "fast-bilinear")
    reference = Preprocessing(24, 32, 3, resize, crop_ratio)
    for orientation in (1, 3, 6):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        buffer = io.BytesIO()
        generate_gradient(*size).save(buffer, "JPEG", quality=98, exif=exif)
        for source in (buffer.getvalue(), np.asarray(ImageOps.exif_transpose(Image.open(buffer)))):
            difference = fast.to_tensor(source).astype(int) - reference.to_tensor(source)
            assert np.abs(difference).mean() < 1


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_a_jpeg_without_metadata_gives_the_pixels_of_the_general_path(mode, tmp_path):
    generator = np.random.default_rng(0)
    preprocessing = Preprocessing(24, 32, 3, interpolation="fast-bilinear")
    random_sizes = generator.integers(1, 1200, (20, 2)).tolist()
    for width, height in [(1, 1), (32, 24), (128, 96), (127, 95), (900, 24), *random_sizes]:
        path = tmp_path / "frame.jpg"
        Image.fromarray(generator.integers(0, 256, (height, width, 3), np.uint8)).convert(mode).save(path)
        expected = np.asarray(open_image(path, (32, 24), interpolation="fast-bilinear").convert("RGB"))
        for source in (path, path.read_bytes()):
            np.testing.assert_array_equal(preprocessing.to_tensor(source), expected)


@pytest.mark.parametrize("length", [0, 2, 100, 700])
def test_fast_bilinear_refuses_a_truncated_jpeg(length):
    buffer = io.BytesIO()
    generate_gradient(200, 200).save(buffer, "JPEG")
    with pytest.raises(PictureError):
        Preprocessing(24, 32, 3, interpolation="fast-bilinear").to_tensor(buffer.getvalue()[:length])


def test_a_model_records_fast_bilinear():
    preprocessing = Preprocessing(8, 8, 3, interpolation="fast-bilinear")
    info = ModelInfo(("a", "b"), preprocessing, self_check=SelfCheck([[0.0, 1.0]], 0.1))
    assert ModelInfo.from_json(info.to_json()).preprocessing == preprocessing


@pytest.mark.parametrize("width", [16, 20, 23, 31, 70])
def test_fast_bilinear_skips_no_pixel(width):
    for index in range(width):
        pixels = np.zeros((1, width), np.uint8)
        pixels[0, index] = 255
        assert resample_fast(Image.fromarray(pixels), (8, 1)).any()
