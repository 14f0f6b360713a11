"""`evaluate` and `verify`."""

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING

from edgeclf.cli.output import format_percent, print_json, print_table
from edgeclf.cli.parsing import JsonFlag
from edgeclf.options.conversion import RunArgument, VerifyOptions
from edgeclf.options.evaluation import EvaluateOptions
from edgeclf_runtime.errors import GateError

if TYPE_CHECKING:
    from edgeclf.evaluation.evaluator import EvaluationResult
    from edgeclf.evaluation.verification import VerificationResult
    from edgeclf.metrics.attributes import AttributeScore
    from edgeclf.metrics.scores import ClassScore

log = logging.getLogger(__name__)


def evaluate_model(options: EvaluateOptions, as_json: JsonFlag = False) -> None:
    """Score a model on labelled images."""
    from edgeclf.evaluation import evaluator

    try:
        _report_evaluation(evaluator.evaluate_model(options), as_json)
    except evaluator.BelowMinimumError as error:
        _report_evaluation(error.evaluation, as_json)
        raise


def _report_evaluation(result: EvaluationResult, as_json: bool) -> None:
    if as_json:
        print_json(result)
    else:
        _print_evaluation(result)
    if result.missing_classes:
        names = ", ".join(f'"{name}"' for name in result.missing_classes)
        log.warning("The model lacks these classes, so their images count as incorrect: %s.", names)
    for note in result.notes:
        log.warning("%s", note)
    if result.report:
        log.info("Wrote %s", result.report)


def _print_evaluation(result: EvaluationResult) -> None:
    from edgeclf.metrics.scores import get_measure_name

    threshold = "" if result.threshold is None else f", threshold {result.threshold:g}"
    print(f"{result.model} ({result.precision}) on {result.backend}, threads: {result.threads}{threshold}\n")
    _print_class_scores("Class", result.per_class)

    measure = get_measure_name(result.model_labelled)
    images = "model-labelled images" if result.model_labelled else "images"
    low, high = result.accuracy_ci or result.agreement_ci or (0, 1)
    kappa = "" if result.kappa is None else f", kappa {result.kappa:.3f}"
    print(
        f"\n{measure.capitalize()} {result.right / result.count:.2%} on {result.count:,} {images} "
        f"({result.split}), 95% interval {low:.2%} to {high:.2%}{kappa}"
    )
    sure_score = result.sure_agreement if result.model_labelled else result.sure_accuracy
    sure_detail = "" if sure_score is None else f", {measure} on those {sure_score:.2%}"
    print(f"Sure of {result.sure_share:.2%}{sure_detail}")
    if result.positive is not None:
        score = result.per_class[result.positive]
        print(
            f'Positive class "{result.positive}": '
            f"precision {format_percent(score.precision)}, recall {format_percent(score.recall)}"
        )
    for name, attribute_score in result.attributes.items():
        _print_attribute_score(name, attribute_score)
    if result.training_overlap is not None:
        print(f"Overlap with training: {result.training_overlap:,} images")
    if result.gate and result.gate.passed:  # A failure is printed as the error.
        print(f"Gate passed: {result.gate.reason}")


def _print_class_scores(title: str, scores: Mapping[str, ClassScore]) -> None:
    rows = [
        (name, f"{score.count:,}", *map(format_percent, (score.recall, score.precision, score.f1)))
        for name, score in scores.items()
    ]
    print_table((title, "Images", "Recall", "Precision", "F1"), rows)


def _print_attribute_score(name: str, score: AttributeScore) -> None:
    print()
    _print_class_scores(name, score.per_value)
    low, high = score.accuracy_ci
    print(
        f"\nAccuracy of {name} {score.accuracy:.2%} on {score.count:,} images, "
        f"95% interval {low:.2%} to {high:.2%}"
    )
    sure_detail = "" if score.sure_accuracy is None else f", accuracy on those {score.sure_accuracy:.2%}"
    print(f"Sure of {score.sure_share:.2%}{sure_detail}")


def verify_exports(*, run: RunArgument = None, options: VerifyOptions, as_json: JsonFlag = False) -> None:
    """Check a run's exported files against the original."""
    from edgeclf.evaluation.verification import verify_run

    verification = verify_run(run, options)
    if as_json:
        print_json(verification)
    else:
        _print_verification(verification)
    if verification.verdict == "fail" or (options.require_pass and not verification.passed):
        raise GateError(verification.reason)


def _print_verification(verification: VerificationResult) -> None:
    print(f"Run: {verification.run}")
    rows = []
    for result in verification.results:
        scores = (result.parity.accuracy, result.parity.agreement) if result.parity else (None, None)
        rows.append((result.file.name, result.backend, *map(format_percent, scores), result.verdict))
    print_table(["file", "backend", "accuracy", "agreement", "verdict"], rows, left_aligned_count=2)
    for result in verification.results:
        if result.verdict != "pass" or result.precision == "int8" or len(verification.results) == 1:
            detail = result.parity.describe() if result.parity else result.reason
            print(f"{result.file.name} on {result.backend}: {detail}")
    print(f"Verdict: {verification.verdict}")
