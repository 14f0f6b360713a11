"""Merges a backup into a kiosk. It is idempotent, so an interrupted restore can be run again."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path

from edgeclf_runtime.errors import InputError
from edgeclf_runtime.kiosk.services import setups
from edgeclf_runtime.kiosk.services.classes import ClassChange
from edgeclf_runtime.kiosk.services.kiosk import Kiosk
from edgeclf_runtime.kiosk.storage import image_files, queries, undo_steps
from edgeclf_runtime.kiosk.storage.backup import (
    MODEL_MEMBER,
    UNDO_MEMBER,
    BackupReader,
    get_image_member_name,
)
from edgeclf_runtime.kiosk.storage.class_registry import ClassRegistry
from edgeclf_runtime.kiosk.storage.database import open_reader
from edgeclf_runtime.kiosk.storage.erasure import read_erasure_log
from edgeclf_runtime.kiosk.storage.record_import import MergeOutcome, merge_record, write_images
from edgeclf_runtime.kiosk.storage.records import EventKind, ItemRecord, LabelEvent, get_utc_time

log = logging.getLogger(__name__)

MAX_LISTED_SKIPS = 1000
# Small enough that sorting hardly waits for a transaction.
_MAX_BATCH_ITEMS = 200
_MAX_BATCH_BYTES = 16 << 20
_ESTIMATED_ROW_BYTES = 500


class SetupChoice(StrEnum):
    KEEP = "keep"
    BACKUP = "backup"


@dataclass(frozen=True)
class Relabelling:
    """Items that count as another class after a restore, because the two kiosks' merges or renames differ."""

    label: str
    counted_as: str
    items: int


@dataclass
class RestoreResult:
    """The field names are the keys of the response of `/api/restore`."""

    items: int = 0
    already_here: int = 0
    updated: int = 0
    """Items that were here and took a later label, undo or deletion from the backup."""
    took_setup: bool = False
    skipped: list[str] = field(default_factory=list)
    """What was not restored and why: the first `MAX_LISTED_SKIPS` of `skipped_count`."""
    skipped_count: int = 0
    relabelled: list[Relabelling] = field(default_factory=list)

    def count_record(self, record: ItemRecord, outcome: MergeOutcome) -> None:
        if outcome == MergeOutcome.UPDATED:
            self.updated += 1
        if record.item.label_state.deleted:
            return
        if outcome == MergeOutcome.INSERTED:
            self.items += 1
        else:
            self.already_here += 1

    def report_skipped(self, message: str) -> None:
        self.skipped_count += 1
        if len(self.skipped) < MAX_LISTED_SKIPS:
            self.skipped.append(message.encode(errors="replace").decode())


def restore_backup(kiosk: Kiosk, path: Path, setup: SetupChoice | None = None) -> RestoreResult:
    """`path` is in its own scratch directory. By default only a blank kiosk takes the backup's setup."""
    result = RestoreResult()
    if setup is None:
        setup = SetupChoice.KEEP if setups.is_set_up(kiosk) else SetupChoice.BACKUP
    with closing(BackupReader(path, "the upload")) as backup:
        label_counts = _scan_records(kiosk, backup)
        labels = set(label_counts)
        counts_before = _count_stored_labels(kiosk)
        registry_before = kiosk.store.registry
        try:
            if setup == SetupChoice.BACKUP:
                backup.registry = backup.registry.include_classes(sorted(labels))
                result.took_setup = setups.apply_backup_setup(
                    kiosk, backup, path.with_name(MODEL_MEMBER), result.report_skipped
                )
            if not result.took_setup:
                _import_classes(kiosk, backup, labels)
            erasure_log = read_erasure_log(kiosk.directory)
            records = (
                _apply_erasure(record, erasure_log)
                for record in backup.iterate_records(result.report_skipped)
            )
            for batch in _split_into_batches(records):
                _restore_batch(kiosk, backup, batch, result)
            result.relabelled = _list_relabellings(
                kiosk.store.registry, [(backup.registry, label_counts), (registry_before, counts_before)]
            )
            if result.took_setup:
                _restore_undo_steps(kiosk, backup, result)
            if os.name != "nt":
                os.sync()  # Once, since two fsync calls for each image took most of a restore's time.
        finally:
            kiosk.changes.notify()
    return result


