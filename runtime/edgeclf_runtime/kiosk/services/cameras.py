"""Opens the kiosk's source, and previews, switches and stores the camera that is chosen on the pages."""

import logging
import os
import secrets
import threading
import time
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue

from pydantic import TypeAdapter

from edgeclf_runtime.errors import InputError
from edgeclf_runtime.files import write_json
from edgeclf_runtime.kiosk.detection.events import CameraHealth
from edgeclf_runtime.kiosk.options import KioskOptions
from edgeclf_runtime.kiosk.pipeline.table import Table
from edgeclf_runtime.kiosk.sources import devices
from edgeclf_runtime.kiosk.sources.base import FrameSource
from edgeclf_runtime.kiosk.sources.factory import open_camera, open_network_camera, open_source
from edgeclf_runtime.kiosk.sources.frames import Frame
from edgeclf_runtime.kiosk.sources.latest_frame import LatestFrameSource
from edgeclf_runtime.kiosk.sources.previews import PreviewPool
from edgeclf_runtime.kiosk.sources.tls import read_certificates
from edgeclf_runtime.kiosk.storage.store import Store
from edgeclf_runtime.kiosk.storage.watched_files import StoredVersionCache
from edgeclf_runtime.kiosk.validation import VersionedDocument, parse_versioned_json

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_DEVICE_IDLE_SECONDS = 5  # A device has one reader at a time, and the browser may need it.
_NETWORK_IDLE_SECONDS = 120  # It is never reopened, since repeated logins can lock the camera's account.
_SWITCH_TIMEOUT_SECONDS = 10


class _CameraFile(VersionedDocument):
    camera: str


_FILE_SCHEMA = TypeAdapter(_CameraFile)


class CameraKind(StrEnum):
    USB = "usb"
    PI = "picamera"
    BROWSER = "browser"
    NETWORK = "network"


@dataclass(frozen=True)
class Camera:
    id: str
    kind: CameraKind
    title: str


_BROWSER_CAMERA = Camera("browser", CameraKind.BROWSER, "The browser's camera")
_PI_CAMERA = Camera("picamera", CameraKind.PI, "Raspberry Pi camera")


def _describe_camera(source_text: str, source: FrameSource) -> Camera:
    for camera in (_BROWSER_CAMERA, _PI_CAMERA):
        if source_text == camera.id:
            return camera
    if devices.is_camera_path(source_text):
        return Camera(str(devices.find_persistent_path(Path(source_text))), CameraKind.USB, "USB camera")
    # The id is random, because the address may hold a password.
    return Camera(f"network-{secrets.token_hex(4)}", CameraKind.NETWORK, source.name)


def _get_default_source() -> str:
    """Until a camera is chosen. A systemd service may have no browser."""
    return str(devices.DEVICE_DIRECTORY / "video0") if os.environ.get("NOTIFY_SOCKET") else _BROWSER_CAMERA.id


