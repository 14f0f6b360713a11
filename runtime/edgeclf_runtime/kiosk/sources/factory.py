"""Opens the source that `--source` names."""

import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from edgeclf_runtime.errors import InputError
from edgeclf_runtime.images.discovery import is_image_name
from edgeclf_runtime.kiosk.sources import devices
from edgeclf_runtime.kiosk.sources.addresses import redact_address
from edgeclf_runtime.kiosk.sources.base import FrameSource
from edgeclf_runtime.kiosk.sources.browser import BrowserSource
from edgeclf_runtime.kiosk.sources.camera import CameraSource
from edgeclf_runtime.kiosk.sources.directory import DirectorySource, VersionCache
from edgeclf_runtime.kiosk.sources.http_feed import read_http_feed
from edgeclf_runtime.kiosk.sources.program_feed import read_program_feed
from edgeclf_runtime.kiosk.sources.rtsp_feed import read_rtsp_feed
from edgeclf_runtime.kiosk.sources.tls import read_certificates

_FEED_READER_BY_SCHEME = {
    "http": read_http_feed,
    "https": read_http_feed,
    "rtsp": read_rtsp_feed,
    "rtsps": read_rtsp_feed,
}
_CHOICES = (
    "a camera's number or device, picamera, browser, an rtsp:// or http:// address, a video or a directory"
)


def open_source(
    text: str,
    realtime: bool = False,
    loop: bool = False,
    is_sorted: Callable[[str], bool] | None = None,
    *,
    journal_path: Path | None = None,
    version_cache: VersionCache | None = None,
    ca_file: Path | None = None,
) -> FrameSource:
    """Open a camera number or device, `picamera`, `browser`, a URL, a video file or a directory.

    Returns at once: a live source connects in the background, and keeps trying. What can never work, such
    as a mistyped path, raises `InputError`. `realtime` and `loop` are for a video file, `is_sorted`,
    `journal_path` and `version_cache` for a directory (see `DirectorySource`), and `ca_file` for a URL
    (see `tls`). `browser` gives a `BrowserSource`, which has `push_frame`.
    """
    keyword = text.strip().lower()
    if not keyword:
        raise InputError(f"the source is empty: give {_CHOICES}")
    if keyword == "browser":
        return BrowserSource()
    if keyword == "picamera":
        return CameraSource(keyword, partial(read_program_feed, devices.build_pi_camera_command()))
    if re.fullmatch(r"[0-9]{1,3}", keyword):
        return _open_usb_camera(devices.DEVICE_DIRECTORY / f"video{int(keyword)}")
    if "://" in keyword:
        return open_network_camera(text.strip(), ca_file)
    path = Path(text)
    try:
        is_device = path.is_char_device()
        is_directory = path.is_dir()
        is_file = path.is_file()
    except OSError as error:
        raise InputError(f'cannot open "{_redact_if_address(text)}": {error.strerror}') from None
    if is_directory:
        return DirectorySource(path, is_sorted, journal_path, version_cache)
    # A camera may be plugged in later, so its device need not exist yet.
    if is_device or str(path).startswith(
        (str(devices.DEVICE_DIRECTORY / "video"), str(devices.DEVICE_DIRECTORY / "v4l"))
    ):
        return _open_usb_camera(path)
    if not is_file:
        raise InputError(f'no video file or directory "{_redact_if_address(text)}": a source is {_CHOICES}')
    if is_image_name(path.name) and path.suffix.lower() != ".gif":
        raise InputError(f"{path} is one image: give its directory as the source, or use edgeclf predict")
    from edgeclf_runtime.kiosk.sources.video_file import RealtimeSource, VideoFileSource

    video = VideoFileSource(path, loop)
    return RealtimeSource(video) if realtime else video


def open_camera(text: str, ca_file: Path | None = None) -> FrameSource:
    """As `open_source`, for untrusted `text`: it opens no file, no directory and no other device."""
    if text in ("browser", "picamera"):
        return open_source(text)
    if devices.is_camera_path(text):
        return _open_usb_camera(Path(text))
    return open_network_camera(text, ca_file)


def _redact_if_address(text: str) -> str:
    """A path may be a mistyped address."""
    return redact_address(text) if re.search(r":.*@|[?=]", text) else text


def _open_usb_camera(device: Path) -> FrameSource:
    if sys.platform != "linux":
        raise InputError("USB cameras are opened directly only on Linux: use --source browser")
    return CameraSource(str(device), devices.UsbCamera(device).read_feed)


def open_network_camera(url: str, ca_file: Path | None) -> FrameSource:
    name = redact_address(url)
    scheme, separator, rest = url.partition("://")
    if not separator or scheme.lower() not in _FEED_READER_BY_SCHEME:
        raise InputError(
            f'cannot open "{name}": an address starts with rtsp://, rtsps://, http:// or https://'
        )
    url = f"{scheme.lower()}://{rest}"
    try:
        parts = urlsplit(url)
        # A / ? or # in a password ends the host early, and the password would be sent to the wrong one.
        is_valid = bool(parts.hostname) and parts.port != 0 and "@" not in parts.path + parts.fragment
    except ValueError:
        is_valid = False
    if not is_valid:
        raise InputError(
            f'"{name}" is not a valid address: write it as {scheme}://USER:PASSWORD@HOST:PORT/PATH, '
            "with %2F for /, %3F for ? and %23 for # in a password"
        )
    return CameraSource(name, partial(_FEED_READER_BY_SCHEME[parts.scheme], url, read_certificates(ca_file)))
