"""A real kiosk with a real broker and real webhook receivers."""

import json
import signal
import time
from datetime import datetime
from types import SimpleNamespace

import pytest

from tests.support.broker import Broker
from tests.support.kiosk import Daemon, wait_until
from tests.support.receiver import Receiver

SECRETS = ("hunter2", "path-secret", "query-secret")


def get_payloads(messages, topic):
    return [json.loads(payload) for name, payload in messages if name == f"edgeclf/one/{topic}"]


def find_event(events, item, event_type):
    matches = (event for event in events if (event["item_id"], event["type"]) == (item["id"], event_type))
    return next(matches, None)


def has_metric(daemon, name, publisher, value):
    return f'edgeclf_{name}{{publisher="{publisher}"}} {value}.0' in daemon.http.get("/metrics").text


@pytest.fixture(scope="module")
def running_kiosk(tmp_path_factory, model):
    root = tmp_path_factory.mktemp("events")
    with Broker(root) as broker, Receiver() as receiver, Receiver() as live_receiver:
        messages = broker.subscribe()
        url = receiver.url.replace("//", "//user:hunter2@") + "/path-secret?token=query-secret"
        arguments = ["--mqtt", broker.url, "--webhook", url, "--live-webhook", live_receiver.url]
        with Daemon(root, model, *arguments, "--name", "one", "--spot-checks", 0) as daemon:
            yield SimpleNamespace(
                daemon=daemon, broker=broker, messages=messages, receiver=receiver, live=live_receiver
            )


@pytest.fixture
def kiosk(running_kiosk):
    yield running_kiosk
    daemon = running_kiosk.daemon
    output = daemon.log + daemon.http.get("/metrics").text + daemon.http.get("/api/screen").text
    assert not any(secret in output for secret in SECRETS)


def test_each_receiver_gets_the_item_with_its_file_name(kiosk):
    [item] = kiosk.daemon.submit_images("red")
    assert (kiosk.daemon.inbox / item["file"]).exists()
    assert kiosk.daemon.get(f"/api/items/{item['id']}")["file"] == item["file"]
    expected = {**item, "type": "item", "kiosk": "one", "item_id": item["id"], "replayed": False}
    assert wait_until(lambda: find_event(kiosk.receiver.events, item, "item")) == expected
    assert wait_until(lambda: find_event(get_payloads(kiosk.messages, "items"), item, "item")) == expected
    path, headers, _ = kiosk.receiver.requests[-1]
    assert path == "/path-secret?token=query-secret"
    assert (headers["Authorization"], headers["Idempotency-Key"]) == ("Basic dXNlcjpodW50ZXIy", item["id"])
    for get_events in (lambda: kiosk.live.events, lambda: get_payloads(kiosk.messages, "live")):
        live = wait_until(lambda get_events=get_events: find_event(get_events(), item, "live"))
        assert (live["bin"], live["file"], live["kiosk"]) == ("red", item["file"], "one")
        assert live["id"] != item["id"]
        assert (datetime.fromisoformat(live["expires"]) - datetime.fromisoformat(item["time"])).seconds == 2


def test_corrections_are_published_in_order_and_are_not_items(kiosk):
    daemon = kiosk.daemon
    [item] = daemon.submit_images("red")
    daemon.post(f"/api/items/{item['id']}/label", label="red")
    tap = daemon.post(f"/api/items/{item['id']}/label", label="blue")
    daemon.post(f"/api/items/{item['id']}/label", label="blue")
    daemon.post("/api/undo", action=tap["action"])
    daemon.post("/api/review", labels={item["id"]: "green"})
    daemon.post("/api/delete", ids=[item["id"]])
    wait_until(lambda: kiosk.receiver.events[-1].get("deleted"))
    first, *corrections = [event for event in kiosk.receiver.events if event["item_id"] == item["id"]]
    assert first["type"] == "item"
    assert [
        (event["cause"], event["previous"]["label"], event["label"], event["bin"]) for event in corrections
    ] == [
        ("tap", "red", "blue", "blue"),
        ("undo", "blue", "red", "red"),
        ("review", "red", "green", "red"),
        ("delete", "green", "green", "red"),
    ]
    assert [event["revision"] for event in corrections] == [2, 3, 4, 5]
    correction_ids = [event["id"] for event in corrections]
    assert len({item["id"], *correction_ids}) == 5
    wait_until(
        lambda: [event["id"] for event in get_payloads(kiosk.messages, "corrections")] == correction_ids
    )
    assert [event["item_id"] for event in get_payloads(kiosk.messages, "items")].count(item["id"]) == 1


