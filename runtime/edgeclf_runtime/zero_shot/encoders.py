"""The subprocess that reads the weights, and the text embeddings that it computes once."""

import json
import logging
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edgeclf_runtime.errors import EdgeclfError, InputError
from edgeclf_runtime.files import compute_content_hash
from edgeclf_runtime.zero_shot.checkpoint import Checkpoint, create_cache_directory

log = logging.getLogger(__name__)

IMAGE_SIZES = (224, 160)
_CACHE_VERSION = 1  # Increment when the text encoder or the tokenization changes.
_WORKER_TIMEOUT_SECONDS = 3600


class TextTooLongError(InputError):
    def __init__(self, message: str, text: str) -> None:
        super().__init__(message)
        self.text = text


def format_prompt(description: str) -> str:
    return f"a photo of a {description}."


def embed_descriptions(checkpoint: Checkpoint, descriptions: Sequence[str]) -> NDArray[np.float32]:
    """Return the unit-length embedding of "a photo of a {description}." for each description."""
    directory = create_model_directory(checkpoint, "texts")
    texts = [format_prompt(description) for description in descriptions]
    paths = {text: directory / compute_content_hash(text.encode()) for text in texts}
    missing = {text: str(path) for text, path in paths.items() if not _is_valid_embedding(path)}
    if missing:
        log.info("Computing text embeddings for the general model, once: %d new", len(missing))
        run_worker("texts", checkpoint, tokenizer_path=str(checkpoint.tokenizer_path), path_by_text=missing)
    return np.stack([np.fromfile(paths[text], np.float32) for text in texts])


def create_model_directory(checkpoint: Checkpoint, *parts: str) -> Path:
    return create_cache_directory(f"v{_CACHE_VERSION}-{checkpoint.fingerprint}", *parts)


def _is_valid_embedding(path: Path) -> bool:
    if not path.exists():
        return False
    return bool(abs(np.linalg.norm(np.fromfile(path, np.float32).astype(np.float64)) - 1) < 1e-5)


def run_worker(task: str, checkpoint: Checkpoint, **arguments: object) -> None:
    request = {"task": task, "weights_path": str(checkpoint.weights_path), "arguments": arguments}
    # Not multiprocessing, which would run the caller's main script again.
    try:
        process = subprocess.run(
            [sys.executable, "-P", "-m", "edgeclf_runtime.zero_shot.worker"],
            input=json.dumps(request),
            capture_output=True,
            text=True,
            errors="replace",
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            timeout=_WORKER_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired as error:
        raise EdgeclfError(f"building the general model took over {_WORKER_TIMEOUT_SECONDS} s") from error
    if process.returncode:
        last_line = process.stderr.strip().rpartition("\n")[2]
        reason = last_line or "it was killed: check that 700 MB of memory is free"
        raise EdgeclfError(f"building the general model failed with exit code {process.returncode}: {reason}")
    response = json.loads(process.stdout)
    if "text" in response:
        raise TextTooLongError(response["error"], response["text"])
    if response:
        error_type = InputError if response["exit_code"] == InputError.exit_code else EdgeclfError
        raise error_type(response["error"])
