"""Selects the first candidate that is predicted to meet a budget, and times as few as it can."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context
from functools import cached_property

from edgeclf.options.benchmark import BudgetOptions
from edgeclf.runs.budget import CandidateResult, CandidateStatus, RunBudget
from edgeclf_runtime.errors import InputError
from edgeclf_runtime.images.preprocessing import Preprocessing

log = logging.getLogger(__name__)

# `export` recommends an int8 file that is up to 10% slower than float. The remainder is for timing noise.
_LATENCY_MARGIN = 1.2
_SIGNIFICANT_DIGITS = 3


@dataclass(eq=False)
class Candidate(ABC):
    name: str
    preprocessing: Preprocessing
    probe_accuracy: float | None
    max_size_bytes: float
    """An upper bound on the recommended file."""
    min_latency_ms: float
    """A lower bound that needs no timing of the model."""

    @abstractmethod
    def measure_latency_ms(self) -> float: ...

    @property
    def size_mb(self) -> float:
        return _round_up(self.max_size_bytes / 1e6)

    @cached_property
    def latency_ms(self) -> float:
        return _round_up(_LATENCY_MARGIN * self.measure_latency_ms())

    def describe(self) -> str:
        model = f"{self.name} at {self.preprocessing.width}x{self.preprocessing.height}"
        return f"{model}, at most {self.size_mb:g} MB and {self.latency_ms:g} ms"


def select_candidate[Selected: Candidate](
    candidates: Sequence[Selected], limits: BudgetOptions
) -> tuple[Selected, RunBudget]:
    """`candidates` are in rank order. Raises `InputError` if none is within `limits`."""
    max_size_mb = limits.max_size_mb or math.inf
    max_latency_ms = limits.max_latency_ms or math.inf
    size_threshold_mb = max(max_size_mb, min(candidate.size_mb for candidate in candidates))
    small_candidates = [candidate for candidate in candidates if candidate.size_mb <= size_threshold_mb]
    fastest = min(small_candidates, key=lambda candidate: candidate.min_latency_ms)
    if fastest.size_mb > max_size_mb or (limits.max_latency_ms and fastest.latency_ms > max_latency_ms):
        raise InputError(_describe_refusal(fastest, limits))

    selected = None
    results = []
    for candidate in candidates:
        status: CandidateStatus
        latency_ms = None
        if candidate.size_mb > max_size_mb:
            status = "too large"
        elif candidate.min_latency_ms > max_latency_ms and candidate is not fastest:
            status = "too slow"
        elif selected:
            status = "ranked lower"
        else:
            latency_ms = candidate.latency_ms
            status = "too slow" if latency_ms > max_latency_ms else "selected"
        if status == "selected":
            selected = candidate
        results.append(_build_result(candidate, latency_ms, status))
    assert selected
    log.info("Choosing %s: the most accurate within the budget.", selected.describe())
    return selected, RunBudget(limits.max_size_mb, limits.max_latency_ms, tuple(results))


def _build_result(candidate: Candidate, latency_ms: float | None, status: CandidateStatus) -> CandidateResult:
    return CandidateResult(
        model=candidate.name,
        width=candidate.preprocessing.width,
        height=candidate.preprocessing.height,
        probe_accuracy=candidate.probe_accuracy,
        size_mb=candidate.size_mb,
        latency_ms=latency_ms,
        status=status,
    )


def _describe_refusal(nearest: Candidate, limits: BudgetOptions) -> str:
    feasible_limits = BudgetOptions(
        max_size_mb=limits.max_size_mb and max(limits.max_size_mb, nearest.size_mb),
        max_latency_ms=limits.max_latency_ms and max(limits.max_latency_ms, nearest.latency_ms),
    )
    return (
        f"with these options, no model meets {limits.format_budget()} on this machine. "
        f"The nearest is {nearest.describe()}: use {feasible_limits.format_budget()}"
    )


def _round_up(value: float) -> float:
    """So that a printed prediction, passed as a limit, is met."""
    return float(Context(_SIGNIFICANT_DIGITS, ROUND_CEILING).create_decimal(value))
