"""The name that the daemon last ran under, by which pooled training reports a directory or a backup."""

import logging

from edgeclf_runtime.errors import EdgeclfError
from edgeclf_runtime.files import write_atomic
from edgeclf_runtime.kiosk.storage.directory import DataDirectory

log = logging.getLogger(__name__)


def read_kiosk_name(directory: DataDirectory) -> str | None:
    """None if the directory's last daemon was of a release that stored no name."""
    try:
        return directory.kiosk_name.read_text(encoding="utf-8", errors="replace").strip() or None
    except FileNotFoundError:
        return None


def save_kiosk_name(directory: DataDirectory, name: str) -> None:
    if name == read_kiosk_name(directory):
        return
    try:
        write_atomic(directory.kiosk_name, f"{name}\n")
    except EdgeclfError as error:  # A full disk must not stop the start.
        log.warning("The kiosk's name is not stored: %s", error)
