"""Selects the fastest backend that a model's verdict covers and that passes its self-check."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path

from edgeclf_runtime.backends import list_installed_backends, open_backend
from edgeclf_runtime.backends.base import Backend
from edgeclf_runtime.backends.coverage import REFERENCE_BACKEND, is_backend_covered
from edgeclf_runtime.backends.self_check import generate_check_images, run_self_check
from edgeclf_runtime.errors import BackendError, EdgeclfError
from edgeclf_runtime.extras import format_install_command
from edgeclf_runtime.files import compute_content_hash, get_cache_directory, write_atomic
from edgeclf_runtime.images.decoding import Pixels
from edgeclf_runtime.machine import get_processor_features, get_processor_name
from edgeclf_runtime.model.file import ModelFile

log = logging.getLogger(__name__)

_ROUND_SECONDS = 0.02
# CUDA takes 3.5 s to load on an H200. Twice that leaves it time to do the inference too.
_MIN_CPU_SECONDS_FOR_CUDA = 7.0
_DISTRIBUTIONS = ("onnxruntime", "onnxruntime-gpu", "openvino")


def open_checked_backend(name: str, model: ModelFile, threads: int) -> Backend:
    """Load `model` on the backend `name`, or the fastest CPU one for "auto", and run its self-check."""
    if name == "auto":
        return _open_fastest_backend(model, threads)
    backend = open_backend(name, model, threads)
    run_self_check(backend, model)
    return backend


def is_cuda_candidate(model: ModelFile) -> bool:
    return "cuda" in list_installed_backends(model.info.precision) and is_backend_covered(model.info, "cuda")


def is_cuda_worth_loading(backend: Backend, model: ModelFile, images_per_worker: float) -> bool:
    """Whether the inference on the CPU `backend` would take clearly longer than CUDA takes to load."""
    (latency,) = measure_latencies([backend.run], generate_check_images(model.info.preprocessing)[:1], 1)
    return latency * images_per_worker > _MIN_CPU_SECONDS_FOR_CUDA


def measure_latencies(
    functions: Sequence[Callable[[Pixels], object]], batch: Pixels, rounds: int = 3
) -> list[float]:
    """Each function's minimum latency, in seconds, over interleaved rounds. Load only ever adds to it."""
    latencies = [[_measure_min_latency(function, batch) for function in functions] for _ in range(rounds)]
    return [min(column) for column in zip(*latencies, strict=True)]


def _open_fastest_backend(model: ModelFile, threads: int) -> Backend:
    names = _list_covered_backends(model)
    if len(names) == 1:
        return open_checked_backend(names[0], model, threads)
    cache_path = _get_cache_path(model, threads)
    with suppress(OSError, ValueError, EdgeclfError):
        cached_name = cache_path.read_text()
        if cached_name in names:
            return open_checked_backend(cached_name, model, threads)
    backends = _open_working_backends(names, model, threads)
    batch = generate_check_images(model.info.preprocessing)[:1]
    latencies = measure_latencies([backend.run for backend in backends], batch)
    fastest_backend = backends[latencies.index(min(latencies))]
    with suppress(OSError, EdgeclfError):  # A read-only cache only costs time.
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        write_atomic(cache_path, fastest_backend.name)
    return fastest_backend


def _list_covered_backends(model: ModelFile) -> list[str]:
    installed_names = list_installed_backends(model.info.precision) or [REFERENCE_BACKEND]
    names = [name for name in installed_names if name != "cuda" and is_backend_covered(model.info, name)]
    if not names:
        only_name = installed_names[0]
        raise BackendError(
            f"the parity verdict of {model.name} does not cover {only_name}, the only backend here: "
            f"run {format_install_command('cpu')}, or export it again where {only_name} is installed"
        )
    if model.info.takes_text_heads and REFERENCE_BACKEND in names:
        return [REFERENCE_BACKEND]  # OpenVINO takes twice the time and memory on this transformer.
    return names


def _open_working_backends(names: Sequence[str], model: ModelFile, threads: int) -> list[Backend]:
    """The backends that pass the self-check. Raises the first error if none does."""
    backends = []
    errors = []
    for name in names:
        try:
            backends.append(open_checked_backend(name, model, threads))
        except EdgeclfError as error:
            errors.append(error)
    if not backends:
        raise errors[0]
    for skipped_error in errors:
        log.warning("Skipping a backend: %s", skipped_error)
    return backends


def _measure_min_latency(function: Callable[[Pixels], object], batch: Pixels) -> float:
    min_latency = float("inf")
    deadline = time.perf_counter() + _ROUND_SECONDS
    while True:
        start_time = time.perf_counter()
        function(batch)
        end_time = time.perf_counter()
        min_latency = min(min_latency, end_time - start_time)
        if end_time > deadline:
            return min_latency


def _get_cache_path(model: ModelFile, threads: int) -> Path:
    versions = [
        (name, distribution.version) for name in _DISTRIBUTIONS for distribution in distributions(name=name)
    ]
    key = repr((model.hash, threads, get_processor_name(), get_processor_features(), versions))
    return get_cache_directory() / "backends" / compute_content_hash(key.encode())
