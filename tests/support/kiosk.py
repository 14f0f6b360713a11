"""A real kiosk daemon in a subprocess, and synthetic images for it."""

import io
import itertools
import json
import os
import re
import sqlite3
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
from PIL import Image

from edgeclf import Classifier
from edgeclf_runtime.kiosk.storage.directory import DataDirectory
from edgeclf_runtime.kiosk.storage.records import ASK_BIN, ItemPrediction
from edgeclf_runtime.kiosk.storage.store import Store

COLOURS = {"red": (200, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 200), "grey": (122, 120, 118)}
NO_SOURCE = object()  # As `source`, leaves out --source.
_counter = itertools.count()


def wait_until(condition, timeout_seconds=30, interval_seconds=0.02):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"condition not met within {timeout_seconds} s"
        time.sleep(interval_seconds)
    return value


def encode_jpeg(pixels):
    content = io.BytesIO()
    Image.fromarray(np.asarray(pixels, np.uint8)).save(content, "JPEG", quality=90)
    return content.getvalue()


def render_swatch(colour, size=(96, 64), seed=None):
    """A JPEG of blotchy cloth of that colour, different each time unless `seed` is given."""
    seed = next(_counter) if seed is None else seed
    blotches = np.random.default_rng(seed).integers(-25, 26, (6, 8, 1)) + COLOURS[colour]
    return encode_jpeg(Image.fromarray(blotches.astype(np.uint8)).resize(size))


def render_table(colour=None):
    """A camera's frame of a textured table, with a cloth of that colour on it."""
    pixels = np.random.default_rng(0).integers(140, 170, (120, 160, 1)).repeat(3, 0).repeat(3, 1).repeat(3, 2)
    if colour:
        pixels[100:260, 140:340] += np.array(COLOURS[colour]) - 155
    return encode_jpeg(pixels.clip(0, 255))


def make_sure_prediction(label, asked=None, probability=0.05, model="m"):
    return ItemPrediction(model, label, 0.99, True, label, asked, probability)


def make_unsure_prediction(label, model="m"):
    return ItemPrediction(model, label, 0.4, False, ASK_BIN, "not_sure", 1.0)


@contextmanager
def open_store(path, image_cap_bytes=10**9):
    directory = DataDirectory(Path(path))
    directory.create()
    with closing(Store(directory, image_cap_bytes)) as store:
        yield store


class Daemon:
    """`edgeclf kiosk` on a free loopback port. By default its source is the directory `inbox`."""

    def __init__(self, root, *arguments, source=None, port=0, environment=None, wait=True):
        self.data = root / "data"
        self.inbox = root / "inbox"
        self.inbox.mkdir(parents=True, exist_ok=True)
        self.events = []
        self.log_lines = []
        source_arguments = [] if source is NO_SOURCE else ["--source", source or self.inbox]
        command = ["kiosk", *arguments, *source_arguments, "--data-dir", self.data, "--port", port]
        self.process = subprocess.Popen(
            [sys.executable, "-m", "edgeclf", *map(str, command), "--json"],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | (environment or {}),
        )
        self._readers = [
            threading.Thread(target=self._collect_lines, args=arguments, daemon=True)
            for arguments in (
                (self.process.stdout, self.events, json.loads),
                (self.process.stderr, self.log_lines, str),
            )
        ]
        for reader in self._readers:
            reader.start()
        self.http = None
        if wait:
            try:
                self.connect()
            except BaseException:
                self.kill()
                raise

    @staticmethod
    def _collect_lines(stream, values, parse):
        with stream:
            for line in stream:
                values.append(parse(line))

    def connect(self):
        def find_address():
            has_ended = not self._readers[1].is_alive()
            match = re.search(r"screen is at (http://\S+)/", self.log)
            assert match or not has_ended, self.log
            return match

        self.url = wait_until(find_address, interval_seconds=0.005)[1]
        self.port = int(self.url.rpartition(":")[2])
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False)

    @property
    def log(self):
        return "".join(self.log_lines)

    def get(self, path, **params):
        return self.http.get(path, params=params).raise_for_status().json()

    def post(self, path, **fields):
        response = self.http.post(path, json=fields)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def get_label(self, item_id):
        return self.get(f"/api/items/{item_id}")["human_label"]

    def write_image(self, colour):
        partial = self.inbox / f".{next(_counter)}"
        partial.write_bytes(render_swatch(colour))
        # A kiosk skips a name and content that it has sorted, and tests/stored has names with no prefix.
        partial.rename(self.inbox / f"image-{next(_counter):06}-{colour}.jpg")

    def submit_images(self, *colours):
        """Sort one image for each of `colours`, and return their events."""
        before = len(self.events)
        for colour in colours:
            self.write_image(colour)
        wait_until(lambda: len(self.events) >= before + len(colours))
        return self.events[before:]

    def wait(self, timeout_seconds=60):
        exit_code = self.process.wait(timeout_seconds)
        for reader in self._readers:
            reader.join()
        if self.http:
            self.http.close()
        return exit_code

    def stop(self):
        self.process.terminate()
        return self.wait()

    def kill(self):
        self.process.kill()
        return self.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        assert "Traceback" not in self.log, self.log


