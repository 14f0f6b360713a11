"""Downloads the backups of running kiosks into the cache, from which `train` and its run read them."""

import logging
import re
import shutil
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from pydantic import BaseModel

from edgeclf.fleet.targets import map_targets
from edgeclf_runtime.errors import EdgeclfError, InputError
from edgeclf_runtime.files import compute_content_hash, get_cache_directory, open_atomic
from edgeclf_runtime.kiosk.deployment.remote import RemoteKiosk
from edgeclf_runtime.kiosk.storage.backup import BackupReader

log = logging.getLogger(__name__)

MAX_BACKUP_BYTES = 64 << 30
MIN_FREE_BYTES = 500 << 20
_MAX_NAME_LENGTH = 64


class _KioskIdentity(BaseModel):
    kiosk: str


def download_backups(kiosks: Sequence[RemoteKiosk]) -> list[Path]:
    """Raises for every kiosk that cannot be read, by URL. An earlier download never stands in for it."""
    # Asking for the names first shows a refused token or an offline kiosk before any long download.
    paths = _require_results(kiosks, map_targets(_locate_download, kiosks))
    downloads = list(zip(kiosks, paths, strict=True))
    _require_results(kiosks, map_targets(lambda download: _download_backup(*download), downloads))
    return paths


def _require_results[Result](
    kiosks: Sequence[RemoteKiosk], results: Sequence[Result | EdgeclfError]
) -> list[Result]:
    failures = [
        f"cannot read the kiosk {kiosk.url}: {result}"
        for kiosk, result in zip(kiosks, results, strict=True)
        if isinstance(result, EdgeclfError)
    ]
    if failures:
        raise InputError("\n".join(failures))
    return [result for result in results if not isinstance(result, EdgeclfError)]


def _locate_download(kiosk: RemoteKiosk) -> Path:
    """One file for each address and name, so that a kiosk that takes over an address replaces no other's."""
    name = kiosk.read_document("/api/model", _KioskIdentity).kiosk
    key = compute_content_hash(repr((kiosk.address, name)).encode())[:12]
    file_stem = re.sub(r"[^\w-]", "-", name)[:_MAX_NAME_LENGTH]
    return get_cache_directory() / "kiosks" / key / f"{file_stem}.zip"


def _download_backup(kiosk: RemoteKiosk, path: Path) -> None:
    log.info("Downloading the backup of %s to %s.", kiosk.url, path)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open_atomic(path) as file, closing(kiosk.stream_backup()) as chunks:
        for chunk in chunks:
            if file.tell() + len(chunk) > MAX_BACKUP_BYTES:
                raise InputError(
                    f"its backup is over the limit of {MAX_BACKUP_BYTES >> 30} GB: "
                    "give a copy of its data directory instead"
                )
            if shutil.disk_usage(path.parent).free < MIN_FREE_BYTES:
                raise InputError(
                    f"its backup would leave under {MIN_FREE_BYTES >> 20} MB free in {path.parent}: "
                    "free some space, or set EDGECLF_CACHE to a directory on another disk"
                )
            file.write(chunk)
        file.flush()
        # A truncated download must not replace the one that earlier runs read.
        BackupReader(Path(file.name), "its reply").close()
