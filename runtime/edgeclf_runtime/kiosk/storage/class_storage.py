"""Stores the class registry. `kiosk.classes.json` is authoritative, and the `classes` table mirrors it."""

import logging
import sqlite3
from collections.abc import Iterable
from typing import NotRequired, TypedDict

from pydantic import TypeAdapter

from edgeclf_runtime.errors import InputError
from edgeclf_runtime.files import write_json
from edgeclf_runtime.kiosk.storage.class_registry import ClassEntry, ClassRegistry, validate_name
from edgeclf_runtime.kiosk.storage.directory import DataDirectory
from edgeclf_runtime.kiosk.validation import VersionedDocument, parse_versioned_json

log = logging.getLogger(__name__)

FORMAT_VERSION = 1


class ClassFields(TypedDict):
    name: str
    became: str | None
    merged: bool
    hidden: NotRequired[bool]


class _ClassesFile(VersionedDocument):
    classes: list[ClassFields]


_FILE_SCHEMA = TypeAdapter(_ClassesFile)


def serialize_registry(registry: ClassRegistry) -> list[ClassFields]:
    return [
        {"name": entry.name, "became": entry.successor, "merged": entry.merged, "hidden": entry.hidden}
        for entry in registry.entries.values()
    ]


def parse_registry(classes: Iterable[ClassFields]) -> ClassRegistry:
    """Raise `InputError` for an invalid name, too many classes or cyclic renames."""
    entries = []
    for fields in classes:
        successor = fields["became"] and validate_name(fields["became"])
        name = validate_name(fields["name"])
        entries.append(ClassEntry(name, successor, fields["merged"], fields.get("hidden", False)))
    successors = [entry.successor for entry in entries if entry.successor]
    registry = ClassRegistry.from_entries(entries).include_classes(successors)
    registry.list_classes()  # Raises on a cycle.
    return registry


def read_registry(db: sqlite3.Connection) -> ClassRegistry:
    """Also reads a table from before the column `hidden`, as the salvage of a corrupt database needs."""
    cursor = db.execute("SELECT * FROM classes ORDER BY rowid")
    return ClassRegistry.from_entries(
        ClassEntry(name, successor, *map(bool, flags)) for name, successor, *flags in cursor
    )


def write_registry(db: sqlite3.Connection, registry: ClassRegistry) -> None:
    db.execute("DELETE FROM classes")
    db.executemany(
        "INSERT INTO classes (name, became, merged, hidden) VALUES (:name, :became, :merged, :hidden)",
        serialize_registry(registry),
    )


def load_registry(directory: DataDirectory) -> ClassRegistry | None:
    """Read the JSON file, which outlives the database. Return None if it is missing or corrupt."""
    path = directory.classes
    try:
        document = parse_versioned_json(path.read_bytes(), _FILE_SCHEMA, FORMAT_VERSION, path)
        try:
            return parse_registry(document["classes"])
        except InputError as error:
            raise ValueError(error) from error
    except FileNotFoundError:
        return None
    except ValueError as error:
        log.warning("%s is corrupt and is ignored: %s", path, error)
        return None


def save_registry(directory: DataDirectory, registry: ClassRegistry) -> None:
    document = _ClassesFile(format_version=FORMAT_VERSION, classes=serialize_registry(registry))
    write_json(directory.classes, document)
