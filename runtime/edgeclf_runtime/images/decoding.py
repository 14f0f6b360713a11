"""Decodes an image to what a viewer would show."""

import io
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Literal, NamedTuple

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import ExifTags, Image, JpegImagePlugin, UnidentifiedImageError

from edgeclf_runtime.errors import PictureError
from edgeclf_runtime.images import limits
from edgeclf_runtime.images.bit_depth import has_16_bit_colour, reduce_colour, reduce_grey
from edgeclf_runtime.images.colour_profiles import convert_to_srgb
from edgeclf_runtime.images.interpolation import resample_fast_bilinear, resample_image
from edgeclf_runtime.images.pillow_settings import PillowOverride
from edgeclf_runtime.images.resizing import (
    Interpolation,
    ResizeMode,
    Size,
    compute_centre_offset,
    plan_resize,
)

type Pixels = NDArray[np.uint8]
type ImageInput = str | os.PathLike[str] | bytes | bytearray | memoryview | Image.Image | Pixels

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "AVIF")
_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

_MAX_JPEG_SCALE = 8
# Below this side, in pixels, several scales round to one size, and there is nothing to gain.
_MIN_SCALED_JPEG_SIDE = 32
# A squashed JPEG may be decoded at this fraction of the input size, and upsampled.
_MIN_DECODED_FRACTION = 0.75
_MIN_DRAFT_PIXELS = 16_000_000  # From here, a JPEG that Pillow decodes is scaled too.
_STRIP_PIXELS = 1 << 20
_JPEG_SIGNATURE = b"\xff\xd8"
_JPEG_EXIF_ICC_OR_PADDING = (0xE1, 0xE2, 0xFF)

# Pillow's own limit is below a 200-megapixel phone's. Ours is checked before anything is decoded.
_pillow_override = PillowOverride(limits.MAX_JPEG_PIXELS)
_budget = limits.DecodeBudget()


class StoredImage(NamedTuple):
    """Pixels as the file holds them, with the transforms that are still to be applied."""

    image: Image.Image
    orientation: int = 1
    profile: bytes | None = None
    full_size: Size | None = None  # Before a scaled decode, which rounds its size up, past the edge.
    scale: int = 1


class _DecodedJpeg(NamedTuple):
    """A `StoredImage` whose pixels are an array of [height, width, channels]."""

    pixels: Pixels
    orientation: int
    profile: bytes | None
    full_size: Size
    scale: int

    def to_stored_image(self) -> StoredImage:
        mode = "L" if self.pixels.shape[2] == 1 else "RGBX"
        image = Image.frombuffer(mode, self.pixels.shape[1::-1], self.pixels, "raw", mode, 0, 1)
        return StoredImage(image, self.orientation, self.profile, self.full_size, self.scale)


def read_image_file(path: str | os.PathLike[str]) -> bytes:
    try:
        status = os.stat(path)  # noqa: PTH116 (Path() costs as much as reading a small file)
        # A device may never end, and a pipe may never open.
        if not stat.S_ISREG(status.st_mode) and not stat.S_ISDIR(status.st_mode):
            raise PictureError("not a regular file, but a device, a pipe or a socket")
        if status.st_size > limits.MAX_FILE_BYTES:
            raise PictureError(f"the file is over the limit of {limits.MAX_FILE_BYTES >> 20} MB")
        with open(path, "rb", buffering=0) as stream:  # noqa: PTH123
            content = stream.read(status.st_size)
            # A network file system may return less than was requested.
            while len(content) < status.st_size and (rest := stream.read(status.st_size - len(content))):
                content += rest
            return content
    except OSError as error:
        raise PictureError(f"cannot read the file: {error.strerror}") from error


