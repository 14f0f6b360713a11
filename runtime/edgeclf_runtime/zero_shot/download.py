"""A resumable, verified download from the Hugging Face hub."""

import hashlib
import logging
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from edgeclf_runtime.errors import EdgeclfError

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 30
_MAX_ATTEMPTS = 3


class DownloadError(EdgeclfError):
    """The hub is unreachable, or did not send the expected content."""


@dataclass(frozen=True)
class HubFile:
    repository: str
    name: str
    size_bytes: int
    sha256: str


def compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _get_partial_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.partial")


def count_remaining_bytes(hub_file: HubFile, path: Path) -> int:
    """The progress of `download_file`, for any process."""
    for candidate_path in (_get_partial_path(path), path):  # In the order of the rename.
        with suppress(OSError):
            return max(0, hub_file.size_bytes - candidate_path.stat().st_size)
    return hub_file.size_bytes


def download_file(hub_file: HubFile, path: Path) -> None:
    """Create `path` with verified content, resuming any earlier attempt. The caller holds a lock on it.

    `hf_hub_download` is not used because it discards a partial file on exit, and verifies only the size.
    """
    partial_path = _get_partial_path(path)
    for _ in range(2):
        with partial_path.open("ab") as file:
            _download_remainder(hub_file, file)
            file.flush()
            os.fsync(file.fileno())
        if compute_sha256(partial_path) == hub_file.sha256:
            partial_path.replace(path)
            return
        log.warning("The download of %s is corrupt, and was discarded", hub_file.name)
        partial_path.unlink()
    raise DownloadError(f"{hub_file.name} was downloaded twice, and its SHA-256 is not {hub_file.sha256}")


def _download_remainder(hub_file: HubFile, file: BinaryIO) -> None:
    import httpx2
    from huggingface_hub.errors import OfflineModeIsEnabled

    attempt_count = 0
    max_offset = file.tell()
    while file.tell() < hub_file.size_bytes:
        try:
            _append_response(hub_file, file)
            reason = "the response was incomplete"
        except httpx2.HTTPStatusError as error:
            reason = f"HTTP status {error.response.status_code}"
        except (httpx2.HTTPError, OfflineModeIsEnabled) as error:
            reason = f"{type(error).__name__}: {error}"
        # Only attempts that make no progress count, so that an unreliable connection still finishes.
        attempt_count = 0 if file.tell() > max_offset else attempt_count + 1
        max_offset = max(max_offset, file.tell())
        if attempt_count == _MAX_ATTEMPTS:
            raise DownloadError(f"cannot download {hub_file.name} ({reason})")


def _append_response(hub_file: HubFile, file: BinaryIO) -> None:
    from huggingface_hub import get_session, hf_hub_url
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    url = hf_hub_url(hub_file.repository, hub_file.name)
    headers = {"Range": f"bytes={file.tell()}-", "Accept-Encoding": "identity"}
    console = Console(stderr=True)
    columns = hub_file.name, BarColumn(), DownloadColumn(), TimeRemainingColumn()
    with (
        get_session().stream(
            "GET", url, headers=headers, timeout=_TIMEOUT_SECONDS, follow_redirects=True
        ) as response,
        Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress,
    ):
        response.raise_for_status()
        # A server that ignores Range sends the whole file. So does a captive portal, with another length.
        if response.status_code != 206:
            length = response.headers.get("Content-Length")
            if length is not None and length != str(hub_file.size_bytes):
                raise DownloadError(
                    f"the server sent {length} bytes for {hub_file.name}, not {hub_file.size_bytes}"
                )
            file.seek(0)
            file.truncate()
        task = progress.add_task(hub_file.name, total=hub_file.size_bytes, completed=file.tell())
        for chunk in response.iter_bytes():
            file.write(chunk)
            progress.update(task, completed=file.tell())
            if file.tell() > hub_file.size_bytes:
                break
