"""Changing to and from `general` over HTTP, with a hub on loopback and the tiny encoder."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from edgeclf_runtime.zero_shot.checkpoint import DOWNLOAD_BYTES
from tests.support.kiosk import Daemon, wait_until
from tests.support.tiny_siglip import write_tiny_siglip

CHOICE_PATH = "/api/model/choice"
CHUNK_BYTES = 4 << 20


class StallingHubHandler(BaseHTTPRequestHandler):
    """Sends `CHUNK_BYTES` and stalls, or refuses while the server is offline."""

    def do_GET(self):
        if self.server.is_offline:
            self.send_error(503)
            return
        self.server.offsets.append(int(self.headers["Range"].removeprefix("bytes=").removesuffix("-")))
        self.send_response(206)
        self.send_header("Content-Length", str(DOWNLOAD_BYTES))
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(bytes(CHUNK_BYTES))
            self.rfile.read(1)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), StallingHubHandler) as server:
        server.offsets = []
        server.is_offline = False
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def request_model(daemon, name):
    return daemon.http.put(CHOICE_PATH, json={"model": name}).raise_for_status().json()


def wait_for_phase(daemon, phase):
    wait_until(lambda: (daemon.get(CHOICE_PATH)["request"] or {}).get("phase") == phase, 90, 0.1)
    return daemon.get(CHOICE_PATH)


def test_a_download_reports_progress_and_survives_a_failure_and_a_kill(tmp_path, model, hub):
    environment = {
        "EDGECLF_CACHE": str(tmp_path / "cache"),
        "EDGECLF_GENERAL_DIR": "",
        "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
        "HF_HUB_OFFLINE": "0",
        "NO_PROXY": "127.0.0.1",
    }
    with Daemon(tmp_path, model, environment=environment) as daemon:
        status = daemon.get(CHOICE_PATH)
        assert status["missing_bytes"] == DOWNLOAD_BYTES and status["request"] is None
        assert not (tmp_path / "cache/general").exists()
        hub.is_offline = True
        request_model(daemon, "general")
        error = wait_for_phase(daemon, "offline")["request"]["error"]
        assert "503" in error and "command" not in error
        hub.is_offline = False
        assert request_model(daemon, "general")["request"]["phase"] == "downloading"
        wait_until(lambda: daemon.get(CHOICE_PATH)["missing_bytes"] <= DOWNLOAD_BYTES - CHUNK_BYTES // 2)
        assert daemon.submit_images("red")[0]["label"] == "red"
        [worker] = psutil.Process(daemon.process.pid).children()
    wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
    with Daemon(tmp_path, environment=environment) as daemon:
        wait_until(lambda: len(hub.offsets) == 2)
        assert hub.offsets[0] == 0 and hub.offsets[1] >= CHUNK_BYTES // 2
        assert daemon.http.delete(CHOICE_PATH).json()["request"] is None
        wait_until(lambda: not psutil.Process(daemon.process.pid).children())
        assert not (daemon.data / "kiosk.model-request.json").exists()


def test_general_is_deployed_with_the_typed_classes_and_can_be_left(tmp_path, model):
    weights_directory = tmp_path / "siglip"
    environment = {"EDGECLF_GENERAL_DIR": str(weights_directory)}
    with Daemon(tmp_path, model, environment=environment) as daemon:
        daemon.post("/api/classes/add", name="boots")
        request_model(daemon, "general")
        assert "model.safetensors" in wait_for_phase(daemon, "failed")["request"]["error"]
    write_tiny_siglip(weights_directory)
    with Daemon(tmp_path, environment=environment) as daemon:
        assert daemon.get(CHOICE_PATH)["request"]["phase"] == "failed"
        request_model(daemon, "general")
        assert wait_for_phase(daemon, None)["active"] == "general"
        assert {"boots", "socks"} <= set(daemon.get("/api/model")["labels"])
        request_model(daemon, "garments")
        assert wait_for_phase(daemon, None)["active"] == "garments"
        assert len(daemon.get("/api/model")["labels"]) == 10
        assert "boots" in {entry["name"] for entry in daemon.get("/api/classes")}
