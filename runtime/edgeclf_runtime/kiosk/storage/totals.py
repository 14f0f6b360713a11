"""Queries on the daily running totals, whose time does not depend on the number of items."""

import sqlite3
from dataclasses import dataclass
from datetime import date


@dataclass(frozen=True)
class DayRange:
    """Both ends are included."""

    first: date = date.min
    last: date = date.max

    @property
    def bounds(self) -> tuple[str, str]:
        return self.first.isoformat(), self.last.isoformat()


def count_by_bin(db: sqlite3.Connection, days: DayRange) -> dict[str, int]:
    query = "SELECT bin, sum(items) FROM tallies WHERE day BETWEEN ? AND ? AND items GROUP BY bin"
    return dict(db.execute(query, days.bounds).fetchall())


def count_by_class(db: sqlite3.Connection, days: DayRange) -> dict[str, int]:
    """By stored name: a person's label, or else a sure prediction. Other items are left out."""
    query = "SELECT label, sum(items) FROM class_tallies WHERE day BETWEEN ? AND ? AND items GROUP BY label"
    return dict(db.execute(query, days.bounds).fetchall())


def count_by_day(db: sqlite3.Connection, days: DayRange) -> dict[date, tuple[int, int, int]]:
    """Oldest first: the number of items, of those with a prediction, and of those that were not sure."""
    rows = db.execute(
        "SELECT day, sum(items), sum(by_model), sum(unsure) FROM tallies WHERE day BETWEEN ? AND ? AND items "
        "GROUP BY day HAVING date(day) = day ORDER BY day",  # A restore does not validate `day`.
        days.bounds,
    )
    return {date.fromisoformat(row[0]): (row[1], row[2], row[3]) for row in rows}


def find_seq_range(db: sqlite3.Connection, days: DayRange) -> range:
    """A range that holds the `seq` of every item of `days`. After a restore it may hold others too."""
    if days == DayRange():
        return range(db.execute("SELECT coalesce(max(seq), 0) + 1 FROM items").fetchone()[0])
    first, last = db.execute(
        "SELECT min((SELECT min(seq) FROM items WHERE day = days.day)), "
        "max((SELECT max(seq) FROM items WHERE day = days.day)) "
        "FROM (SELECT DISTINCT day FROM tallies WHERE day BETWEEN ? AND ?) AS days",
        days.bounds,
    ).fetchone()
    return range(0) if first is None else range(first, last + 1)
