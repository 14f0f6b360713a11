"""Parsing CSV, TSV and xlsx tables, with detection of the separator and the header."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from edgeclf.data.dataset import MAX_IMAGES, SPLIT_NAMES, DataSpec, Split
from edgeclf.data.readers.spelling import fold_text, is_missing_label
from edgeclf.data.readers.workbooks import read_workbook_lines
from edgeclf_runtime.errors import InputError
from edgeclf_runtime.images.discovery import is_image_name
from edgeclf_runtime.text import normalize_class_name, unescape_csv_cell

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
MAX_BYTES = 1 << 30
MAX_COLUMNS = 65_536
MIN_PIXEL_COUNT = 16
"""A row with so many numbers may be an image."""
LABEL_HEADERS = ("label", "labels", "class", "class name", "classname", "category", "target")
_SEPARATORS = ",;\t|"
_LOOKAHEAD_ROWS = 60
_MAX_LISTED_TITLES = 30
_MISSING_MARKERS = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")


class Row(NamedTuple):
    line: int
    cells: list[str]

    def get_text(self, column: int | None) -> str:
        return "" if column is None or column >= len(self.cells) else self.cells[column]

    def get_value(self, column: int | None) -> str | None:
        return parse_value(self.get_text(column))

    def get_attributes(self, column_by_name: Mapping[str, int]) -> dict[str, str]:
        return {name: value for name, column in column_by_name.items() if (value := self.get_value(column))}


@dataclass(frozen=True)
class Table:
    path: Path
    separator: str
    header: list[str]
    lines: list[str]
    data_offset: int
    """How many lines come before the first row."""

    def iterate_rows(self) -> Iterator[Row]:
        """The non-empty rows, without repetitions of the header."""
        for row in parse_lines(
            self.path, islice(self.lines, self.data_offset, None), self.separator, self.data_offset
        ):
            if row.cells != self.header:
                yield row

    def format_location(self, line: int) -> str:
        return f"{self.path.name} line {line}"

    def get_column(self, name: str, option: str) -> int:
        exact_matches = [index for index, title in enumerate(self.header) if title == name]
        columns = exact_matches or self.find_columns([normalize_title(name)])
        if len(columns) != 1:
            quantity = "several columns" if columns else "no column"
            raise self.create_column_error(f'has {quantity} called "{name}"', option)
        return columns[0]

    def get_attribute_columns(self, spec: DataSpec) -> dict[str, int]:
        """The index of each attribute's column, by its title."""
        if not spec.attribute_columns:
            return {}
        columns = [self.get_column(name, "--label-column") for name in spec.attribute_columns]
        label = self.get_optional_column(spec.label_column, "--label-column")
        for column, count in Counter([*columns, label]).items():
            if column is not None and count > 1:
                raise InputError(
                    f'--label-column names the column "{self.header[column]}" {count} times: give the '
                    "column of classes once, then each column of attributes once"
                )
        return {self.header[column]: column for column in columns}

    def get_optional_column(self, name: str | None, option: str) -> int | None:
        return self.get_column(name, option) if name else None

    def find_first_column(self, title: str) -> int | None:
        return next(iter(self.find_columns([title])), None)

    def find_columns(self, titles: Sequence[str]) -> list[int]:
        return [index for index, title in enumerate(self.header) if normalize_title(title) in titles]

    def format_titles(self, columns: Iterable[int]) -> str:
        titles = [f'"{self.header[column]}"' for column in columns]
        if len(titles) > _MAX_LISTED_TITLES:
            titles = [*titles[:5], "...", titles[-1]]
        return ", ".join(titles)

    def create_column_error(self, fault: str, option: str) -> InputError:
        columns = self.format_titles(range(len(self.header)))
        return InputError(f"{self.path} {fault}: choose with {option} NAME. Its columns are {columns}")

    def get_split(self, row: Row, column: int | None) -> Split | None:
        text = row.get_value(column)
        if text is None:
            return None
        if fold_text(text) not in SPLIT_NAMES:
            raise InputError(
                f'{self.format_location(row.line)}: "{text}" is not a split: '
                "write train, validation or test, or leave the cell empty"
            )
        return SPLIT_NAMES[fold_text(text)]


def parse_value(text: str) -> str | None:
    """None for an empty cell, or one that holds a missing-value marker."""
    return None if text in _MISSING_MARKERS or is_missing_label(text) else text


def is_table_file(path: Path) -> bool:
    return is_table_name(path.name) and not path.is_dir()


def is_table_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def open_table(path: Path) -> Table:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES >> 30} GB for a table")
    return parse_table(path, _read_lines(path))


def read_rows(path: Path) -> list[Row]:
    """Every non-empty row of a small table, for a caller that finds the header itself."""
    lines = _read_lines(path)
    return list(parse_lines(path, lines, _detect_separator(lines)))


