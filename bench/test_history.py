"""The memory of large item lists, and History's latency with a million items. Use `-s` to see the figures."""

import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta

import httpx
import psutil
import pytest

from bench.kiosk_data import insert_items
from edgeclf_runtime.loading import read_model
from tests.support.kiosk import Daemon
from tests.support.models import write_colour_model

CLIENT_COUNT = 4


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    root = tmp_path_factory.mktemp("history")
    model = write_colour_model(root / "model.onnx")
    insert_items(root / "data", read_model(model).hash, 1_000_000)
    with Daemon(root, model) as daemon:
        daemon.submit_images("red")
        yield daemon


def measure_sorting_seconds(daemon):
    start_time = time.monotonic()
    daemon.submit_images("red")
    return time.monotonic() - start_time


@pytest.mark.quick
def test_history_with_a_million_items(benchmark, record_metrics, daemon):
    old_range = f"first_day={date.today() - timedelta(900)}&last_day={date.today() - timedelta(500)}"
    paths = [
        "/api/accuracy",
        "/api/layout",
        *(f"/api/totals?{query}" for query in ("", "days=1", old_range)),
        *(f"/api/items?limit=50&{query}" for query in ("", "days=1", old_range)),
    ]

    def measure_median_ms(path):
        replies = [daemon.http.get(path).raise_for_status() for _ in range(9)]
        return 1e3 * statistics.median(reply.elapsed.total_seconds() for reply in replies)

    times = benchmark.pedantic(lambda: {path: measure_median_ms(path) for path in paths}, rounds=1)
    record_metrics(**times)
    assert max(times.values()) <= 100


@pytest.mark.quick
def test_four_clients_list_100000_items(benchmark, record_metrics, daemon):
    process = psutil.Process(daemon.process.pid)
    idle_seconds = statistics.median(measure_sorting_seconds(daemon) for _ in range(5))
    initial_bytes = process.memory_info().rss

    def download_items():
        return httpx.get(f"{daemon.url}/api/items?limit=100000", timeout=600, trust_env=False).content

    def sample_peak_bytes(downloads):
        peak_bytes = initial_bytes
        while not all(download.done() for download in downloads):
            peak_bytes = max(peak_bytes, process.memory_info().rss)
            time.sleep(0.01)
        return peak_bytes

    def run_clients():
        with ThreadPoolExecutor(CLIENT_COUNT + 1) as pool:
            downloads = [pool.submit(download_items) for _ in range(CLIENT_COUNT)]
            peak = pool.submit(sample_peak_bytes, downloads)
            busy_seconds = statistics.median(measure_sorting_seconds(daemon) for _ in range(5))
        assert [len(json.loads(download.result())) for download in downloads] == [100_000] * CLIENT_COUNT
        return (peak.result() - initial_bytes) / 1e6, busy_seconds

    added_mb, busy_seconds = benchmark.pedantic(run_clients, rounds=1)
    record_metrics(added_mb=added_mb, idle_sorting_seconds=idle_seconds, busy_sorting_seconds=busy_seconds)
    assert added_mb < 50
    assert busy_seconds < idle_seconds + 0.5