def open_image(
    source: ImageInput,
    size: Size | None = None,
    resize: ResizeMode = "squash",
    crop_ratio: float = 1.0,
    interpolation: Interpolation = "bilinear",
) -> Image.Image:
    """The upright, opaque sRGB image, in mode L, RGB or RGBX.

    With `size` (width, height) it is resized by the mode `resize`, and a JPEG is decoded at a reduced scale
    where that is enough. Raises `PictureError`, which leaves naming the image to the caller.
    """
    with _convert_errors(), ExitStack() as reservation:
        stored = _decode_source(source, size, resize, crop_ratio, reservation)
        # Rotation and colour management are far cheaper on the small image.
        image = stored.image
        if size is not None:
            image = _resize_stored_image(stored, size, resize, crop_ratio, interpolation)
        image = _apply_metadata(image, stored)
        return image if size is None or image.size == size else _pad_with_black(image, size)


def read_resized_pixels(
    source: ImageInput, size: Size, resize: ResizeMode, crop_ratio: float, interpolation: Interpolation
) -> Pixels:
    """The pixels of `open_image`, as [height, width, 1 or 3]."""
    if interpolation == "fast-bilinear" and resize == "squash":
        if isinstance(source, str | os.PathLike):
            source = read_image_file(source)
        if isinstance(source, bytes) and (pixels := _squash_bare_jpeg(source, size)) is not None:
            return pixels
    image = open_image(source, size, resize, crop_ratio, interpolation)
    content = image.tobytes("raw", "L" if image.mode == "L" else "RGB")
    return np.frombuffer(content, np.uint8).reshape(size[1], size[0], -1)


def _squash_bare_jpeg(content: bytes, size: Size) -> Pixels | None:
    """Skips the copies into and out of Pillow, for a JPEG with no orientation or profile to apply."""
    if not content.startswith(_JPEG_SIGNATURE) or _has_metadata_segment(content):
        return None
    with ExitStack() as reservation:
        jpeg = _decode_plain_jpeg(content, size, "squash", 1.0, reservation, "RGB")
        if jpeg is None:
            return None
        width, height = jpeg.full_size
        return resample_fast_bilinear(jpeg.pixels, size, (width / jpeg.scale, height / jpeg.scale))


