"""Training a network: a new run, or a resumed one."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import fields, replace
from pathlib import Path

import numpy as np

from edgeclf.data.dataset import SPLITS, Dataset
from edgeclf.data.loading import LoadedData, load_images
from edgeclf.data.splitting.splits import assign_splits, make_folds
from edgeclf.models.recipe import Recipe
from edgeclf.options.common import PathArgument
from edgeclf.options.data import DataOptions
from edgeclf.options.training import TrainOptions
from edgeclf.runs.budget import RunBudget
from edgeclf.runs.images import merge_current_labels, resolve_data_specs
from edgeclf.runs.metadata import RunMetadata, TrainedRunMetadata
from edgeclf.runs.run import CHECKPOINT_FILE, Run, create_run
from edgeclf.runs.snapshots import save_snapshot
from edgeclf.training.checkpoints import load_checkpoint, restore_network, save_checkpoint
from edgeclf.training.completion import complete_run
from edgeclf.training.datasets import NewDataset, read_resumed_dataset
from edgeclf.training.device import Device, select_device
from edgeclf.training.distillation import DistillationData, run_teacher
from edgeclf.training.inference import ImageSubset
from edgeclf.training.initialization import initialize_training, select_input_transform
from edgeclf.training.loop import train_network
from edgeclf.training.mirroring import is_mirror_invariant
from edgeclf.training.predictions import get_class_indices, select_split
from edgeclf.training.recipe_selection import (
    RecipeSelection,
    adapt_to_backbone,
    adapt_to_classes,
    adapt_to_image_count,
    get_weights_directory,
    select_run_recipe,
    select_teacher,
)
from edgeclf.training.result import TrainingResult
from edgeclf.training.scoring import apply_binary_options_to_run
from edgeclf.training.state import TrainingState, evaluate_network
from edgeclf.training.step import TrainingData
from edgeclf.training.table_inputs import load_table_inputs
from edgeclf_runtime.errors import InputError

log = logging.getLogger(__name__)

# Pseudo-labelled images in each held-out split: the fewest that give a parity verdict.
_PSEUDO_LABELLED_HOLDOUT_COUNT = 210
_MAX_PSEUDO_LABELLED_HOLDOUT_FRACTION = 0.15
_DEFAULT_NEGATIVE_FRACTION = 0.125
_RESUME_OPTIONS = (
    "resume",
    "data",
    "epochs",
    "learning_rate",
    "patience",
    "device",
    "weights",
    "masks",
    "negatives",
    "sure_accuracy",
    "no_pictures",
    *(field.name for field in fields(DataOptions)),
)


def resume_run(options: TrainOptions, start_time: float) -> TrainingResult:
    options.reject_unused("--resume", _RESUME_OPTIONS)
    run = Run.open(options.resume)
    with run.acquire_lock():
        return _resume_locked_run(run, options, start_time)


def start_run(
    options: TrainOptions,
    new_dataset: NewDataset,
    parent_run: Run | None,
    start_time: float,
    selection: RecipeSelection | None = None,
    budget: RunBudget | None = None,
) -> TrainingResult:
    """`selection` is the one that meets `budget`."""
    weights_directory = get_weights_directory(options)
    dataset = new_dataset.dataset
    descriptions = new_dataset.descriptions
    selection = selection or select_run_recipe(options, dataset, parent_run)
    recipe = adapt_to_backbone(selection, options)
    recipe = select_teacher(recipe, options, has_descriptions=bool(descriptions))
    _check_masks_used(options, recipe)
    if options.negatives and not recipe.negative_fraction:
        recipe = recipe.apply_overrides(negative_fraction=_DEFAULT_NEGATIVE_FRACTION)
    device = select_device(options.device, recipe.mixed_precision)

    data = load_images(dataset, selection.preprocessing)
    parent_splits = parent_run.read_splits_by_hash() if parent_run else {}
    data = assign_splits(data, options.seed, parent_splits, options.holdout or _get_default_holdout(dataset))
    recipe = adapt_to_classes(recipe, options, len(data.dataset.labels))
    distillation = run_teacher(data, recipe, descriptions, weights_directory, device)
    distillation = distillation.with_attributes(new_dataset.attribute_descriptions, weights_directory)
    data = distillation.data
    train = select_split(data, "train")
    recipe = adapt_to_image_count(recipe, options, len(train))
    if recipe.mirror is None and (recipe.augment != "none" or recipe.backbone):
        recipe = recipe.apply_overrides(mirror=is_mirror_invariant(train))

    if parent_run:
        input_transform = parent_run.metadata.input_transform
    else:
        input_transform = select_input_transform(recipe, train)
    metadata = TrainedRunMetadata(
        status="unfinished",
        architecture=selection.architecture,
        data=new_dataset.specs,
        labels=data.dataset.labels,
        preprocessing=selection.preprocessing,
        input_transform=input_transform,
        seed=options.seed,
        recipe=recipe,
        descriptions=descriptions,
        attribute_descriptions=new_dataset.attribute_descriptions,
        sure_accuracy=options.sure_accuracy or RunMetadata.sure_accuracy,
        no_pictures=options.no_pictures,
        budget=budget,
    )
    metadata = apply_binary_options_to_run(metadata, options.positive)
    metadata = _set_table_paths(metadata, options, parent_run.metadata if parent_run else metadata)
    distillation = replace(distillation, table_inputs=load_table_inputs(metadata, data.dataset))

    with device.isolate_global_state():
        fold_accuracies = tuple(_cross_validate(metadata, distillation, options, parent_run, device))
        training_data = _build_training_data(distillation, recipe)
        network, state = initialize_training(metadata, training_data, weights_directory, parent_run, device)
        with create_run(options.output_directory, metadata) as run:
            run.save_images(data.hashes, data.dataset.samples)
            if parent_run:
                run.inherit_training_hashes(parent_run)
            _log_training_start(run, data, device)
            if state.history:
                save_checkpoint(run, state)
            return complete_run(
                run, distillation, training_data, network, state, device, start_time, fold_accuracies
            )


def _resume_locked_run(run: Run, options: TrainOptions, start_time: float) -> TrainingResult:
    metadata = _set_table_paths(run.require_trained(), options, run.metadata)
    state = load_checkpoint(run)
    recipe = metadata.recipe.apply_overrides(**options.get_recipe_overrides())
    _check_masks_used(options, recipe)
    if options.negatives and not recipe.negative_fraction:
        raise InputError(f"{run.path} was trained without negatives: use --from in place of --resume")
    device = select_device(options.device, recipe.mixed_precision)
    weights_directory = get_weights_directory(options)
    data_specs = resolve_data_specs(run, options.build_relocated_spec(options.data, run.data_spec))
    data = load_images(read_resumed_dataset(run, data_specs), metadata.preprocessing)
    distillation = run_teacher(data, recipe, metadata.descriptions, weights_directory, device)
    distillation = distillation.with_attributes(metadata.attribute_descriptions, weights_directory)
    data = distillation.data
    distillation = replace(distillation, table_inputs=load_table_inputs(metadata, data.dataset))
    training_data = _build_training_data(distillation, recipe)

    with device.isolate_global_state():
        if state is None:  # The process was killed in its first epoch.
            network, state = initialize_training(metadata, training_data, weights_directory, None, device)
        else:
            network = restore_network(run, state.best_tensors, run.path / CHECKPOINT_FILE)
            state.discard_stale_scores(evaluate_network(network, training_data.validation, device))
            is_finished = state.next_epoch > state.last_epoch and metadata.status == "finished"
            if options.epochs is not None or is_finished:
                _start_new_schedule(run, state, recipe.epochs)
        snapshot_path = save_snapshot(run) if run.has_torch_source else None
        if snapshot_path:
            log.info("The previous weights and exports are kept in %s.", snapshot_path)
        log.info(
            "Resuming %s at epoch %d of %d, on %s.", run.path, state.next_epoch, state.last_epoch, device
        )
        run.metadata = replace(
            metadata,
            data=data_specs,
            recipe=recipe,
            sure_accuracy=options.sure_accuracy or metadata.sure_accuracy,
            no_pictures=options.no_pictures or metadata.no_pictures,
        )
        fold_accuracies: tuple[float, ...] = ()
        if metadata.results:
            start_time -= metadata.results.train_seconds
            fold_accuracies = metadata.results.folds
        result = complete_run(
            run, distillation, training_data, network, state, device, start_time, fold_accuracies
        )
    stored_hashes, _ = run.read_images()
    run.save_images(stored_hashes, merge_current_labels(run, data.hashes, data.dataset.samples))
    return replace(result, previous_run=snapshot_path)


def _check_masks_used(options: TrainOptions, recipe: Recipe) -> None:
    if options.masks and (recipe.augment != "table" or recipe.epochs == 0):
        raise InputError("--masks applies only to fine-tuning on tables: add --augment table --effort normal")


def _set_table_paths(
    metadata: TrainedRunMetadata, options: TrainOptions, defaults: RunMetadata
) -> TrainedRunMetadata:
    """Return `metadata` with the paths of `--masks` and `--negatives`, or else those of `defaults`."""

    def resolve_path(path: PathArgument | None, default: str | None) -> str | None:
        return default if path is None else str(Path(path).absolute())

    if not isinstance(defaults, TrainedRunMetadata):
        defaults = metadata
    return replace(
        metadata,
        masks=resolve_path(options.masks, defaults.masks),
        negatives=resolve_path(options.negatives, defaults.negatives),
    )


def _start_new_schedule(run: Run, state: TrainingState, epoch_count: int) -> None:
    if epoch_count == 0:
        raise InputError(f"{run.path} is a finished head on frozen features: give --epochs to fine-tune")
    state.first_epoch = state.next_epoch
    state.last_epoch = state.first_epoch + epoch_count - 1


def _get_default_holdout(dataset: Dataset) -> float | None:
    if all(sample.label is not None for sample in dataset.samples):
        return None
    return min(_MAX_PSEUDO_LABELLED_HOLDOUT_FRACTION, _PSEUDO_LABELLED_HOLDOUT_COUNT / len(dataset))


def _build_training_data(distillation: DistillationData, recipe: Recipe) -> TrainingData:
    train = select_split(distillation.data, "train")
    validation = select_split(distillation.data, "validation", prefer_human_labels=True)
    return distillation.build_training_data(train, validation, recipe)


def _cross_validate(
    metadata: TrainedRunMetadata,
    distillation: DistillationData,
    options: TrainOptions,
    parent_run: Run | None,
    device: Device,
) -> Iterator[float]:
    """Yield each fold's accuracy after its last epoch. Selecting an epoch on the fold would bias it."""
    if options.folds is None:
        return
    data = distillation.data
    folds = make_folds(data, options.folds, options.seed)
    classes = get_class_indices(data.dataset.samples, data.dataset.labels)
    recipe = metadata.recipe.model_copy(update={"patience": None})
    weights_directory = get_weights_directory(options)
    for fold in range(options.folds):
        log.info("Fold %d of %d", fold + 1, options.folds)
        train_indices = np.flatnonzero((folds >= 0) & (folds != fold))
        validation_indices = np.flatnonzero(folds == fold)
        train = ImageSubset(data.pixels, train_indices, classes[train_indices])
        validation = ImageSubset(data.pixels, validation_indices, classes[validation_indices])
        training_data = distillation.build_training_data(train, validation, recipe)
        network, state = initialize_training(metadata, training_data, weights_directory, parent_run, device)
        train_network(network, training_data, recipe, state, device, options.seed)
        yield state.history[-1].validation_accuracy


def _log_training_start(run: Run, data: LoadedData, device: Device) -> None:
    counts = Counter(sample.split for sample in data.dataset.samples)
    log.info(
        "Training %s into %s on %s: %d classes; %s.",
        run.metadata.architecture,
        run.path,
        device,
        len(run.metadata.labels),
        ", ".join(f"{counts[split]:,} {split}" for split in SPLITS),
    )
