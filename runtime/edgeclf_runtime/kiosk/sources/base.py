"""The interface of a frame source."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

from edgeclf_runtime.kiosk.sources.frames import Frame


@dataclass(frozen=True)
class SourceStatus:
    """Whether frames are arriving and, for the screen, why not. The message never holds a password."""

    connected: bool
    message: str = ""


class FrameSource(ABC):
    """One thread reads. Any thread may read `status` or call `close`."""

    #: The source as the user gave it, without passwords.
    name: str
    #: True once no frame will ever come again: a video file is over, or the source was closed.
    has_ended = False
    #: False if frames wait for the reader (a directory, a video file at full speed), so that none is lost.
    is_live = True
    #: True for a video file, where a repeated frame is no fault.
    is_recording = False

    @property
    @abstractmethod
    def status(self) -> SourceStatus: ...

    @abstractmethod
    def read(self, timeout: float = 1.0) -> Frame | None:
        """The next frame, or from a live source the newest. None after `timeout` seconds, or at the end.

        No frame is returned twice. A live source never raises: its failure is reported in `status`.
        """

    @abstractmethod
    def close(self) -> None:
        """Stop, without waiting long for a stuck camera. Idempotent."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