class Camera:
    """Sends one frame over and over to a kiosk started with `--source browser`. None sends nothing."""

    def __init__(self, daemon, frame):
        self.frame = frame
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._send, args=(daemon.url,), daemon=True)

    def _send(self, url):
        with httpx.Client(base_url=url, trust_env=False) as http:
            while not self._stopped.wait(0.06):
                if (frame := self.frame) is not None:
                    try:
                        http.post("/api/frame", content=frame)
                    except httpx.TransportError:
                        continue

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._thread.join()


def run_kill_trials(root, model, kill_count, random):
    """Kill a busy kiosk at random moments, checking its records each time. Counts the items shown."""
    shown_ids = []
    directory = DataDirectory(root / "data")
    for round_number in range(kill_count):
        with Daemon(root, model, wait=False) as daemon:
            for _ in range(60):
                daemon.write_image("red")
            if round_number % 5 == 4:  # Some kills come while it starts.
                time.sleep(random.uniform(0, 0.8))
            else:
                wait_until(lambda: daemon.events, interval_seconds=0.001)
                time.sleep(random.uniform(0, 0.06))
        shown_ids += [line["id"] for line in daemon.events]
        with closing(sqlite3.connect(f"{directory.database.as_uri()}?mode=ro", uri=True)) as db:
            assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            sizes = dict(db.execute("SELECT id, picture_bytes FROM items"))
            assert db.execute("SELECT count(DISTINCT source_key) FROM items").fetchone() == (len(sizes),)
        assert all(
            directory.get_image_path(item_id).stat().st_size == sizes[item_id] for item_id in shown_ids
        )
    assert not list(directory.root.glob("damaged-*"))
    return len(shown_ids)


def run_deploy_kill_trials(root, first, second, kill_count, random):
    """Kill a kiosk at random moments of a deploy. Counts its returns with the old model and the new."""
    label_by_model = {
        path: Classifier.load(path, "onnxruntime").predict(render_swatch("red")).label
        for path in (first, second)
    }
    outcomes = Counter()
    current, candidate = first, second

    def upload_model(daemon, path):
        with suppress(httpx.TransportError):
            httpx.post(
                f"{daemon.url}/api/deploy?force=true", content=path.read_bytes(), timeout=60, trust_env=False
            )

    with Daemon(root, first) as daemon:
        upload_model(daemon, second)
        daemon.post("/api/rollback")
        start_time = time.monotonic()
        upload_model(daemon, second)
        deploy_seconds = time.monotonic() - start_time
        daemon.post("/api/rollback")
    for round_number in range(kill_count + 1):
        with Daemon(root, first) as daemon:
            prediction = daemon.submit_images("red")[0]["label"]
            assert prediction in label_by_model.values() and "cannot be used" not in daemon.log
            if round_number:
                outcomes["old" if prediction == label_by_model[current] else "new"] += 1
            if prediction != label_by_model[current]:
                current, candidate = candidate, current
            if round_number == kill_count:
                return outcomes
            watched_paths = (daemon.data / "models", daemon.data / "deployment.json")
            before = [path.stat().st_mtime_ns for path in watched_paths]
            upload_thread = threading.Thread(target=upload_model, args=(daemon, candidate))
            upload_thread.start()
            if round_number % 2:
                time.sleep(random.uniform(0, 1.1 * deploy_seconds))
            else:  # The writes take a hundredth of a deploy, so half of the kills are aimed at them.
                while upload_thread.is_alive() and before == [
                    path.stat().st_mtime_ns for path in watched_paths
                ]:
                    time.sleep(0.0002)
                time.sleep(random.uniform(0, 0.003))
            daemon.process.kill()
            upload_thread.join()
