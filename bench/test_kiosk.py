"""The kiosk daemon's targets for speed, memory and surviving `kill -9`. Run with `-s` to see the figures.

The model is the built-in one, or EDGECLF_BENCH_MODEL.
"""

import itertools
import os
import random
import socket
import statistics
import threading
import time
from contextlib import closing, contextmanager
from datetime import date, timedelta
from http.client import HTTPConnection

import numpy as np
import psutil
import pytest

from bench.kiosk_data import insert_items
from edgeclf import Classifier
from edgeclf.demo.camera import Camera
from edgeclf.demo.table_video import TableVideo
from edgeclf_runtime.loading import read_model
from tests.support.kiosk import (
    Daemon,
    encode_jpeg,
    render_swatch,
    render_table,
    run_deploy_kill_trials,
    run_kill_trials,
    wait_until,
)
from tests.support.mjpeg import MjpegCamera
from tests.support.models import write_colour_model


@pytest.fixture(scope="module")
def model():
    return read_model(os.environ.get("EDGECLF_BENCH_MODEL", "garments")).name


@pytest.fixture
def record_figures(benchmark, request):
    """Keeps figures that are not one function's time with the benchmark's results."""

    def store_figures(**figures):
        benchmark.extra_info.update(figures)
        print(f"\n{request.node.name}:", {name: round(value, 2) for name, value in figures.items()})

    return store_figures


def run_once(benchmark, function, *arguments):
    return benchmark.pedantic(function, arguments, rounds=1)


@contextmanager
def serve_mjpeg(jpeg):
    camera = MjpegCamera(jpeg, fps=30)
    camera.start()
    try:
        yield camera.url
    finally:
        camera.stop()


@contextmanager
def repeat_requests(daemon, client_count, method, path, body=None, interval_seconds=0.0):
    """Clients that repeat one request. Yields the list of their replies' statuses."""
    stopped, statuses = threading.Event(), []

    def send_requests():
        with closing(HTTPConnection("127.0.0.1", daemon.port)) as connection:
            while not stopped.wait(interval_seconds):
                connection.request(method, path, body)
                response = connection.getresponse()
                response.read()
                statuses.append(response.status)

    threads = [threading.Thread(target=send_requests) for _ in range(client_count)]
    for thread in threads:
        thread.start()
    try:
        yield statuses
    finally:
        stopped.set()
        for thread in threads:
            thread.join()


def get_cpu_seconds(process):
    return sum(process.cpu_times()[:2])


def wait_until_sorting(daemon):
    wait_until(lambda: daemon.http.get("/healthz").status_code == 200)


def test_idle_on_a_720p_feed(benchmark, record_figures, model, tmp_path):
    scene = TableVideo(camera=Camera(size=(1280, 720), fps=30, swing=0, daylight=0)).wait(0.5)
    frames = [encode_jpeg(pixels) for _, pixels in scene.frames()]

    def measure_core_percent(process, seconds=15):
        before = get_cpu_seconds(process)
        time.sleep(seconds)
        return 100 * (get_cpu_seconds(process) - before) / seconds

    with serve_mjpeg(itertools.cycle(frames).__next__) as url, Daemon(tmp_path, model, source=url) as daemon:
        wait_until_sorting(daemon)
        process = psutil.Process(daemon.process.pid)
        time.sleep(2)
        idle = run_once(benchmark, measure_core_percent, process)
        with (
            repeat_requests(daemon, 1, "GET", "/api/frame", interval_seconds=0.1),
            repeat_requests(daemon, 1, "GET", "/api/screen", interval_seconds=1),
        ):
            watched = measure_core_percent(process)
        megabytes = process.memory_info().rss / 1e6
        record_figures(
            frame_kb=len(frames[0]) / 1e3, core_percent=idle, with_screen=watched, megabytes=megabytes
        )
        assert not daemon.events and max(idle, watched) <= 10 and megabytes <= 150


def test_memory_with_general(benchmark, record_figures, tmp_path):
    """On a first start, after sorting and a retraining. The subprocesses have ended by then."""
    with Daemon(tmp_path, "general", wait=False) as daemon:
        wait_until(lambda: "screen is at" in daemon.log or daemon.process.poll(), timeout_seconds=3600)
        daemon.connect()
        items = run_once(benchmark, daemon.submit_images, *("red", "green") * 10)
        labels = {item["id"]: ("hat", "bag")[index % 2] for index, item in enumerate(items)}
        daemon.post("/api/review", labels=labels)
        daemon.post("/api/retrain")
        megabytes = psutil.Process(daemon.process.pid).memory_info().rss / 1e6
        record_figures(megabytes=megabytes, image_size=daemon.get("/api/model")["general_image_size"])
        assert megabytes <= 450


@pytest.mark.quick
def test_ready(benchmark, record_figures, model, tmp_path):
    wall_times, cpu_times, frame = [], [], encode_jpeg(np.full((720, 1280, 3), 128))

    def start_daemon(url):
        start_time = time.monotonic()
        with Daemon(tmp_path, model, source=url) as daemon:
            wait_until_sorting(daemon)
            wall_times.append(time.monotonic() - start_time)
            cpu_times.append(get_cpu_seconds(psutil.Process(daemon.process.pid)))

    with serve_mjpeg(lambda: frame) as url:
        benchmark.pedantic(start_daemon, (url,), rounds=5)
    record_figures(seconds=statistics.median(wall_times), cpu_seconds=statistics.median(cpu_times))
    assert statistics.median(wall_times) <= 1.5


