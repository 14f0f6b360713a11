"""The camera that is chosen on the pages."""

import io
import stat
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np
import pytest
from PIL import Image

from edgeclf_runtime.errors import InputError
from edgeclf_runtime.kiosk.options import KioskOptions
from edgeclf_runtime.kiosk.services import cameras
from edgeclf_runtime.kiosk.services.cameras import CameraService
from edgeclf_runtime.kiosk.sources import devices
from edgeclf_runtime.kiosk.sources.browser import BrowserSource
from tests.support.cameras import UsbFixture, has_colour
from tests.support.kiosk import NO_SOURCE, Camera, Daemon, open_store, render_table, wait_until
from tests.support.mjpeg import MjpegCamera

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="cameras are opened directly only on Linux")


@pytest.fixture(autouse=True)
def _leave_systemd(monkeypatch):
    monkeypatch.delenv("NOTIFY_SOCKET", raising=False)


@pytest.fixture
def usb_camera(tmp_path, monkeypatch):
    (tmp_path / "dev").mkdir()
    fixture = UsbFixture(tmp_path / "dev", monkeypatch)
    fixture.start()
    yield fixture
    fixture.stop()


@contextmanager
def open_service(tmp_path, source=None):
    with (
        open_store(tmp_path / "data") as store,
        closing(CameraService(KioskOptions(source=source), store)) as service,
    ):
        yield service


def choose_camera(service, camera_id):
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(service.choose_camera, camera_id)
        wait_until(lambda: service.apply_choice() or future.done())
        future.result()


def test_a_network_camera_is_previewed_switched_to_and_remembered(tmp_path, model):
    frames = [render_table()]
    network_camera = MjpegCamera(lambda: frames[0], password="hunter2")
    network_camera.start()
    try:
        with Daemon(tmp_path, model, source=NO_SOURCE) as daemon:
            assert daemon.get("/api/cameras")["chosen"] is None
            with Camera(daemon, render_table("blue")):  # Until one is chosen, the browser's is used.
                wait_until(lambda: daemon.http.get("/healthz").status_code == 200)
            camera = daemon.post("/api/cameras/network", address=network_camera.url)
            preview_url = f"/api/cameras/preview?id={camera['id']}"
            wait_until(lambda: daemon.http.get(preview_url).is_success)
            assert Image.open(io.BytesIO(daemon.http.get(preview_url).content)).format == "JPEG"
            listing = daemon.http.put("/api/cameras/choice", json={"id": camera["id"]})
            assert listing.json()["chosen"] == camera["id"]
            assert daemon.http.post("/api/frame", content=frames[0]).status_code == 409
            wait_until(lambda: daemon.get("/api/screen")["mode"] == "empty")
            # The mode is "empty" before the new camera's watcher has learned the table.
            wait_until(lambda: daemon.http.get("/api/frame").is_success)
            time.sleep(1)
            frames[0] = render_table("red")
            assert wait_until(lambda: daemon.events)[0]["label"] == "red" and len(daemon.events) == 1
            assert b"hunter2" not in daemon.http.get("/api/backup").content
        assert stat.S_IMODE((daemon.data / "kiosk.camera.json").stat().st_mode) == 0o600
        with Daemon(tmp_path, source=NO_SOURCE) as restarted:
            wait_until(lambda: restarted.http.get("/healthz").status_code == 200)
            texts = [listing.text, restarted.http.get("/api/cameras").text, daemon.log, restarted.log]
            assert all("127.0.0.1" in text and "hunter2" not in text for text in texts)
    finally:
        network_camera.stop()


def test_a_usb_camera_is_listed_once_previewed_and_remembered(tmp_path, usb_camera):
    (usb_camera.link.parent / "usb-camera-video-index1").symlink_to("../../video9")
    by_path = usb_camera.directory / "v4l/by-path"
    by_path.mkdir()
    (by_path / "platform-xhci-usb-0:1:1.0-video-index0").symlink_to("../../video0")
    (by_path / "platform-codec-video-index0").symlink_to("../../video10")
    camera_id = str(usb_camera.link)
    with open_service(tmp_path) as service:
        assert [camera.id for camera in service.list_cameras()] == [camera_id, "picamera", "browser"]
        for listed_id in (camera_id, "picamera"):
            frame = wait_until(lambda listed_id=listed_id: service.read_preview(listed_id)[0])
            preview = np.asarray(Image.open(io.BytesIO(frame.encode_thumbnail(320))))
            assert has_colour(preview, usb_camera.colour)
        choose_camera(service, camera_id)
        assert service.table.source.status.connected  # The preview's connection is reused.
    usb_camera.stop()
    with open_service(tmp_path) as service:
        assert service.is_chosen and service.list_cameras()[0].id == camera_id
        usb_camera.start()
        assert service.table.source.read(15) is not None


def test_an_idle_preview_releases_its_device(tmp_path, usb_camera, monkeypatch):
    monkeypatch.setattr(cameras, "_DEVICE_IDLE_SECONDS", 0)
    opened_sources = []
    open_camera = cameras.open_camera
    with open_service(tmp_path) as service:
        monkeypatch.setattr(cameras, "open_camera", lambda text: opened_sources[0])
        opened_sources.append(open_camera(str(usb_camera.link)))
        service.read_preview(str(usb_camera.link))
        service.close_idle_previews()
        assert opened_sources[0].has_ended


def test_a_kiosk_with_no_choice_keeps_the_default_of_its_installer(tmp_path, usb_camera, monkeypatch):
    with open_service(tmp_path) as service:
        assert isinstance(service.table.source, BrowserSource)
    monkeypatch.setenv("NOTIFY_SOCKET", str(tmp_path / "notify"))
    with open_service(tmp_path) as service:
        assert service.table.source.read(15) is not None and service.active.id == str(usb_camera.link)


def test_only_listed_cameras_and_network_addresses_are_opened(tmp_path, usb_camera):
    (tmp_path / "photos").mkdir()
    texts = [str(tmp_path / "photos"), f"file://{tmp_path}/clip.mp4", "pipe:0", "0", "http", "rtsp://a\n/"]
    texts.append(f"{devices.DEVICE_DIRECTORY}/v4l/by-id/../../image")
    with open_service(tmp_path) as service:
        for text in texts:
            for action in (service.add_network_camera, service.read_preview, service.choose_camera):
                with pytest.raises(InputError):
                    action(text)
    assert not (tmp_path / "data/kiosk.camera.json").exists()


@pytest.mark.parametrize("content", ["{", '{"format_version": 1, "camera": "."}'])
def test_a_damaged_choice_starts_with_no_camera_and_can_be_replaced(tmp_path, content):
    with open_service(tmp_path):
        (tmp_path / "data/kiosk.camera.json").write_text(content)
    with open_service(tmp_path) as service:
        assert "choose one on Setup" in service.table.source.status.message
        choose_camera(service, "browser")
        assert isinstance(service.table.source, BrowserSource)


def test_the_source_option_overrides_the_choice_and_keeps_it(tmp_path, usb_camera):
    with open_service(tmp_path) as service:
        choose_camera(service, "picamera")
    with open_service(tmp_path, source="browser") as service:
        assert isinstance(service.table.source, BrowserSource) and service.list_cameras() == []
        with pytest.raises(InputError, match="--source"):
            service.choose_camera("picamera")
    with open_service(tmp_path) as service:
        assert service.table.source.name == "picamera"
