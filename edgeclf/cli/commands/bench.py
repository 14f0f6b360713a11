"""`bench`."""

import logging
from typing import TYPE_CHECKING

from edgeclf.cli.output import print_json, print_table
from edgeclf.cli.parsing import JsonFlag
from edgeclf.options.benchmark import BenchmarkOptions

if TYPE_CHECKING:
    from edgeclf.benchmark.results import BenchmarkResult, CaseResult

log = logging.getLogger(__name__)


def benchmark_model(options: BenchmarkOptions, as_json: JsonFlag = False) -> None:
    """Time a model, or each of a run's files, on this machine."""
    from edgeclf.benchmark.runner import enforce_gates, run_benchmark

    benchmark = run_benchmark(options)
    if as_json:
        print_json(benchmark)
    else:
        _print_benchmark(benchmark)
    for failure in benchmark.failures:
        log.warning("Not timed: %s", failure)
    for path in filter(None, (options.out, options.report)):
        log.info("Wrote %s", path)
    enforce_gates(benchmark, options)
    if benchmark.budget:
        log.info("%s is within its budget.", benchmark.budget.file)
    if options.baseline:
        log.info("No regression against %s.", options.baseline)


def _print_benchmark(benchmark: BenchmarkResult) -> None:
    results = sorted(benchmark.results, key=lambda result: result.p50_ms)
    print(f"{benchmark.model} on {benchmark.machine.processor}, cores: {benchmark.machine.cores}")
    print(f"From image to label, on {benchmark.pictures.description}\n")
    # Two tables, so that each fits 80 columns.
    header = ("Backend", "Precision", "Threads", "p50 ms", "p95 ms", "p99 ms", "Per sec", "Peak MB")
    print_table(header, map(_format_latency_row, results), left_aligned_count=2)
    print("\nA frame's stages in ms, and loading\n")
    header_by_stage = ("Case", "Decode", "Resize", "Model", "Rest", "Load s", "File kB")
    print_table(header_by_stage, map(_format_stage_row, results))


def _format_latency_row(result: CaseResult) -> tuple[object, ...]:
    percentiles = (f"{ms:.3f}" for ms in (result.p50_ms, result.p95_ms, result.p99_ms))
    totals = (f"{result.per_second:,.0f}", f"{result.peak_memory_mb:.0f}")
    return result.backend, result.precision, result.threads, *percentiles, *totals


def _format_stage_row(result: CaseResult) -> tuple[object, ...]:
    stages = (f"{ms:.3f}" for ms in (result.decode_ms, result.resize_ms, result.model_ms, result.rest_ms))
    size = result.size_bytes and f"{result.size_bytes / 1000:,.0f}"
    return (
        f"{result.backend} {result.precision} x{result.threads}",
        *stages,
        f"{result.load_seconds:.2f}",
        size,
    )
