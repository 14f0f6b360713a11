import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from tests.support.kiosk import Camera, Daemon, render_table, wait_until


def post_tap(daemon, item_id, label):
    body = {"label": label, "only_if_current": True}
    return daemon.http.post(f"/api/items/{item_id}/label", json=body).status_code


def wait_for_screen(daemon, mode, label=None):
    def get_matching_state():
        state = daemon.get("/api/screen")
        has_label = label is None or (state["item"] and state["item"]["label"] == label)
        return state if state["mode"] == mode and has_label and not state["moving"] else None

    return wait_until(get_matching_state)


def test_a_new_item_wakes_a_waiting_screen_request(daemon):
    daemon.submit_images("red")
    version = daemon.get("/api/screen")["version"]
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(daemon.get, "/api/screen", after=version, timeout=50)
        assert not wait([future], timeout=0.5).done
        [line] = daemon.submit_images("blue")
        assert future.result(timeout=20)["item"]["id"] == line["id"]


def test_a_tap_after_a_swap_never_labels_the_previous_garment(tmp_path, model):
    frames = {colour: render_table(colour) for colour in ("red", "blue")}
    with (
        Daemon(tmp_path, model, "--spot-checks", 0, source="browser") as daemon,
        Camera(daemon, render_table()) as camera,
    ):
        wait_for_screen(daemon, "empty")
        camera.frame = frames["red"]
        item_id = wait_for_screen(daemon, "item", "red")["item"]["id"]
        for colour, delay_seconds in [("blue", 0), ("red", 0.1), ("blue", 0.3), ("red", 0.9)]:
            camera.frame = frames[colour]
            time.sleep(delay_seconds)
            assert post_tap(daemon, item_id, colour) == 409
            assert daemon.get_label(item_id) is None
            item_id = wait_for_screen(daemon, "item", colour)["item"]["id"]
        assert post_tap(daemon, item_id, "green") == 200

        camera.frame = render_table()
        wait_for_screen(daemon, "empty")
        assert post_tap(daemon, item_id, "red") == 200
        camera.frame = frames["blue"]
        assert post_tap(daemon, item_id, "blue") == 409
        assert daemon.get_label(item_id) == "red"


def test_a_tap_is_dropped_if_a_newer_image_is_in_the_watched_directory(daemon):
    [line] = daemon.submit_images("red")
    assert post_tap(daemon, line["id"], "green") == 200
    line_count = len(daemon.events)
    daemon.write_image("blue")
    assert post_tap(daemon, line["id"], "blue") == 409
    assert daemon.get_label(line["id"]) == "green"
    wait_until(lambda: len(daemon.events) > line_count)
    daemon.post(f"/api/items/{line['id']}/label", label="red")
    assert daemon.get_label(line["id"]) == "red"


def test_a_tap_waits_for_the_scan_of_a_large_watched_directory(tmp_path, model):
    with Daemon(tmp_path, model) as daemon:
        for index in range(3000):
            (daemon.inbox / f"empty-{index}.jpg").touch()
        [line] = daemon.submit_images("red")
        assert post_tap(daemon, line["id"], "green") == 200
        daemon.write_image("blue")
        assert post_tap(daemon, line["id"], "blue") == 409


@pytest.mark.parametrize("displayed_label", [None, "red", ""])
def test_a_bulk_action_skips_an_item_that_was_relabelled(daemon, displayed_label):
    item_id = daemon.submit_images("red")[0]["id"]
    daemon.post("/api/review", labels={item_id: "blue"})
    expected = {item_id: displayed_label}
    skipped_result = {"action": None, "skipped": [item_id]}
    assert daemon.post("/api/review", labels={item_id: "red"}, expected=expected) == skipped_result
    assert daemon.post("/api/delete", ids=[item_id], expected=expected) == skipped_result
    assert daemon.get("/api/items", limit=1)[0]["human_label"] == "blue"
    daemon.post("/api/review", labels={item_id: "red"})
    assert daemon.get_label(item_id) == "red"


def test_a_renamed_class_does_not_make_an_item_stale(daemon):
    item_id = daemon.submit_images("red")[0]["id"]
    daemon.post("/api/classes", change="add", name="cap")
    daemon.post("/api/review", labels={item_id: "cap"})
    daemon.post("/api/classes", change="rename", name="cap", to="hat")
    assert daemon.post("/api/review", labels={item_id: "blue"}, expected={item_id: "cap"})["skipped"] == []
    assert daemon.get_label(item_id) == "blue"


@pytest.mark.parametrize("expected", [{}, [], {"id": 1}])
def test_invalid_expected_labels_are_rejected(daemon, expected):
    item_id = daemon.submit_images("red")[0]["id"]
    response = daemon.http.post("/api/review", json={"labels": {item_id: "red"}, "expected": expected})
    assert response.status_code == 400 and "expected" in response.json()["error"]
    assert daemon.get_label(item_id) is None


def test_continuous_mode_drops_a_tap_once_the_table_has_moved(tmp_path, model):
    with (
        Daemon(tmp_path, model, "--continuous", "--rate", 0.02, source="browser") as daemon,
        Camera(daemon, render_table()) as camera,
    ):
        item_id = wait_for_screen(daemon, "item")["item"]["id"]
        assert post_tap(daemon, item_id, "green") == 200
        camera.frame = render_table("blue")
        assert post_tap(daemon, item_id, "blue") == 409
        assert daemon.get_label(item_id) == "green"
