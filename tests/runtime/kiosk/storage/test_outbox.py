import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from edgeclf_runtime.kiosk.storage import outbox
from edgeclf_runtime.kiosk.storage.directory import DataDirectory
from edgeclf_runtime.kiosk.storage.store import Store
from tests.support.kiosk import make_sure_prediction

RELEASED_KIOSK = Path(__file__).parents[3] / "stored/release-bbe5f16/kiosk"


def list_queued_ids(store, publisher_name):
    with store.open_transaction() as db:
        return [entry.item.id for entry in outbox.list_oldest_entries(db, publisher_name, 100)]


def test_a_released_outbox_is_kept_for_the_broker(tmp_path):
    directory = DataDirectory(shutil.copytree(RELEASED_KIOSK, tmp_path / "data"))
    with closing(sqlite3.connect(directory.database)) as db, db:
        db.execute("INSERT OR IGNORE INTO outbox SELECT seq FROM items")
        old_ids = [item_id for (item_id,) in db.execute("SELECT id FROM items ORDER BY seq")]
    with closing(Store(directory, 0, ["mqtt", "webhook"])) as store:
        item = store.add_item(make_sure_prediction("red"), 0, None)
        assert old_ids
        assert list_queued_ids(store, "mqtt") == [*old_ids, item.id]
        assert list_queued_ids(store, "webhook") == [item.id]


def test_a_full_queue_drops_only_its_own_oldest_events(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(outbox, "MAX_QUEUE_LENGTH", 3)
    directory = DataDirectory(tmp_path / "data")
    directory.create()
    with closing(Store(directory, 0, ["mqtt", "webhook"])) as store:
        item_ids = []
        for _ in range(5):
            with store.open_transaction() as db:
                outbox.remove_entries(db, "mqtt", outbox.list_oldest_entries(db, "mqtt", 100))
            item_ids.append(store.add_item(make_sure_prediction("red"), 0, None).id)
        assert list_queued_ids(store, "webhook") == item_ids[2:]
        assert list_queued_ids(store, "mqtt") == item_ids[4:]
        assert store.outbox.dropped_counts == {"mqtt": 0, "webhook": 2}
    assert caplog.text.count("drops the oldest") == 1
