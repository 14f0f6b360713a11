import os
import sys

import pytest

from edgeclf_runtime.kiosk.sources import directory as directory_source
from edgeclf_runtime.kiosk.sources import directory_changes
from edgeclf_runtime.kiosk.sources.directory_events import DirectoryEvents
from edgeclf_runtime.kiosk.sources.factory import open_source
from edgeclf_runtime.kiosk.storage.watched_files import StoredVersionCache
from tests.support.cameras import BLUE, RED, encode_solid_jpeg, has_colour
from tests.support.kiosk import make_sure_prediction, open_store


@pytest.fixture
def inbox(tmp_path):
    (tmp_path / "inbox").mkdir()
    return tmp_path / "inbox"


@pytest.mark.parametrize("mechanism", ["events", "scans"])
def test_either_mechanism_alone_finds_each_whole_image_once(inbox, monkeypatch, mechanism):
    if mechanism == "events":
        monkeypatch.setattr(directory_changes, "_MIN_SCAN_INTERVAL_SECONDS", 1000)
    else:  # As on a network share.
        monkeypatch.setattr(DirectoryEvents, "on_any_event", lambda *_: None)
    content = encode_solid_jpeg(BLUE)
    with open_source(str(inbox)) as source:
        assert source.read(0.05) is None
        for name in ("day/a.jpg", ".trash/a.jpg"):
            (inbox / name).parent.mkdir()
            (inbox / name).write_bytes(content[: len(content) // 2])
        assert source.read(0.5) is None
        for name in ("day/a.jpg", ".trash/a.jpg"):
            (inbox / name).write_bytes(content)
        frame = source.read(5)
        assert (frame.file, frame.is_backlog) == ("day/a.jpg", False)
        assert has_colour(frame.get_pixels()[-10:], BLUE)
        (inbox / "b.partial").write_bytes(content)
        (inbox / "b.partial").rename(inbox / "b.jpg")
        assert source.read(5).file == "b.jpg"
        assert source.read(0.5) is None


def test_the_images_in_a_replaced_directory_are_a_backlog(inbox, tmp_path):
    (share := tmp_path / "share").mkdir()
    (share / "old.jpg").write_bytes(encode_solid_jpeg(RED))
    with open_source(str(inbox)) as source:
        assert source.read(0.05) is None
        inbox.rename(tmp_path / "mount-point")
        share.rename(inbox)
        assert source.read(5).is_backlog
        (inbox / "new.jpg").write_bytes(encode_solid_jpeg(RED))
        assert not source.read(5).is_backlog


def test_a_restart_reads_only_the_files_that_changed_or_were_not_stored(inbox, tmp_path, monkeypatch):
    read_names = []
    read_image_file = directory_source.read_image_file
    monkeypatch.setattr(
        directory_source,
        "read_image_file",
        lambda path: read_names.append(path.name) or read_image_file(path),
    )
    for name in ("kept.jpg", "removed.jpg", "replaced.jpg", "unstored.jpg"):
        (inbox / name).write_bytes(encode_solid_jpeg(RED))
    with open_store(tmp_path / "data") as store:
        cache = StoredVersionCache(store)
        with open_source(str(inbox), is_sorted=store.is_sorted, version_cache=cache) as source:
            for frame in [source.read(5) for _ in range(4)]:
                if frame.file != "unstored.jpg":
                    store.add_item(make_sure_prediction("red"), 0, None, frame.key)
        (inbox / "removed.jpg").unlink()
        status = (inbox / "replaced.jpg").stat()
        (inbox / "replaced.jpg").write_bytes(encode_solid_jpeg(BLUE))
        os.utime(inbox / "replaced.jpg", ns=(status.st_atime_ns, status.st_mtime_ns))
        read_names.clear()
        with open_source(str(inbox), is_sorted=store.is_sorted, version_cache=cache) as source:
            frames = [source.read(5), source.read(5)]
            assert source.read(0.3) is None
        assert [frame.file for frame in frames] == read_names == ["replaced.jpg", "unstored.jpg"]
        assert all(frame.is_backlog for frame in frames)
        assert "removed.jpg" not in cache.load_versions()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_name_that_is_not_utf_8_is_stored(inbox, tmp_path):
    with open_store(tmp_path / "data") as store:
        cache = StoredVersionCache(store)
        with open_source(str(inbox), version_cache=cache) as source:
            (inbox / "caf\udce9.jpg").write_bytes(encode_solid_jpeg(RED))
            frame = source.read(5)
            item = store.add_item(make_sure_prediction("red"), 0, None, frame.key, file=frame.file)
        assert (item.seq, item.file) == (1, "caf\ufffd.jpg")
        assert list(cache.load_versions()) == ["caf\udce9.jpg"]
