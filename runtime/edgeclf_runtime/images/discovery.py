"""Finds the image files in a directory tree."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".avif", ".heic", ".heif", ".hif"}
    | {".tif", ".tiff", ".bmp", ".gif"}
)
_SYSTEM_NAME = re.compile(
    r"__macosx|thumbs\.db|desktop\.ini|@eadir"
    r"|#recycle|#snapshot|\$recycle\.bin|recycler|@recycle|@recently-snapshot|@__thumb|@tmp|@sharebin"
    r"|~snapshot|system volume information|lost\+found|found\.\d{3}|network trash folder|temporary items"
    r"|__pycache__|node_modules",
    re.IGNORECASE,
)


def is_system_file_name(name: str) -> bool:
    """Whether `name` is hidden, or is a recycle bin, snapshot or cache that a system or tool maintains."""
    return name.startswith(".") or bool(_SYSTEM_NAME.fullmatch(name))


def is_image_name(name: str) -> bool:
    return name[name.rfind(".") :].lower() in IMAGE_SUFFIXES and not is_system_file_name(name)


def find_images(directory: Path, on_error: Callable[[OSError], None] | None = None) -> Iterator[Path]:
    """Every image under `directory`, at any depth, sorted by name. Links are followed unless they loop.

    A subdirectory that cannot be listed raises `OSError`, or is passed to `on_error` and skipped.
    """
    return (directory / name for name in find_image_names(directory, on_error))


def find_image_names(directory: Path, on_error: Callable[[OSError], None] | None = None) -> Iterator[str]:
    """As `find_images`, but as relative POSIX paths, which cost less than `Path` objects."""
    # One level for each ancestor. Recursion would overflow in a deep tree.
    levels = {directory.resolve(): _list_entries(directory, "")}
    while levels:
        name, is_directory = next(next(reversed(levels.values())), (None, False))
        if name is None:
            levels.popitem()
        elif not is_directory:
            yield name
        elif (resolved_path := (directory / name).resolve()) not in levels:
            try:
                levels[resolved_path] = _list_entries(directory / name, f"{name}/")
            except OSError as error:
                if on_error is None:
                    raise
                on_error(error)


def _list_entries(directory: Path, prefix: str) -> Iterator[tuple[str, bool]]:
    """The images and subdirectories, each with whether it is a directory."""
    with os.scandir(directory) as listing:
        entries = sorted(
            (entry.name, _is_directory(entry)) for entry in listing if not is_system_file_name(entry.name)
        )
    return (
        (prefix + name, is_directory) for name, is_directory in entries if is_directory or is_image_name(name)
    )


def _is_directory(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link that cannot be followed. Reading or listing it reports the cause.
        return not is_image_name(entry.name)
