from contextlib import contextmanager

import pytest

from edgeclf_runtime.kiosk.deployment.actions import deploy_model
from edgeclf_runtime.kiosk.storage.backup import (
    HEADS_MEMBER,
    MODEL_MEMBER,
    UNDO_MEMBER,
)
from edgeclf_runtime.kiosk.storage.directory import DataDirectory
from tests.support.kiosk import (
    Camera,
    Daemon,
    render_table,
    wait_until,
)
from tests.support.kiosk_storage import add_items, read_members, review_items, write_members
from tests.support.models import write_colour_model


@pytest.fixture(scope="module")
def other_backup(tmp_path_factory):
    """From a kiosk with another model, other bins and a merge."""
    directory = tmp_path_factory.mktemp("other")
    with Daemon(
        directory, write_colour_model(directory / "other.onnx", labels=("red", "green", "navy"))
    ) as daemon:
        [line] = daemon.submit_images("green")
        daemon.post(f"/api/items/{line['id']}/label", label="green")
        daemon.post("/api/classes", change="merge", name="red", to="green")
        settings = {"bins": {"Theirs": ["green"]}, "rotation": 180}
        daemon.http.patch("/api/settings", json=settings).raise_for_status()
        return daemon.http.get("/api/backup").content


@contextmanager
def start_set_up_kiosk(directory):
    model = write_colour_model(directory / "model.onnx")
    config = directory / "config.toml"
    config.write_text('area = [0.1, 0, 0.9, 1]\n[bins]\nWarm = ["red"]\nCold = ["blue"]')
    with Daemon(directory, model, "--config", config, "--spot-checks", 0) as daemon:
        yield daemon


def get_setup(daemon):
    bin_by_class = {entry["name"]: entry["bin"] for entry in daemon.get("/api/classes")}
    return daemon.get("/api/settings"), bin_by_class, daemon.get("/api/model")


def post_backup(daemon, archive, **parameters):
    return daemon.http.post("/api/restore", content=archive, params=parameters).raise_for_status().json()


def test_the_manager_chooses_the_setup_and_reverts_it_after_a_restart(tmp_path, other_backup):
    with start_set_up_kiosk(tmp_path) as daemon:
        original = get_setup(daemon)
        assert daemon.http.post("/api/restore?setup=yes", content=other_backup).status_code == 400
        assert not post_backup(daemon, other_backup)["took_setup"]
        assert get_setup(daemon) == original
        [line] = daemon.submit_images("red")
        daemon.post(f"/api/items/{line['id']}/label", label="red")
        for _ in range(2):
            assert post_backup(daemon, other_backup, setup="backup")["took_setup"]
        settings, bin_by_class, model = replaced = get_setup(daemon)
        assert (settings["rotation"], settings["area"]) == (180, [0, 0, 1, 1])
        assert bin_by_class == {"green": "Theirs", "navy": None}
        assert model["labels"] == ["red", "green", "navy"]
    with start_set_up_kiosk(tmp_path) as daemon:
        assert get_setup(daemon) == replaced
        daemon.post("/api/setup/revert")
        assert get_setup(daemon) == original
        assert [item["human_label"] for item in daemon.get("/api/items")] == ["red", "green"]
        assert daemon.submit_images("red")[0]["bin"] == "Warm"
        assert daemon.http.post("/api/setup/revert").status_code == 400


def test_a_backup_without_a_model_does_not_restore_as_a_garment_sorter(tmp_path, other_backup):
    members = read_members(other_backup)
    del members[MODEL_MEMBER]
    with Daemon(tmp_path) as daemon:
        assert post_backup(daemon, write_members(members))["took_setup"]
    with Daemon(tmp_path) as daemon:
        assert daemon.get("/api/model")["model"] is None
        assert [entry["name"] for entry in daemon.get("/api/classes")] == ["green"]
        daemon.post("/api/setup/revert")
        assert daemon.get("/api/model")["name"] == "garments"


def test_a_continuous_kiosk_restarts_after_taking_a_setup_without_a_model(tmp_path, other_backup):
    members = read_members(other_backup)
    del members[MODEL_MEMBER]
    with Daemon(tmp_path, "--continuous", source="browser") as daemon:
        assert post_backup(daemon, write_members(members))["took_setup"]
    with (
        Daemon(tmp_path, "--continuous", source="browser") as daemon,
        Camera(daemon, render_table()) as camera,
    ):
        wait_until(lambda: daemon.get("/api/screen")["mode"] == "empty")
        camera.frame = render_table("red")
        wait_until(lambda: daemon.events)
        [item] = daemon.get("/api/items", limit=1)
        assert item["model"] is None
        assert item["picture"]
        assert "--continuous needs a model" in daemon.log


