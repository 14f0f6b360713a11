"""The backup: a zip of JSON records, the images and the model, streamed as it is written."""

import io
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from PIL import Image

from edgeclf_runtime.errors import InputError
from edgeclf_runtime.kiosk.storage import image_files, queries, undo_steps
from edgeclf_runtime.kiosk.storage.backup_schema import (
    parse_manifest,
    parse_record,
    parse_undo_steps,
    serialize_manifest,
    serialize_record,
    serialize_undo_steps,
)
from edgeclf_runtime.kiosk.storage.class_storage import parse_registry, read_registry
from edgeclf_runtime.kiosk.storage.database import open_reader
from edgeclf_runtime.kiosk.storage.directory import DataDirectory
from edgeclf_runtime.kiosk.storage.kiosk_name import read_kiosk_name
from edgeclf_runtime.kiosk.storage.records import (
    Item,
    ItemRecord,
)
from edgeclf_runtime.model.file import ModelFile

MANIFEST_MEMBER = "edgeclf-backup.json"
ITEMS_MEMBER = "items.jsonl"
DELETED_ITEMS_MEMBER = "deleted.jsonl"
"""Records without images, by which a restore repeats the deletions. Older backups lack this member."""
MODEL_MEMBER = "model.onnx"
HEADS_MEMBER = "heads.json"
"""The active retrained heads of the model, if it has any."""
UNDO_MEMBER = "undo.json"
"""The undo history, oldest first, if there is any."""
MAX_IMAGE_BYTES = 16 << 20
_MAX_JSON_BYTES = 4 << 20
_CHUNK_BYTES = 256 << 10
_PARSE_ERRORS = (ValueError, KeyError, RuntimeError)
_ARCHIVE_ERRORS = (EOFError, OSError, zipfile.BadZipFile, zlib.error)


def get_image_member_name(item_id: str) -> str:
    return f"pictures/{item_id}.jpg"


class _ChunkBuffer(io.RawIOBase):
    """Holds what `zipfile` writes until it is sent, so that a backup needs no disk space."""

    def __init__(self) -> None:
        self.content = bytearray()

    def write(self, chunk: Any) -> int:
        self.content += chunk
        return len(chunk)

    def drain(self, min_bytes: int = _CHUNK_BYTES) -> Iterator[bytes]:
        if len(self.content) >= min_bytes:
            yield bytes(self.content)
            self.content.clear()


