"""The items of several kiosk directories and backups, each item once and in its newest state."""

import logging
from collections import ChainMap, Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from edgeclf_runtime.kiosk.storage.class_registry import ClassRegistry
from edgeclf_runtime.kiosk.storage.records import Item, ItemRecord
from edgeclf_runtime.kiosk.storage.training_data import (
    KioskItem,
    KioskSource,
    is_trainable,
    open_kiosk_source,
)

log = logging.getLogger(__name__)


class _ItemCopy(NamedTuple):
    """One source's record of an item."""

    item: Item
    actions: frozenset[str]
    change_time: str
    """Of the action in force. Empty if there is none."""
    has_image: bool


@dataclass(frozen=True, eq=False)
class KioskListing:
    path: Path
    source: KioskSource
    copy_by_id: dict[str, _ItemCopy]
    """Without the items that have neither an image nor a history."""
    erasure_by_id: dict[str, str]


class PooledItem(NamedTuple):
    item: KioskItem
    """Its label is as it was stored, before any rename or merge."""
    kiosk_name: str
    labelling_kiosk_name: str
    """The kiosk whose class names the label uses. It differs for an item relabelled after a restore."""


def list_kiosk(path: Path) -> KioskListing:
    with open_kiosk_source(path) as source:
        copies = (_summarize_record(record, source) for record in source.iterate_records())
        copy_by_id = {copy.item.id: copy for copy in copies if copy.has_image or copy.actions}
    return KioskListing(path, source, copy_by_id, source.read_erasures())


def _summarize_record(record: ItemRecord, source: KioskSource) -> _ItemCopy:
    item = record.item
    time_by_action = {event.action: event.time for event in record.history}
    change_time = time_by_action.get(item.action or "", "")
    return _ItemCopy(item, frozenset(time_by_action), change_time, source.has_image(item))


def merge_items(name_by_listing: Mapping[KioskListing, str]) -> list[PooledItem]:
    """The items that are not deleted or "none of these", and that have an image, oldest first."""
    listings_by_id = defaultdict(list)
    for listing in sorted(name_by_listing, key=_get_ownership_rank):
        for item_id in listing.copy_by_id:
            listings_by_id[item_id].append(listing)
    erasure_by_id = ChainMap(*(listing.erasure_by_id for listing in name_by_listing))

    items_by_time = []
    missing_image_counts: Counter[str] = Counter()
    for item_id, listings in listings_by_id.items():
        copies = [listing.copy_by_id[item_id] for listing in listings]
        newest_index = _find_newest_index(copies)
        item = copies[newest_index].item
        # A deletion that no history holds was recorded in a database that has since been lost.
        is_erased = item_id in erasure_by_id and erasure_by_id[item_id] not in copies[newest_index].actions
        if is_erased or not is_trainable(item):
            continue
        kiosk_name = name_by_listing[listings[0]]
        image_listings = [listing for listing in listings if listing.copy_by_id[item_id].has_image]
        if image_listings:
            kiosk_item = image_listings[0].source.build_item(item, item.label_state.human_label)
            pooled_item = PooledItem(kiosk_item, kiosk_name, name_by_listing[listings[newest_index]])
            items_by_time.append(((item.time, item_id), pooled_item))
        elif item.label_state.human_label:
            missing_image_counts[kiosk_name] += 1
    for name, count in sorted(missing_image_counts.items()):
        log.warning("Labelled items of %s that have no image, and so are left out: %s.", name, f"{count:,}")
    return [pooled_item for _, pooled_item in sorted(items_by_time, key=lambda entry: entry[0])]


def _get_ownership_rank(listing: KioskListing) -> tuple[bool, int, Path]:
    """An item belongs to the first listing that holds it, in this order.

    A kiosk that restored another's backup holds more items than that backup. A listing with no stored name
    is probably an older backup, of a named kiosk or of a larger listing.
    """
    item_count = len(listing.copy_by_id)
    if listing.source.name is None:
        return True, -item_count, listing.path
    return False, item_count, listing.path


def _find_newest_index(copies: Sequence[_ItemCopy]) -> int:
    """Timestamps decide only between histories that diverged, since a Pi's clock may be wrong."""
    current_indices = [
        index
        for index, copy in enumerate(copies)
        if not any(copy.actions < other.actions for other in copies)
    ]
    return max(
        current_indices, key=lambda index: (copies[index].item.label_state.deleted, copies[index].change_time)
    )


def select_registries(name_by_listing: Mapping[KioskListing, str]) -> dict[str, ClassRegistry]:
    """Each kiosk's newest registry. Renames and merges accumulate, so it is the one with the most."""

    def count_changes(listing: KioskListing) -> int:
        return sum(bool(entry.successor) for entry in listing.source.registry.entries.values())

    listings = sorted(name_by_listing, key=count_changes)
    return {name_by_listing[listing]: listing.source.registry for listing in listings}
