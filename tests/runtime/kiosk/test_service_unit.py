"""The source and the drive in the unit that `edgeclf service` prints."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from bootstrap.pi.units import parse_unit
from edgeclf_runtime.kiosk.sources import devices
from edgeclf_runtime.kiosk.storage import mounts

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the service is for Linux")


@pytest.fixture
def camera_link(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "DEVICE_DIRECTORY", tmp_path)
    monkeypatch.delenv("EDGECLF_SOURCE", raising=False)
    link = tmp_path / "v4l/by-id/usb-camera-video-index0"
    link.parent.mkdir(parents=True)
    (tmp_path / "video0").touch()
    link.symlink_to("../../video0")
    return link


def test_a_cameras_number_is_written_as_its_persistent_path(cli, camera_link):
    assert parse_unit(cli("service", "--source", "0").out).get_option("--source") == str(camera_link)
    absent = cli("service", "--source", "1")
    assert parse_unit(absent.out).get_option("--source") == "1" and "plug it in" in absent.err


def test_a_source_that_was_not_given_can_be_overridden(cli, camera_link, monkeypatch):
    unit = cli("service").out
    assert "--source" not in parse_unit(unit).kiosk_arguments
    assert "EDGECLF_SOURCE=" not in unit  # The camera is chosen on the pages.
    monkeypatch.setenv("EDGECLF_SOURCE", "picamera")
    unit = cli("service").out
    assert "--source" not in unit and "\nEnvironment=EDGECLF_SOURCE=picamera\n" in unit
    monkeypatch.setenv("EDGECLF_SOURCE", "rtsp://admin:hunter2@127.0.0.1/")
    unit = cli("service").out
    assert "hunter2" not in unit and "EDGECLF_SOURCE=" not in unit


def test_nothing_is_created_before_the_drive_is_mounted(cli, tmp_path, monkeypatch):
    (tmp_path / "my drive").mkdir()
    Path("fstab").write_text(f"# drives\nLABEL=usb {tmp_path}/my\\040drive ext4 nofail 0 0\n")
    monkeypatch.setattr(mounts, "FSTAB", Path("fstab"))
    unit = cli("service", "--data-dir", "my drive/kiosk").out
    command = shlex.split(unit.partition("ExecStartPre=+")[2].splitlines()[0])
    assert command == ["/usr/bin/mountpoint", f"{tmp_path}/my drive"]
    assert subprocess.run(command, capture_output=True).returncode != 0


def test_a_mounted_drive_is_found_and_an_absent_one_is_refused(cli):
    assert mounts.find_mount_point(Path("/proc/kiosk/data")) == Path("/proc")
    assert mounts.find_mount_point(Path("/kiosk-data")) is None
    result = cli("service", "--data-dir", "/media/nobody/absent/kiosk")
    assert result.code == 2 and "no drive is mounted" in result.err
