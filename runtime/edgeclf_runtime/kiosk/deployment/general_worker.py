"""Downloads, builds and checks `general` in a low-priority subprocess, which a daemon can cancel."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from edgeclf_runtime.errors import EdgeclfError
from edgeclf_runtime.kiosk.deployment.image_size import LARGE_IMAGE_SIZE, select_image_size
from edgeclf_runtime.kiosk.deployment.trial import TrialLimits, lower_process_priority, run_trial
from edgeclf_runtime.kiosk.storage.directory import DataDirectory
from edgeclf_runtime.loading import GENERAL_MODEL
from edgeclf_runtime.zero_shot.checkpoint import count_missing_bytes, create_cache_directory
from edgeclf_runtime.zero_shot.download import DownloadError

_POLL_SECONDS = 0.2
_BUILD_BYTES = 400 * 10**6  # The model at both sizes, its copy in the data directory, and room for records.


def prepare_general_model(directory: DataDirectory, is_cancelled: Callable[[], bool]) -> Path | None:
    """The path of the checked model, or None if cancelled. `DownloadError` means that a retry may work."""
    command = [sys.executable, "-P", "-m", __name__, str(directory.root.absolute())]
    with tempfile.TemporaryFile() as response_file:
        # Leaving the block closes the worker's standard input, which ends it. So does this process's death.
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=response_file, stderr=subprocess.DEVNULL
        ) as worker:
            while worker.poll() is None and not is_cancelled():
                with suppress(subprocess.TimeoutExpired):
                    worker.wait(_POLL_SECONDS)
        if is_cancelled():
            return None
        if worker.returncode:
            raise EdgeclfError(
                f"building the model ended with exit code {worker.returncode}: "
                "close other programs, so that 1 GB of memory is free"
            )
        response_file.seek(0)
        response = json.load(response_file)
    if "error" in response:
        error_type = DownloadError if response["is_download_error"] else EdgeclfError
        raise error_type(response["error"])
    return Path(response["path"])


def _check_disk_space() -> None:
    """The cache is usually on the disk of the records, which a download must not fill."""
    missing_bytes = count_missing_bytes()
    required_bytes = missing_bytes + _BUILD_BYTES
    free_bytes = shutil.disk_usage(create_cache_directory()).free
    if missing_bytes and free_bytes < required_bytes:
        raise EdgeclfError(
            f"it needs {required_bytes / 1e6:.0f} MB of disk space, and {free_bytes / 1e6:.0f} MB is free"
        )


def _build_model(directory: DataDirectory) -> Path:
    from edgeclf_runtime.zero_shot.general import read_general_model

    def build_at_size(image_size: int) -> Path:
        return Path(read_general_model(image_size=image_size).name)

    _check_disk_space()
    path = build_at_size(select_image_size(directory, lambda: build_at_size(LARGE_IMAGE_SIZE)))
    run_trial(path, GENERAL_MODEL, [], TrialLimits())
    return path


def _exit_when_input_closes() -> None:
    os.read(sys.stdin.fileno(), 1)
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()
    os._exit(1)


def _main(root: str) -> None:
    lower_process_priority()
    threading.Thread(target=_exit_when_input_closes, daemon=True).start()
    response: dict[str, object]
    try:
        response = {"path": str(_build_model(DataDirectory(Path(root))))}
    except DownloadError as error:
        # The cause lacks the advice for the command line.
        response = {"error": str(error.__cause__ or error), "is_download_error": True}
    except (EdgeclfError, OSError) as error:
        response = {"error": str(error), "is_download_error": False}
    json.dump(response, sys.stdout)


if __name__ == "__main__":
    _main(*sys.argv[1:])
