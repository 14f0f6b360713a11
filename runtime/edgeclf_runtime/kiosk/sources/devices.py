"""Cameras that are plugged into this computer."""

import re
import shutil
import sys
from pathlib import Path

from edgeclf_runtime.errors import InputError
from edgeclf_runtime.kiosk.sources.camera import Feed, FeedError
from edgeclf_runtime.kiosk.sources.program_feed import read_program_feed

DEVICE_DIRECTORY = Path("/dev")
_SYSFS_DIRECTORY = Path("/sys/class/video4linux")
_PI_PROGRAM = "rpicam-vid"
CAPTURE_COMMAND = (sys.executable, "-P", str(Path(__file__).with_name("usb_capture.py")), "v4l2")
# rpicam-vid takes the sensor mode nearest to --mode, or else to the output size. The nearest to 1600x1200 is
# uncropped on the OV5647 (at up to 15.6 fps), IMX219, IMX477 and IMX708. The IMX708's to 1280x960 is not.
_PI_OPTIONS = (
    "-t 0 -n --codec mjpeg -q 85 --flush --mode 1600:1200 --width 1280 --height 960 --framerate 15 -o -"
)


class UsbCamera:
    """Follows one camera, which may come back from an unplug under another number."""

    def __init__(self, device: Path) -> None:
        self._device = device

    def read_feed(self) -> Feed:
        self._device = find_persistent_path(self._device)
        if not self._device.exists():
            raise FeedError(f"there is no camera at {self._device}: plug it in")
        yield from read_program_feed([*CAPTURE_COMMAND, str(self._device.resolve())])


def find_persistent_path(device: Path) -> Path:
    """The `by-id` link to `device`, whose number may change at each boot. `device` itself if it has none."""
    if device.is_symlink():
        return device
    links = sorted((DEVICE_DIRECTORY / "v4l" / "by-id").glob("*"))
    return next((link for link in links if link.resolve() == device.resolve()), device)


def find_persistent_source(source: str) -> str:
    """The `by-id` path for a connected camera's number or device. Any other `source` is returned as it is."""
    match = re.fullmatch(rf"(?:{re.escape(str(DEVICE_DIRECTORY / 'video'))})?([0-9]{{1,3}})", source.strip())
    if match is None:
        return source
    device = DEVICE_DIRECTORY / f"video{int(match[1])}"
    path = find_persistent_path(device)
    return source if path == device else str(path)


def is_camera_path(text: str) -> bool:
    pattern = rf"{re.escape(str(DEVICE_DIRECTORY))}/(video[0-9]{{1,3}}|v4l/by-(id|path)/[^/]+-index[0-9]+)"
    return re.fullmatch(pattern, text) is not None


def list_usb_cameras() -> dict[str, str]:
    """Each connected camera's title, by its persistent path. Its other nodes, from index 1, are metadata."""
    links = DEVICE_DIRECTORY / "v4l"
    path_by_device: dict[Path, Path] = {}
    # Two cameras of one type with no serial number share one `by-id` link.
    for pattern in ("by-id/*-index0", "by-path/*usb*-index0"):
        for link in sorted(links.glob(pattern)):
            path_by_device.setdefault(link.resolve(), link)
    return {str(path): _read_camera_title(device) for device, path in path_by_device.items()}


def _read_camera_title(device: Path) -> str:
    try:
        return (_SYSFS_DIRECTORY / device.name / "name").read_text(errors="replace").partition(":")[0].strip()
    except OSError:
        return "USB camera"


def has_pi_camera_program() -> bool:
    return shutil.which(_PI_PROGRAM) is not None


def build_pi_camera_command() -> list[str]:
    program = shutil.which(_PI_PROGRAM)
    if program is None:
        raise InputError("picamera needs the program rpicam-vid: run sudo apt install rpicam-apps")
    return [program, *_PI_OPTIONS.split()]
