import json
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from edgeclf_runtime.errors import InputError
from edgeclf_runtime.kiosk.services.changes import ChangeNotifier
from edgeclf_runtime.kiosk.services.restore import SetupChoice, restore_backup
from edgeclf_runtime.kiosk.storage import erasure, image_files, label_history, queries
from edgeclf_runtime.kiosk.storage.backup import ITEMS_MEMBER, get_image_member_name, stream_backup
from edgeclf_runtime.kiosk.storage.records import get_local_day
from tests.support.kiosk import Daemon, make_sure_prediction, open_store, render_swatch
from tests.support.kiosk_storage import read_members, write_members


class RecordsOnlyKiosk:
    """A real store without a daemon, which is all that a restore with `setup=keep` uses."""

    def __init__(self, store):
        self.store = store
        self.directory = store.directory
        self.changes = ChangeNotifier()
        self.models = SimpleNamespace(loaded=SimpleNamespace(labels=("red", "green", "blue")))

    def execute(self, function, *arguments):
        time.sleep(0.002)  # Event timestamps have millisecond resolution.
        with self.store.open_transaction() as db:
            return function(db, *arguments)

    def add_item(self):
        return self.store.add_item(make_sure_prediction("red"), 0, render_swatch("red")).id

    def set_label(self, item_id, label):
        return self.execute(label_history.record_tap, item_id, label, label)

    def get_state(self, item_id):
        return self.execute(queries.get_item, item_id).label_state

    def create_backup(self):
        return b"".join(stream_backup(self.directory, {}, None))

    def restore(self, archive):
        """Restores twice, and checks that the second time changes nothing."""
        path = self.directory.root.with_suffix(".zip")
        path.write_bytes(archive)
        result = restore_backup(self, path, SetupChoice.KEEP)
        expected = self.execute(lambda db: list(db.iterdump()))
        repeated = restore_backup(self, path, SetupChoice.KEEP)
        assert (repeated.items, repeated.updated) == (0, 0)
        assert self.execute(lambda db: list(db.iterdump())) == expected
        return result


@pytest.fixture
def kiosks(tmp_path):
    with ExitStack() as stack:
        yield [RecordsOnlyKiosk(stack.enter_context(open_store(tmp_path / name))) for name in ("a", "b")]


def test_a_later_backup_brings_labels_undos_and_deletions_and_an_older_one_reverts_none(kiosks):
    source, target = kiosks
    labelled, undone, deleted, undeleted = item_ids = [source.add_item() for _ in range(4)]
    mistakes = [source.set_label(undone, "blue"), source.execute(label_history.delete_items, [undeleted])]
    older = source.create_backup()
    assert target.restore(older).items == 3
    action = source.set_label(labelled, "green")
    source.execute(label_history.delete_items, [deleted])
    for mistake in mistakes:
        source.execute(label_history.undo_action, mistake)
    later = source.create_backup()
    assert get_image_member_name(deleted) not in read_members(later)
    assert target.restore(later).updated == 4
    assert target.restore(older).updated == 0
    assert list(map(target.get_state, item_ids)) == list(map(source.get_state, item_ids))
    assert target.execute(queries.count_items_by_bin, get_local_day()) == {"green": 1, "red": 2}
    assert (
        target.directory.get_image_path(undeleted).read_bytes()
        == source.directory.get_image_path(undeleted).read_bytes()
    )
    assert target.execute(label_history.undo_action, action) == 1


@pytest.mark.parametrize(
    ("steps", "expected_label", "expected_deleted"),
    [
        (["source green", "target blue"], "blue", False),
        (["target blue", "source green"], "green", False),
        (["source green", "target blue", "target undo"], "green", False),
        (["target blue", "source green", "source undo"], "blue", False),
        (["target delete", "source green"], None, True),
        (["source delete", "target blue"], "blue", False),
        (["target blue", "source delete"], None, True),
    ],
)
def test_diverged_histories_merge(kiosks, steps, expected_label, expected_deleted):
    source, target = kiosks
    item_id = source.add_item()
    target.restore(source.create_backup())
    action = None
    for name, operation in map(str.split, steps):
        kiosk = source if name == "source" else target
        if operation == "undo":
            kiosk.execute(label_history.undo_action, action)
        elif operation == "delete":
            kiosk.execute(label_history.delete_items, [item_id])
        else:
            action = kiosk.set_label(item_id, operation)
    target.restore(source.create_backup())
    state = target.get_state(item_id)
    assert (state.human_label, state.deleted) == (expected_label, expected_deleted)
    assert len(target.execute(queries.get_history, target.execute(queries.get_item, item_id))) == len(steps)


