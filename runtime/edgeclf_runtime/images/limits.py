"""The size limits of an image, checked on its header, so that a 2 GB computer survives any file."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image, TiffImagePlugin

from edgeclf_runtime.errors import PictureError

MAX_FILE_BYTES = 256 << 20
MAX_SIDE = 65_535  # JPEG's own limit. Decoders and filters allocate for each row and column.
MAX_JPEG_PIXELS = 260_000_000
MAX_OTHER_PIXELS = 65_000_000  # Only a JPEG can be decoded at a reduced scale.
MAX_DECODE_BYTES = 768 << 20
SMALL_IMAGE_PIXELS = 1 << 20  # Up to this, a JPEG's memory is not worth estimating.

_MAX_JPEG_SCANS = 500  # Encoders write about 10, and each is a pass over the whole image.
_MAX_UNRESERVED_BYTES = 32 << 20
_SHARED_MEMORY_FRACTION = 0.25

# Peak bytes for each decoded pixel.
_IMAGE_BYTES = 4
_DECODER_BYTES_BY_FORMAT = {"TIFF": 8, "WEBP": 12, "AVIF": 12, "HEIF": 10}
_DEEP_GREY_BYTES = 20
_MAX_COEFFICIENT_BYTES = 8
_MAX_TIFF_TILE_BYTES = 8
DARK_16_BIT_COLOUR_BYTES = 48

_JPEG_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_SEQUENTIAL_MARKERS = (0xC0, 0xC1, 0xC9)
JPEG_START_OF_SCAN = 0xDA


def check_dimensions(width: int, height: int, max_pixels: int = MAX_JPEG_PIXELS) -> None:
    if width * height == 0:
        raise PictureError("the image has no pixels")
    if width * height > max_pixels:
        raise build_pixel_limit_error()
    if max(width, height) > MAX_SIDE:
        raise PictureError(f"the image is {width}x{height}, over the limit of {MAX_SIDE} pixels a side")


def build_pixel_limit_error() -> PictureError:
    return PictureError(
        f"the image is over the limit of {MAX_JPEG_PIXELS // 10**6} megapixels for a JPEG, "
        f"or {MAX_OTHER_PIXELS // 10**6} for another format: resize it"
    )


def check_decode_bytes(byte_count: int) -> None:
    if byte_count > MAX_DECODE_BYTES:
        raise PictureError(
            f"decoding the image needs about {byte_count >> 20} MB, over the limit of "
            f"{MAX_DECODE_BYTES >> 20} MB: resize it, or save it as a baseline JPEG"
        )


def estimate_pixel_bytes(pixel_count: int, is_resized: bool) -> int:
    """An image that is not resized is copied twice, to rotate it and to convert its colours."""
    return pixel_count * _IMAGE_BYTES * (1 if is_resized else 3)


def estimate_pillow_bytes(image: Image.Image, is_resized: bool) -> int:
    """The peak memory of loading `image` and converting it to opaque 8-bit samples."""
    pixel_count = image.width * image.height
    extra_bytes = _DECODER_BYTES_BY_FORMAT.get(image.format or "", 0)
    if image.mode.startswith("I") or image.mode == "F":
        extra_bytes += _DEEP_GREY_BYTES
    elif image.mode not in ("L", "RGB", "CMYK") or image.has_transparency_data:
        extra_bytes += _IMAGE_BYTES
    byte_count = estimate_pixel_bytes(pixel_count, is_resized) + extra_bytes * pixel_count
    if isinstance(image, TiffImagePlugin.TiffImageFile):  # A tile may be larger than its image.
        tile_width = int(image.tag_v2.get(TiffImagePlugin.TILEWIDTH, 0))
        tile_height = int(image.tag_v2.get(TiffImagePlugin.TILELENGTH, 0))
        byte_count += _MAX_TIFF_TILE_BYTES * max(0, tile_width * tile_height)
    return byte_count


def estimate_coefficient_bytes(jpeg: bytes, pixel_count: int) -> int:
    """libjpeg buffers every coefficient of a file with several scans, whatever the output scale."""
    sampling_factors: list[int] = []
    is_sequential = False
    bytes_per_pixel: float = _MAX_COEFFICIENT_BYTES
    for marker, payload in _iterate_jpeg_segments(jpeg):
        if marker in _JPEG_FRAME_MARKERS:
            is_sequential = marker in _JPEG_SEQUENTIAL_MARKERS
            sampling_factors = [max(1, (byte >> 4) * (byte & 15)) for byte in payload[7::3]]
        elif marker == JPEG_START_OF_SCAN and payload and sampling_factors:
            if is_sequential and payload[0] == len(sampling_factors):
                return 0
            bytes_per_pixel = 2 * sum(sampling_factors) / max(sampling_factors)
    if jpeg.count(bytes([0xFF, JPEG_START_OF_SCAN])) > _MAX_JPEG_SCANS + (len(jpeg) >> 15):
        # The second term allows for chance matches in an appended video.
        raise PictureError(f"the JPEG is over the limit of {_MAX_JPEG_SCANS} scans: save it again")
    return int(bytes_per_pixel * pixel_count)


def _iterate_jpeg_segments(jpeg: bytes) -> Iterator[tuple[int, bytes]]:
    """Each marker and its payload, up to the first scan's header. Skips stray bytes, as libjpeg does."""
    position = 2
    while 0 <= (position := jpeg.find(b"\xff", position)) < len(jpeg) - 3:
        marker = jpeg[position + 1]
        if marker in (0x00, 0x01, 0xFF) or 0xD0 <= marker <= 0xD9:  # These have no length.
            position += 1
            continue
        end = position + 2 + int.from_bytes(jpeg[position + 2 : position + 4])
        yield marker, jpeg[position + 4 : end]
        if marker == JPEG_START_OF_SCAN:
            return
        position = end


def get_decode_capacity() -> int:
    """The bytes that concurrent decodes may use together."""
    import psutil

    return max(MAX_DECODE_BYTES, int(_SHARED_MEMORY_FRACTION * psutil.virtual_memory().total))


class DecodeBudget:
    """Makes threads wait while their large images together would need too much of the computer's memory."""

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._reserved_bytes = 0

    @contextmanager
    def reserve_bytes(self, byte_count: int) -> Iterator[None]:
        """Raise `PictureError` if `byte_count` is over `MAX_DECODE_BYTES`."""
        check_decode_bytes(byte_count)
        if byte_count <= _MAX_UNRESERVED_BYTES:
            yield
            return
        capacity = get_decode_capacity()
        with self._condition:
            self._condition.wait_for(lambda: self._reserved_bytes + byte_count <= capacity)
            self._reserved_bytes += byte_count
        try:
            yield
        finally:
            with self._condition:
                self._reserved_bytes -= byte_count
                self._condition.notify_all()