def test_a_spot_check_is_a_correction_only_if_it_disagrees(kiosk):
    daemon = kiosk.daemon
    daemon.http.patch("/api/settings", json={"spot_checks": 1}).raise_for_status()
    confirmed, corrected = daemon.submit_images("red", "red")
    daemon.http.patch("/api/settings", json={"spot_checks": 0}).raise_for_status()
    assert confirmed["asked"] == corrected["asked"] == "spot_check"
    daemon.post(f"/api/items/{confirmed['id']}/label", label="red")
    daemon.post(f"/api/items/{corrected['id']}/label", label="blue")
    event = wait_until(lambda: find_event(kiosk.receiver.events, corrected, "correction"))
    assert (event["previous"]["bin"], event["bin"]) == ("red", "blue")
    assert not find_event(kiosk.receiver.events, confirmed, "correction")


def test_a_failing_webhook_blocks_neither_mqtt_nor_sorting_and_gets_a_marked_replay(kiosk):
    kiosk.receiver.get_status = kiosk.live.get_status = lambda _: 307
    items = kiosk.daemon.submit_images("red", "blue")
    wait_until(lambda: find_event(get_payloads(kiosk.messages, "items"), items[-1], "item"))
    wait_until(lambda: has_metric(kiosk.daemon, "missed_live_events_total", "webhook", 2))
    wait_until(lambda: has_metric(kiosk.daemon, "unsent_events", "webhook", 2))
    wait_until(lambda: "redirect" in str(kiosk.daemon.get("/api/screen")["warnings"]))
    kiosk.receiver.get_status = kiosk.live.get_status = lambda _: 204
    wait_until(lambda: has_metric(kiosk.daemon, "unsent_events", "webhook", 0))
    replay = [(event["id"], event["replayed"]) for event in kiosk.receiver.events[-2:]]
    assert replay == [(item["id"], True) for item in items]
    [fresh_item] = kiosk.daemon.submit_images("green")
    assert not wait_until(lambda: find_event(kiosk.receiver.events, fresh_item, "item"))["replayed"]
    wait_until(lambda: find_event(kiosk.live.events, fresh_item, "live"))
    assert not any(find_event(kiosk.live.events, item, "live") for item in items)
    assert all(path != "/elsewhere" for path, _, _ in kiosk.receiver.requests)
    assert kiosk.daemon.get("/api/screen")["warnings"] == []


def test_a_stalled_broker_gets_no_live_event_when_it_resumes(kiosk):
    kiosk.broker.send_signal(signal.SIGSTOP)
    try:
        [item] = kiosk.daemon.submit_images("red")
        wait_until(lambda: find_event(kiosk.receiver.events, item, "item"))
        wait_until(lambda: has_metric(kiosk.daemon, "missed_live_events_total", "mqtt", 1))
    finally:
        kiosk.broker.send_signal(signal.SIGCONT)
    [fresh_item] = kiosk.daemon.submit_images("blue")
    wait_until(lambda: find_event(get_payloads(kiosk.messages, "live"), fresh_item, "live"))
    wait_until(lambda: find_event(get_payloads(kiosk.messages, "items"), item, "item"))
    assert not find_event(get_payloads(kiosk.messages, "live"), item, "live")


def test_an_acl_that_allows_only_items_does_not_block_them(kiosk):
    kiosk.broker.configure(acl="topic readwrite edgeclf/one/items")
    time.sleep(0.3)  # The broker gives no sign that it has reloaded.
    [item] = kiosk.daemon.submit_images("red")
    kiosk.daemon.post("/api/review", labels={item["id"]: "blue"})
    [next_item] = kiosk.daemon.submit_images("red")
    wait_until(lambda: find_event(get_payloads(kiosk.messages, "items"), next_item, "item"))
    wait_until(lambda: has_metric(kiosk.daemon, "rejected_events", "mqtt", 1))
    kiosk.broker.configure()


def test_a_restart_replays_a_rejected_event_and_sends_no_old_live_event(tmp_path, model):
    with Receiver() as receiver:
        receiver.get_status = lambda event: 422 if event["label"] == "red" else 200
        arguments = (model, "--webhook", receiver.url, "--live-webhook", receiver.url)
        with Daemon(tmp_path, *arguments) as daemon:
            [rejected] = daemon.submit_images("red")
            wait_until(lambda: "422" in str(daemon.get("/api/screen")["warnings"]))
            [accepted] = daemon.submit_images("blue")
            wait_until(lambda: find_event(receiver.events, accepted, "item"))
            wait_until(lambda: has_metric(daemon, "rejected_events", "webhook", 1))
            assert f"{rejected['id']} is rejected" in daemon.log
        daemon.write_image("green")
        receiver.get_status = lambda _: 200
        with Daemon(tmp_path, *arguments) as daemon:
            [backlog] = wait_until(lambda: daemon.events)
            [fresh] = daemon.submit_images("blue")
            wait_until(lambda: find_event(receiver.events, fresh, "live"))
            assert wait_until(lambda: find_event(receiver.events, rejected, "item"))["replayed"]
            assert not any(find_event(receiver.events, item, "live") for item in (rejected, backlog))
            wait_until(lambda: has_metric(daemon, "unsent_events", "webhook", 0))
            assert daemon.stop() == 0
