"""Scores a model on labelled images. Only the report needs more than the cpu extra."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from edgeclf.data.dataset import Dataset
from edgeclf.data.problems import Problem, ProblemKind, log_problems
from edgeclf.destinations import Destination
from edgeclf.evaluation.accuracy_gate import GateResult, collect_evidence, decide_gate
from edgeclf.evaluation.selection import parse_splits, select_images
from edgeclf.evaluation.training_overlap import find_exporting_run
from edgeclf.metrics.attributes import AttributeOutputs, AttributeScore, score_attributes
from edgeclf.metrics.predictions import LabelledPredictions
from edgeclf.metrics.scores import ClassScore, compute_class_scores, compute_kappa, get_measure_name
from edgeclf.options.evaluation import EvaluateOptions
from edgeclf.progress import show_progress
from edgeclf.reports.output_types import EVALUATION_REPORT
from edgeclf.runs.metadata import ImportedRunMetadata
from edgeclf.runs.run import Run
from edgeclf_runtime.binomial import compute_exact_interval
from edgeclf_runtime.classifier import Classifier
from edgeclf_runtime.errors import GateError, InputError, PictureError
from edgeclf_runtime.extras import require_extra
from edgeclf_runtime.images.decoding import ImageInput
from edgeclf_runtime.loading import GENERAL_MODEL

_MAX_CLASS_COUNT = 5000  # The confusion matrix grows quadratically.


@dataclass(frozen=True)
class EvaluationResult:
    """The field names are public: they are the keys of `evaluate --json`.

    For model-labelled images, the `agreement` fields are set and the `accuracy` fields are None.
    """

    model: str
    backend: str
    precision: str
    threads: int
    threshold: float | None
    """The probability from which the model predicts `positive`."""
    split: str
    count: int
    right: int
    model_labelled: bool
    accuracy: float | None
    accuracy_ci: tuple[float, float] | None
    agreement: float | None
    agreement_ci: tuple[float, float] | None
    kappa: float | None
    sure_share: float
    sure_accuracy: float | None
    sure_agreement: float | None
    labels: tuple[str, ...]
    per_class: dict[str, ClassScore]
    confusion: list[list[int]]
    """A row for each true class and a column for each prediction, in the order of `labels`."""
    missing_classes: tuple[str, ...]
    training_overlap: int | None
    """How many of the images the model trained on. None unless the run that trained it is found."""
    unreadable: tuple[Problem, ...]
    problems: tuple[Problem, ...]
    notes: tuple[str, ...]
    report: Path | None
    gate: GateResult | None = None
    attributes: dict[str, AttributeScore] = field(default_factory=dict)
    """Each attribute that both the model and the data have."""
    positive: str | None = None
    """A two-class model's positive class. Its precision and recall are in `per_class`."""


class BelowMinimumError(GateError):
    """The model scored under `min_accuracy`, or the evidence is incomplete."""

    def __init__(self, message: str, evaluation: EvaluationResult) -> None:
        super().__init__(message)
        self.evaluation = evaluation


def evaluate_model(options: EvaluateOptions) -> EvaluationResult:
    requested_splits = None if options.split is None else parse_splits(options.split)
    destination = None
    if options.report is not None:
        require_extra("report", "--report")
        destination = Destination.prepare(options.report, EVALUATION_REPORT)
    classifier = Classifier.load(
        options.model,
        options.backend,
        options.threads,
        options.threshold,
        classes=options.classes,
        positive=options.positive,
    )
    run = Run.find_for_model(Path(options.model))
    if options.data is None and run is None:
        raise InputError(
            f"{options.model} is not in a run, so it has no data of its own: name the DATA to score it on"
        )
    source = None if options.data is None else os.fspath(options.data)
    origin_run = run or find_exporting_run(Path(options.model), classifier.model.hash, source)
    selection = select_images(
        source, options.get_spec_fields(), requested_splits, classifier.labels, run, origin_run
    )
    images = selection.images
    if len({*classifier.labels, *images.dataset.labels}) > _MAX_CLASS_COUNT:
        raise InputError(
            f"the model and the data have over the limit of {_MAX_CLASS_COUNT:,} classes between them"
        )

    warnings = list(selection.warnings)
    evidence = None
    if options.min_accuracy is not None:
        evidence = collect_evidence(selection, origin_run, classifier.labels)
        warnings += evidence.warnings
        if evidence.unseen_rows and evidence.excluded_count:
            images = images.select_rows(evidence.unseen_rows)
            warnings.append(
                f"Training images and their copies, excluded from every metric: {evidence.excluded_count:,}."
            )
    split = ",".join(selection.splits)
    predictions, attribute_outputs, readable_rows, unreadable = _classify_dataset(
        classifier, images.dataset, split
    )
    overlap_count = _count_overlap(origin_run, [images.hashes[row] for row in readable_rows])
    result = _build_result(classifier, predictions, overlap_count, unreadable)
    attribute_scores, attribute_warnings = score_attributes(predictions.dataset, attribute_outputs)
    if os.fspath(options.model) == GENERAL_MODEL:
        result = replace(result, model=GENERAL_MODEL)  # Its file is in the cache.
    warnings += _list_warnings(result)
    warnings += attribute_warnings
    result = replace(
        result,
        attributes=attribute_scores,
        notes=tuple(warnings),
        report=destination.path if destination else None,
    )
    if evidence and options.min_accuracy is not None:
        measure = get_measure_name(result.model_labelled)
        gate = decide_gate(evidence, options.min_accuracy, measure, result.right, len(unreadable))
        result = replace(result, gate=gate)
    log_problems(unreadable)
    if destination:
        from edgeclf.evaluation.report import render_evaluation_report

        destination.write(render_evaluation_report(result, classifier, predictions, not options.no_pictures))
    if result.gate and not result.gate.passed:
        raise BelowMinimumError(result.gate.reason, result)
    return result


