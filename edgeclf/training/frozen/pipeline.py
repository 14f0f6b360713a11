"""From an encoder and a data set, or a classes file alone, to a finished frozen run."""

import logging
import time
from collections import Counter
from dataclasses import fields, replace
from itertools import compress

from edgeclf.data.dataset import SPLITS, Dataset
from edgeclf.data.loading import load_images
from edgeclf.data.splitting.splits import assign_splits
from edgeclf.options.data import DataOptions
from edgeclf.options.training import TrainOptions
from edgeclf.runs.budget import RunBudget
from edgeclf.runs.frozen_model import FrozenModel
from edgeclf.runs.metadata import FrozenRunMetadata, RunMetadata, RunResults
from edgeclf.runs.run import Run, create_run
from edgeclf.training.attributes import build_attribute_targets
from edgeclf.training.datasets import NewDataset, read_descriptions
from edgeclf.training.frozen.encoder import FrozenEncoder
from edgeclf.training.frozen.fitting import HeadProblem, cross_validate, fit_head_set
from edgeclf.training.labelling.embeddings import compute_model_embeddings
from edgeclf.training.predictions import apply_heads, select_split
from edgeclf.training.result import TrainingResult, summarize_run
from edgeclf.training.scoring import (
    apply_binary_options_to_run,
    compute_results,
    fit_thresholds,
    select_binary_threshold,
)
from edgeclf_runtime.errors import InputError
from edgeclf_runtime.heads.head_set import HeadSet
from edgeclf_runtime.loading import is_general
from edgeclf_runtime.model.file import Thresholds
from edgeclf_runtime.zero_shot.encoders import IMAGE_SIZES

log = logging.getLogger(__name__)

_OPTIONS_WITHOUT_DATA = (
    "from_run",
    "classes",
    "out",
    "no_pictures",
    "seed",
    "positive",
    "max_size_mb",
    "max_latency_ms",
)
_OPTIONS = (
    *_OPTIONS_WITHOUT_DATA,
    "data",
    "folds",
    "holdout",
    "sure_accuracy",
    *(field.name for field in fields(DataOptions)),
)
_LARGE_FILE_BYTES = 30_000_000


def list_inapplicable_flags(options: TrainOptions) -> list[str]:
    """The options that are set, and that only the training of a network uses."""
    return _reset_cpu_device(options).list_other_flags(_OPTIONS)


def check_options(options: TrainOptions, parent_run: Run | None) -> None:
    source = options.from_run
    assert source
    options = _reset_cpu_device(options)
    if parent_run is None and is_general(source) and options.size is not None:
        if options.size not in IMAGE_SIZES:
            raise InputError(f"--size must be 224 or 160 for the general model, not {options.size}")
        options = replace(options, size=None)
    if flags := list_inapplicable_flags(options):
        raise InputError(f"{flags[0]} cannot go with --from {source}, which fits only heads, on the CPU")
    has_data = options.data is not None or (parent_run and parent_run.metadata.data)
    if not has_data and (flags := options.list_other_flags(_OPTIONS_WITHOUT_DATA)):
        raise InputError(f"{flags[0]} needs labelled images: give DATA")


def _reset_cpu_device(options: TrainOptions) -> TrainOptions:
    return replace(options, device="auto") if options.device == "cpu" else options


def fit_frozen_run(
    options: TrainOptions,
    encoder: FrozenEncoder,
    new_dataset: NewDataset | None,
    parent_run: Run | None,
    start_time: float,
    budget: RunBudget | None = None,
) -> TrainingResult:
    """`start_time` is a `time.perf_counter()` value, from which `train_seconds` is measured."""
    if new_dataset:
        descriptions, attribute_descriptions = new_dataset.descriptions, new_dataset.attribute_descriptions
    else:
        descriptions, attribute_descriptions = read_descriptions(options, parent_run)
    metadata = FrozenRunMetadata(
        status="unfinished",
        architecture=encoder.name,
        data=(),
        labels=(),
        descriptions=descriptions,
        attribute_descriptions=attribute_descriptions,
        preprocessing=encoder.model.info.preprocessing,
        seed=options.seed,
        sure_accuracy=options.sure_accuracy or RunMetadata.sure_accuracy,
        no_pictures=options.no_pictures,
        budget=budget,
    )
    dataset = _select_labelled_images(new_dataset.dataset) if new_dataset else None
    if not dataset and not encoder.model.info.takes_text_heads:
        raise InputError(
            f"--from {options.from_run} needs labelled images as DATA: "
            "only the general model makes heads from descriptions"
        )
    _log_file_size(encoder)
    prior = encoder.heads
    if descriptions and options.classes:
        labels = dataset.labels if dataset else descriptions
        classes = {label: descriptions.get(label, label) for label in labels}
        prior = encoder.read_descriptions(classes, attribute_descriptions)
    elif dataset and encoder.describes_labels:
        prior = encoder.describe_labels(dataset.labels)
    if new_dataset and dataset:
        return _fit_to_images(
            options, encoder, prior, replace(metadata, data=new_dataset.specs), dataset, start_time
        )
    return _save_text_heads(options, encoder, prior, metadata, start_time)


