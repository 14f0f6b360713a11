import io
import uuid

from PIL import Image

from tests.support.kiosk import Daemon


def get_item(daemon, item_id):
    return daemon.get(f"/api/items/{item_id}")


def submit_item(daemon):
    return daemon.submit_images("red")[0]["id"]


def undo_latest_step(daemon):
    return daemon.post("/api/undo", action=daemon.get("/api/undo/latest")["action"])


def list_class_names(daemon):
    return [entry["name"] for entry in daemon.get("/api/classes")]


def test_a_repeated_tap_is_one_step_and_a_repeated_undo_reverts_no_other(daemon):
    first_id, second_id = submit_item(daemon), submit_item(daemon)
    daemon.post(f"/api/items/{first_id}/label", label="blue")
    [action] = {daemon.post(f"/api/items/{second_id}/label", label="green")["action"] for _ in range(2)}
    step = {"action": action, "description": "“Green”", "picture": f"/api/items/{second_id}/picture"}
    assert daemon.get("/api/screen")["undo"] == step
    responses = [daemon.http.post("/api/screen/undo", json={"action": action}) for _ in range(2)]
    assert [response.status_code for response in responses] == [200, 400]
    assert [get_item(daemon, item_id)["human_label"] for item_id in (first_id, second_id)] == ["blue", None]


def test_the_screen_cannot_undo_a_review_or_a_tap_that_was_reviewed(daemon):
    item_id = submit_item(daemon)
    tap_action = daemon.post(f"/api/items/{item_id}/label", label="blue")["action"]
    review_action = daemon.post("/api/review", labels={item_id: "green"})["action"]
    assert (daemon.get("/api/screen")["undo"] or {}).get("action") not in (tap_action, review_action)
    for action in (tap_action, review_action):
        assert daemon.http.post("/api/screen/undo", json={"action": action}).status_code == 400
    assert get_item(daemon, item_id)["human_label"] == "green"


def test_batches_with_one_action_are_one_step_and_a_repeated_batch_changes_nothing(daemon):
    item_ids = [submit_item(daemon) for _ in range(3)]
    action = uuid.uuid4().hex
    for item_id in [*item_ids, item_ids[0]]:
        response = daemon.post(
            "/api/review", labels={item_id: "blue"}, expected={item_id: None}, action=action
        )
        assert response == {"action": action, "skipped": []}
    assert len(get_item(daemon, item_ids[0])["history"]) == 1
    daemon.post(f"/api/items/{item_ids[2]}/label", label="green")
    assert undo_latest_step(daemon) == {"items": 2, "skipped": 1, "description": "labelling 2 items"}
    assert [get_item(daemon, item_id)["human_label"] for item_id in item_ids] == [None, None, "green"]


def test_undo_after_merge_confirm_and_separate_merges_again_and_keeps_the_label(daemon):
    item_id = submit_item(daemon)
    daemon.post("/api/classes", change="merge", name="red", to="blue")
    daemon.post("/api/review", labels={item_id: "blue"})
    daemon.post("/api/classes", change="separate", name="red")
    assert undo_latest_step(daemon)["description"] == "separating “Red” from “Blue”"
    assert get_item(daemon, item_id)["human_label"] == "blue"
    assert "red" not in list_class_names(daemon)
    undo_latest_step(daemon)
    assert get_item(daemon, item_id)["human_label"] is None
    undo_latest_step(daemon)
    assert "red" in list_class_names(daemon)


def test_a_class_change_that_cannot_be_undone_says_why_and_blocks_no_earlier_step(daemon):
    item_id = submit_item(daemon)
    review_action = daemon.post("/api/review", labels={submit_item(daemon): "blue"})["action"]
    daemon.post("/api/classes", change="add", name="hat")
    daemon.post(f"/api/items/{item_id}/label", label="hat")
    response = daemon.http.post("/api/undo", json={"action": daemon.get("/api/undo/latest")["action"]})
    assert response.status_code == 400 and "cannot undo adding “Hats”" in response.json()["error"]
    assert daemon.get("/api/undo/latest")["action"] == review_action


def test_a_deleted_item_is_listed_brought_back_and_erased_on_request(daemon):
    item_id, kept_id = submit_item(daemon), submit_item(daemon)
    daemon.post("/api/review", labels={item_id: "blue"})
    daemon.post("/api/delete", ids=[item_id])
    assert daemon.post("/api/delete", ids=[item_id]) == {"action": None, "skipped": [item_id]}
    [item] = daemon.get("/api/deleted")
    assert daemon.http.get(item["picture"]).status_code == 200

    assert daemon.post("/api/undelete", ids=[item_id, kept_id])["skipped"] == [kept_id]
    assert daemon.get("/api/items", human_label="blue")[0]["id"] == item_id
    assert undo_latest_step(daemon)["description"] == "bringing back 1 item"
    assert daemon.get("/api/deleted") == [item]

    assert daemon.post("/api/erase", ids=[item_id, kept_id]) == {"erased": 1}
    assert daemon.get("/api/deleted")[0]["picture"] is None
    image_names = {path.stem for path in daemon.data.rglob("*.jpg")}
    assert item_id not in image_names and kept_id in image_names
    assert undo_latest_step(daemon)["description"] == "deleting 1 item"
    assert daemon.get("/api/deleted") == []


def test_a_backup_restores_an_item_that_was_brought_back(daemon, tmp_path, model):
    item_id = submit_item(daemon)
    daemon.post("/api/delete", ids=[item_id])
    daemon.post("/api/undelete", ids=[item_id])
    with Daemon(tmp_path, model) as restored:
        response = restored.http.post(
            "/api/restore?setup=keep", content=daemon.http.get("/api/backup").content
        )
        assert response.json()["skipped"] == []
        assert restored.get("/api/items")[0]["id"] == item_id
        assert restored.get("/api/undo/latest") is None


def test_a_directory_source_keeps_only_the_marked_area(daemon):
    daemon.http.patch("/api/settings", json={"area": [0.5, 0, 1, 0.25]}).raise_for_status()
    jpeg = daemon.http.get(f"/api/items/{submit_item(daemon)}/picture").content
    assert Image.open(io.BytesIO(jpeg)).size == (48, 16)
