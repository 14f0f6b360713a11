"""Selects the combinations of model file, backend and thread count that `bench` measures."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from edgeclf.benchmark.measurement import BenchmarkCase
from edgeclf.benchmark.results import CaseKey
from edgeclf.options.benchmark import BenchmarkOptions
from edgeclf.runs.run import Run
from edgeclf_runtime.backends import list_installed_backends
from edgeclf_runtime.errors import InputError
from edgeclf_runtime.extras import has_extra, require_extra
from edgeclf_runtime.model.exports import EXPORTS_FILE
from edgeclf_runtime.model.file import ModelFile
from edgeclf_runtime.parallel import count_usable_cores

_DEFAULT_THREAD_COUNTS = (1, 2, 4)


def list_cases(model: str, files: Sequence[ModelFile], options: BenchmarkOptions) -> list[BenchmarkCase]:
    requested_counts = list(dict.fromkeys(options.threads))
    default_counts = sorted({min(count, count_usable_cores()) for count in _DEFAULT_THREAD_COUNTS})
    cases = [
        BenchmarkCase(backend, file.info.precision, threads, file.name, file.size)
        for file in files
        # A requested backend that is not installed fails in its worker, with the install command.
        for backend in dict.fromkeys(options.backends or _list_default_backends(file))
        if backend != "torch"
        for threads in requested_counts or default_counts
    ]
    if run := _find_torch_run(model, options.backends):
        # A torch process takes seconds to load and most of a gigabyte, so the default is one.
        cases += [
            BenchmarkCase("torch", "float32", threads, files[0].name, None, str(run.path))
            for threads in requested_counts or [1]
        ]
    if not cases:
        require_extra("cpu", "bench")
    return cases


def _list_default_backends(file: ModelFile) -> list[str]:
    installed = list_installed_backends(file.info.precision)
    # On the general model's encoder, OpenVINO takes about twice the time and memory of ONNX Runtime.
    if file.info.takes_text_heads and "onnxruntime" in installed:
        return ["onnxruntime"]
    return installed


def _find_torch_run(model: str, requested_backends: Collection[str]) -> Run | None:
    """The run whose torch weights are to be measured, if any."""
    run = Run.find_for_model(Path(model))
    has_weights = run is not None and run.has_torch_source
    if "torch" in requested_backends:
        require_extra("train", "the torch backend")
        if not has_weights:
            raise InputError(f"{model} is not in a run that has torch weights: omit the torch backend")
        return run
    return run if has_weights and not requested_backends and has_extra("train") else None


def is_case_requested(
    key: CaseKey, model: str, files: Sequence[ModelFile], options: BenchmarkOptions
) -> bool:
    """False only if `--backend`, `--threads` or a MODEL that names one file excludes `key`."""
    if options.backends and key.backend not in options.backends:
        return False
    if options.threads and key.threads not in options.threads:
        return False
    if (Path(model) / EXPORTS_FILE).is_file():
        return True
    if key.backend == "torch":
        return Run.find_for_model(Path(model)) is not None
    return key.precision == files[0].info.precision


def list_additional_cases(keys: Collection[CaseKey], cases: Sequence[BenchmarkCase]) -> list[BenchmarkCase]:
    """The cases for those `keys` that differ from one of `cases` only in their thread count."""
    names = {case.name for case in cases}
    case_by_engine = {(case.backend, case.precision): case for case in cases}
    return [
        replace(case_by_engine[key.backend, key.precision], threads=key.threads)
        for key in keys
        if key.name not in names and (key.backend, key.precision) in case_by_engine
    ]
