"""The daemon's only database writer, which survives a full disk and a corrupt database."""

import logging
import os
import sqlite3
import threading
import uuid
from collections import deque
from collections.abc import Callable, Collection, Container, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice

from edgeclf_runtime.errors import EdgeclfError
from edgeclf_runtime.kiosk.storage import class_storage, database, image_files, queries, rows
from edgeclf_runtime.kiosk.storage.class_registry import ClassRegistry
from edgeclf_runtime.kiosk.storage.database import CorruptDatabaseError
from edgeclf_runtime.kiosk.storage.directory import DataDirectory
from edgeclf_runtime.kiosk.storage.embeddings import Embedding, save_embedding
from edgeclf_runtime.kiosk.storage.erasure import ErasureSchedule
from edgeclf_runtime.kiosk.storage.outbox import Outbox
from edgeclf_runtime.kiosk.storage.records import (
    Item,
    ItemPrediction,
    draw_split,
    get_initial_label_state,
    get_local_day,
    get_utc_time,
)
from edgeclf_runtime.kiosk.warning_kind import WarningKind

log = logging.getLogger(__name__)

MAX_UNSAVED_ITEMS = 20_000
_BACKLOG_BATCH_SIZE = 500
_RESERVE_BYTES = 4 << 20
_DISK_FULL_WARNING = "The disk is full. Sorting goes on, but pictures are not being kept."
_CAP_WARNING = "Labelled pictures fill the space for pictures, so new ones are not being kept."
_UNSAVED_WARNING = "Nothing can be saved: the disk is full or failing. Sorting goes on. Do not switch off."


class StorageError(EdgeclfError):
    """A change could not be saved."""