def test_the_page_asks_lists_a_corrupt_model_and_reverts(tmp_path, other_backup, page):
    path = tmp_path / "backup.zip"
    path.write_bytes(write_members(read_members(other_backup) | {MODEL_MEMBER: b"junk"}))
    with start_set_up_kiosk(tmp_path) as daemon:
        original = get_setup(daemon)
        page.goto(f"{daemon.url}/setup")
        page.set_input_files("#backup-file", path)
        page.wait_for_selector("#restore-choice")
        assert daemon.get("/api/items") == []
        page.click("#restore-backup")
        page.wait_for_selector("#backup-result:has-text('Restored 1 item')")
        assert page.inner_text("#restore-skipped li").startswith("model.onnx: ")
        settings, _, model = get_setup(daemon)
        assert (list(settings["bins"]), model) == (["Theirs"], original[2])
        page.click("#revert-setup")
        page.wait_for_selector("#backup-result:has-text('previous bins')")
        assert get_setup(daemon) == original


def test_a_backup_and_the_previous_setup_carry_retrained_heads(tmp_path):
    directory = DataDirectory(tmp_path / "data")
    deploy_model(directory, write_colour_model(tmp_path / "m.onnx", embedding=True), "colours")
    review_items(directory, add_items(directory, ("red", "green", "blue", "grey") * 20))
    with Daemon(tmp_path) as daemon:
        original_id = daemon.get("/api/model")["model"]
        retrained_id = daemon.post("/api/retrain")["model"]
        assert retrained_id != original_id
        archive = daemon.http.get("/api/backup").content
        damaged = write_members(read_members(archive) | {HEADS_MEMBER: b"{"})
        [message] = post_backup(daemon, damaged, setup="backup")["skipped"]
        assert message.startswith(HEADS_MEMBER)
        assert daemon.get("/api/model")["model"] == original_id
        daemon.post("/api/setup/revert")
        assert daemon.get("/api/model")["model"] == retrained_id
        daemon.post("/api/rollback")
        post_backup(daemon, archive, setup="backup")
        [line] = daemon.submit_images("grey")
        assert (line["label"], line["model"]) == ("grey", retrained_id)


def test_a_no_model_kiosk_restores_with_its_titles_bins_and_undo_history(tmp_path):
    def get_state(daemon):
        layout = daemon.get("/api/layout")
        undo_steps = (daemon.get("/api/undo/latest"), daemon.get("/api/screen")["undo"])
        return daemon.get("/api/model")["model"], layout["classes"], layout["bins"], undo_steps

    classes = tmp_path / "classes.toml"
    classes.write_text('[classes]\ncup = "cup"\nplate = "plate"\nbowl = "bowl"')
    with Daemon(tmp_path / "original", "--classes", classes) as daemon:
        first, second = daemon.submit_images("red", "green")
        daemon.http.patch(
            "/api/classes", json={"titles": {"cup": "Mugs"}, "keys": {"cup": "7"}}
        ).raise_for_status()
        daemon.http.patch("/api/settings", json={"bins": {"Shelf": ["cup", "plate"]}}).raise_for_status()
        daemon.post(f"/api/items/{second['id']}/label", label="cup", only_if_current=True)
        daemon.post("/api/review", labels={first["id"]: "plate"})
        expected_state = get_state(daemon)
        archive = daemon.http.get("/api/backup").content
    assert expected_state[0] is None and all(expected_state[3])

    with Daemon(tmp_path / "replacement") as daemon:
        daemon.get("/api/screen")  # Assigns colours to the garment classes.
        corrupt_archive = write_members(read_members(archive) | {UNDO_MEMBER: b"[1]"})
        assert post_backup(daemon, corrupt_archive)["skipped"][0].startswith(UNDO_MEMBER)
        assert post_backup(daemon, archive, setup="backup")["took_setup"]
        assert get_state(daemon) == expected_state
        daemon.post("/api/screen/undo", action=expected_state[3][1]["action"])
        assert daemon.get(f"/api/items/{second['id']}")["human_label"] is None
        daemon.post("/api/setup/revert")
        assert daemon.get("/api/model")["name"] == "garments"
