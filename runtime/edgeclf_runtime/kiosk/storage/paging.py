"""Reads any number of items in constant memory.

Each page has its own short transaction. One that lasted for a slow download would stop the write-ahead log
from being checkpointed, and the writer waits for that after an erasure.
"""

from collections.abc import Iterator, Sequence

from edgeclf_runtime.kiosk.storage import queries, totals
from edgeclf_runtime.kiosk.storage.database import open_reader
from edgeclf_runtime.kiosk.storage.directory import DataDirectory
from edgeclf_runtime.kiosk.storage.queries import ItemView
from edgeclf_runtime.kiosk.storage.records import Item
from edgeclf_runtime.kiosk.storage.totals import DayRange

PAGE_SIZE = 500
_SCAN_SIZE = 20_000


def iterate_newest_pages(
    directory: DataDirectory,
    days: DayRange,
    limit: int,
    before: int | None,
    view: ItemView,
    labels: Sequence[str] | None,
) -> Iterator[list[Item]]:
    with open_reader(directory) as db:
        seqs = totals.find_seq_range(db, days)
    if before is not None:
        seqs = range(seqs.start, min(before, seqs.stop))
    while limit > 0:
        with open_reader(directory) as db:
            page = queries.list_newest_items(db, min(limit, PAGE_SIZE), seqs, days, view, labels)
        if page:
            yield page
        if len(page) < PAGE_SIZE:
            return
        limit -= len(page)
        seqs = range(seqs.start, page[-1].seq or 0)


def iterate_oldest_pages(directory: DataDirectory, days: DayRange) -> Iterator[list[Item]]:
    """Items that are stored after the call are left out."""
    with open_reader(directory) as db:
        seqs = totals.find_seq_range(db, days)
    while True:
        with open_reader(directory) as db:
            page = queries.list_oldest_items(db, PAGE_SIZE, seqs, days)
        if not page:
            return
        yield page
        seqs = range((page[-1].seq or 0) + 1, seqs.stop)


def list_attribute_names(directory: DataDirectory, days: DayRange) -> list[str]:
    """Every attribute in a prediction or a label of `days`."""
    with open_reader(directory) as db:
        seqs = totals.find_seq_range(db, days)
    names: set[str] = set()
    for offset in range(0, len(seqs), _SCAN_SIZE):
        with open_reader(directory) as db:
            names.update(queries.list_attribute_names(db, seqs[offset : offset + _SCAN_SIZE], days))
    return sorted(names)
