"""The report's curves: training history, accuracy against coverage, and a binary model's threshold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.metrics import auc, average_precision_score, precision_recall_curve, roc_curve

from edgeclf.metrics.predictions import LabelledPredictions
from edgeclf.metrics.scores import ClassScore, compute_class_scores, compute_confusion
from edgeclf.reports.charts import Chart, Series, fit_axis, fit_fraction_axis
from edgeclf.runs.metadata import EpochMetrics
from edgeclf_runtime.model.binary import get_binary_threshold
from edgeclf_runtime.model.prediction import select_class_indices

_TABLE_THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
_MIN_COVERAGE = 0.02  # Accuracy on a smaller fraction of the images is noise.
_MAX_ACCURACY_AXIS_START = 0.95


@dataclass(frozen=True)
class ThresholdRow:
    threshold: float
    is_active: bool
    accuracy: float
    negative: ClassScore
    positive: ClassScore


@dataclass(frozen=True)
class ThresholdAnalysis:
    charts: tuple[Chart, Chart]
    roc_area: float
    average_precision: float
    rows: tuple[ThresholdRow, ...]


def build_training_charts(history: Sequence[EpochMetrics], measure: str) -> list[Chart]:
    epochs = [metrics.epoch for metrics in history]
    losses = [(metrics.train_loss, metrics.validation_loss) for metrics in history]
    accuracies = [(metrics.train_accuracy, metrics.validation_accuracy) for metrics in history]
    charts = (
        _build_epoch_chart("Loss", epochs, losses, is_percent=False),
        _build_epoch_chart(measure.capitalize(), epochs, accuracies, is_percent=True),
    )
    return [chart for chart in charts if chart]


def _build_epoch_chart(
    title: str, epochs: list[int], pairs: Sequence[tuple[float, float]], *, is_percent: bool
) -> Chart | None:
    """`pairs` holds each epoch's train and validation values. None if no value is finite."""
    values = np.array(pairs, float).reshape(-1, 2)
    is_finite = np.isfinite(values)
    if not is_finite.any():
        return None
    return Chart(
        f"{title} by epoch",
        fit_axis("Epoch", min(epochs), max(epochs), min_step=1),
        fit_axis(title, values[is_finite].min(), values[is_finite].max(), is_percent),
        [
            Series(name, epochs, values[:, column], css_class)
            for column, (name, css_class) in enumerate((("Train", "first"), ("Validation", "second")))
            if is_finite[:, column].any()
        ],
    )


def build_coverage_chart(predictions: LabelledPredictions, measure: str) -> Chart:
    """Accuracy against coverage at every confidence threshold, with the model's operating point."""
    order = np.argsort(-predictions.confidences, kind="stable")
    counts = np.arange(1, len(order) + 1)
    coverages = counts / len(order)
    accuracies = predictions.correct_mask[order].cumsum() / counts
    # No threshold separates equal confidences.
    is_boundary = np.diff(predictions.confidences[order], append=-1) != 0
    is_plotted = is_boundary & (coverages >= _MIN_COVERAGE)
    series = [
        Series("Accepting only the most confident", coverages[is_plotted], accuracies[is_plotted], "first")
    ]
    axis_start = min(accuracies[is_plotted].min(), _MAX_ACCURACY_AXIS_START)
    sure_accuracy = predictions.sure_accuracy
    if sure_accuracy is not None:
        series.append(
            Series("This model, when it is sure", [predictions.sure_fraction], [sure_accuracy], "second")
        )
        axis_start = min(axis_start, sure_accuracy)
    return Chart(
        f"{measure.capitalize()} against coverage",
        fit_fraction_axis("Predictions accepted"),
        fit_fraction_axis(f"{measure.capitalize()} on those", axis_start),
        series,
    )


def analyze_thresholds(predictions: LabelledPredictions) -> ThresholdAnalysis | None:
    """None unless the model has two classes and both have images."""
    if len(predictions.labels) != 2 or not np.isin((0, 1), predictions.true_classes).all():
        return None
    is_model_class = predictions.true_classes < 2
    true_classes = predictions.true_classes[is_model_class] == predictions.positive_index
    scores = np.nan_to_num(predictions.probabilities[is_model_class, predictions.positive_index])
    false_positive_rate, true_positive_rate, _ = roc_curve(true_classes, scores)
    precision, recall, _ = precision_recall_curve(true_classes, scores)
    roc_chart = Chart(
        "ROC curve",
        fit_fraction_axis("False positive rate"),
        fit_fraction_axis("True positive rate"),
        [
            Series("Guessing", [0, 1], [0, 1], "guide"),
            Series("This model", false_positive_rate, true_positive_rate, "first"),
        ],
    )
    precision_recall_chart = Chart(
        "Precision against recall",
        fit_fraction_axis("Recall"),
        fit_fraction_axis("Precision"),
        [
            Series("Guessing", [0, 1], [true_classes.mean()] * 2, "guide"),
            Series("This model", recall, precision, "first"),
        ],
    )
    active_threshold = predictions.positive_threshold or 0.5
    return ThresholdAnalysis(
        (roc_chart, precision_recall_chart),
        float(auc(false_positive_rate, true_positive_rate)),
        float(average_precision_score(true_classes, scores)),
        tuple(
            _score_threshold(predictions, threshold, is_active=threshold == active_threshold)
            for threshold in sorted({*_TABLE_THRESHOLDS, active_threshold})
        ),
    )


def _score_threshold(predictions: LabelledPredictions, threshold: float, *, is_active: bool) -> ThresholdRow:
    index = predictions.positive_index
    predicted_classes = select_class_indices(
        predictions.probabilities, get_binary_threshold(threshold, index)
    )
    confusion = compute_confusion(len(predictions.class_names), predictions.true_classes, predicted_classes)
    scores = list(compute_class_scores(predictions.class_names, confusion).values())
    negative, positive = scores[1 - index], scores[index]
    return ThresholdRow(threshold, is_active, confusion.trace() / len(predicted_classes), negative, positive)
