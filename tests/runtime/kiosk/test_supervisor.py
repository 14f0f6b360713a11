"""Failures are injected into a real daemon, which runs on a thread of the test's process."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import Mock

import httpx
import pytest
import uvicorn

from edgeclf_runtime.errors import EdgeclfError
from edgeclf_runtime.kiosk import daemon
from edgeclf_runtime.kiosk.deployment.active_model import ActiveModel
from edgeclf_runtime.kiosk.options import KioskOptions
from edgeclf_runtime.kiosk.publishers.mqtt import MqttPublisher
from edgeclf_runtime.kiosk.supervisor import Supervisor
from edgeclf_runtime.kiosk.web import app
from tests.support.broker import Broker, find_free_port
from tests.support.kiosk import wait_until


@pytest.fixture
def run_daemon(model, monkeypatch):
    @contextmanager
    def run_on_thread(**options):
        supervisor = Supervisor()
        monkeypatch.setattr(daemon, "Supervisor", lambda: supervisor)
        Path("inbox").mkdir()
        port = find_free_port()
        with (
            ThreadPoolExecutor(1) as pool,
            httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=30, trust_env=False) as client,
        ):
            kiosk_options = KioskOptions(model=str(model), source="inbox", port=port, **options)
            future = pool.submit(daemon.run_kiosk, kiosk_options, print)
            try:
                yield client, future
            finally:
                supervisor.stop_event.set()

    return run_on_thread


def wait_for_health(client, status_code, failed_tasks):
    def has_expected_health():
        try:
            response = client.get("/healthz")
        except httpx.ConnectError:
            return False
        body = response.json()
        body["failed_tasks"].sort()
        return (response.status_code, body) == (status_code, {"sorting": True, "failed_tasks": failed_tasks})

    wait_until(has_expected_health)


@pytest.mark.parametrize("error", [KeyError("bug"), SystemExit(1)])
def test_a_failed_periodic_task_fails_the_health_check_until_it_recovers(run_daemon, error):
    with run_daemon() as (client, _):
        wait_for_health(client, 200, [])
        with pytest.MonkeyPatch.context() as patch:
            refresh = Mock(side_effect=error)
            patch.setattr(ActiveModel, "refresh", refresh)
            wait_for_health(client, 503, ["deployment"])
            assert 'edgeclf_warning{kind="task"} 1' in client.get("/metrics").text
            wait_until(lambda: refresh.call_count >= 3)
        wait_for_health(client, 200, [])


def test_a_failed_publisher_fails_the_health_check_until_it_recovers(run_daemon, tmp_path):
    with Broker(tmp_path) as broker, run_daemon(mqtt=broker.url) as (client, _):
        wait_for_health(client, 200, [])
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(MqttPublisher, "keep_alive", Mock(side_effect=KeyError("bug")))
            wait_for_health(client, 503, ["live mqtt", "mqtt"])
        wait_for_health(client, 200, [])


def test_the_daemon_exits_with_an_error_if_the_web_server_stops(run_daemon, monkeypatch):
    with run_daemon() as (client, future):
        wait_for_health(client, 200, [])
        monkeypatch.setattr(uvicorn.Server, "on_tick", Mock(side_effect=KeyError("bug")))
        with pytest.raises(EdgeclfError, match="web server stopped unexpectedly"):
            future.result(30)


def test_a_lifespan_failure_is_fatal(run_daemon, monkeypatch):
    monkeypatch.setattr(app, "_run_lifespan", Mock(side_effect=RuntimeError("startup failed")))
    with run_daemon() as (_, future), pytest.raises(EdgeclfError, match="failed to start"):
        future.result(30)


def test_an_expected_error_is_not_a_failure():
    supervisor = Supervisor()
    task = Mock(side_effect=OSError("disk full"))
    supervisor.start_periodic_task("backlog", task, initial_delay_seconds=0, interval_seconds=0.001)
    wait_until(lambda: task.call_count >= 3)
    supervisor.stop_event.set()
    assert supervisor.failed_tasks == ()
