"""SigLIP's weights and tokenizer: from a directory, from the cache or from the hub."""

import logging
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from edgeclf_runtime.errors import EdgeclfError, ModelError
from edgeclf_runtime.files import compute_content_hash, get_cache_directory, write_atomic
from edgeclf_runtime.zero_shot.download import (
    DownloadError,
    HubFile,
    compute_sha256,
    count_remaining_bytes,
    download_file,
)

log = logging.getLogger(__name__)

REPOSITORY = "google/siglip-base-patch16-224"
DIRECTORY_VARIABLE = "EDGECLF_GENERAL_DIR"
# Pinned, because the `sure` thresholds and the upright probes were fitted to exactly these weights.
WEIGHTS = HubFile(
    REPOSITORY,
    "model.safetensors",
    812_672_320,
    "2c63cb7d1f2e95ba501893cbb8faeb4ea9a3af295498d35097126228659c2af8",
)
TOKENIZER = HubFile(
    REPOSITORY, "spiece.model", 798_330, "1e5036bed065526c3c212dfbe288752391797c4bb1a284aa18c9a0b23fcaf8ec"
)
DOWNLOAD_BYTES = WEIGHTS.size_bytes + TOKENIZER.size_bytes


@dataclass(frozen=True)
class Checkpoint:
    weights_path: Path
    tokenizer_path: Path
    weights_sha256: str
    tokenizer_sha256: str

    @property
    def fingerprint(self) -> str:
        return compute_content_hash(f"{self.weights_sha256} {self.tokenizer_sha256}".encode())


def get_checkpoint(directory: Path | None = None) -> Checkpoint:
    """Read `directory`, or else the one in EDGECLF_GENERAL_DIR, or else the cache, downloading if needed."""
    if directory is None and os.environ.get(DIRECTORY_VARIABLE):
        directory = Path(os.environ[DIRECTORY_VARIABLE]).expanduser()
    try:
        return _download_checkpoint() if directory is None else _read_checkpoint(directory.absolute())
    except OSError as error:
        location = error.filename or directory or get_cache_directory()
        raise EdgeclfError(
            f"cannot store or read the general model at {location}: {error.strerror}"
        ) from error


def count_missing_bytes() -> int:
    """How much of `DOWNLOAD_BYTES` `get_checkpoint` has still to download. This creates nothing."""
    if os.environ.get(DIRECTORY_VARIABLE):
        return 0
    directory = get_cache_directory() / "general" / "checkpoint"
    return sum(count_remaining_bytes(file, directory / file.name) for file in (WEIGHTS, TOKENIZER))


def create_cache_directory(*parts: str) -> Path:
    directory = get_cache_directory().joinpath("general", *parts).absolute()
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise EdgeclfError(
            f"cannot create {directory}: {error.strerror}. Set EDGECLF_CACHE to a writable directory"
        ) from error
    return directory


def describe_manual_download(directory: Path) -> str:
    return (
        f"Download {WEIGHTS.name} ({WEIGHTS.size_bytes / 1e6:.0f} MB) and {TOKENIZER.name} from "
        f"https://huggingface.co/{REPOSITORY}/tree/main and put them in {directory}, "
        f"or in another directory that {DIRECTORY_VARIABLE} names"
    )


def _read_checkpoint(directory: Path) -> Checkpoint:
    digests = []
    for hub_file in (WEIGHTS, TOKENIZER):
        path = directory / hub_file.name
        if not path.is_file():
            raise ModelError(f"{directory} has no {hub_file.name}. {describe_manual_download(directory)}")
        digest = _get_sha256(path)
        # A file of another size is another model, such as a test's, or fails to parse.
        if path.stat().st_size == hub_file.size_bytes and digest != hub_file.sha256:
            raise ModelError(
                f"{path} is corrupt: its SHA-256 is not {hub_file.sha256}. "
                f"{describe_manual_download(directory)}"
            )
        digests.append(digest)
    return Checkpoint(directory / WEIGHTS.name, directory / TOKENIZER.name, *digests)


def _download_checkpoint() -> Checkpoint:
    directory = create_cache_directory("checkpoint")
    with FileLock(directory / "download.lock"):
        for hub_file in (WEIGHTS, TOKENIZER):
            path = directory / hub_file.name
            if path.exists():
                if _get_sha256(path) == hub_file.sha256:
                    continue
                log.warning("%s is corrupt, so it is downloaded again", path)
            size_mb = hub_file.size_bytes / 1e6
            log.info("Downloading %s of %s (%.0f MB) to %s", hub_file.name, REPOSITORY, size_mb, directory)
            try:
                download_file(hub_file, path)
            except DownloadError as error:
                raise DownloadError(
                    f"{error}. Run the command again with a network connection to resume. "
                    f"Without one: {describe_manual_download(directory)}"
                ) from error
            write_atomic(_get_digest_path(path), hub_file.sha256)
    return Checkpoint(directory / WEIGHTS.name, directory / TOKENIZER.name, WEIGHTS.sha256, TOKENIZER.sha256)


def _get_digest_path(path: Path) -> Path:
    status = path.stat()
    key = repr((str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return create_cache_directory("digests") / compute_content_hash(key.encode())


def _get_sha256(path: Path) -> str:
    """Hash `path` only if it has changed: a Raspberry Pi would spend most of its start-up on that."""
    digest_path = _get_digest_path(path)
    with suppress(FileNotFoundError, ValueError):
        cached = bytes.fromhex(digest_path.read_text())
        if len(cached) == 32:
            return cached.hex()
    digest = compute_sha256(path)
    write_atomic(digest_path, digest)
    return digest
