"""The public functions. Each takes its command's options as keywords, and loads torch only if it needs it."""

import os
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING

from edgeclf.options.benchmark import BenchmarkOptions
from edgeclf.options.common import PathArgument, accept_options
from edgeclf.options.conversion import ExportOptions, ImportArguments, ImportOptions, VerifyOptions
from edgeclf.options.evaluation import EvaluateOptions
from edgeclf.options.training import TrainOptions
from edgeclf.runs.run import Run
from edgeclf_runtime.errors import GateError, InputError
from edgeclf_runtime.extras import require_training_extras
from edgeclf_runtime.images.preprocessing import Preprocessing

if TYPE_CHECKING:
    from torch.nn import Module

    from edgeclf.benchmark.results import BenchmarkResult
    from edgeclf.conversion.import_result import ImportResult
    from edgeclf.conversion.summary import ExportResult
    from edgeclf.evaluation.evaluator import EvaluationResult
    from edgeclf.evaluation.verification import VerificationResult
    from edgeclf.training.result import TrainingResult
else:
    Module = object


@dataclass(frozen=True, kw_only=True)
class _ExportArguments(ExportOptions, ImportOptions):
    run: PathArgument | Module | None = field(default=None, kw_only=False)
    preprocessing: Preprocessing | None = None


@dataclass(frozen=True, kw_only=True)
class _VerifyArguments(VerifyOptions):
    run: PathArgument | None = field(default=None, kw_only=False)


@accept_options(TrainOptions)
def train(options: TrainOptions) -> TrainingResult:
    """Train a model into a new run. `--from` is `from_run`."""
    from edgeclf.training.dispatch import run_training

    return run_training(options)


@accept_options(_ExportArguments)
def export(options: _ExportArguments) -> ExportResult:
    """Write and judge a run's ONNX files. Raises `GateError` if the int8 file is refused.

    Given a `torch.nn.Module`, it first imports that as a run, with `labels`, `preprocessing`, `data` and
    the other options of `edgeclf import`.
    """
    from edgeclf.conversion.dispatch import export_run

    if options.run is None or isinstance(options.run, str | os.PathLike):
        _reject_import_options(options)
        return export_run(Run.open(options.run), options)
    require_training_extras("exporting")
    from edgeclf.conversion.importing import import_module

    run, module = import_module(options.run, options.preprocessing, options)
    return export_run(run, options, module)


@accept_options(EvaluateOptions)
def evaluate(options: EvaluateOptions) -> EvaluationResult:
    """Score `model` on `data`, by default its run's own.

    With `min_accuracy` it scores only images that the model did not train on. If that gate fails it raises
    `GateError`, whose `evaluation` is the result.
    """
    from edgeclf.evaluation.evaluator import evaluate_model

    return evaluate_model(options)


@accept_options(ImportArguments)
def import_model(options: ImportArguments) -> ImportResult:
    """Make a run from an ONNX file, a `.pt2` program, or the weights of the timm architecture `arch`.

    `export` accepts the result. Raises `ModelError` if the file cannot be converted, and `GateError` if
    `data` contradicts the preprocessing.
    """
    require_training_extras("import")
    from edgeclf.conversion.importing import import_file

    return import_file(Path(options.file), options)


@accept_options(BenchmarkOptions)
def benchmark_model(options: BenchmarkOptions) -> BenchmarkResult:
    """Time `model`, or each of a run's files, on this machine. `--backend` is `backends`.

    On a regression from `baseline`, or over `max_size_mb` or `max_latency_ms`, it raises `GateError`, whose
    `benchmark` is the result.
    """
    from edgeclf.benchmark.runner import enforce_gates, run_benchmark

    benchmark = run_benchmark(options)
    enforce_gates(benchmark, options)
    return benchmark


@accept_options(_VerifyArguments)
def verify_model(options: _VerifyArguments) -> VerificationResult:
    """Compare a run's exported files with their source, and return the verdict.

    With `require_pass`, it raises `GateError` for any other verdict than "pass".
    """
    from edgeclf.evaluation.verification import verify_run

    result = verify_run(options.run, options)
    if options.require_pass and not result.passed:
        raise GateError(result.reason)
    return result


def _reject_import_options(options: _ExportArguments) -> None:
    accepted = {"run", *(option.name for option in fields(ExportOptions))}
    for option in fields(options):
        if option.name not in accepted and getattr(options, option.name) != option.default:
            raise InputError(f"{option.name} applies to a torch module, not to a run")
