"""Read-only queries. Those that a page makes use an index or a running total."""

import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from edgeclf_runtime.binomial import compute_exact_interval
from edgeclf_runtime.errors import InputError
from edgeclf_runtime.kiosk.storage.class_registry import ClassRegistry
from edgeclf_runtime.kiosk.storage.records import Item, LabelEvent
from edgeclf_runtime.kiosk.storage.rows import parse_event, parse_item
from edgeclf_runtime.kiosk.storage.totals import DayRange

ACCURACY_WINDOW = 500
_ALL_SEQS = range(2**63 - 1)
_ALL_DAYS = DayRange()
# The unary plus excludes the index by day, whose rows would have to be sorted by `seq`.
_RANGE_FILTER = "NOT deleted AND seq >= ? AND seq < ? AND +day BETWEEN ? AND ?"


class ItemView(StrEnum):
    ALL = "all"
    UNLABELLED = "unlabelled"
    UNSURE = "unsure"


_SQL_BY_VIEW = {
    ItemView.ALL: "items WHERE 1",
    ItemView.UNLABELLED: "items INDEXED BY unlabelled WHERE human_label IS NULL AND picture_bytes > 0",
    ItemView.UNSURE: "items INDEXED BY unsure WHERE human_label IS NULL AND picture_bytes > 0 AND NOT sure",
}


class ItemNotFoundError(InputError):
    """No item has this id."""


@dataclass(frozen=True)
class DaySummary:
    day: str
    item_count: int
    unsure_fraction: float | None
    """Of the items that have a prediction."""


@dataclass(frozen=True)
class SpotCheck:
    day: str
    is_correct: bool


@dataclass(frozen=True)
class LiveAccuracy:
    """The accuracy of the active model's sure predictions, on its latest spot checks."""

    spot_check_count: int
    accuracy: float | None
    interval: tuple[float, float] | None


def get_item(db: sqlite3.Connection, item_id: str) -> Item:
    row = db.execute("SELECT * FROM items WHERE id = ?", (item_id,)).fetchone()
    if row is None:
        raise ItemNotFoundError(f'no item "{item_id[:40]}" is stored')
    return parse_item(row)


def list_newest_items(
    db: sqlite3.Connection,
    limit: int,
    seqs: range = _ALL_SEQS,
    days: DayRange = _ALL_DAYS,
    view: ItemView = ItemView.ALL,
    labels: Sequence[str] | None = None,
) -> list[Item]:
    """Return up to `limit` items. `labels` selects by `human_label`, and overrides `view`."""
    if labels is None:
        return _select_page(db, _SQL_BY_VIEW[view], (), limit, seqs, days)
    from_clause = "items INDEXED BY labelled WHERE human_label = ?"
    items = [item for name in labels for item in _select_page(db, from_clause, (name,), limit, seqs, days)]
    return sorted(items, key=lambda item: item.seq or 0, reverse=True)[:limit]


def _select_page(
    db: sqlite3.Connection, from_clause: str, values: Sequence[str], limit: int, seqs: range, days: DayRange
) -> list[Item]:
    query = f"SELECT * FROM {from_clause} AND {_RANGE_FILTER} ORDER BY seq DESC LIMIT ?"
    return [
        parse_item(row) for row in db.execute(query, (*values, seqs.start, seqs.stop, *days.bounds, limit))
    ]


def list_oldest_items(db: sqlite3.Connection, limit: int, seqs: range, days: DayRange) -> list[Item]:
    query = f"SELECT * FROM items WHERE {_RANGE_FILTER} ORDER BY seq LIMIT ?"
    return [parse_item(row) for row in db.execute(query, (seqs.start, seqs.stop, *days.bounds, limit))]


def iterate_items(db: sqlite3.Connection) -> Iterator[Item]:
    """Oldest first, without the deleted."""
    return map(parse_item, db.execute("SELECT * FROM items WHERE NOT deleted ORDER BY seq"))


def iterate_items_with_images(db: sqlite3.Connection) -> Iterator[Item]:
    return map(parse_item, db.execute("SELECT * FROM items WHERE picture_bytes AND NOT deleted ORDER BY seq"))


def get_history(db: sqlite3.Connection, item: Item) -> list[LabelEvent]:
    rows = db.execute("SELECT * FROM labels WHERE item = ? ORDER BY seq", (item.seq,))
    return [parse_event(row) for row in rows]


def list_labelled_items(db: sqlite3.Connection, limit: int) -> list[Item]:
    """The newest items that have a class label and an image."""
    rows = db.execute(
        "SELECT * FROM items INDEXED BY has_any_label "
        "WHERE (human_label IS NOT NULL OR attribute_labels != '{}') "
        "AND NOT deleted AND human_label IS NOT NULL AND picture_bytes > 0 ORDER BY seq DESC LIMIT ?",
        (limit,),
    )
    return [parse_item(row) for row in rows]


def is_label_confirmed(db: sqlite3.Connection, item: Item) -> bool:
    """Whether the action in force is a review that repeated the item's previous label."""
    query = (
        "SELECT 1 FROM labels AS event JOIN labels AS previous "
        "ON previous.action = event.follows AND previous.item = event.item "
        "WHERE event.action = ? AND event.item = ? AND event.reason = 'review' "
        "AND event.human_label = previous.human_label AND event.attribute_labels = previous.attribute_labels"
    )
    return db.execute(query, (item.action, item.seq)).fetchone() is not None


