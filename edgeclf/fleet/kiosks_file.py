"""Reads `--kiosks FILE`: one address on each line, or a table with a column of addresses."""

import re
from pathlib import Path
from typing import NamedTuple

from edgeclf.data.readers.tables import Row, normalize_title, read_rows
from edgeclf_runtime.errors import InputError

MAX_KIOSK_COUNT = 1000
_MAX_BYTES = 1 << 20
_ADDRESS_TITLES = ("url", "urls", "address", "host", "kiosk url", "kiosk address")
_TOKEN_FILE_TITLE = "token file"
_TRAILING_COMMENT = re.compile(r"\s+#.*")
_FORMAT_HINT = 'give one address on each line, or a table with a "url" column'


class KioskEntry(NamedTuple):
    location: str
    """The file and line, for messages."""
    url: str
    token_file: Path | None = None


def read_kiosks_file(path: Path) -> list[KioskEntry]:
    if not path.is_file():
        raise InputError(f"there is no file {path}: {_FORMAT_HINT}")
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is over the limit of {_MAX_BYTES >> 20} MB for a file of kiosks")
    rows = [row for row in read_rows(path) if not row.cells[0].startswith("#")]
    header = next((row for row in rows if _find_columns(row, _ADDRESS_TITLES)), None)
    if header is None:
        entries = [_parse_address_line(path, row) for row in rows]
    else:
        rows = [row for row in rows if row.line > header.line and row.cells != header.cells]
        entries = _parse_table(path, header, rows)
    if not 0 < len(entries) <= MAX_KIOSK_COUNT:
        raise InputError(
            f"{path} lists {len(entries):,} kiosks, not 1 to {MAX_KIOSK_COUNT:,}: {_FORMAT_HINT}"
        )
    return entries


def _find_columns(header: Row, titles: tuple[str, ...]) -> list[int]:
    return [index for index, cell in enumerate(header.cells) if normalize_title(cell) in titles]


def _parse_address_line(path: Path, row: Row) -> KioskEntry:
    location = f"{path} line {row.line}"
    words = _TRAILING_COMMENT.sub("", " ".join(row.cells)).split()
    if len(words) != 1:
        raise InputError(
            f"{location} has {len(words)} values, and no header says which to use: {_FORMAT_HINT}"
        )
    return KioskEntry(location, words[0])


def _parse_table(path: Path, header: Row, rows: list[Row]) -> list[KioskEntry]:
    # A shop's "address" may be its street, so "url" goes first.
    url_columns = _find_columns(header, ("url",)) or _find_columns(header, _ADDRESS_TITLES)
    token_columns = _find_columns(header, (_TOKEN_FILE_TITLE,))
    if len(url_columns) > 1 or len(token_columns) > 1:
        raise InputError(f"{path} line {header.line} has two columns for one value: {_FORMAT_HINT}")
    entries = []
    for row in rows:
        location = f"{path} line {row.line}"
        url = _TRAILING_COMMENT.sub("", row.get_text(url_columns[0]))
        if not url:
            raise InputError(f"{location} has no address: add it, or begin the line with #")
        token_file = row.get_text(next(iter(token_columns), None))
        entries.append(KioskEntry(location, url, path.parent / token_file if token_file else None))
    return entries
