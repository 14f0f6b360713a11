"""A kiosk directory with years of items."""

from edgeclf_runtime.kiosk.storage.records import get_local_day
from tests.support.kiosk import open_store


def insert_items(path, model_id, item_count):
    """A thousand a day up to today, in 25 classes. One in ten is a spot check that was answered."""
    with open_store(path) as store, store.open_transaction() as db:
        db.execute(
            "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < ?3 - 1) "
            "INSERT INTO items (id, time, day, source_seconds, model, label, confidence, sure, bin, asked, "
            "ask_chance, split, test_chance, picture_bytes, sorted_into, human_label, answered, deleted) "
            "SELECT printf('%032x', i), ?1, date(?1, ((i + 1 - ?3) / 1000) || ' days'), i, ?2, name, 0.9, "
            "i % 10 != 1, name, iif(i % 10, NULL, 'spot_check'), 0.1, 'train', 0.2, 1, name, "
            "iif(i % 10, NULL, name), i % 10 = 0, 0 "
            "FROM (SELECT i, iif(i % 25, 'class ' || (i % 25), 'red') AS name FROM n)",
            (get_local_day(), model_id, item_count),
        )
