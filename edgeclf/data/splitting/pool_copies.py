"""Keeps the copies of an image in one split of pooled data, without changing a kiosk's split of any item."""

import logging
from collections import Counter
from collections.abc import Sequence

import numpy as np

from edgeclf.data.dataset import Sample
from edgeclf.data.splitting.components import Indices, list_set_members

log = logging.getLogger(__name__)


def resolve_pooled_copies(
    samples: Sequence[Sample], hashes: Sequence[str], splits: Indices, set_ids: Indices
) -> tuple[Indices, list[int]]:
    """Return the splits with each set of copies in one, and the rows to keep.

    A set takes the last split that a kiosk gave it, because the kiosk's deploy gate needs its test items
    unseen. With no kiosk, it takes the first. A kiosk's item in another split is left out.
    """
    splits = splits.copy()
    conflicting_rows = set()
    repeated_rows = set()
    moved_count = 0
    for rows in list_set_members(set_ids):
        kiosk_rows = [row for row in rows if samples[row].is_from_kiosk]
        other_rows = [row for row in rows if not samples[row].is_from_kiosk]
        if not other_rows and len({samples[row].origin for row in rows}) == 1:
            continue  # As when the kiosk is the only source.
        split = splits[kiosk_rows].max() if kiosk_rows else splits[rows].min()
        conflicting_rows |= {row for row in kiosk_rows if splits[row] != split}
        origin_by_content = {(hashes[row], samples[row].label): samples[row].origin for row in kiosk_rows}
        for row in other_rows:
            sample = samples[row]
            if origin_by_content.setdefault((hashes[row], sample.label), sample.origin) != sample.origin:
                repeated_rows.add(row)
            elif sample.split in ("validation", "test") and splits[row] != split:
                moved_count += 1
        splits[other_rows] = split
    if moved_count:
        log.warning(
            "Held-out images that are moved to the split of their duplicates: %s.", f"{moved_count:,}"
        )
    _log_excluded(samples, conflicting_rows, "that duplicate a held-out item")
    _log_excluded(samples, repeated_rows, "that another source has too")
    excluded_rows = np.array([*conflicting_rows, *repeated_rows], np.int64)
    return splits, np.setdiff1d(np.arange(len(samples)), excluded_rows).tolist()


def _log_excluded(samples: Sequence[Sample], rows: set[int], reason: str) -> None:
    counts = Counter(origin.name for row in rows if (origin := samples[row].origin))
    for name, count in sorted(counts.items()):
        log.warning("Images of %s %s, and so are left out: %s.", name, reason, f"{count:,}")
