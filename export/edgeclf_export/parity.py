"""The parity check: whether an exported file predicts as well as its source."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from edgeclf_runtime.binomial import SIGNIFICANCE, compute_exact_interval, compute_tail_probability
from edgeclf_runtime.errors import InputError, ModelError
from edgeclf_runtime.model.prediction import select_class_indices

type ParityVerdict = Literal["pass", "inconclusive", "fail"]
type QuantizationMethod = Literal["static", "mixed", "weight-only"]

FLOAT_TOLERANCE = 1e-4
MIN_BACKEND_AGREEMENT = 0.99
_MIN_IMAGE_COUNT = 200
_MAX_LISTED_COUNT = 10
_ROUNDING_ERROR = 1e-9


@dataclass(frozen=True)
class ParityLimits:
    min_agreement: float = 0.98
    max_accuracy_drop: float = 0.01

    def __post_init__(self) -> None:
        if not 0 <= self.min_agreement <= 1:
            raise InputError(
                f"--min-agreement is a fraction from 0 to 1, such as 0.95, not {self.min_agreement:g}"
            )
        if not 0 <= self.max_accuracy_drop < 1:
            raise InputError(
                "--max-accuracy-drop is a fraction from 0 to under 1, such as 0.02 for 2 points, "
                f"not {self.max_accuracy_drop:g}"
            )

    def override(self, min_agreement: float | None, max_accuracy_drop: float | None) -> Self:
        """Return these limits, with each argument that is not None in place of its own."""
        return type(self)(
            self.min_agreement if min_agreement is None else min_agreement,
            self.max_accuracy_drop if max_accuracy_drop is None else max_accuracy_drop,
        )

    def describe(self) -> str:
        text = f"agreement of at least {100 * self.min_agreement:g}%, "
        text += f"an accuracy drop of at most {100 * self.max_accuracy_drop:g}%"
        default = ParityLimits()
        is_looser = (
            self.min_agreement < default.min_agreement or self.max_accuracy_drop > default.max_accuracy_drop
        )
        return f"{text} (looser than the default)" if is_looser else text


@dataclass(frozen=True)
class ParityReference:
    """The source's probabilities on the parity images, and a description of those images.

    The true class is -1 for an image with no label, and `len(labels)` for a class that the model lacks.
    """

    description: str
    labels: tuple[str, ...]
    probabilities: NDArray[np.float32]
    true_classes: NDArray[np.int64]
    binary_threshold: float | None = None


@dataclass(frozen=True)
class ParityResult:
    """The attribute names are public. `parity_schema` stores them."""

    verdict: ParityVerdict
    reason: str
    pictures: str
    count: int
    agreement: float
    agreement_ci: tuple[float, float]
    accuracy: float | None
    accuracy_drop: float
    accuracy_drop_ci: tuple[float, float]
    max_difference: float
    unchecked_classes: tuple[str, ...]
    backends: tuple[str, ...] = ()
    """The backends that the verdict covers, on `processor_family`."""
    excluded_backends: dict[str, str] = field(default_factory=dict)
    """The reason for each backend that was checked and is not covered."""
    processor_family: str = ""
    limits: ParityLimits | None = None
    """None for a float file, which is held to `FLOAT_TOLERANCE`."""
    quantization: QuantizationMethod | None = None
    """How the search made an int8 file."""

    def describe(self) -> str:
        lower, upper = self.agreement_ci
        text = f"{self.verdict} on {self.pictures}: {self.reason}. "
        if self.quantization:
            text += f"Quantization: {self.quantization}. "
        if self.limits:
            text += f"Limits: {self.limits.describe()}. "
        text += f"Agreement {self.agreement:.2%} (95% interval {lower:.2%} to {upper:.2%})"
        if self.accuracy is None:
            return f"{text}. No image has a human label, so accuracy is not checked."
        lower, upper = self.accuracy_drop_ci
        text += f"; accuracy lost {100 * self.accuracy_drop:.2f} points"
        text += f" ({100 * lower:.2f} to {100 * upper:.2f})."
        if self.unchecked_classes:
            text += f" Too small to check: {', '.join(self.unchecked_classes[:_MAX_LISTED_COUNT])}"
            omitted_count = len(self.unchecked_classes) - _MAX_LISTED_COUNT
            text += f" and {omitted_count:,} more." if omitted_count > 0 else "."
        return text


@dataclass(frozen=True)
class _Counts:
    """`lost` images are correct only in the source, and `gained` ones only in the file."""

    total: int
    agreed: int
    labelled: int
    lost: int
    gained: int

    @property
    def agreement(self) -> float:
        return self.agreed / self.total

    @property
    def accuracy_drop(self) -> float:
        return (self.lost - self.gained) / max(1, self.labelled)

    def compute_drop_interval(self) -> tuple[float, float]:
        min_loss, max_loss = compute_exact_interval(self.lost, self.labelled)
        min_gain, max_gain = compute_exact_interval(self.gained, self.labelled)
        return min_loss - max_gain, max_loss - min_gain


def get_worst_verdict(verdicts: Sequence[str]) -> ParityVerdict:
    if "fail" in verdicts:
        return "fail"
    return "inconclusive" if "inconclusive" in verdicts else "pass"


def compute_parity(
    reference: ParityReference,
    labels: Sequence[str],
    probabilities: NDArray[np.float32],
    precision: str,
    limits: ParityLimits,
) -> ParityResult:
    """Compare a file's `probabilities`, whose columns are `labels`, with the source's, by class name."""
    if sorted(labels) != sorted(reference.labels):
        raise ModelError(f"its labels are not the source's: {sorted(set(labels) ^ set(reference.labels))}")
    columns = [list(labels).index(label) for label in reference.labels]
    probabilities = np.nan_to_num(probabilities[:, columns])
    max_difference = float(np.abs(probabilities - reference.probabilities).max())
    expected = select_class_indices(reference.probabilities, reference.binary_threshold)
    predicted = select_class_indices(probabilities, reference.binary_threshold)
    true_classes = reference.true_classes

    def count_by_class(mask: NDArray[np.bool_]) -> NDArray[np.intp]:
        return np.bincount(true_classes[mask], minlength=len(labels))[: len(labels)]

    is_correct = predicted == true_classes
    was_correct = expected == true_classes
    lost = count_by_class(was_correct & ~is_correct)
    gained = count_by_class(~was_correct & is_correct)
    class_sizes = count_by_class(true_classes >= 0)
    class_significance = SIGNIFICANCE / max(1, int((class_sizes > 0).sum()))  # Bonferroni's correction.
    counts = _Counts(
        total=len(true_classes),
        agreed=int((predicted == expected).sum()),
        labelled=int((true_classes >= 0).sum()),
        lost=int(lost.sum()),
        gained=int(gained.sum()),
    )
    if precision == "float32":
        verdict, reason = _decide_float_verdict(max_difference)
    else:
        # A class may lose as much recall as the accuracy limit is looser than the default.
        recall_allowance = max(0, limits.max_accuracy_drop - ParityLimits.max_accuracy_drop)
        class_failures = [
            f'"{label}" loses {lost[index]} images and gains {gained[index]}'
            for index, label in enumerate(reference.labels)
            if _compute_loss_probability(lost[index], gained[index], recall_allowance * class_sizes[index])
            < class_significance
        ]
        verdict, reason = _decide_int8_verdict(counts, class_failures, limits)
    # Losing every image of a class this small would still not be significant.
    max_unchecked_size = -math.log2(class_significance)
    return ParityResult(
        verdict=verdict,
        reason=reason,
        pictures=reference.description,
        count=counts.total,
        agreement=counts.agreement,
        agreement_ci=compute_exact_interval(counts.agreed, counts.total),
        accuracy=int(is_correct.sum()) / counts.labelled if counts.labelled else None,
        accuracy_drop=counts.accuracy_drop,
        accuracy_drop_ci=counts.compute_drop_interval(),
        max_difference=max_difference,
        unchecked_classes=tuple(
            label
            for label, size in zip(reference.labels, class_sizes, strict=True)
            if size <= max_unchecked_size
        ),
        limits=None if precision == "float32" else limits,
    )


def _compute_loss_probability(lost: int, gained: int, allowed_net_loss: float) -> float:
    """Return the probability of so many losses among the changes, if the net loss were at its limit."""
    changed_count = lost + gained
    loss_fraction = (1 + allowed_net_loss / max(1, changed_count)) / 2
    return compute_tail_probability(lost, changed_count, loss_fraction)


def _decide_float_verdict(max_difference: float) -> tuple[ParityVerdict, str]:
    """Within the tolerance, the top class can differ only in a tie."""
    reason = f"probabilities differ by up to {max_difference:.1e}, where {FLOAT_TOLERANCE:.0e} is allowed"
    return "pass" if max_difference <= FLOAT_TOLERANCE else "fail", reason


def _decide_int8_verdict(
    counts: _Counts, class_failures: Sequence[str], limits: ParityLimits
) -> tuple[ParityVerdict, str]:
    low_agreement = f"agreement is {counts.agreement:.2%}, under the limit of {limits.min_agreement:.1%}"
    accuracy_loss = (
        f"accuracy drops {100 * counts.accuracy_drop:.2f} points, "
        f"over the limit of {100 * limits.max_accuracy_drop:g}"
    )
    failures = []
    disagreed_count = counts.total - counts.agreed
    if compute_tail_probability(disagreed_count, counts.total, 1 - limits.min_agreement) < SIGNIFICANCE:
        failures.append(low_agreement)
    allowed_net_loss = limits.max_accuracy_drop * counts.labelled
    if _compute_loss_probability(counts.lost, counts.gained, allowed_net_loss) < SIGNIFICANCE:
        failures.append(accuracy_loss)
    failures += class_failures
    if failures:
        return "fail", f"{'; '.join(failures)}, which is more than chance explains"

    missed_limits = []
    remedy = "more images (--parity-data, unlabelled)"
    if counts.agreement < limits.min_agreement - _ROUNDING_ERROR:
        missed_limits.append(low_agreement)
    if counts.accuracy_drop > limits.max_accuracy_drop + _ROUNDING_ERROR:
        missed_limits.append(accuracy_loss)
        remedy = "more labelled test images"
    if missed_limits:
        return (
            "inconclusive",
            f"{'; '.join(missed_limits)}, but chance could explain it: {remedy} would settle it",
        )
    if counts.total < _MIN_IMAGE_COUNT:
        return "inconclusive", (
            f"both limits are met, but on only {counts.total} images: {_MIN_IMAGE_COUNT - counts.total} more "
            "would settle it, and with --parity-data DIRECTORY they need no labels"
        )
    return "pass", "both limits are met"
