"""One image from a source. Nothing is decoded or converted until it is asked for."""

import threading
from abc import ABC, abstractmethod
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
import simplejpeg
from PIL import Image

from edgeclf_runtime.errors import PictureError
from edgeclf_runtime.images.decoding import Pixels

if TYPE_CHECKING:
    from av import VideoFrame
    from av.video.reformatter import VideoReformatter

MAX_FRAME_PIXELS = 36_000_000
_LIVE_VIEW_QUALITY = 80
_LIVE_VIEW_SIDE = 960
_CONVERSION_LOCK = threading.Lock()


class Frame(ABC):
    """A frame, safe to read from any thread. A damaged one raises `PictureError` when it is decoded.

    `seconds` is the source's own clock, which starts near 0 and is monotonic.
    `connection_id` increases each time a live source reconnects.
    `key` is set on an image that is a whole item by itself: see `DirectorySource`.
    """

    file: str | None = None
    """The path of such an image within its directory."""
    is_backlog = False
    """Whether that image arrived while the directory was not being watched."""

    def __init__(self, seconds: float, connection_id: int = 0, key: str | None = None) -> None:
        self.seconds = seconds
        self.connection_id = connection_id
        self.key = key

    @property
    def is_item(self) -> bool:
        return self.key is not None

    @property
    @abstractmethod
    def size(self) -> tuple[int, int]:
        """Width and height."""

    @abstractmethod
    def get_pixels(self) -> Pixels:
        """The full image, RGB [height, width, 3]."""

    @abstractmethod
    def get_thumbnail(self, side: int = 160) -> Pixels:
        """The whole image in RGB, at whatever size is cheapest that is about `side` long, or more."""

    def get_jpeg(self) -> bytes:
        """The image for the live view."""
        return self.encode_thumbnail(_LIVE_VIEW_SIDE)

    def encode_thumbnail(self, side: int) -> bytes:
        return simplejpeg.encode_jpeg(  # type: ignore[no-any-return]
            np.ascontiguousarray(self.get_thumbnail(side)),
            _LIVE_VIEW_QUALITY,
            colorsubsampling="420",
        )


class ArrayFrame(Frame):
    """An image that is already decoded."""

    def __init__(
        self, pixels: Pixels, seconds: float, connection_id: int = 0, key: str | None = None
    ) -> None:
        super().__init__(seconds, connection_id, key)
        self._pixels = pixels

    @property
    def size(self) -> tuple[int, int]:
        return self._pixels.shape[1], self._pixels.shape[0]

    def get_pixels(self) -> Pixels:
        return self._pixels

    def get_thumbnail(self, side: int = 160) -> Pixels:
        factor = min(max(self.size) // side, *self.size)
        return np.asarray(Image.fromarray(self._pixels).reduce(factor)) if factor > 1 else self._pixels


class JpegFrame(Frame):
    """A camera's JPEG, which the live view gets untouched."""

    def __init__(self, content: bytes, seconds: float, connection_id: int = 0) -> None:
        super().__init__(seconds, connection_id)
        try:
            height, width, _, _ = simplejpeg.decode_jpeg_header(content, strict=False)
        except (ValueError, KeyError) as error:
            raise PictureError("a frame must be a JPEG picture") from error
        if not 0 < width * height <= MAX_FRAME_PIXELS:
            raise PictureError(
                f"a frame of {width}x{height} is outside the limit of {MAX_FRAME_PIXELS // 10**6} megapixels"
            )
        self._content = content
        self._size = width, height

    @property
    def size(self) -> tuple[int, int]:
        return self._size

    def get_pixels(self) -> Pixels:
        return self._decode_pixels(1)

    def get_thumbnail(self, side: int = 160) -> Pixels:
        scale = next((scale for scale in (8, 4, 2) if max(self._size) >= side * scale), 1)
        return self._decode_pixels(scale)

    def get_jpeg(self) -> bytes:
        return self._content

    def _decode_pixels(self, scale: int) -> Pixels:
        width, height = (-(-length // scale) for length in self._size)
        try:
            # Not strict: many webcams pad their frames, which libjpeg warns of.
            pixels: Pixels = simplejpeg.decode_jpeg(
                self._content, "RGB", min_height=height, min_width=width, strict=False
            )
        except ValueError as error:
            raise PictureError(f"damaged frame: {error}") from error
        return pixels


class DecodedFrame(Frame):
    """A frame from FFmpeg, still in the video's own pixel format."""

    def __init__(self, frame: VideoFrame, seconds: float, connection_id: int = 0) -> None:
        super().__init__(seconds, connection_id)
        self._frame = frame

    @property
    def size(self) -> tuple[int, int]:
        return self._frame.width, self._frame.height

    def get_pixels(self) -> Pixels:
        return self._convert_pixels(*self.size)

    def get_thumbnail(self, side: int = 160) -> Pixels:
        width, height = self.size
        scale = min(1, side / max(width, height))
        return self._convert_pixels(max(1, round(width * scale)), max(1, round(height * scale)))

    def _convert_pixels(self, width: int, height: int) -> Pixels:
        with _CONVERSION_LOCK:
            converted = _get_reformatter(width, height).reformat(
                self._frame, width, height, "rgb24", interpolation="AREA", threads=1
            )
        return np.asarray(converted.to_ndarray(), np.uint8)


@lru_cache(maxsize=4)
def _get_reformatter(width: int, height: int) -> VideoReformatter:
    """One for each size, since setting one up costs more than using it."""
    from av.video.reformatter import VideoReformatter

    return VideoReformatter()


def create_frame(image: bytes | VideoFrame, seconds: float, connection_id: int = 0) -> Frame:
    if isinstance(image, bytes):
        return JpegFrame(image, seconds, connection_id)
    return DecodedFrame(image, seconds, connection_id)
