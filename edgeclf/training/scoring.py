"""The thresholds from held-out predictions, and the single evaluation on the test split."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from edgeclf.data.dataset import Origin, Sample, collect_origins
from edgeclf.data.loading import LoadedData
from edgeclf.metrics.scores import compute_fraction
from edgeclf.metrics.sources import SourceScore, score_sources
from edgeclf.runs.attributes import get_value_indices
from edgeclf.runs.metadata import (
    AttributeResults,
    FrozenRunMetadata,
    ImportedRunMetadata,
    RunMetadata,
    RunResults,
    SourceResults,
)
from edgeclf.training.predictions import Predictions, get_class_indices, select_split
from edgeclf_runtime.heads.calibration import ConfidenceThreshold, fit_confidence_threshold
from edgeclf_runtime.heads.familiarity import fit_familiarity_threshold
from edgeclf_runtime.model.binary import apply_binary_options

log = logging.getLogger(__name__)

_DEFAULT_BINARY_THRESHOLD = 0.5


def select_scored_samples(data: LoadedData, split: str) -> list[Sample]:
    indices = select_split(data, split, prefer_human_labels=True).indices
    return [data.dataset.samples[index] for index in indices]


def select_binary_threshold(metadata: RunMetadata) -> float | None:
    # Two independent scores need not sum to 1, so the higher one decides and no threshold applies.
    is_binary = len(metadata.labels) == 2 and not _has_independent_scores(metadata)
    return _DEFAULT_BINARY_THRESHOLD if is_binary else None


def apply_binary_options_to_run[Metadata: RunMetadata](
    metadata: Metadata, positive: str | None, threshold: float | None = None
) -> Metadata:
    thresholds = apply_binary_options(
        metadata.thresholds,
        metadata.labels,
        threshold,
        positive,
        has_independent_scores=_has_independent_scores(metadata),
    )
    return replace(metadata, thresholds=thresholds)


def _has_independent_scores(metadata: RunMetadata) -> bool:
    return isinstance(metadata, ImportedRunMetadata) and metadata.independent_scores


def fit_thresholds[Metadata: RunMetadata](
    metadata: Metadata,
    predictions: Predictions,
    samples: Sequence[Sample],
    binary_threshold: float | None,
    fallback_confidence: float | None = None,
) -> Metadata:
    """Return `metadata` with the thresholds that meet its `sure_accuracy` on the held-out `samples`.

    A row of NaN is a sample that was not held out from that head. `fallback_confidence` is the class
    threshold to use if `samples` cannot support one.
    """
    thresholds = replace(metadata.thresholds, binary=binary_threshold)
    # A frozen run's familiarity threshold may come from its encoder's model, with far more evidence.
    if predictions.familiarity is not None and not isinstance(metadata, FrozenRunMetadata):
        thresholds = replace(thresholds, familiarity=fit_familiarity_threshold(predictions.familiarity))
    is_familiar = predictions.get_familiar_mask(thresholds)
    is_correct = predictions.get_class_indices(thresholds) == get_class_indices(samples, metadata.labels)
    confidences = predictions.get_confidences(thresholds)
    is_used = is_familiar & np.isfinite(confidences)
    fitted = fit_confidence_threshold(confidences[is_used], is_correct[is_used], metadata.sure_accuracy)
    if fitted.warning and fallback_confidence:
        fitted = ConfidenceThreshold(fallback_confidence)
    warnings = [fitted.warning] if fitted.warning else []

    attribute_thresholds = {}
    for name, values in metadata.attributes.items():
        probabilities = predictions.attributes[name]
        true_indices = get_value_indices(samples, name, values)
        if (
            isinstance(metadata, FrozenRunMetadata)
            and name in metadata.attribute_thresholds
            and (true_indices < 0).all()
        ):
            attribute_thresholds[name] = metadata.attribute_thresholds[name]  # The prior head's own.
            continue
        is_used = is_familiar & (true_indices >= 0) & np.isfinite(probabilities[:, 0])
        is_correct = probabilities.argmax(axis=1) == true_indices
        threshold = fit_confidence_threshold(
            probabilities[is_used].max(axis=1), is_correct[is_used], metadata.sure_accuracy
        )
        attribute_thresholds[name] = threshold.confidence
        if threshold.warning:
            warnings.append(f'Attribute "{name}": {threshold.warning}')
    for warning in warnings:
        log.warning("%s", warning)
    return replace(
        metadata,
        thresholds=replace(thresholds, confidence=fitted.confidence),
        attribute_thresholds=attribute_thresholds,
        notes=tuple(warnings),
    )


def compute_results(
    metadata: RunMetadata,
    data: LoadedData,
    validation_predictions: Predictions,
    test_predictions: Predictions,
    parameter_count: int,
) -> RunResults:
    """The accuracies at the thresholds of `metadata`. The predictions are for `select_scored_samples`."""
    validation = select_scored_samples(data, "validation")
    test = select_scored_samples(data, "test")

    def get_correct_mask(predictions: Predictions, samples: Sequence[Sample]) -> NDArray[np.bool_]:
        true_classes = get_class_indices(samples, metadata.labels)
        return np.equal(predictions.get_class_indices(metadata.thresholds), true_classes)

    def compute_attribute_accuracy(
        name: str, predictions: Predictions, samples: Sequence[Sample]
    ) -> float | None:
        true_indices = get_value_indices(samples, name, metadata.attributes[name])
        is_correct = predictions.attributes[name].argmax(axis=1) == true_indices
        return compute_fraction(int(is_correct.sum()), int((true_indices >= 0).sum()))

    validation_mask = get_correct_mask(validation_predictions, validation)
    test_mask = get_correct_mask(test_predictions, test)
    return RunResults(
        parameters=parameter_count,
        train_seconds=0,
        validation=float(validation_mask.mean()),
        test=float(test_mask.mean()),
        model_labelled=any(sample.model_labelled for sample in (*validation, *test)),
        attributes={
            name: AttributeResults(
                compute_attribute_accuracy(name, validation_predictions, validation),
                compute_attribute_accuracy(name, test_predictions, test),
            )
            for name in metadata.attributes
        },
        sources=_summarize_sources(
            data.dataset.samples, score_sources(validation, validation_mask), score_sources(test, test_mask)
        ),
    )


def _summarize_sources(
    samples: Sequence[Sample], validation: Mapping[Origin, SourceScore], test: Mapping[Origin, SourceScore]
) -> dict[str, SourceResults]:
    train_counts = Counter(sample.origin for sample in samples if sample.split == "train")
    return {
        origin.name: SourceResults(
            kind=origin.kind,
            train_count=train_counts[origin],
            validation_count=validation[origin].count if origin in validation else 0,
            test_count=test[origin].count if origin in test else 0,
            validation_accuracy=validation[origin].accuracy if origin in validation else None,
            test_accuracy=test[origin].accuracy if origin in test else None,
        )
        for origin in collect_origins(samples)
    }


def attach_results[Metadata: RunMetadata](
    metadata: Metadata,
    data: LoadedData,
    validation_predictions: Predictions,
    test_predictions: Predictions,
    parameter_count: int,
) -> Metadata:
    """Return `metadata` with thresholds fitted on validation, and the accuracies at those thresholds."""
    validation = select_scored_samples(data, "validation")
    metadata = fit_thresholds(metadata, validation_predictions, validation, select_binary_threshold(metadata))
    results = compute_results(metadata, data, validation_predictions, test_predictions, parameter_count)
    return replace(metadata, results=results)