def parse_table(path: Path, lines: list[str]) -> Table:
    if len(lines) > MAX_IMAGES:
        raise InputError(f"{path} is over the limit of {MAX_IMAGES:,} rows")
    separator = _detect_separator(lines)
    head = list(islice(parse_lines(path, lines, separator), _LOOKAHEAD_ROWS))
    if not head:
        raise InputError(f"{path} is empty: it needs a header, then one row for each image")
    header, data_offset = _detect_header(head)
    if len(header) > MAX_COLUMNS:
        raise InputError(f"{path} is over the limit of {MAX_COLUMNS:,} columns")
    if data_offset is None:
        raise InputError(f"{path} has no rows below its header")
    titles = [title or f"column {number}" for number, title in enumerate(header, 1)]
    return Table(path, separator, titles, lines, data_offset)


def parse_lines(path: Path, lines: Iterable[str], separator: str, line_offset: int = 0) -> Iterator[Row]:
    """The non-empty rows, without their trailing empty cells."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = line_offset + 1
    try:
        for raw_cells in reader:
            cells = [normalize_class_name(unescape_csv_cell(cell.strip())) for cell in raw_cells]
            while cells and not cells[-1]:
                cells.pop()
            # An unclosed quote would silently absorb the rows below it.
            if line_offset + reader.line_num > line and _has_absorbed_rows(raw_cells, separator):
                raise csv.Error("a quote is never closed")
            if cells:
                yield Row(line, cells)
            line = line_offset + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f'{path.name} line {line}: {error}: look for a stray " there') from error


def _has_absorbed_rows(cells: list[str], separator: str) -> bool:
    continuation_rows = [line.split(separator) for cell in cells for line in cell.splitlines()[1:]]
    return any(len(parts) > 1 and any(map(is_image_path, parts)) for parts in continuation_rows)


def is_image_path(cell: str) -> bool:
    return is_image_name(cell.strip().replace("\\", "/").rpartition("/")[2])


def is_number(cell: str) -> bool:
    return cell.replace(".", "", 1).isdecimal()


def normalize_title(text: str) -> str:
    return fold_text(text.replace("_", " ").replace("-", " "))


def _read_lines(path: Path) -> list[str]:
    if path.suffix.lower() == ".xlsx":
        return read_workbook_lines(path, _has_image_paths)
    try:
        with path.open(encoding="utf-8-sig") as file:
            return list(islice(file, MAX_IMAGES + 1))
    except UnicodeDecodeError as error:
        raise InputError(f'{path} is not UTF-8 text: save it as "CSV UTF-8" or as .xlsx') from error


def _has_image_paths(rows: list[list[str]]) -> bool:
    return any(is_image_path(cell) for row in rows[:_LOOKAHEAD_ROWS] for cell in row)


def _detect_separator(lines: list[str]) -> str:
    """The separator that splits the most leading lines into an equal number of cells."""
    head = list(islice(filter(str.strip, lines), _LOOKAHEAD_ROWS))

    def score_separator(separator: str) -> tuple[int, int]:
        try:
            widths = Counter(map(len, csv.reader(head, delimiter=separator)))
        except csv.Error:
            return 0, 0
        return max(((count, width) for width, count in widths.items() if width > 1), default=(0, 0))

    return max(_SEPARATORS, key=score_separator)


def _detect_header(head: list[Row]) -> tuple[list[str], int | None]:
    """The titles, blank where there are none, and how many lines come before the first row, if any."""

    def count_filled_cells(row: Row) -> int:
        return sum(map(bool, row.cells))

    def is_data(row: Row) -> bool:
        numbers = [cell for cell in row.cells if is_number(cell)]
        # More distinct numbers than a byte has values are the titles of pixel columns.
        are_titles = len(set(numbers)) == len(numbers) and len(numbers) > 256
        has_pixels = len(numbers) >= MIN_PIXEL_COUNT and 2 * len(numbers) > len(row.cells) and not are_titles
        return has_pixels or any(map(is_image_path, row.cells))

    first_data_index = next((index for index, row in enumerate(head) if is_data(row)), None)
    if first_data_index is None:
        # With no file names or pixels, a caption is recognized by having fewer cells than the rows.
        modal_width = Counter(len(row.cells) for row in head).most_common(1)[0][0]
        index = next(index for index, row in enumerate(head) if len(row.cells) >= modal_width)
    else:
        index = max(
            reversed(range(first_data_index)), key=lambda index: count_filled_cells(head[index]), default=-1
        )
        if index < 0 or 2 * count_filled_cells(head[index]) <= count_filled_cells(head[first_data_index]):
            return [""] * max(len(row.cells) for row in head[first_data_index:]), head[
                first_data_index
            ].line - 1
    return head[index].cells, head[index + 1].line - 1 if index + 1 < len(head) else None
