"""Opens the kiosk's SQLite file, and quarantines a corrupt one."""

import os
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path, PurePath
from urllib.parse import quote

from edgeclf_runtime.errors import EdgeclfError
from edgeclf_runtime.files import sync_directory
from edgeclf_runtime.kiosk.storage import migrations
from edgeclf_runtime.kiosk.storage.class_registry import ClassRegistry
from edgeclf_runtime.kiosk.storage.class_storage import read_registry
from edgeclf_runtime.kiosk.storage.directory import DataDirectory
from edgeclf_runtime.kiosk.validation import check_version

type Connection = sqlite3.Connection
"""For annotations outside this package, which only pass it to queries."""

_MAX_BYTES_CHECKED_AT_OPEN = 16 << 20


class CorruptDatabaseError(EdgeclfError):
    """The database is corrupt, empty or missing."""


def is_corruption_error(error: Exception) -> bool:
    """Whether the file is at fault, rather than a full disk, a lock or a permission."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return isinstance(error, CorruptDatabaseError) or code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def format_database_uri(path: PurePath) -> str:
    """`as_uri` would make a network share's server the URI's authority, which SQLite refuses."""
    text = path.as_posix()
    return "file://" + quote(os.fsencode(text if text.startswith("/") else f"/{text}"), safe="/:")


def _connect(directory: DataDirectory, mode: str) -> sqlite3.Connection:
    uri = f"{format_database_uri(directory.database.resolve())}?mode={mode}"
    db = sqlite3.connect(uri, uri=True, timeout=2, isolation_level=None, check_same_thread=False)
    db.row_factory = sqlite3.Row
    return db


def _read_version(db: sqlite3.Connection, directory: DataDirectory) -> int:
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    check_version(version, migrations.get_latest_version(), directory.database)
    return version


def open_for_writing(directory: DataDirectory) -> sqlite3.Connection:
    db = _connect(directory, "rwc")
    try:
        version = _read_version(db, directory)
        is_new = version == 0
        if is_new and directory.images.exists():
            raise CorruptDatabaseError("it is empty, though there are images")
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = FULL")
        db.execute("PRAGMA secure_delete = ON")  # An erased embedding must not stay in a free page.
        db.execute("PRAGMA wal_autocheckpoint = 250")  # A short log, which is reused, needs little free disk.
        db.execute(f"PRAGMA journal_size_limit = {8 << 20}")
        if is_new:
            migrations.apply_migrations(db, version)
            sync_directory(directory.root)
        elif version < migrations.get_latest_version():
            check_integrity(db)
            migrations.copy_database(db, directory.root / f"kiosk.format-{version}.db")
            migrations.apply_migrations(db, version)
        elif directory.database.stat().st_size <= _MAX_BYTES_CHECKED_AT_OPEN:
            check_integrity(db)
    except BaseException:
        db.close()
        raise
    return db


def check_integrity(db: sqlite3.Connection) -> None:
    finding = db.execute("PRAGMA quick_check(1)").fetchone()[0]
    db.execute("PRAGMA shrink_memory")  # The check has filled the page cache.
    if finding != "ok":
        raise CorruptDatabaseError(" ".join(finding.split()))


@contextmanager
def open_reader(directory: DataDirectory) -> Iterator[sqlite3.Connection]:
    """Yield a snapshot that does not block the daemon. An older format is migrated in a temporary copy."""
    if not directory.database.exists():
        raise CorruptDatabaseError(f"{directory.database} is missing: start the kiosk, then restore a backup")
    try:
        with ExitStack() as stack:
            db = stack.enter_context(closing(_connect(directory, "ro")))
            db.execute("BEGIN")
            version = _read_version(db, directory)
            if version == 0:
                raise CorruptDatabaseError(f"{directory.database} is empty: start the kiosk once")
            if version < migrations.get_latest_version():
                copy = sqlite3.connect("", isolation_level=None, check_same_thread=False)
                stack.enter_context(closing(copy))
                copy.row_factory = sqlite3.Row
                db.backup(copy)
                migrations.apply_migrations(copy, version)
                db = copy
            yield db
    except sqlite3.Error as error:
        if is_corruption_error(error):
            message = f"{directory.database} is damaged ({error}): start the kiosk, then restore a backup"
            raise CorruptDatabaseError(message) from error
        raise EdgeclfError(f"cannot read {directory.database}: {error}") from error


def salvage_registry(directory: DataDirectory) -> ClassRegistry:
    """The classes of a corrupt database, if their pages can still be read."""
    # Not `open_reader`: migrating an older format would fail on the damaged pages.
    with suppress(sqlite3.Error), closing(_connect(directory, "ro")) as db:
        return read_registry(db)
    return ClassRegistry()


def quarantine_database(directory: DataDirectory) -> Path:
    """Move the database and its images into a new subdirectory, and return that."""
    quarantine_path = Path(tempfile.mkdtemp(prefix=time.strftime("damaged-%Y-%m-%d-"), dir=directory.root))
    log_paths = [
        directory.database.with_name(directory.database.name + suffix) for suffix in ("-wal", "-shm")
    ]
    for path in (directory.images, *log_paths, directory.database):
        if path.exists():
            path.rename(quarantine_path / path.name)
    sync_directory(directory.root)
    return quarantine_path
