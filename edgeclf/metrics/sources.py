"""Accuracy by kiosk and by data set, for pooled data."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from edgeclf.data.dataset import Origin, Sample
from edgeclf_runtime.binomial import compute_exact_interval


@dataclass(frozen=True)
class SourceScore:
    count: int
    accuracy: float
    accuracy_ci: tuple[float, float]


def score_sources(samples: Iterable[Sample], correct_mask: Iterable[bool]) -> dict[Origin, SourceScore]:
    """Model-labelled samples are not counted, and a source with no other sample has no entry."""
    counts: Counter[Origin] = Counter()
    correct_counts: Counter[Origin] = Counter()
    for sample, is_correct in zip(samples, correct_mask, strict=True):
        if sample.origin and not sample.model_labelled:
            counts[sample.origin] += 1
            correct_counts[sample.origin] += bool(is_correct)
    return {
        origin: SourceScore(
            count, correct_counts[origin] / count, compute_exact_interval(correct_counts[origin], count)
        )
        for origin, count in sorted(counts.items())
    }
