from dataclasses import asdict, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeclf import InputError
from edgeclf_export.parity import ParityLimits, ParityReference, compute_parity
from edgeclf_export.parity_schema import serialize_parity

LABELS = ("a", "b", "c")


def build_probabilities(classes):
    return np.eye(3, dtype=np.float32)[classes] * 0.97 + 0.01


def compute_int8_parity(count, lost=(), gained=(), limits=None, true_classes=None):
    """The source is incorrect on `gained` and the file on `lost`."""
    true_classes = np.arange(count) % 3 if true_classes is None else true_classes
    source = true_classes.copy()
    file = true_classes.copy()
    source[list(gained)] = (true_classes[list(gained)] + 1) % 3
    file[list(lost)] = (true_classes[list(lost)] + 1) % 3
    return compute_parity(
        ParityReference("test", LABELS, build_probabilities(source), true_classes),
        LABELS,
        build_probabilities(file),
        "int8",
        limits or ParityLimits(),
    )


@pytest.mark.parametrize(
    ("count", "lost", "gained", "expected", "reason"),
    [
        (200, 0, 0, "pass", "both limits"),
        (200, 3, 1, "pass", "both limits"),
        (199, 0, 0, "inconclusive", "1 more would settle"),
        (200, 3, 3, "inconclusive", "agreement is 97.00%"),
        (200, 3, 0, "inconclusive", "accuracy drops 1.50"),
        (200, 6, 6, "fail", "agreement is 94.00%"),
        (9000, 150, 9, "fail", "accuracy drops 1.57"),
        (20, 5, 0, "fail", "more than chance"),
    ],
)
def test_the_verdict_follows_the_limits_and_chance(count, lost, gained, expected, reason):
    result = compute_int8_parity(count, range(lost), range(lost, lost + gained))
    assert result.verdict == expected
    assert reason in result.reason


def test_losing_a_rare_class_fails_although_the_totals_hold():
    true_classes = np.r_[np.full(10, 2), np.arange(3000) % 2]
    result = compute_int8_parity(len(true_classes), lost=range(9), true_classes=true_classes)
    assert result.agreement > 0.99
    assert result.verdict == "fail"
    assert '"c" loses 9' in result.reason


def test_classes_too_small_to_check_are_listed():
    assert compute_int8_parity(
        305, true_classes=np.r_[np.full(5, 2), np.arange(300) % 2]
    ).unchecked_classes == ("c",)


def test_limits_can_be_tightened_and_loosened():
    assert compute_int8_parity(1000, range(5), range(5, 10), ParityLimits(0.999)).verdict == "fail"
    assert compute_int8_parity(1000, range(40)).verdict == "fail"
    loosened = compute_int8_parity(1000, range(40), limits=ParityLimits(0.95, 0.05))
    assert loosened.verdict == "pass"
    assert "at least 95%, an accuracy drop of at most 5% (looser than the default)" in loosened.describe()
    assert serialize_parity(loosened)["limits"] == {"min_agreement": 0.95, "max_accuracy_drop": 0.05}


def test_a_long_list_of_unchecked_classes_is_abbreviated():
    result = replace(compute_int8_parity(200), unchecked_classes=tuple(map(str, range(1000))))
    assert result.describe().endswith("8, 9 and 990 more.")


def test_looser_limits_do_not_excuse_the_loss_of_a_class():
    true_classes = np.repeat([0, 1, 2], [30, 485, 485])
    result = compute_int8_parity(1000, range(30), limits=ParityLimits(0.95, 0.05), true_classes=true_classes)
    assert (result.verdict, result.reason[:12]) == ("fail", '"a" loses 30')


@pytest.mark.parametrize("limits", [(95, 0.01), (-0.1, 0.01), (np.nan, 0.01), (0.98, 1), (0.98, np.nan)])
def test_a_limit_that_is_not_a_fraction_is_refused(limits):
    with pytest.raises(InputError, match="is a fraction"):
        ParityLimits(*limits)


@pytest.mark.parametrize(("error", "expected"), [(5e-5, "pass"), (2e-4, "fail"), (np.nan, "fail")])
def test_the_float_file_must_be_within_a_ten_thousandth(error, expected):
    source = build_probabilities(np.arange(3))
    assert (
        compute_parity(
            ParityReference("", LABELS, source, np.arange(3)),
            LABELS,
            source + error,
            "float32",
            ParityLimits(),
        ).verdict
        == expected
    )


@given(st.permutations(range(3)))
def test_classes_match_by_name(order):
    true_classes = np.arange(300) % 3
    reference = ParityReference("", LABELS, build_probabilities(true_classes), true_classes)
    labels = [LABELS[index] for index in order]
    assert (
        compute_parity(
            reference, labels, build_probabilities(true_classes)[:, order], "int8", ParityLimits()
        ).verdict
        == "pass"
    )
    mislabelled = compute_parity(reference, labels, build_probabilities(true_classes), "int8", ParityLimits())
    assert (mislabelled.verdict == "pass") == (tuple(labels) == LABELS)


def test_the_result_printed_by_json_has_exactly_the_stored_keys():
    result = compute_int8_parity(200, lost=[0])
    assert asdict(result) == serialize_parity(result)
