"""The version at which each file in a watched directory was sorted."""

import os
from collections.abc import Iterable
from contextlib import suppress

from edgeclf_runtime.kiosk.sources.directory import SortedFile, VersionCache
from edgeclf_runtime.kiosk.storage.store import StorageError, Store


class StoredVersionCache(VersionCache):
    """A failure is ignored, since a missing entry costs only a read of its file."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def load_versions(self) -> dict[str, int]:
        with suppress(StorageError), self._store.open_transaction() as db:
            return {os.fsdecode(name): version for name, version in db.execute("SELECT * FROM watched_files")}
        return {}

    def add_files(self, files: Iterable[SortedFile]) -> None:
        # An item that is only in memory, after a failed write, must be sorted again after a restart.
        statement = (
            "REPLACE INTO watched_files SELECT ?, ? WHERE EXISTS (SELECT 1 FROM items WHERE source_key = ?)"
        )
        with suppress(StorageError), self._store.open_transaction() as db:
            db.executemany(statement, [(os.fsencode(file.name), file.version, file.key) for file in files])

    def remove_files(self, names: Iterable[str]) -> None:
        with suppress(StorageError), self._store.open_transaction() as db:
            db.executemany(
                "DELETE FROM watched_files WHERE name = ?", [(os.fsencode(name),) for name in names]
            )
