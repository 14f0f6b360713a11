"""A run's size and latency budget, and the models that were considered. The field names are public."""

from dataclasses import dataclass
from typing import Literal

type CandidateStatus = Literal["selected", "too large", "too slow", "ranked lower"]


@dataclass(frozen=True)
class CandidateResult:
    """`size_mb` and `latency_ms` are predictions for the file that `export --quantize` recommends."""

    model: str
    width: int
    height: int
    probe_accuracy: float | None
    """On a reference data set, not on the run's. None for a model that has no measurement."""
    size_mb: float
    latency_ms: float | None
    """None for a candidate that was not timed."""
    status: CandidateStatus


@dataclass(frozen=True)
class RunBudget:
    max_size_mb: float | None
    max_latency_ms: float | None
    candidates: tuple[CandidateResult, ...]
    """In rank order, from the most accurate."""
