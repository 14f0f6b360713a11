"""A watched directory with many files, and with a large photo. Use `-s` to see the figures."""

import io
import statistics
import time
from pathlib import Path

import psutil
import pytest
from PIL import Image

from edgeclf_runtime.kiosk.sources.factory import open_source
from edgeclf_runtime.kiosk.storage.watched_files import StoredVersionCache
from tests.support.kiosk import Daemon, make_sure_prediction, open_store, render_swatch, wait_until
from tests.support.models import write_colour_model


@pytest.fixture
def model(tmp_path):
    return write_colour_model(tmp_path / "model.onnx")


def write_sorted_files(root, file_count):
    """Fill `root`'s inbox, and its data directory with what a kiosk stores on sorting it."""
    inbox = root / "inbox"
    inbox.mkdir()
    content = render_swatch("red", size=(16, 16))
    for index in range(file_count):
        (inbox / f"old-{index:06}.jpg").write_bytes(content)
    with open_store(root / "data") as store:
        with store.open_transaction() as db:
            db.commit()
            db.execute("PRAGMA synchronous = OFF")
        with open_source(str(inbox), version_cache=StoredVersionCache(store)) as source:
            for _ in range(file_count):
                store.add_item(make_sure_prediction("red"), 0, None, source.read(60).key)


def measure_item_seconds(daemon):
    time.sleep(0.13)  # So that items arrive at different phases of the scans.
    start_time = time.monotonic()
    daemon.submit_images("blue")
    return time.monotonic() - start_time


@pytest.mark.quick
def test_an_item_among_10000_files(benchmark, record_metrics, tmp_path, model):
    write_sorted_files(tmp_path, 10_000)
    with Daemon(tmp_path, model) as daemon:
        daemon.submit_images("blue")
        times = benchmark.pedantic(lambda: [measure_item_seconds(daemon) for _ in range(20)], rounds=1)
        assert len(daemon.events) == 21
    record_metrics(median_seconds=statistics.median(times), max_seconds=max(times))
    assert max(times) <= 0.5


def test_a_restart_with_100000_files(benchmark, record_metrics, tmp_path, model):
    """From the process's start until it has sorted an image that arrived while it was stopped."""
    write_sorted_files(tmp_path, 100_000)
    with Daemon(tmp_path, model) as daemon:
        daemon.submit_images("blue")
        assert daemon.stop() == 0
    daemon.write_image("green")
    start_time = time.monotonic()
    with Daemon(tmp_path, model) as daemon:
        benchmark.pedantic(wait_until, [lambda: daemon.events], rounds=1)
        restart_seconds = time.monotonic() - start_time
        process = psutil.Process(daemon.process.pid)
        cpu_seconds = sum(process.cpu_times()[:2])
        item_seconds = statistics.median(measure_item_seconds(daemon) for _ in range(5))
        megabytes = process.memory_info().rss / 1e6
        assert [item["label"] for item in daemon.events] == ["green", *5 * ["blue"]]
    record_metrics(
        restart_seconds=restart_seconds,
        cpu_seconds=cpu_seconds,
        item_seconds=item_seconds,
        megabytes=megabytes,
    )
    assert restart_seconds <= 3


def read_peak_megabytes(daemon):
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1000


@pytest.mark.quick
def test_a_48_megapixel_photo(benchmark, record_metrics, tmp_path, model):
    Image.open(io.BytesIO(render_swatch("green"))).resize((8000, 6000)).save(
        tmp_path / "photo.jpg", quality=90
    )
    with Daemon(tmp_path, model) as daemon:
        daemon.submit_images("red")
        initial_megabytes = read_peak_megabytes(daemon)
        (tmp_path / "photo.jpg").rename(daemon.inbox / "photo.jpg")
        benchmark.pedantic(wait_until, [lambda: len(daemon.events) == 2], rounds=1)
        extra_megabytes = read_peak_megabytes(daemon) - initial_megabytes
        assert daemon.events[1]["label"] == "green"
    record_metrics(extra_megabytes=extra_megabytes)
    assert extra_megabytes <= 50  # The full-size pixels alone are 144 MB.
