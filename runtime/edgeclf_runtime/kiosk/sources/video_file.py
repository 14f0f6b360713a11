"""A video file, on its own timestamps."""

import logging
import threading
from collections.abc import Generator
from contextlib import closing, suppress
from pathlib import Path

import av

from edgeclf_runtime.errors import InputError, PictureError
from edgeclf_runtime.kiosk.sources.base import FrameSource, SourceStatus
from edgeclf_runtime.kiosk.sources.decoding import extract_images
from edgeclf_runtime.kiosk.sources.frames import Frame, create_frame
from edgeclf_runtime.kiosk.sources.latest_frame import LatestFrameSource
from edgeclf_runtime.kiosk.sources.rotation import orient_frame, read_display_transform

log = logging.getLogger(__name__)

_DEFAULT_FPS = 25
# FFmpeg plays text files as images of their text.
_TEXT_CODECS = ("ansi", "bintext", "xbin", "idf")


class VideoFileSource(FrameSource):
    """Every frame, as fast as they are read. A file that cannot be played raises `InputError`."""

    is_live = False
    is_recording = True

    def __init__(self, path: Path, loop: bool = False) -> None:
        self.name = str(path)
        self._lock = threading.Lock()
        self._frames = _read_frames(path, loop)
        self._first_frame = next(self._frames, None)
        if self._first_frame is None:
            raise InputError(f"{path} has no frame that can be read")

    @property
    def status(self) -> SourceStatus:
        return SourceStatus(False, "the video has ended") if self.has_ended else SourceStatus(True)

    def read(self, timeout: float = 1.0) -> Frame | None:
        with self._lock:
            frame = self._first_frame or next(self._frames, None)
            self._first_frame = None
            self.has_ended = frame is None
            return frame

    def close(self) -> None:
        with self._lock:
            self.has_ended = True
            self._first_frame = None
            self._frames.close()


class RealtimeSource(LatestFrameSource):
    """A video played at its own speed, so that a slow reader misses frames as it would a camera's."""

    is_recording = True

    def __init__(self, video: VideoFileSource) -> None:
        super().__init__(
            video.name, initial_message="starting the video", silence_message="the video has a gap"
        )
        self._thread = threading.Thread(target=self._play_video, args=(video,), name="video", daemon=True)

    def read(self, timeout: float = 1.0) -> Frame | None:
        # Playing starts with the first read, so that start-up does not use up the empty table.
        if self._thread.ident is None:
            self._thread.start()
        return super().read(timeout)

    def close(self) -> None:
        super().close()
        if self._thread.is_alive():
            self._thread.join()

    def _play_video(self, video: VideoFileSource) -> None:
        start_time = self._get_elapsed_seconds()
        try:
            while not self.has_ended and (frame := video.read()):
                self._sleep_unless_closed(start_time + frame.seconds - self._get_elapsed_seconds())
                self._publish_frame(frame)
        except InputError as error:
            log.error("%s", error)
        finally:
            video.close()
            with self._condition:
                self.has_ended = True
                self._failure_reason = "the video has ended"
                self._condition.notify_all()


def _read_frames(path: Path, loop: bool) -> Generator[Frame]:
    """Time starts at 0 and runs on through each repeat."""
    next_seconds = 0.0
    with closing(_open_video(path)) as container:
        transform = read_display_transform(container)
    while True:
        offset = None
        has_frames = False
        with closing(_open_video(path)) as container:
            stream = container.streams.video[0]
            frame_seconds = 1 / float(stream.average_rate or _DEFAULT_FPS)
            try:
                for packet in container.demux(stream):
                    for image, timestamp in extract_images(packet):
                        if timestamp is not None and offset is None:
                            offset = next_seconds - timestamp
                        seconds = next_seconds if timestamp is None or offset is None else timestamp + offset
                        if seconds < next_seconds - frame_seconds:  # Concatenated recordings.
                            seconds = next_seconds
                            offset = None
                        next_seconds = seconds + frame_seconds
                        with suppress(PictureError):
                            yield orient_frame(create_frame(image, seconds), transform)
                            has_frames = True
            except av.FFmpegError as error:
                raise InputError(f"{path} is damaged after {next_seconds:.1f} s: {error.strerror}") from error
        if not (loop and has_frames):
            return


def _open_video(path: Path) -> av.container.InputContainer:
    try:
        # A playlist with a video suffix must not access the network.
        container = av.open(f"file:{path}", options={"protocol_whitelist": "file"})
    except av.FFmpegError as error:
        raise InputError(f"cannot play {path} as a video: {error.strerror}") from error
    decoder = container.streams.video[0].codec_context if container.streams.video else None
    if decoder is None or decoder.name in _TEXT_CODECS:
        container.close()
        raise InputError(f"{path} holds no video that can be played")
    return container
