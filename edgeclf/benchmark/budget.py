"""Compares a model file's size and latency with a budget."""

from collections.abc import Sequence

from edgeclf.benchmark.results import BudgetResult, CaseResult
from edgeclf.options.benchmark import BudgetOptions
from edgeclf_runtime.backends.coverage import is_backend_covered
from edgeclf_runtime.model.file import ModelFile


def check_budget(file: ModelFile, results: Sequence[CaseResult], limits: BudgetOptions) -> BudgetResult:
    """Only results of `file`'s precision, on a backend that its verdict covers, count."""
    eligible_results = [
        result
        for result in results
        if result.precision == file.info.precision
        and result.backend != "torch"
        and is_backend_covered(file.info, result.backend)
    ]
    fastest = min(eligible_results, key=lambda result: result.p50_ms, default=None)
    size_mb = file.size / 1e6
    violations = []
    if limits.max_size_mb is not None and size_mb > limits.max_size_mb:
        violations.append(f"it is {size_mb:.6g} MB, over --max-size-mb {limits.max_size_mb:g}")
    if limits.max_latency_ms is not None:
        if fastest is None:
            violations.append("it was not timed on a backend that its verdict covers: check --backend")
        elif fastest.p50_ms > limits.max_latency_ms:
            violations.append(
                f"its lowest p50 is {fastest.p50_ms:.4g} ms, with {fastest.name}, "
                f"over --max-latency-ms {limits.max_latency_ms:g}"
            )
    return BudgetResult(
        file=file.name,
        size_mb=size_mb,
        latency_ms=fastest.p50_ms if fastest else None,
        case=fastest.name if fastest else None,
        max_size_mb=limits.max_size_mb,
        max_latency_ms=limits.max_latency_ms,
        violations=tuple(violations),
    )