def _count_overlap(run: Run | None, hashes: list[str]) -> int | None:
    if run is None or isinstance(run.metadata, ImportedRunMetadata):
        return None
    split_by_hash = run.read_splits_by_hash()
    return sum(split_by_hash.get(key) == "train" for key in hashes)


def _classify_dataset(
    classifier: Classifier, dataset: Dataset, split: str
) -> tuple[LabelledPredictions, dict[str, AttributeOutputs], list[int], tuple[Problem, ...]]:
    """The class and attribute predictions, their rows in `dataset`, and a problem per unreadable image."""
    probabilities = np.zeros((len(dataset), len(classifier.labels)), np.float32)
    sure_mask = np.zeros(len(dataset), bool)
    attributes = {
        name: AttributeOutputs(values, np.zeros((len(dataset), len(values)), np.float32), sure_mask.copy())
        for name, values in classifier.info.attributes.items()
    }
    errors: dict[int, str] = {}
    classifier.expect_image_count(len(dataset))
    with show_progress("Classifying", len(dataset)) as advance:
        for row, prediction in enumerate(classifier.stream(_iterate_images(dataset, errors))):
            if isinstance(prediction, PictureError):
                errors.setdefault(row, str(prediction))
            else:
                probabilities[row] = prediction.get_probability_array()
                sure_mask[row] = prediction.sure
                for name, attribute in prediction.attributes.items():
                    attributes[name].probabilities[row] = list(attribute.probabilities.values())
                    attributes[name].sure_mask[row] = attribute.sure
            advance(1)
    unreadable = tuple(
        Problem(ProblemKind.UNREADABLE, dataset.samples[row].name, errors[row]) for row in sorted(errors)
    )
    rows = [row for row in range(len(dataset)) if row not in errors]
    if not rows:
        raise InputError(f"no image to score in {dataset.spec.source} can be read, such as {unreadable[0]}")
    thresholds = classifier.info.thresholds
    predictions = LabelledPredictions(
        split,
        dataset.select(rows),
        classifier.labels,
        probabilities[rows],
        sure_mask[rows],
        thresholds.binary,
        thresholds.positive_index,
    )
    attributes = {name: outputs.select_rows(rows) for name, outputs in attributes.items()}
    return predictions, attributes, rows, unreadable


def _iterate_images(dataset: Dataset, errors: dict[int, str]) -> Iterator[ImageInput]:
    """Yield one input per row, and add the rows that cannot be read to `errors`."""
    for row in range(len(dataset)):
        try:
            yield dataset.get_path(row) or dataset.read_image(row)
        except PictureError as error:
            errors[row] = str(error)
            yield b""


def _build_result(
    classifier: Classifier,
    predictions: LabelledPredictions,
    overlap_count: int | None,
    unreadable: tuple[Problem, ...],
) -> EvaluationResult:
    confusion = predictions.confusion
    count = len(predictions.dataset)
    correct_count = int(confusion.trace())
    score = correct_count / count
    interval = compute_exact_interval(correct_count, count)
    is_agreement = predictions.model_labelled
    return EvaluationResult(
        model=classifier.model.name,
        backend=classifier.backend,
        precision=classifier.precision,
        threads=classifier.threads,
        threshold=predictions.positive_threshold,
        positive=predictions.positive_label,
        split=predictions.split,
        count=count,
        right=correct_count,
        model_labelled=is_agreement,
        accuracy=None if is_agreement else score,
        accuracy_ci=None if is_agreement else interval,
        sure_accuracy=None if is_agreement else predictions.sure_accuracy,
        agreement=score if is_agreement else None,
        agreement_ci=interval if is_agreement else None,
        sure_agreement=predictions.sure_accuracy if is_agreement else None,
        kappa=compute_kappa(confusion),
        sure_share=predictions.sure_fraction,
        labels=predictions.class_names,
        per_class=compute_class_scores(predictions.class_names, confusion),
        confusion=confusion.tolist(),
        missing_classes=predictions.class_names[len(classifier.labels) :],
        training_overlap=overlap_count,
        unreadable=unreadable,
        problems=predictions.dataset.problems,
        notes=(),
        report=None,
    )


def _list_warnings(result: EvaluationResult) -> Iterator[str]:
    if result.training_overlap is None and result.model != GENERAL_MODEL:
        yield "Overlap with training is unknown, because the run that trained the model was not found."
    elif result.training_overlap:
        yield (
            f"The model trained on {result.training_overlap:,} of these {result.count:,} images, "
            "which inflates every metric."
        )
    if result.unreadable:
        yield f"Unreadable images, excluded from every metric: {len(result.unreadable):,}."
    if result.problems:
        yield f"Problems in the data, which may have excluded images: {len(result.problems):,}."