def has_items(db: sqlite3.Connection) -> bool:
    return db.execute("SELECT 1 FROM items LIMIT 1").fetchone() is not None


def iterate_deleted_items(db: sqlite3.Connection) -> Iterator[Item]:
    return map(parse_item, db.execute("SELECT * FROM items WHERE deleted ORDER BY seq"))


def get_stored_class_names(db: sqlite3.Connection) -> set[str]:
    """Every name in a prediction or a label. This scans both tables."""
    rows = db.execute("SELECT label FROM items UNION SELECT human_label FROM labels")
    return {name for (name,) in rows if name}


def list_attribute_names(db: sqlite3.Connection, seqs: range, days: DayRange) -> list[str]:
    """Every attribute in a prediction or a label. This scans the items of `seqs`."""
    rows = db.execute(
        "SELECT DISTINCT key FROM items, json_each(json_patch(attributes, attribute_labels)) "
        f"WHERE (attributes != '{{}}' OR attribute_labels != '{{}}') AND {_RANGE_FILTER}",
        (seqs.start, seqs.stop, *days.bounds),
    )
    return [name for (name,) in rows]


def count_items_by_bin(db: sqlite3.Connection, day: str) -> dict[str, int]:
    return dict(db.execute("SELECT bin, items FROM tallies WHERE day = ? AND items", (day,)).fetchall())


def summarize_days(db: sqlite3.Connection, limit: int) -> list[DaySummary]:
    rows = db.execute(
        "SELECT day, sum(items), 1.0 * sum(unsure) / sum(by_model) FROM tallies "
        "GROUP BY day HAVING sum(items) ORDER BY day DESC LIMIT ?",
        (limit,),
    )
    return [DaySummary(*row) for row in rows]


def count_labels_by_class(db: sqlite3.Connection, registry: ClassRegistry) -> dict[str, int]:
    counts: dict[str, int] = {}
    for label, count in db.execute(
        "SELECT human_label, count(*) FROM items INDEXED BY labelled "
        "WHERE human_label IS NOT NULL AND NOT deleted GROUP BY human_label"
    ):
        name = registry.resolve(label)
        counts[name] = counts.get(name, 0) + count
    return counts


def list_spot_checks(db: sqlite3.Connection, model: str | None, registry: ClassRegistry) -> list[SpotCheck]:
    """The latest answered spot checks of the model's sure predictions, newest first."""
    rows = db.execute(
        "SELECT day, label, human_label FROM items WHERE answered AND asked = 'spot_check' AND model = ? "
        "AND sure AND NOT deleted ORDER BY seq DESC LIMIT ?",
        (model, ACCURACY_WINDOW),
    )
    return [
        SpotCheck(day, registry.resolve(label) == registry.resolve(true_label))
        for day, label, true_label in rows
    ]


def compute_live_accuracy(db: sqlite3.Connection, model: str | None, registry: ClassRegistry) -> LiveAccuracy:
    checks = list_spot_checks(db, model, registry)
    if not checks:
        return LiveAccuracy(0, None, None)
    correct_count = sum(check.is_correct for check in checks)
    interval = compute_exact_interval(correct_count, len(checks))
    return LiveAccuracy(len(checks), correct_count / len(checks), interval)


def has_source_key(db: sqlite3.Connection, source_key: str) -> bool:
    return db.execute("SELECT 1 FROM items WHERE source_key = ?", (source_key,)).fetchone() is not None


def list_held_out_items(db: sqlite3.Connection, limit: int) -> list[Item]:
    """Newest first."""
    query = "SELECT * FROM items WHERE split = 'test' AND NOT deleted ORDER BY seq DESC LIMIT ?"
    return [parse_item(row) for row in db.execute(query, (limit,))]


def count_predictions(
    db: sqlite3.Connection, registry: ClassRegistry, first_seq: int
) -> tuple[Counter[bool], Counter[str]]:
    """Count the items from `first_seq` on: by `sure`, and by the predicted class."""
    count_by_sure: Counter[bool] = Counter()
    count_by_class: Counter[str] = Counter()
    for sure, label, count in db.execute(
        "SELECT sure, label, count(*) FROM items WHERE seq >= ? AND NOT deleted GROUP BY sure, label",
        (first_seq,),
    ):
        count_by_sure[bool(sure)] += count
        if label is not None:
            count_by_class[registry.resolve(label)] += count
    return count_by_sure, count_by_class


def count_strata(db: sqlite3.Connection, first_seq: int) -> Counter[tuple[bool, bool]]:
    """Count the items from `first_seq` on, by `sure` and by whether they were asked about as "not sure"."""
    rows = db.execute(
        "SELECT sure, asked IS 'not_sure', count(*) FROM items WHERE seq >= ? AND NOT deleted GROUP BY 1, 2",
        (first_seq,),
    )
    return Counter({(bool(sure), bool(was_asked)): count for sure, was_asked, count in rows})
