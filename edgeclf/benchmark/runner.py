"""`edgeclf bench`: measures the cases, compares them with a baseline and writes the outputs."""

import os
import tempfile
from functools import partial
from pathlib import Path

from edgeclf.benchmark.baseline import BENCH_RESULT, Baseline
from edgeclf.benchmark.budget import check_budget
from edgeclf.benchmark.cases import is_case_requested, list_additional_cases, list_cases
from edgeclf.benchmark.frames import write_frames
from edgeclf.benchmark.measurement import measure_cases
from edgeclf.benchmark.results import BenchmarkResult, Machine
from edgeclf.benchmark.schema import serialize_result
from edgeclf.destinations import Destination
from edgeclf.options.benchmark import BenchmarkOptions
from edgeclf.options.common import PathArgument
from edgeclf.reports.output_types import BENCH_REPORT
from edgeclf_runtime.errors import BackendError, GateError, InputError, ModelError
from edgeclf_runtime.extras import require_extra
from edgeclf_runtime.loading import read_model
from edgeclf_runtime.model.exports import EXPORTS_FILE, Exports, read_exported_model
from edgeclf_runtime.model.file import ModelFile

_MAX_CASE_COUNT = 48


def _check_output_paths(options: BenchmarkOptions) -> None:
    if _is_same_file(options.out, options.baseline):
        raise InputError(f"--out would replace the baseline {options.baseline}: choose another name")
    if _is_same_file(options.out, options.report):
        raise InputError(f"--out and --report are both {options.out}: choose two names")


def _is_same_file(first: Path | None, second: Path | None) -> bool:
    if first is None or second is None:
        return False
    if first.exists() and second.exists():  # The file system may ignore case.
        return first.samefile(second)
    return first.resolve() == second.resolve()


class BenchmarkGateError(GateError):
    """A regression or an exceeded budget. `benchmark` is the result."""

    def __init__(self, message: str, benchmark: BenchmarkResult) -> None:
        super().__init__(message)
        self.benchmark = benchmark


def enforce_gates(benchmark: BenchmarkResult, options: BenchmarkOptions) -> None:
    lines = []
    if benchmark.regressions:
        lines.append("\n  ".join((f"worse than {options.baseline}:", *benchmark.regressions)))
    if benchmark.budget and benchmark.budget.violations:
        lines.append(
            "\n  ".join((f"{benchmark.budget.file} fails its budget:", *benchmark.budget.violations))
        )
    if lines:
        raise BenchmarkGateError("\n".join(lines), benchmark)


def run_benchmark(options: BenchmarkOptions) -> BenchmarkResult:
    """The result lists regressions and budget violations. `enforce_gates` raises on them."""
    model = os.fspath(options.model)
    _check_output_paths(options)
    if options.report:
        require_extra("report", "--report")
    files, file_errors = _read_model_files(model, options.classes)
    # Against a baseline, a missing file is a regression rather than bad input.
    if file_errors and not (options.baseline and files):
        raise file_errors[0]
    recommended = None
    if options.has_budget:
        recommended = files[0] if len(files) == 1 and not file_errors else read_model(model)
    cases = list_cases(model, files, options)
    baseline = None
    if options.baseline:
        is_requested = partial(is_case_requested, model=model, files=files, options=options)
        baseline = Baseline.read(options.baseline).filter_cases(is_requested)
        cases += list_additional_cases(baseline.cases, cases)
    if len(cases) > _MAX_CASE_COUNT:
        raise InputError(
            f"{len(cases)} cases are over the limit of {_MAX_CASE_COUNT}: pass fewer --backend or --threads"
        )
    json_destination = Destination.prepare(options.out, BENCH_RESULT) if options.out else None
    report_destination = Destination.prepare(options.report, BENCH_REPORT) if options.report else None
    machine = Machine.detect()
    with tempfile.TemporaryDirectory() as frame_directory:
        spec = None if options.data is None else options.build_spec(options.data)
        frames = write_frames(Path(frame_directory), spec, files[0].info.preprocessing)
        if baseline:
            baseline.check_comparable(machine, frames, cases)
        results, failures = measure_cases(cases, Path(frame_directory), options.seconds)
    if failures and options.backends:
        raise BackendError(failures[0])
    failures += map(str, file_errors)
    regressions = baseline.find_regressions(results, options.tolerance) if baseline else []
    budget = check_budget(recommended, results, options) if recommended else None
    benchmark = BenchmarkResult(
        model, frames, machine, tuple(results), tuple(failures), tuple(regressions), budget=budget
    )
    if json_destination:
        json_destination.write(serialize_result(benchmark))
    if report_destination:
        from edgeclf.benchmark.report import render_bench_report

        report_destination.write(render_bench_report(benchmark))
    return benchmark


def _read_model_files(model: str, classes: PathArgument | None) -> tuple[list[ModelFile], list[ModelError]]:
    """Every export of a run, or the one file named, and an error for each export that cannot be read."""
    run = Path(model)
    if classes is not None or not (run / EXPORTS_FILE).is_file():
        return [read_model(model, classes=classes)], []
    files = []
    errors = []
    for file in Exports.read(run).files:
        try:
            files.append(read_exported_model(run, file))
        except ModelError as error:
            errors.append(error)
    return files, errors
