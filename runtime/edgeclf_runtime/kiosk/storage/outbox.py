"""The events that have not been delivered, in one queue for each publisher."""

import json
import logging
import sqlite3
import threading
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from edgeclf_runtime.kiosk.storage.records import Correction, Item
from edgeclf_runtime.kiosk.storage.rows import parse_item

log = logging.getLogger(__name__)

MAX_QUEUE_LENGTH = 1_000_000


@dataclass(frozen=True, slots=True)
class OutboxEntry:
    seq: int
    item: Item
    correction: Correction | None
    """None if the event is the item itself."""


class Outbox:
    """Adds each event to the queues of `publisher_names`, inside the caller's transaction."""

    def __init__(self, publisher_names: Collection[str]) -> None:
        self.wakeups = {name: threading.Event() for name in publisher_names}
        """By publisher, set when its queue gains an event."""
        self.dropped_counts = Counter(dict.fromkeys(publisher_names, 0))
        """By publisher, the events that a full queue has dropped since the start."""
        self.overflowed_names: set[str] = set()
        """The publishers that have dropped an event since their last delivery."""

    def add_event(self, db: sqlite3.Connection, item: Item, correction: Correction | None = None) -> None:
        for name, wakeup in self.wakeups.items():
            query = "SELECT coalesce(max(seq), 0) + 1 FROM outbox WHERE publisher = ?"
            seq = db.execute(query, (name,)).fetchone()[0]
            db.execute(
                "INSERT INTO outbox (publisher, seq, item, correction) VALUES (?, ?, ?, ?)",
                (name, seq, item.seq, correction and json.dumps(correction)),
            )
            self._drop_events(db, name, seq - MAX_QUEUE_LENGTH)
            wakeup.set()

    def _drop_events(self, db: sqlite3.Connection, name: str, max_seq: int) -> None:
        statement = "DELETE FROM outbox WHERE publisher = ? AND seq <= ?"
        dropped_count = db.execute(statement, (name, max_seq)).rowcount
        self.dropped_counts[name] += dropped_count
        if dropped_count and name not in self.overflowed_names:
            self.overflowed_names.add(name)
            log.warning(
                "The %s outbox is at its limit of %d events, and drops the oldest", name, MAX_QUEUE_LENGTH
            )


def list_oldest_entries(db: sqlite3.Connection, publisher_name: str, limit: int) -> list[OutboxEntry]:
    """Rejected events are left out."""
    query = (
        "SELECT outbox.seq AS outbox_seq, correction, items.* FROM outbox INDEXED BY outbox_by_state "
        "CROSS JOIN items ON items.seq = item WHERE publisher = ? AND rejected = 0 "
        "ORDER BY outbox.seq LIMIT ?"
    )
    return [
        OutboxEntry(row["outbox_seq"], parse_item(row), row["correction"] and json.loads(row["correction"]))
        for row in db.execute(query, (publisher_name, limit))
    ]


def remove_entries(db: sqlite3.Connection, publisher_name: str, entries: Iterable[OutboxEntry]) -> None:
    _update_entries(db, "DELETE FROM outbox", publisher_name, entries)


def mark_rejected(db: sqlite3.Connection, publisher_name: str, entries: Iterable[OutboxEntry]) -> None:
    _update_entries(db, "UPDATE outbox SET rejected = 1", publisher_name, entries)


def _update_entries(
    db: sqlite3.Connection, statement: str, publisher_name: str, entries: Iterable[OutboxEntry]
) -> None:
    # The item's id is compared too, since a database that replaces a corrupt one reuses each `seq`.
    db.executemany(
        f"{statement} WHERE publisher = ? AND seq = ? AND item = (SELECT seq FROM items WHERE id = ?)",
        [(publisher_name, entry.seq, entry.item.id) for entry in entries],
    )


def requeue_rejected(db: sqlite3.Connection, publisher_name: str) -> None:
    db.execute("UPDATE outbox SET rejected = 0 WHERE publisher = ? AND rejected = 1", (publisher_name,))


def count_events(db: sqlite3.Connection, publisher_name: str, *, only_rejected: bool = False) -> int:
    query = "SELECT count(*) FROM outbox WHERE publisher = ? AND rejected >= ?"
    return int(db.execute(query, (publisher_name, only_rejected)).fetchone()[0])