class Store:
    def __init__(
        self, directory: DataDirectory, image_cap_bytes: int, publisher_names: Collection[str] = ()
    ) -> None:
        self.directory = directory
        self.image_cap_bytes = image_cap_bytes
        self.outbox = Outbox(publisher_names)
        saved_registry = class_storage.load_registry(directory)
        self.registry = saved_registry or ClassRegistry()
        self.warnings: dict[WarningKind, str] = {}
        self._lock = threading.RLock()
        self._unsaved: deque[Item] = deque(maxlen=MAX_UNSAVED_ITEMS)
        self._erasures = ErasureSchedule(directory)
        if image_files.get_available_bytes(directory) + image_files.MIN_FREE_BYTES < _RESERVE_BYTES:
            self.directory.reserve_file.unlink(missing_ok=True)
        try:
            self._db = database.open_for_writing(directory)
            database_registry = class_storage.read_registry(self._db)
            if saved_registry is None:
                self.registry = database_registry
            elif saved_registry != database_registry:
                with (
                    suppress(StorageError),
                    self.open_transaction() as db,
                ):  # A full disk must not stop the start.
                    class_storage.write_registry(db, saved_registry)
        except (sqlite3.Error, CorruptDatabaseError) as error:
            if not database.is_corruption_error(error):
                raise StorageError(f"cannot open {directory.database}: {error}") from error
            self.registry = saved_registry or database.salvage_registry(directory)
            self._replace_database(error)
        if saved_registry is None and self.registry.entries:
            with suppress(StorageError):
                self._save_registry(self.registry)
        self._create_reserve_file()

    def _create_reserve_file(self) -> None:
        if (
            not self.directory.reserve_file.exists()
            and image_files.get_available_bytes(self.directory) > _RESERVE_BYTES
        ):
            with suppress(OSError):
                self.directory.reserve_file.write_bytes(os.urandom(_RESERVE_BYTES))

    def close(self) -> None:
        with self._lock:
            self.save_backlog()
            if self._unsaved:
                log.error("%d items could not be saved to %s", len(self._unsaved), self.directory.database)
            with suppress(EdgeclfError, OSError):
                self.erase_deleted_images()
            self._db.close()

    @contextmanager
    def open_transaction(self) -> Iterator[sqlite3.Connection]:
        """Yield a transaction, which is durable when the block ends."""
        with self._lock:
            try:
                with self._db:
                    self._db.execute("BEGIN IMMEDIATE")
                    yield self._db
            except sqlite3.Error as error:
                if database.is_corruption_error(error):
                    self._replace_database(error)
                elif isinstance(error, sqlite3.OperationalError):
                    with suppress(OSError):
                        self.directory.reserve_file.unlink()
                raise StorageError(f"cannot save to {self.directory.database.name}: {error}") from error

    def add_item(
        self,
        prediction: ItemPrediction,
        source_seconds: float,
        jpeg: bytes | None,
        source_key: str | None = None,
        embedding: Embedding | None = None,
        file: str | None = None,
    ) -> Item:
        """Store an item. If the write fails, the item is queued in memory and returned without a `seq`."""
        item = Item(
            id=uuid.uuid4().hex,
            time=get_utc_time(),
            day=get_local_day(),
            source_seconds=source_seconds,
            prediction=prediction,
            split="train",  # Drawn in `_insert_item`.
            test_probability=1,
            image_bytes=0,
            label_state=get_initial_label_state(prediction),
            source_key=source_key,
            file=file,
        )
        with self._lock:
            for image in (jpeg, None):  # The first failure frees the reserve file or replaces the database.
                try:
                    self._save_backlog()
                    return self._save_item(item, image, embedding)
                except (StorageError, OSError) as error:
                    failure = error
            self._set_warning(WarningKind.UNSAVED, _UNSAVED_WARNING, failure)
            self._unsaved.append(item)
            return item

    def _save_item(self, item: Item, jpeg: bytes | None, embedding: Embedding | None) -> Item:
        embedding_bytes = embedding.stored_bytes if embedding else 0
        with self.open_transaction() as db:
            if jpeg is not None and self._allocate_image_space(db, len(jpeg) + embedding_bytes):
                item = replace(item, image_bytes=len(jpeg))
            item = self._insert_item(db, item)
            if embedding:
                save_embedding(db, item.id, embedding)
        # The record goes first, so that no crash leaves an image that nothing would ever remove.
        if jpeg is not None and item.image_bytes:
            try:
                image_files.write_image(self.directory, item.id, jpeg)
                self.warnings.pop(WarningKind.IMAGES, None)
            except OSError as error:
                self._set_warning(WarningKind.IMAGES, _DISK_FULL_WARNING, error)
                item = replace(item, image_bytes=0)
                with suppress(StorageError), self.open_transaction() as db:
                    image_files.clear_image_size(db, item.id)
        return item

    def _insert_item(self, db: sqlite3.Connection, item: Item) -> Item:
        item_index = db.execute("SELECT coalesce(max(seq), 0) FROM items").fetchone()[0]
        split, test_probability = draw_split(item_index, item.prediction.asked)
        item = replace(item, split=split, test_probability=test_probability)
        item = replace(item, seq=rows.insert_item(db, item))
        self.outbox.add_event(db, item)
        return item

    def _allocate_image_space(self, db: sqlite3.Connection, image_bytes: int) -> bool:
        if image_files.get_available_bytes(self.directory) < image_bytes:
            self._set_warning(WarningKind.IMAGES, _DISK_FULL_WARNING)
        elif self.image_cap_bytes == 0:
            pass
        elif image_files.evict_images(db, self.directory, image_bytes, self.image_cap_bytes):
            return True
        else:
            self._set_warning(WarningKind.IMAGES, _CAP_WARNING)
        return False

    def is_sorted(self, source_key: str) -> bool:
        with suppress(StorageError), self.open_transaction() as db:
            return queries.has_source_key(db, source_key)
        return False

    def save_backlog(self) -> None:
        with self._lock, suppress(StorageError):
            self._save_backlog()
            self._create_reserve_file()

    def _save_backlog(self) -> None:
        while self._unsaved:
            batch = list(islice(self._unsaved, _BACKLOG_BATCH_SIZE))
            with self.open_transaction() as db:
                for item in batch:
                    self._insert_item(db, item)
            for _ in batch:
                self._unsaved.popleft()
        self.warnings.pop(WarningKind.UNSAVED, None)

    def change_classes(self, change: Callable[[ClassRegistry], ClassRegistry]) -> None:
        with self._lock:
            new_registry = change(self.registry)
            if new_registry != self.registry:
                self._save_registry(new_registry)
                try:
                    with self.open_transaction() as db:
                        class_storage.write_registry(db, new_registry)
                except StorageError:
                    self._save_registry(self.registry)
                    raise
                self.registry = new_registry

    def _save_registry(self, registry: ClassRegistry) -> None:
        """The JSON file is authoritative. The database's table mirrors it for readers and backups."""
        try:
            class_storage.save_registry(self.directory, registry)
        except EdgeclfError as error:
            with suppress(OSError):
                self.directory.reserve_file.unlink()
            raise StorageError(str(error)) from error

    def erase_deleted_images(self) -> None:
        """Erase the images of deleted items whose undo window has passed, and save the other timers."""
        self.erase_images_now(())

    def erase_images_now(self, immediate_ids: Container[str]) -> int:
        """Erase and count the deleted images that are past the undo window, or among `immediate_ids`."""
        with self._lock:
            with self.open_transaction() as db:
                erased_count = self._erasures.erase_expired(db, immediate_ids)
            self._erasures.save()
            if erased_count:
                with suppress(sqlite3.Error):  # The log may hold copies of the erased embeddings.
                    self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            return erased_count

    def check_integrity(self) -> None:
        """Read the whole database, which takes seconds when it is large, and replace it if it is damaged."""
        checked = self._db
        try:
            with database.open_reader(self.directory) as db:
                database.check_integrity(db)
        except CorruptDatabaseError as error:
            with self._lock:
                if self._db is checked:
                    self._replace_database(error.__cause__ or error)

    def _replace_database(self, cause: BaseException) -> None:
        if hasattr(self, "_db"):
            self._db.close()
        quarantine_path = database.quarantine_database(self.directory)
        self._db = database.open_for_writing(self.directory)
        class_storage.write_registry(self._db, self.registry)
        with suppress(EdgeclfError, OSError):
            self._erasures.erase_pending()
            self._erasures.save()
        self._set_warning(
            WarningKind.DATABASE,
            f"The records were damaged and are set aside in {quarantine_path.name}.",
            cause,
        )

    def _set_warning(self, kind: WarningKind, message: str, cause: BaseException | None = None) -> None:
        if self.warnings.get(kind) != message:
            log.warning("%s%s", message, f" ({cause})" if cause else "")
        self.warnings[kind] = message