def test_flat_over_ten_thousand_items(benchmark, record_figures, tmp_path):
    (tmp_path / "cap.toml").write_text("pictures_mb = 2")
    with Daemon(
        tmp_path, write_colour_model(tmp_path / "m.onnx"), "--config", tmp_path / "cap.toml"
    ) as daemon:
        process = psutil.Process(daemon.process.pid)

        def sort_items(count):
            for _ in range(count // 250):
                last = daemon.submit_images(*["red", "grey"] * 125)[-1]
                daemon.post(f"/api/items/{last['id']}/label", label="blue")
                for path in ("/api/screen", "/api/items", "/metrics"):
                    daemon.http.get(path).raise_for_status()
                for path in daemon.inbox.iterdir():
                    path.unlink()
            time.sleep(1)
            return process.memory_info().rss / 1e6, process.num_fds()

        (early_mb, early_files), (late_mb, late_files) = (
            sort_items(1000),
            run_once(benchmark, sort_items, 9000),
        )
        record_figures(
            mb_at_1000=early_mb, mb_at_10000=late_mb, files_at_1000=early_files, files_at_10000=late_files
        )
        assert late_mb <= early_mb + 5 and late_files <= early_files + 2


def test_pages_with_a_million_items(benchmark, record_figures, tmp_path):
    model = write_colour_model(tmp_path / "m.onnx")
    insert_items(tmp_path / "data", read_model(model).hash, 1_000_000)
    first_day = date.today() - timedelta(999)
    lists = ("", "before=1000", f"day={first_day}", "view=unlabelled", "view=unsure", "human_label=red")
    paths = ["/api/screen", "/api/quality", "/api/classes", "/metrics", *(f"/api/items?{x}" for x in lists)]
    with Daemon(tmp_path, model) as daemon:
        wait_until_sorting(daemon)
        ready = get_cpu_seconds(psutil.Process(daemon.process.pid))

        def measure_median_ms(path):
            replies = [daemon.http.get(path).raise_for_status() for _ in range(9)]
            return 1e3 * statistics.median(reply.elapsed.total_seconds() for reply in replies)

        times = run_once(benchmark, lambda: {path: measure_median_ms(path) for path in paths})
        record_figures(
            ready_cpu_seconds=ready, database_mb=(daemon.data / "kiosk.db").stat().st_size / 1e6, **times
        )
        assert max(times.values()) <= 100


@pytest.mark.quick
def test_classify_overhead(benchmark, record_figures, model, tmp_path):
    classifier, image = Classifier.load(model, "onnxruntime"), render_swatch("red", (400, 533))
    with Daemon(tmp_path, model) as daemon, closing(HTTPConnection("127.0.0.1", daemon.port)) as connection:

        def classify_over_http():
            connection.request("POST", "/api/classify", image)
            assert b"label" in connection.getresponse().read()

        def measure_milliseconds(function):
            start_time = time.perf_counter()
            function()
            return 1e3 * (time.perf_counter() - start_time)

        def measure_interleaved():
            return [
                (
                    measure_milliseconds(lambda: classifier.predict(image)),
                    measure_milliseconds(classify_over_http),
                )
                for _ in range(500)
            ]

        server = psutil.Process(daemon.process.pid)
        classify_over_http()
        before = get_cpu_seconds(server)
        direct, served = np.median(run_once(benchmark, measure_interleaved), axis=0).tolist()
        server_cpu_ms = 1e3 * (get_cpu_seconds(server) - before) / 500
    record_figures(predict_ms=direct, http_ms=served, added_ms=served - direct, server_cpu_ms=server_cpu_ms)
    assert served - direct <= 2


def test_the_table_is_not_delayed(benchmark, record_figures, model, tmp_path):
    frames = {colour: render_table(colour) for colour in (None, "red", "blue")}
    current_colour = [None]

    def measure_item_latency(daemon):
        delays = []
        for colour in ("red", "blue") * 4:
            count, start_time, current_colour[0] = len(daemon.events), time.monotonic(), colour
            wait_until(lambda count=count: len(daemon.events) > count, interval_seconds=0.005)
            delays.append(time.monotonic() - start_time)
            time.sleep(0.5)
            current_colour[0] = None
            time.sleep(1.2)
        return statistics.median(delays)

    with serve_mjpeg(lambda: frames[current_colour[0]]) as url, Daemon(tmp_path, model, source=url) as daemon:
        wait_until_sorting(daemon)
        time.sleep(1)
        alone = measure_item_latency(daemon)
        with socket.create_connection(("127.0.0.1", daemon.port)) as viewer:
            # It asks for far more than the sockets can hold, and never reads.
            viewer.sendall(b"GET /api/frame HTTP/1.1\r\nHost: localhost\r\n\r\n" * 500)
            stalled = measure_item_latency(daemon)
        with repeat_requests(
            daemon, 50, "POST", "/api/classify", render_swatch("red", (400, 533))
        ) as statuses:
            crowded = run_once(benchmark, measure_item_latency, daemon)
    record_figures(alone=alone, stalled_viewer=stalled, fifty_clients=crowded, requests=len(statuses))
    assert set(statuses) == {200} and max(stalled, crowded) <= alone + 0.1


def test_fifty_kills(benchmark, record_figures, tmp_path):
    shown = run_once(
        benchmark, run_kill_trials, tmp_path, write_colour_model(tmp_path / "m.onnx"), 50, random.Random(0)
    )
    record_figures(items_shown=shown)
    assert shown >= 40


def test_thirty_kills_during_a_deploy(benchmark, record_figures, tmp_path):
    models = (
        write_colour_model(tmp_path / "a.onnx"),
        write_colour_model(tmp_path / "b.onnx", ("blue", "green", "red")),
    )
    outcomes = run_once(benchmark, run_deploy_kill_trials, tmp_path, *models, 30, random.Random(0))
    record_figures(**outcomes)
    assert outcomes["old"] and outcomes["new"], "the kills must fall on both sides of the switch"
