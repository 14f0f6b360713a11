"""A two-class model's decision threshold and positive class."""

import math
from collections.abc import Sequence
from dataclasses import replace

from edgeclf_runtime.errors import InputError
from edgeclf_runtime.model.file import Thresholds
from edgeclf_runtime.text import normalize_class_name

_COMPLEMENT_DECIMALS = 12  # 1 - 0.9 is 0.09999999999999998.


def apply_binary_options(
    thresholds: Thresholds,
    labels: Sequence[str],
    threshold: float | None = None,
    positive: str | None = None,
    *,
    has_independent_scores: bool = False,
) -> Thresholds:
    """Make `positive` the positive class, and predict it from the probability `threshold`.

    None keeps the value in `thresholds`.
    """
    if threshold is None and positive is None:
        return thresholds
    if len(labels) != 2:
        option = "a positive class" if threshold is None else "a threshold"
        raise InputError(f"{option} needs a two-class model, and this one has {len(labels)} classes")
    if positive is not None:
        thresholds = replace(thresholds, positive_index=_find_class_index(labels, positive))
    if thresholds.positive_index == 0 and has_independent_scores:
        raise InputError(
            f'the two scores of this model do not sum to 1, so only "{labels[1]}" can be its positive class'
        )
    if threshold is None:
        return thresholds
    if not 0 < threshold < 1:
        raise InputError(f"a threshold is a probability between 0 and 1, not {threshold}")
    return replace(thresholds, binary=get_binary_threshold(threshold, thresholds.positive_index))


def get_binary_threshold(positive_threshold: float, positive_index: int) -> float:
    """The second class's threshold, given the positive class's. A tie goes to the positive class."""
    return positive_threshold if positive_index == 1 else math.nextafter(1 - positive_threshold, 1)


def get_positive_threshold(binary_threshold: float, positive_index: int) -> float:
    """The probability from which the positive class is predicted, given the second class's threshold."""
    return binary_threshold if positive_index == 1 else round(1 - binary_threshold, _COMPLEMENT_DECIMALS)


def _find_class_index(labels: Sequence[str], name: str) -> int:
    names = [normalize_class_name(label) for label in labels]
    if normalize_class_name(name) not in names:
        raise InputError(f'the positive class must be "{labels[0]}" or "{labels[1]}", not "{name}"')
    return names.index(normalize_class_name(name))