@pytest.mark.parametrize("fault", ["checksum", "content", "truncated", "missing"])
def test_a_corrupt_image_is_listed_and_an_intact_backup_supplies_it(kiosks, fault):
    source, target = kiosks
    corrupt, intact = source.add_item(), source.add_item()
    archive = source.create_backup()
    members = read_members(archive)
    image = members.pop(get_image_member_name(corrupt))
    faulty_archives = {
        "checksum": archive.replace(image, image[:-9] + bytes(7) + image[-2:]),
        "content": write_members(members | {get_image_member_name(corrupt): bytes(len(image))}),
        "truncated": write_members(members | {get_image_member_name(corrupt): image[:-9]}),
        "missing": write_members(members),
    }
    result = target.restore(faulty_archives[fault])
    assert (result.items, result.skipped_count) == (2, 1)
    assert corrupt in result.skipped[0]
    assert [path.stem for path in target.directory.images.rglob("*.jpg")] == [intact]
    assert target.execute(image_files.get_stored_bytes) == len(members[get_image_member_name(intact)])
    assert target.restore(archive).skipped == []
    assert target.directory.get_image_path(corrupt).read_bytes() == image


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda line: line[:40],
        lambda line: b"\xff\x00",
        lambda line: b"[" * (5 << 20),
        lambda line: line.replace(b'"kind": "label"', b'"kind": "other"'),
        lambda line: line.replace(b'"human_label": "blue"', b'"human_label": [1]'),
        lambda line: json.dumps(json.loads(line) | {"id": "../x"}).encode(),
        lambda line: json.dumps(json.loads(line) | {"day": {}}).encode(),
        lambda line: json.dumps(json.loads(line) | {"source_seconds": float("inf")}).encode(),
    ],
)
def test_an_invalid_record_is_listed_and_the_others_are_restored(kiosks, corrupt):
    source, target = kiosks
    first, invalid, last = (source.add_item() for _ in range(3))
    source.set_label(invalid, "blue")
    members = read_members(source.create_backup())
    lines = members[ITEMS_MEMBER].splitlines()
    lines[1] = corrupt(lines[1])
    result = target.restore(write_members(members | {ITEMS_MEMBER: b"\n".join(lines)}))
    assert (result.items, result.skipped_count) == (2, 1)
    assert target.execute(lambda db: [item.id for item in queries.iterate_items(db)]) == [first, last]


def test_records_that_fail_their_checksum_are_refused_before_any_change(kiosks):
    source, target = kiosks
    source.set_label(source.add_item(), "blue")
    archive = write_members(read_members(source.create_backup())).replace(b'"blue"', b'"glue"')
    with pytest.raises(InputError, match="damaged"):
        target.restore(archive)
    assert not target.execute(queries.has_items)


@pytest.mark.parametrize("is_database_lost", [False, True])
def test_an_older_backup_does_not_bring_an_erased_image_back(kiosks, monkeypatch, is_database_lost):
    kiosk, _ = kiosks
    item_id = kiosk.add_item()
    archive = kiosk.create_backup()
    kiosk.execute(label_history.delete_items, [item_id])
    monkeypatch.setattr(erasure, "UNDO_WINDOW_SECONDS", 0)
    kiosk.store.erase_deleted_images()
    if is_database_lost:
        kiosk.directory.database.unlink()
        kiosk.store.check_integrity()
    kiosk.restore(archive)
    assert kiosk.get_state(item_id).deleted
    assert not list(kiosk.directory.root.rglob("*.jpg"))


def test_the_backups_renames_apply_only_to_names_that_this_kiosk_does_not_use(kiosks):
    source, target = kiosks
    labels = ("red", "green", "blue", "mauve", "teal", "unused")
    for label in labels[:-1]:
        source.set_label(source.add_item(), label)
    source.store.change_classes(
        lambda registry: registry.merge_class("green", "blue", labels).rename_class("red", "scarlet", labels)
    )
    source.store.change_classes(
        lambda registry: registry.merge_class("mauve", "blue", labels).merge_class("teal", "blue", labels)
    )
    source.store.change_classes(lambda registry: registry.include_classes(["unused"]))
    target.store.add_item(make_sure_prediction("teal", model="an earlier model"), 0, None)
    target.restore(source.create_backup())
    registry = target.store.registry
    assert [registry.resolve(label) for label in labels[:-1]] == ["red", "green", "blue", "blue", "teal"]
    assert registry.list_classes() == ["blue", "green", "red", "teal"]


def test_a_backup_restores_everything_into_a_blank_kiosk(model, tmp_path):
    Path("classes.toml").write_text('[classes]\nred = ""\nblue = ""')
    with (
        Daemon(tmp_path / "old", model, "--name", "shop") as old,
        Daemon(tmp_path / "new", "--classes", "classes.toml", "--name", "shop") as new,
    ):
        red, grey, _ = old.submit_images("red", "grey", "blue")
        old.post(f"/api/items/{grey['id']}/label", label="red")
        old.post("/api/classes", change="rename", name="red", to="scarlet")
        old.http.patch("/api/settings", json={"bins": {"Warm": ["scarlet"]}}).raise_for_status()
        archive = old.http.get("/api/backup").content
        assert new.http.post("/api/restore", content=archive[:-50]).status_code == 400
        assert new.http.post("/api/restore", content=archive).json()["items"] == 3
        assert new.http.post("/api/restore", content=archive).json()["already_here"] == 3
        for path in ("items", f"items/{grey['id']}", f"items/{red['id']}/picture", "settings", "classes"):
            assert new.http.get(f"/api/{path}").content == old.http.get(f"/api/{path}").content
        [line] = new.submit_images("red")
        assert (line["label"], line["bin"], line["model"]) == ("scarlet", "Warm", red["model"])