def _scan_records(kiosk: Kiosk, backup: BackupReader) -> Counter[str]:
    """Check the disk space and the record files' checksums before any change. Count the items by label."""
    available_bytes = image_files.get_available_bytes(kiosk.directory)
    required_bytes = 0
    label_counts: Counter[str] = Counter()
    for record in backup.iterate_records(on_invalid=lambda _: None):
        item = record.item
        if item.label_state.human_label and not item.label_state.deleted:
            label_counts[item.label_state.human_label] += 1
        required_bytes += _ESTIMATED_ROW_BYTES * (1 + len(record.history))
        if backup.has_image(item) and not image_files.is_complete(kiosk.directory, item):
            required_bytes += item.image_bytes
        if required_bytes > available_bytes:
            raise InputError(
                f"the backup does not fit in the {max(0, available_bytes) >> 20} MB that the disk can spare"
            )
    return label_counts


def _count_stored_labels(kiosk: Kiosk) -> dict[str, int]:
    with open_reader(kiosk.directory) as db:
        return queries.count_labels_by_class(db, ClassRegistry())


def _list_relabellings(
    registry: ClassRegistry, origins: Iterable[tuple[ClassRegistry, Mapping[str, int]]]
) -> list[Relabelling]:
    """`origins` holds the registries from before the restore, each with its item counts by stored label."""
    counts: Counter[tuple[str, str]] = Counter()
    for origin_registry, label_counts in origins:
        for label, count in label_counts.items():
            counts[origin_registry.resolve(label), registry.resolve(label)] += count
    relabellings = [
        Relabelling(old, new, count) for (old, new), count in sorted(counts.items()) if old != new
    ]
    for entry in relabellings:
        log.warning(
            'After the restore, %d items of "%s" count as "%s". To pool kiosks, use `edgeclf train A B`.',
            entry.items,
            entry.label,
            entry.counted_as,
        )
    return relabellings


def _import_classes(kiosk: Kiosk, backup: BackupReader, labels: set[str]) -> None:
    """Add the classes that the backup's labels need. No name that this kiosk uses changes its meaning."""
    with open_reader(kiosk.directory) as db:
        local_names = queries.get_stored_class_names(db) | set(kiosk.models.loaded.labels)
    kiosk.store.change_classes(
        lambda registry: registry.import_classes(sorted(labels), backup.registry, local_names)
    )


def _restore_undo_steps(kiosk: Kiosk, backup: BackupReader, result: RestoreResult) -> None:
    """Only into an empty history, since steps have no time by which two histories could be merged."""
    try:
        steps = backup.read_undo_steps()
        if any(step.class_change["change"] not in ClassChange for step in steps if step.class_change):
            raise InputError("a step has an unknown change of classes")
    except InputError as error:
        result.report_skipped(f"{UNDO_MEMBER}: {error}")
        return
    with kiosk.store.open_transaction() as db:
        if not any(undo_steps.list_steps(db, is_screen=is_screen) for is_screen in (True, False)):
            for step in steps:
                undo_steps.add_step(db, step)


def _apply_erasure(record: ItemRecord, erasure_log: dict[str, str]) -> ItemRecord:
    """Add the deletion that the backup predates, in case the database that recorded it was lost."""
    item = record.item
    action = erasure_log.get(item.id)
    if action is None or any(event.action == action for event in record.history):
        return record
    state = replace(item.label_state, deleted=True)
    deletion = LabelEvent(action, item.action, EventKind.DELETE, get_utc_time(), state)
    return ItemRecord(replace(item, label_state=state, action=action), [*record.history, deletion])


def _split_into_batches(records: Iterable[ItemRecord]) -> Iterator[list[ItemRecord]]:
    batch = []
    image_bytes = 0
    for record in records:
        batch.append(record)
        image_bytes += record.item.image_bytes
        if len(batch) == _MAX_BATCH_ITEMS or image_bytes >= _MAX_BATCH_BYTES:
            yield batch
            batch = []
            image_bytes = 0
    if batch:
        yield batch


def _restore_batch(
    kiosk: Kiosk, backup: BackupReader, batch: list[ItemRecord], result: RestoreResult
) -> None:
    missing_images = []
    with kiosk.store.open_transaction() as db:
        for record in batch:
            try:
                item, outcome = merge_record(db, record)
            except InputError as error:
                result.report_skipped(str(error))
                continue
            result.count_record(record, outcome)
            needs_image = record.item.image_bytes and not item.label_state.deleted
            if needs_image and not image_files.is_complete(kiosk.directory, item):
                missing_images.append(record.item)
    images = {}
    for item in missing_images:
        try:
            images[item.id] = backup.read_verified_image(item)
        except InputError as error:
            result.report_skipped(f"{get_image_member_name(item.id)}: {error}")
    write_images(kiosk.store, images)
