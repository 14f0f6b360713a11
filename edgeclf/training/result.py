"""What `train` returns."""

import statistics
from dataclasses import dataclass, field
from pathlib import Path

from edgeclf.runs.budget import RunBudget
from edgeclf.runs.metadata import AttributeResults, SourceResults, TrainedRunMetadata
from edgeclf.runs.run import REPORT_FILE, Run


@dataclass(frozen=True)
class TrainingResult:
    """Against model-given labels the accuracies are None, and the figures are agreements."""

    run: Path
    labels: tuple[str, ...]
    parameters: int
    train_seconds: float
    validation_accuracy: float | None
    test_accuracy: float | None
    validation_agreement: float | None
    test_agreement: float | None
    attributes: dict[str, AttributeResults]
    architecture: str
    epochs: int
    folds: tuple[float, ...]
    folds_mean: float | None
    folds_deviation: float | None
    interrupted: bool
    report: Path | None
    """None for a run that has no data."""
    budget: RunBudget | None = None
    previous_run: Path | None = None
    """After `resume`, the copy of the run as it was before."""
    sources: dict[str, SourceResults] = field(default_factory=dict)
    """By the name of each pooled kiosk or data set."""


def summarize_run(run: Run) -> TrainingResult:
    metadata = run.metadata
    results = run.require_finished()
    return TrainingResult(
        run=run.path,
        labels=metadata.labels,
        parameters=results.parameters,
        train_seconds=results.train_seconds,
        validation_accuracy=None if results.model_labelled else results.validation,
        test_accuracy=None if results.model_labelled else results.test,
        validation_agreement=results.validation if results.model_labelled else None,
        test_agreement=results.test if results.model_labelled else None,
        attributes=results.attributes,
        architecture=metadata.architecture,
        epochs=metadata.history[-1].epoch if isinstance(metadata, TrainedRunMetadata) else 0,
        folds=results.folds,
        folds_mean=statistics.fmean(results.folds) if results.folds else None,
        folds_deviation=statistics.stdev(results.folds) if results.folds else None,
        budget=metadata.budget,
        interrupted=metadata.status == "interrupted",
        report=run.path / REPORT_FILE if metadata.data else None,
        sources=results.sources,
    )
