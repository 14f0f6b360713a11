"""A run's images as they are labelled now, and the thresholds and scores that follow from those labels."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from edgeclf.conversion.lazy_pixels import load_lazily
from edgeclf.data.dataset import SPLITS, Sample
from edgeclf.data.loading import LoadedData
from edgeclf.options.conversion import ExportOptions
from edgeclf.reports.content import ExportRow
from edgeclf.runs.images import (
    find_labelled_indices,
    find_unknown_classes,
    locate_run_images,
    merge_current_labels,
    resolve_data_specs,
)
from edgeclf.runs.metadata import ImportedRunMetadata, RunMetadata
from edgeclf.runs.run import Run
from edgeclf.training.inference import ImageSubset
from edgeclf.training.predictions import Predictions, select_split
from edgeclf.training.reporting import write_run_report
from edgeclf.training.scoring import (
    apply_binary_options_to_run,
    compute_results,
    fit_thresholds,
    select_scored_samples,
)

if TYPE_CHECKING:
    from edgeclf.models.network import Network

log = logging.getLogger(__name__)

type Predictor = Callable[[LoadedData, ImageSubset], Predictions]
"""The source's predictions for a subset of the data."""


@dataclass(frozen=True)
class RunData:
    metadata: RunMetadata
    samples: list[Sample]
    """Every stored sample, with its current label."""
    all_data: LoadedData
    all_test_predictions: Predictions
    labelled_data: LoadedData
    """The images that are labelled with one of the model's classes."""
    test_predictions: Predictions
    """For the test images that the run's accuracy and report count."""

    def write_report(
        self, run: Run, network: Network | None, table: Sequence[ExportRow], notes: Sequence[str]
    ) -> None:
        attributes = self.test_predictions.get_attribute_outputs(self.metadata)
        write_run_report(run, self.labelled_data, self.test_predictions, network, table, notes, attributes)


def load_run_data(
    run: Run, options: ExportOptions, predict: Predictor, has_independent_scores: bool = False
) -> RunData:
    """Refit the thresholds if the labels, the options or the kind of score call for it."""
    data_specs = resolve_data_specs(run, options.build_relocated_spec(options.data, run.data_spec))
    metadata = replace(
        run.metadata, data=data_specs, no_pictures=run.metadata.no_pictures or options.no_pictures
    )
    all_data = load_lazily(*locate_run_images(run, data_specs, SPLITS), metadata.preprocessing)
    data = _select_labelled_data(run, all_data)
    samples = merge_current_labels(run, all_data.hashes, all_data.dataset.samples)
    all_test_predictions = predict(all_data, select_split(all_data, "test"))
    test_predictions = _select_scored_predictions(all_test_predictions, all_data, data)

    have_labels_changed = samples != run.read_images()[1]
    needs_refit = have_labels_changed or options.threshold is not None or options.sure_accuracy is not None
    if (
        isinstance(metadata, ImportedRunMetadata)
        and has_independent_scores
        and not metadata.independent_scores
    ):
        # The run was stored by a release that took independent scores for logits.
        thresholds = replace(metadata.thresholds, binary=None)
        metadata = replace(
            metadata, gives_probabilities=False, independent_scores=True, thresholds=thresholds
        )
        needs_refit = True
    metadata = apply_binary_options_to_run(metadata, options.positive, options.threshold)
    if needs_refit:
        metadata = replace(metadata, sure_accuracy=options.sure_accuracy or metadata.sure_accuracy)
        validation_predictions = predict(data, select_split(data, "validation", prefer_human_labels=True))
        validation = select_scored_samples(data, "validation")
        metadata = fit_thresholds(metadata, validation_predictions, validation, metadata.thresholds.binary)
        if have_labels_changed:
            previous = run.require_finished()
            results = compute_results(
                metadata, data, validation_predictions, test_predictions, previous.parameters
            )
            results = replace(results, train_seconds=previous.train_seconds, folds=previous.folds)
            metadata = replace(metadata, results=results)
    return RunData(metadata, samples, all_data, all_test_predictions, data, test_predictions)


def concatenate_predictions(parts: Sequence[Predictions]) -> Predictions:
    familiarities = [part.familiarity for part in parts if part.familiarity is not None]
    return Predictions(
        np.concatenate([part.probabilities for part in parts]),
        np.concatenate(familiarities) if familiarities else None,
        {name: np.concatenate([part.attributes[name] for part in parts]) for name in parts[0].attributes},
    )


def describe_label_source(data: LoadedData) -> str:
    model_labelled = [sample.model_labelled for sample in data.dataset.samples if sample.split == "train"]
    if not any(model_labelled):
        return "human"
    return "model-labelled" if all(model_labelled) else "mixed"


def _select_labelled_data(run: Run, data: LoadedData) -> LoadedData:
    """Return the images that are labelled with one of the model's classes."""
    if unknown_classes := find_unknown_classes(data.dataset):
        log.warning(
            "The model lacks these classes, so their test images count as errors: %s. "
            "`edgeclf train --from %s` adds them.",
            ", ".join(unknown_classes),
            run.path,
        )
    indices = find_labelled_indices(run, data.dataset)
    if len(indices) == len(data.dataset):
        return data
    hashes = [data.hashes[index] for index in indices]
    return load_lazily(data.dataset.select(indices), hashes, run.metadata.preprocessing)


def _select_scored_predictions(
    predictions: Predictions, all_data: LoadedData, data: LoadedData
) -> Predictions:
    """From `predictions` for all test images, select those that the run's accuracy and report count."""
    labelled_predictions = predictions.select(select_split(all_data, "test").classes >= 0)
    scored_indices = select_split(data, "test", prefer_human_labels=True).indices
    return labelled_predictions.select(np.isin(select_split(data, "test").indices, scored_indices))
