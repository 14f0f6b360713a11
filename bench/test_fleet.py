"""One deployment to 50 kiosk processes, and their events over a broker restart. Needs 7 GB and idle cores."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack

from edgeclf_runtime.loading import read_model
from tests.support.broker import Broker
from tests.support.kiosk import Daemon, wait_until
from tests.support.models import write_colour_model

KIOSK_COUNT = 50
DOWN_COUNT = KIOSK_COUNT // 5
TIMEOUT_SECONDS = 600


def run_timed_command(*arguments):
    """The exit code, the JSON and the seconds."""
    start_time = time.monotonic()
    command = [sys.executable, "-m", "edgeclf", *map(str, arguments), "--json"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.stdout, process.stderr
    return process.returncode, json.loads(process.stdout), time.monotonic() - start_time


def test_50_kiosks_get_one_deployment_and_lose_no_event(benchmark, record_metrics, tmp_path):
    old_model = write_colour_model(tmp_path / "old.onnx")
    new_model = write_colour_model(tmp_path / "new.onnx", size=24)
    kiosks_file = tmp_path / "kiosks.txt"
    # The kiosks have no labels for the gate to judge by.
    deploy_command = ("deploy", new_model, "--kiosks", kiosks_file, "--force")
    with ExitStack() as stack:
        # With an ACL file, a restarted Mosquitto 2.0.11 queues nothing for a subscriber until it reconnects.
        broker = stack.enter_context(Broker(tmp_path, has_acl_file=False))
        messages = broker.subscribe()

        def start_kiosk(index, port=0):
            arguments = (old_model, "--name", f"kiosk-{index}", "--mqtt", broker.url)
            return stack.enter_context(Daemon(tmp_path / str(index), *arguments, port=port, wait=False))

        def wait_for_kiosks():
            wait_until(lambda: all("screen is at" in kiosk.log for kiosk in kiosks), TIMEOUT_SECONDS, 0.2)
            for kiosk in kiosks:
                if kiosk.http is None:
                    kiosk.connect()

        def write_images():
            for kiosk in kiosks:
                kiosk.write_image("red")
                kiosk.write_image("blue")

        def wait_for_items(item_count):
            wait_until(lambda: all(len(kiosk.events) == item_count for kiosk in kiosks), TIMEOUT_SECONDS)

        def list_received_items():
            return [json.loads(payload) for topic, payload in list(messages) if topic.endswith("/items")]

        kiosks = [start_kiosk(index) for index in range(KIOSK_COUNT)]
        wait_for_kiosks()
        kiosks_file.write_text("".join(f"{kiosk.url}\n" for kiosk in kiosks))
        down_indices = range(0, KIOSK_COUNT, KIOSK_COUNT // DOWN_COUNT)
        for index in down_indices:
            assert kiosks[index].stop() == 0

        exit_code, result, first_seconds = benchmark.pedantic(run_timed_command, deploy_command, rounds=1)
        assert (exit_code, result["differing"]) == (1, [kiosks[index].url for index in down_indices])
        for index in down_indices:
            kiosks[index] = start_kiosk(index, kiosks[index].port)
        wait_for_kiosks()
        exit_code, result, second_seconds = run_timed_command(*deploy_command)
        assert (exit_code, result["differing"]) == (0, [])
        exit_code, status, status_seconds = run_timed_command("status", "--kiosks", kiosks_file)
        assert [kiosk for kiosk in status["kiosks"] if not kiosk["healthy"]] == []
        assert (exit_code, status["same_model"], len(status["kiosks"])) == (0, True, KIOSK_COUNT)

        write_images()
        wait_until(list_received_items, TIMEOUT_SECONDS)
        broker.stop()  # With messages in flight.
        write_images()
        wait_for_items(4)
        broker.start()
        restart_time = time.monotonic()
        write_images()
        wait_for_items(6)
        expected_ids = {item["id"] for kiosk in kiosks for item in kiosk.events}
        wait_until(
            lambda: {item["id"] for item in list_received_items()} == expected_ids, TIMEOUT_SECONDS, 0.2
        )
        received_items = list_received_items()
        record_metrics(
            first_deploy_seconds=first_seconds,
            second_deploy_seconds=second_seconds,
            status_seconds=status_seconds,
            catch_up_seconds=time.monotonic() - restart_time,
            event_count=len(expected_ids),
            duplicate_count=len(received_items) - len(expected_ids),
        )
        assert {item["model"] for item in received_items} == {read_model(new_model).hash}
        for index, kiosk in enumerate(kiosks):
            received_ids = [item["id"] for item in received_items if item["kiosk"] == f"kiosk-{index}"]
            assert list(dict.fromkeys(received_ids)) == [item["id"] for item in kiosk.events]