class CameraService:
    def __init__(self, options: KioskOptions, store: Store) -> None:
        self.is_fixed = options.source is not None
        """Whether `--source` was given, which the pages cannot override."""
        self.active: Camera | None = None
        self.is_chosen = self.is_fixed
        self._path = store.directory.camera
        self._ca_file = options.ca_file
        self._lock = threading.Lock()
        self._previews = PreviewPool()
        self._network_candidate: tuple[Camera, str] | None = None
        self._switches: SimpleQueue[tuple[FrameSource, threading.Event]] = SimpleQueue()
        if options.source is None:
            source = self._open_stored_camera()
        else:
            source = open_source(
                options.source,
                options.realtime,
                options.loop,
                store.is_sorted,
                journal_path=store.directory.crash_journal,
                version_cache=StoredVersionCache(store),
                ca_file=options.ca_file,
            )
        self.table = Table(source)

    def _open_stored_camera(self) -> FrameSource:
        """Never fails for the stored camera, since only a running kiosk can show the page that changes it."""
        read_certificates(self._ca_file)
        try:
            source_text = _get_default_source()
            if self._path.exists():
                content = self._path.read_bytes()
                document = parse_versioned_json(content, _FILE_SCHEMA, FORMAT_VERSION, self._path)
                source_text = document["camera"]
            source = open_camera(source_text, self._ca_file)
        except (InputError, OSError, ValueError) as error:
            log.warning("Cannot open the camera in %s: %s", self._path, error)
            message = "the saved camera cannot be opened: choose one on Setup"
            return LatestFrameSource("no camera", message, message)
        self.active = _describe_camera(source_text, source)
        self.is_chosen = self._path.exists()
        return source

    def list_cameras(self) -> list[Camera]:
        if self.is_fixed:
            return []
        cameras = [Camera(path, CameraKind.USB, title) for path, title in devices.list_usb_cameras().items()]
        if devices.has_pi_camera_program():
            cameras.append(_PI_CAMERA)
        cameras.append(_BROWSER_CAMERA)
        active = self.active
        if active and self.is_chosen and active.id not in {camera.id for camera in cameras}:
            cameras.insert(0, active)
        candidate = self._network_candidate
        if candidate and candidate[0].id in self._previews:
            cameras.append(candidate[0])
        return cameras

    def add_network_camera(self, address: str) -> Camera:
        """Preview `address`, in place of the one that was typed before. Nothing is stored."""
        self._check_not_fixed()
        if not address.isprintable():
            raise InputError("the camera's address holds a control character: type it again")
        with self._lock:
            source = open_network_camera(address, self._ca_file)
            if self._network_candidate:
                self._previews.close_preview(self._network_candidate[0].id)
            camera = _describe_camera(address, source)
            self._previews.open_preview(camera.id, lambda: source, _NETWORK_IDLE_SECONDS)
            self._network_candidate = camera, address
        return camera

    def read_preview(self, camera_id: str) -> tuple[Frame | None, str]:
        """The newest frame, or None and the reason."""
        with self._lock:
            camera = self._find_camera(camera_id)
            if self._is_active(camera):
                failure_reason = self.table.failure_reason
                return None if failure_reason else self.table.latest_frame, failure_reason or ""
            if camera.kind in (CameraKind.USB, CameraKind.PI):
                self._previews.open_preview(camera.id, partial(open_camera, camera.id), _DEVICE_IDLE_SECONDS)
            return self._previews.read_frame(camera.id)

    def choose_camera(self, camera_id: str) -> None:
        """Store the choice, and wait until the sorting loop has switched to it."""
        with self._lock:
            camera = self._find_camera(camera_id)
            is_active = self._is_active(camera)
            source_text = camera.id
            if camera.kind == CameraKind.NETWORK:
                if is_active or self._network_candidate is None:
                    return
                source_text = self._network_candidate[1]
            write_json(self._path, _CameraFile(format_version=FORMAT_VERSION, camera=source_text))
            self._path.chmod(0o600)
            self.is_chosen = True
            if is_active and camera.kind != CameraKind.BROWSER:  # The browser may now use another device.
                return
            source = self._previews.detach_source(camera.id) or open_camera(source_text, self._ca_file)
            has_switched = threading.Event()
            self._switches.put((source, has_switched))
            self.active = camera
            has_switched.wait(_SWITCH_TIMEOUT_SECONDS)

    def apply_choice(self) -> bool:
        """Only the sorting loop calls this. Return whether the table's source has changed."""
        try:
            source, has_switched = self._switches.get_nowait()
        except Empty:
            return False
        table = self.table
        previous_source, table.source = table.source, source
        table.latest_frame = None
        table.update_health(CameraHealth())
        table.screen.mark_removed(time.monotonic())
        previous_source.close()
        log.info("Now sorting from %s", source.name)
        has_switched.set()
        return True

    def close_idle_previews(self) -> None:
        self._previews.close_idle_previews()

    def close(self) -> None:
        self._previews.close()
        while not self._switches.empty():
            self._switches.get()[0].close()
        self.table.source.close()

    def _is_active(self, camera: Camera) -> bool:
        return self.active is not None and self.active.id == camera.id

    def _check_not_fixed(self) -> None:
        if self.is_fixed:
            raise InputError("this kiosk was started with --source: start it without, to choose the camera")

    def _find_camera(self, camera_id: str) -> Camera:
        self._check_not_fixed()
        for camera in self.list_cameras():
            if camera.id == camera_id:
                return camera
        raise InputError("that camera is no longer listed: plug it in, or type its address again")
