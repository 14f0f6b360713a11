import errno
import shutil
import threading
from contextlib import closing
from datetime import datetime
from types import SimpleNamespace

import pytest

from edgeclf_runtime.errors import EdgeclfError, InputError
from edgeclf_runtime.kiosk.services.daily_backup import RETRY_INTERVAL_SECONDS, BackupService
from edgeclf_runtime.kiosk.settings.schema import SavedSettings
from edgeclf_runtime.kiosk.storage import drives, image_files, mounts
from edgeclf_runtime.kiosk.storage.backup import BackupReader
from edgeclf_runtime.kiosk.warning_kind import WarningKind
from tests.support.kiosk import open_store

DAY_SECONDS = 24 * 3600


class BackupFixture:
    """A real store and drive directory, with a fake clock and mount table."""

    def __init__(self, store, stick):
        self.store = store
        self.stick = stick
        self.mount_points = [stick]
        self.seconds = datetime(2026, 6, 1, 12).timestamp()
        self.restart_service()

    def restart_service(self):
        settings = SimpleNamespace(saved=SavedSettings("abc123", page={"rotation": 90}))
        models = SimpleNamespace(loaded=SimpleNamespace(classifier=None, heads_content=None))
        self.service = BackupService(self.store, settings, models, threading.Event(), lambda: self.seconds)

    def run_after(self, seconds):
        self.seconds += seconds
        self.service.run_if_due()

    def list_names(self):
        return sorted(path.name for path in self.stick.glob("edgeclf-backups-abc123/*"))


@pytest.fixture
def backups(tmp_path, monkeypatch):
    stick = tmp_path / "media/STICK"
    stick.mkdir(parents=True)
    with open_store(tmp_path / "data") as store:
        fixture = BackupFixture(store, stick)
        monkeypatch.setattr(
            mounts.psutil,
            "disk_partitions",
            lambda **_: [SimpleNamespace(mountpoint=str(path)) for path in fixture.mount_points],
        )
        for module in (mounts, drives):
            monkeypatch.setattr(module, "DRIVE_PARENTS", (stick.parent,))
        fixture.service.set_directory(stick)
        fixture.run_after(0)
        yield fixture


def test_one_backup_a_day_catches_up_and_removes_only_its_own_files(backups):
    directory = backups.stick / "edgeclf-backups-abc123"
    path = directory / "daily-backup-2026-06-01.zip"
    with closing(BackupReader(path)) as reader:
        assert reader.settings["rotation"] == 90
    inode = path.stat().st_ino
    backups.restart_service()
    backups.run_after(3600)
    assert path.stat().st_ino == inode

    other_names = ["daily-backup-2020-01-01 copy.zip", "kiosk-backup-2020-01-01.zip"]
    for name in (*other_names, ".0123456789ab.partial"):
        (directory / name).touch()
    for _ in range(9):
        backups.restart_service()
        backups.run_after(3 * DAY_SECONDS)
    expected_names = [f"daily-backup-2026-06-{day}.zip" for day in range(10, 29, 3)]
    assert backups.list_names() == sorted(expected_names + other_names)
    backups.run_after(-100 * DAY_SECONDS)
    assert "daily-backup-2026-03-20.zip" in backups.list_names()


def test_a_removed_drive_is_not_written_to_and_is_found_at_another_mount_point(backups):
    new_mount_point = backups.stick.with_name("STICK1")
    shutil.copytree(backups.stick, new_mount_point)
    names = backups.list_names()
    backups.mount_points.clear()
    for is_stale in (False, False, True):
        with pytest.raises(EdgeclfError, match="Plug its drive in"):
            backups.run_after(DAY_SECONDS)
        assert backups.service.get_status().is_stale == is_stale
        assert (WarningKind.BACKUP in backups.store.warnings) == is_stale
    assert backups.list_names() == names
    with pytest.raises(InputError, match="No drive is mounted"):
        backups.service.set_directory(backups.stick)

    backups.mount_points.append(new_mount_point)
    backups.run_after(RETRY_INTERVAL_SECONDS)
    assert len(list(new_mount_point.glob("*/*.zip"))) == 2
    assert backups.service.get_status().failure_reason is None
    assert not backups.store.warnings


@pytest.mark.parametrize("offset", [60, -10])
def test_a_corrupt_write_does_not_replace_the_backup(backups, monkeypatch, offset):
    [path] = backups.stick.glob("*/*.zip")
    content = path.read_bytes()
    corrupt_content = bytearray(content)
    corrupt_content[offset] ^= 0xFF
    monkeypatch.setattr(backups.service, "stream_backup", lambda: (chunk for chunk in [corrupt_content]))
    backups.service.request_backup()
    with pytest.raises(EdgeclfError, match="damaged"):
        backups.run_after(0)
    assert (backups.list_names(), path.read_bytes()) == ([path.name], content)


def test_a_full_drive_loses_its_oldest_backups_but_never_the_newest(backups, monkeypatch):
    stream_backup = backups.service.stream_backup
    max_file_count = 3

    def stream_to_small_drive():
        if len(backups.list_names()) > max_file_count:
            raise OSError(errno.ENOSPC, "No space left on device")
        yield from stream_backup()

    monkeypatch.setattr(backups.service, "stream_backup", stream_to_small_drive)
    for _ in range(4):
        backups.run_after(DAY_SECONDS)
    assert backups.list_names() == [f"daily-backup-2026-06-0{day}.zip" for day in (3, 4, 5)]
    max_file_count = 0
    with pytest.raises(EdgeclfError, match="the drive is full"):
        backups.run_after(DAY_SECONDS)
    assert backups.list_names() == ["daily-backup-2026-06-05.zip"]


def test_a_backup_leaves_space_on_the_disk_of_the_data_directory(backups, monkeypatch):
    monkeypatch.setattr(image_files, "get_available_bytes", lambda _: 100 << 20)
    with pytest.raises(EdgeclfError, match="the drive is full"):
        backups.run_after(DAY_SECONDS)
    assert backups.list_names() == ["daily-backup-2026-06-01.zip"]


def test_the_data_directory_is_refused_and_a_damaged_plan_warns(backups):
    with pytest.raises(InputError, match="own data"):
        backups.service.set_directory(backups.store.directory.root)
    backups.store.directory.daily_backup.write_text("{")
    backups.restart_service()
    backups.run_after(0)
    assert WarningKind.BACKUP in backups.store.warnings
    backups.service.disable_backups()
    assert not backups.store.warnings


@pytest.mark.parametrize(
    "text", ["", "relative", "/no/such/directory", "/a\0b", "/" + "x" * 5000, "~nobody9"]
)
def test_an_invalid_path_is_an_input_error(text):
    with pytest.raises(InputError):
        drives.parse_directory(text)