def stream_backup(
    directory: DataDirectory, settings: dict[str, Any], model: ModelFile | None, heads: bytes | None = None
) -> Generator[bytes]:
    buffer = _ChunkBuffer()
    with (
        open_reader(directory) as db,
        zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        db.execute("PRAGMA cache_size = 64")  # The scans are sequential, so more pages only cost memory.
        archive.writestr(
            MANIFEST_MEMBER, serialize_manifest(read_registry(db), settings, read_kiosk_name(directory))
        )
        if model is not None:
            with archive.open(MODEL_MEMBER, "w") as file:
                for chunk in model.source.iterate_chunks():
                    file.write(chunk)
                    yield from buffer.drain()
        if heads is not None:
            archive.writestr(HEADS_MEMBER, heads)
        steps = undo_steps.list_steps(db, is_screen=True) + undo_steps.list_steps(db, is_screen=False)
        if steps:
            archive.writestr(UNDO_MEMBER, serialize_undo_steps(steps[::-1]))
        with archive.open(ITEMS_MEMBER, "w", force_zip64=True) as lines:
            for item in queries.iterate_items(db):
                lines.write(serialize_record(item, queries.get_history(db, item)))
                yield from buffer.drain()
        with archive.open(DELETED_ITEMS_MEMBER, "w", force_zip64=True) as lines:
            for item in queries.iterate_deleted_items(db):
                lines.write(serialize_record(replace(item, image_bytes=0), queries.get_history(db, item)))
                yield from buffer.drain()
        for item in queries.iterate_items_with_images(db):
            with suppress(FileNotFoundError):  # The disk cap may remove it at any moment.
                if image_files.is_complete(directory, item):
                    jpeg = directory.get_image_path(item.id).read_bytes()
                    archive.writestr(get_image_member_name(item.id), jpeg, zipfile.ZIP_STORED)
            yield from buffer.drain()
    yield from buffer.drain(1)


def is_backup(path: Path) -> bool:
    """Whether this is a backup, as downloaded or unpacked, as Safari leaves it."""
    if path.is_dir():
        return (path / MANIFEST_MEMBER).is_file()
    try:
        with zipfile.ZipFile(path) as archive:
            return MANIFEST_MEMBER in archive.namelist()
    except _PARSE_ERRORS + _ARCHIVE_ERRORS:
        return False


class BackupReader:
    """A backup opened for reading. No name inside it is ever used as a path to write to."""

    def __init__(self, path: Path, name: str | None = None) -> None:
        self._path = path
        self._name = name or str(path)
        if not is_backup(path):
            raise InputError(f"{self._name} is not a complete kiosk backup: download it again from the kiosk")
        self._zip = None if path.is_dir() else zipfile.ZipFile(path)
        with self._convert_errors():
            manifest = parse_manifest(self.read_member(MANIFEST_MEMBER, _MAX_JSON_BYTES), self._name)
        self.settings = manifest["settings"]
        self.kiosk_name = manifest.get("kiosk")
        self.registry = parse_registry(manifest["classes"])

    def close(self) -> None:
        if self._zip:
            self._zip.close()

    @contextmanager
    def _convert_errors(self) -> Iterator[None]:
        try:
            yield
        except _PARSE_ERRORS + _ARCHIVE_ERRORS as error:
            raise InputError(f"{self._name} is damaged ({error}): download the backup again") from error

    def _open_member(self, member: str) -> IO[bytes]:
        if self._zip is None:
            return (self._path / member).open("rb")
        # `zipfile` limits the output of a read only for these methods.
        if self._zip.getinfo(member).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{member} has a compression method other than deflate")
        return self._zip.open(member)

    def has_member(self, member: str) -> bool:
        return member in self._zip.namelist() if self._zip else (self._path / member).is_file()

    def get_size(self, member: str) -> int:
        """0 for a member that is not there."""
        try:
            return self._zip.getinfo(member).file_size if self._zip else (self._path / member).stat().st_size
        except KeyError, FileNotFoundError:
            return 0

    def _check_size(self, member: str, max_bytes: int) -> None:
        if self.get_size(member) > max_bytes:
            raise InputError(f"{member} in {self._name} is over the limit of {max_bytes >> 20} MB")

    def read_member(self, member: str, max_bytes: int) -> bytes:
        self._check_size(member, max_bytes)
        with self._convert_errors(), self._open_member(member) as file:
            return file.read(self.get_size(member) + 1)

    def extract_member(self, member: str, max_bytes: int, destination: Path) -> None:
        """As `read_member`, in constant memory."""
        self._check_size(member, max_bytes)
        with destination.open("wb") as output:
            output.writelines(self._read_chunks(member))

    def _read_chunks(self, member: str) -> Iterator[bytes]:
        with self._convert_errors(), self._open_member(member) as file:
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk

    def read_undo_steps(self) -> list[undo_steps.UndoStep]:
        if not self.has_member(UNDO_MEMBER):
            return []
        with self._convert_errors():
            return parse_undo_steps(self.read_member(UNDO_MEMBER, _MAX_JSON_BYTES))

    def has_image(self, item: Item) -> bool:
        return 0 < item.image_bytes == self.get_size(get_image_member_name(item.id))

    def read_image(self, item_id: str) -> bytes:
        return self.read_member(get_image_member_name(item_id), MAX_IMAGE_BYTES)

    def read_verified_image(self, item: Item) -> bytes:
        if not self.has_image(item):
            raise InputError(f"the image is missing, or is not the recorded {item.image_bytes} bytes")
        try:
            content = self.read_image(item.id)
            with Image.open(io.BytesIO(content), formats=["JPEG"]) as image:
                image.draft("L", (1, 1))  # Decodes every block, at the smallest scale.
                image.load()
        except (InputError, OSError, ValueError, Image.DecompressionBombError) as error:
            raise InputError("the image is corrupt") from error
        return content

    def iterate_records(self, on_invalid: Callable[[str], None] | None = None) -> Iterator[ItemRecord]:
        """Every record, then the deleted ones. An invalid line raises unless `on_invalid` is given."""
        members = (
            (ITEMS_MEMBER, DELETED_ITEMS_MEMBER) if self.get_size(DELETED_ITEMS_MEMBER) else (ITEMS_MEMBER,)
        )
        for member in members:
            for line_number, line in enumerate(self._read_lines(member), 1):
                try:
                    record = parse_record(line)
                except (*_PARSE_ERRORS, InputError) as error:
                    message = f"{member} line {line_number}: invalid record ({error!s:.100})"
                    if on_invalid is None:
                        raise InputError(f"{self._name} is damaged: {message}") from error
                    on_invalid(message)
                else:
                    yield record

    def _read_lines(self, member: str) -> Iterator[bytes]:
        """A line over the size limit is truncated."""
        with self._convert_errors(), self._open_member(member) as file:
            while line := file.readline(_MAX_JSON_BYTES):
                yield line
                while line and not line.endswith(b"\n"):
                    line = file.readline(_MAX_JSON_BYTES)