def _select_labelled_images(dataset: Dataset) -> Dataset:
    indices = [index for index, sample in enumerate(dataset.samples) if sample.label is not None]
    if unlabelled_count := len(dataset) - len(indices):
        log.warning(
            "Leaving out %s unlabelled images: heads learn only from labels.", f"{unlabelled_count:,}"
        )
    return dataset.select(indices)


def _log_file_size(encoder: FrozenEncoder) -> None:
    message = f"The model file will be about {encoder.model.size / 1e6:.1f} MB."
    if encoder.model.size > _LARGE_FILE_BYTES:
        message += " For one of a few MB, train with --effort quick or --effort normal, and no --from."
    log.info("%s", message)


def _save_text_heads(
    options: TrainOptions,
    encoder: FrozenEncoder,
    heads: HeadSet,
    metadata: FrozenRunMetadata,
    start_time: float,
) -> TrainingResult:
    for name in metadata.attribute_descriptions.keys() - heads.attributes.keys():
        log.warning('Attribute "%s" gets no head: it has a value with no description, and no labels.', name)
    metadata = apply_binary_options_to_run(_describe_heads(metadata, heads), options.positive)
    with create_run(options.output_directory, metadata) as run:
        run.save_images([], [])
        FrozenModel(encoder.model, heads, heads).save(run)
        _finish_run(run, RunResults(_count_parameters(heads), 0, None, None), start_time)
    return summarize_run(run)


def _fit_to_images(
    options: TrainOptions,
    encoder: FrozenEncoder,
    prior: HeadSet,
    metadata: FrozenRunMetadata,
    dataset: Dataset,
    start_time: float,
) -> TrainingResult:
    from edgeclf.training.reporting import write_run_report  # A run with no data needs no report extra.

    origin_splits = encoder.origin_run.read_splits_by_hash() if encoder.origin_run else {}
    data = assign_splits(
        load_images(dataset, metadata.preprocessing), options.seed, origin_splits, options.holdout
    )
    declared_attributes = {name: head.labels for name, head in prior.attributes.items()}
    attributes = build_attribute_targets(data, {**declared_attributes, **metadata.attribute_descriptions})
    counts = Counter(sample.split for sample in data.dataset.samples)
    log.info(
        "Fitting heads on %s: %d classes; %s.",
        encoder.name,
        len(data.dataset.labels),
        ", ".join(f"{counts[split]:,} {split}" for split in SPLITS),
    )
    embeddings = compute_model_embeddings(encoder.model, data.dataset, data.hashes)
    problem = HeadProblem(encoder, prior, data, embeddings, metadata.sure_accuracy)
    fold_accuracies = () if options.folds is None else cross_validate(problem, options.folds, options.seed)
    fit = fit_head_set(problem, attributes)
    heads = fit.heads

    # A small validation split cannot support a threshold, so cross-validated training images count too.
    is_evidence = ~problem.get_split_mask("test")
    metadata = fit_thresholds(
        apply_binary_options_to_run(_describe_heads(metadata, heads), options.positive),
        fit.predictions.select(is_evidence),
        list(compress(data.dataset.samples, is_evidence)),
        select_binary_threshold(replace(metadata, labels=heads.classes.labels)),
        fit.confirmed_threshold,
    )
    validation_predictions, test_predictions = (
        apply_heads(heads, embeddings[select_split(data, split, prefer_human_labels=True).indices])
        for split in ("validation", "test")
    )
    results = compute_results(
        metadata, data, validation_predictions, test_predictions, _count_parameters(heads)
    )
    with create_run(options.output_directory, metadata) as run:
        run.save_images(data.hashes, data.dataset.samples)
        if encoder.origin_run:
            run.inherit_training_hashes(encoder.origin_run)
        FrozenModel(encoder.model, prior, heads).save(run)
        _finish_run(run, replace(results, folds=fold_accuracies), start_time)
        write_run_report(
            run, data, test_predictions, None, attributes=test_predictions.get_attribute_outputs(metadata)
        )
    return summarize_run(run)


def _describe_heads(metadata: FrozenRunMetadata, heads: HeadSet) -> FrozenRunMetadata:
    return replace(
        metadata,
        labels=heads.classes.labels,
        attributes={name: head.labels for name, head in heads.attributes.items()},
        thresholds=Thresholds(
            heads.confidence_threshold, heads.familiarity_threshold, heads.binary_threshold
        ),
        attribute_thresholds={name: heads.get_attribute_threshold(name) for name in heads.attributes},
    )


def _count_parameters(heads: HeadSet) -> int:
    return sum(head.weight.size + head.bias.size for head in (heads.classes, *heads.attributes.values()))


def _finish_run(run: Run, results: RunResults, start_time: float) -> None:
    results = replace(results, train_seconds=round(time.perf_counter() - start_time, 2))
    run.save_as_latest(replace(run.metadata, status="finished", results=results))