def open_reduced_image(source: ImageInput, min_side: int) -> Image.Image:
    """As `open_image`, reduced by the largest whole factor that leaves the longer side `min_side` pixels."""
    with _convert_errors(), ExitStack() as reservation:
        stored = _decode_source(source, (min_side, min_side), "pad", 1.0, reservation)
        return _apply_metadata(stored.image.reduce(max(1, max(stored.image.size) // min_side)), stored)


def _apply_metadata(image: Image.Image, stored: StoredImage) -> Image.Image:
    if stored.orientation in _TRANSPOSE_BY_ORIENTATION:
        image = image.transpose(_TRANSPOSE_BY_ORIENTATION[stored.orientation])
    return convert_to_srgb(image, stored.profile)


@contextmanager
def _convert_errors() -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError as error:
        raise PictureError("not a JPEG, PNG, WebP, AVIF, HEIC, TIFF, BMP or GIF picture") from error
    except Image.DecompressionBombError as error:
        raise limits.build_pixel_limit_error() from error
    except PictureError, MemoryError:
        raise
    except Exception as error:  # Each of the decoders has its own ways to fail.
        raise PictureError(f"damaged image: {error}") from error


def _resize_stored_image(
    stored: StoredImage, size: Size, resize: ResizeMode, crop_ratio: float, interpolation: Interpolation
) -> Image.Image:
    width, height = stored.full_size or stored.image.size
    extent = width / stored.scale, height / stored.scale
    box = 0.0, 0.0, *extent
    if resize != "squash":
        plan = plan_resize(_orient_size((width, height), stored.orientation), size, resize, crop_ratio)
        size = plan.kept_size
        box = plan.compute_source_box(extent, stored.orientation)
    stored_size = _orient_size(size, stored.orientation)
    return resample_image(stored.image, stored_size, box, interpolation)


def _orient_size(size: Size, orientation: int) -> Size:
    """Convert a stored size to the upright one, or back."""
    return size[::-1] if orientation >= 5 else size


def _pad_with_black(image: Image.Image, size: Size) -> Image.Image:
    padded = Image.new(image.mode, size)
    padded.paste(image, compute_centre_offset(size, image.size))
    return padded


def read_image_size(content: bytes) -> tuple[int, int]:
    """The stored width and height of an image that is known to be readable, from its header."""
    with _pillow_override:
        return _open_with_pillow(content).size


def decode_image(
    source: ImageInput, size: Size | None, resize: ResizeMode = "squash", crop_ratio: float = 1.0
) -> StoredImage:
    with ExitStack() as reservation:
        return _decode_source(source, size, resize, crop_ratio, reservation)


def _decode_source(
    source: ImageInput, size: Size | None, resize: ResizeMode, crop_ratio: float, reservation: ExitStack
) -> StoredImage:
    """`reservation` holds the image's part of the memory budget until the caller has reduced it."""
    if isinstance(source, np.ndarray):
        return StoredImage(_convert_array(source))
    if isinstance(source, Image.Image):
        with _pillow_override:
            limits.check_dimensions(*source.size)
            return _load_pillow_image(source)
    if isinstance(source, str | os.PathLike):
        source = read_image_file(source)
    if not isinstance(source, bytes | bytearray | memoryview):
        raise PictureError(f"expected a path, bytes, a Pillow image or an array, not {type(source).__name__}")
    content = bytes(source)
    if jpeg := _decode_plain_jpeg(content, size, resize, crop_ratio, reservation, "RGBX"):
        return jpeg.to_stored_image()
    reservation.close()
    with _pillow_override:
        return _decode_with_pillow(content, size, resize, crop_ratio, reservation)


def _decode_with_pillow(
    content: bytes, size: Size | None, resize: ResizeMode, crop_ratio: float, reservation: ExitStack
) -> StoredImage:
    image = _open_with_pillow(content)
    width, height = image.size
    is_jpeg = isinstance(image, JpegImagePlugin.JpegImageFile)
    limits.check_dimensions(width, height, limits.MAX_JPEG_PIXELS if is_jpeg else limits.MAX_OTHER_PIXELS)
    scale = 1
    if is_jpeg and size is not None and width * height >= _MIN_DRAFT_PIXELS:
        orientation, _ = _read_orientation_and_profile(image)
        scale = _choose_jpeg_scale(_orient_size((width, height), orientation), size, resize, crop_ratio)
        image.draft(None, (width // scale, height // scale))
    byte_count = len(content) + limits.estimate_pillow_bytes(image, is_resized=size is not None)
    if is_jpeg:
        byte_count += limits.estimate_coefficient_bytes(content, width * height)
    reservation.enter_context(_budget.reserve_bytes(byte_count))
    stored = _load_pillow_image(image, content)
    return stored._replace(full_size=(width, height), scale=scale) if scale > 1 else stored


def _convert_array(array: Pixels) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (3,)) or not array.size:
        raise PictureError(
            f"an array must be uint8, [height, width, 3] in RGB or [height, width]; "
            f"this is {array.dtype} {list(array.shape)}"
        )
    return Image.fromarray(array)


def _decode_plain_jpeg(
    content: bytes,
    size: Size | None,
    resize: ResizeMode,
    crop_ratio: float,
    reservation: ExitStack,
    colour_mode: Literal["RGB", "RGBX"],
) -> _DecodedJpeg | None:
    """The fast path. None leaves the file to Pillow: another format, CMYK, or one that libjpeg warns of."""
    if not content.startswith(_JPEG_SIGNATURE):
        return None
    try:
        height, width, colour_space, _ = simplejpeg.decode_jpeg_header(content)
        limits.check_dimensions(width, height)
        if colour_space in ("CMYK", "YCCK"):
            return None
        orientation, profile = _read_jpeg_metadata(content)
        scale = 1
        if size is not None:
            scale = _choose_jpeg_scale(_orient_size((width, height), orientation), size, resize, crop_ratio)
        if width * height > limits.SMALL_IMAGE_PIXELS:
            byte_count = len(content) + limits.estimate_coefficient_bytes(content, width * height)
            byte_count += limits.estimate_pixel_bytes(width * height // scale**2, is_resized=size is not None)
            reservation.enter_context(_budget.reserve_bytes(byte_count))
        pixels = simplejpeg.decode_jpeg(
            content,
            "GRAY" if colour_space == "Gray" else colour_mode,
            min_height=-(-height // scale),
            min_width=-(-width // scale),
        )
    except ValueError, KeyError:
        return None
    return _DecodedJpeg(pixels, orientation, profile, (width, height), scale)


def _choose_jpeg_scale(upright_size: Size, size: Size, resize: ResizeMode, crop_ratio: float) -> int:
    """The largest divisor, of 1, 2, 4 and 8, that leaves enough pixels."""
    width, height = upright_size
    if min(width, height) < _MIN_SCALED_JPEG_SIDE:
        return 1
    if resize == "squash":
        min_width, min_height = _MIN_DECODED_FRACTION * size[0], _MIN_DECODED_FRACTION * size[1]
    else:
        # Only imported models crop or pad, and their own pipeline never saw an upsampled decode.
        min_width, min_height = plan_resize(upright_size, size, resize, crop_ratio).scaled_size
    scale = 1
    while scale < _MAX_JPEG_SCALE and width >= 2 * scale * min_width and height >= 2 * scale * min_height:
        scale *= 2
    return scale


def _read_jpeg_metadata(content: bytes) -> tuple[int, bytes | None]:
    if not _has_metadata_segment(content):
        return 1, None
    with _pillow_override:
        return _read_orientation_and_profile(_open_with_pillow(content))


def _has_metadata_segment(jpeg: bytes) -> bool:
    """Whether an EXIF or colour-profile segment comes before the pixels. Cameras' frames have neither."""
    position = 2
    while True:
        header = jpeg[position : position + 4]
        if len(header) < 4 or header[1] == limits.JPEG_START_OF_SCAN:
            return False
        if header[0] != 0xFF or header[1] in _JPEG_EXIF_ICC_OR_PADDING:
            return True
        position += 2 + int.from_bytes(header[2:])


def _open_with_pillow(content: bytes) -> Image.Image:
    if not content:
        raise PictureError("the file is empty")
    try:
        return Image.open(io.BytesIO(content), formats=_FORMATS)
    except UnidentifiedImageError:
        if content[4:8] != b"ftyp":
            raise
    return _open_heif(content)


def _open_heif(content: bytes) -> Image.Image:
    """Uses the plugin's class directly: registering it would change `Image.open` for the whole process."""
    from pillow_heif.as_plugin import HeifImageFile

    try:
        image: Image.Image = HeifImageFile(io.BytesIO(content))
    except SyntaxError as error:  # How a Pillow plugin reports another format.
        raise UnidentifiedImageError from error
    return image


def _read_orientation_and_profile(image: Image.Image) -> tuple[int, bytes | None]:
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    return orientation if orientation in _TRANSPOSE_BY_ORIENTATION else 1, image.info.get("icc_profile")


def _load_pillow_image(image: Image.Image, content: bytes | None = None) -> StoredImage:
    is_16_bit_colour = has_16_bit_colour(image)
    image.load()  # First, since loading a TIFF rotates it and clears its orientation.
    orientation, profile = _read_orientation_and_profile(image)
    if image.mode.startswith("I") or image.mode == "F":
        image = reduce_grey(image, content)
    elif is_16_bit_colour:
        image = reduce_colour(image, content, _open_with_pillow)
    if image.has_transparency_data:
        image = _composite_on_white(image)
    if image.mode not in ("L", "RGB", "CMYK"):
        image = image.convert("L" if image.mode == "1" else "RGB")
    return StoredImage(image, orientation, profile)


def _composite_on_white(image: Image.Image) -> Image.Image:
    """Works in strips, since each step would copy the whole image."""
    opaque = Image.new("RGB", image.size)
    row_count = max(1, _STRIP_PIXELS // image.width)
    for top in range(0, image.height, row_count):
        strip = image.crop((0, top, image.width, min(top + row_count, image.height))).convert("RGBA")
        opaque.paste(Image.alpha_composite(Image.new("RGBA", strip.size, "white"), strip), (0, top))
    return opaque
