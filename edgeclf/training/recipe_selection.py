"""Selects the recipe and the input size for a dataset, and logs the reason."""

import logging
import math
import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal

from edgeclf.data.dataset import Dataset
from edgeclf.models.backbones import estimate_learning_rate, resolve_backbone_name
from edgeclf.models.recipe import Layer, Recipe, read_recipe
from edgeclf.models.teachers import TEACHERS
from edgeclf.options.training import TrainOptions
from edgeclf.runs.run import Run
from edgeclf.training.datasets import is_large_enough_to_fine_tune
from edgeclf.training.loop import count_steps_per_epoch
from edgeclf_runtime.errors import InputError
from edgeclf_runtime.images.preprocessing import Preprocessing
from edgeclf_runtime.images.resizing import Interpolation
from edgeclf_runtime.kiosk.storage.training_data import is_kiosk_data

log = logging.getLogger(__name__)

type _Family = Literal["mlp", "cnn", "photo"]

_PHOTO_SIDE_BY_FAMILY = {"mlp": 32, "cnn": 56}  # For photos without a pretrained backbone.
_CNN_RECIPE_SIDE = 28  # The input that the CNN recipes' layers are designed for.
_MIN_CNN_SIDE = 12
_STEM_LAYER = Layer(kind="conv", units=16, stride=2, batch_norm=True)
_MLP_EPOCH_FACTOR_BY_EFFORT = {"quick": 0.3, "normal": 1, "best": 3}
_MIN_BATCH_SIZE = 16
_MIN_STEPS_PER_EPOCH = 24
_MAX_EPOCH_FACTOR = 10
_MIN_ONE_CYCLE_PATIENCE_EPOCHS = 10
# Each of these selects a backbone, or has an effect only if it is fine-tuned.
_FINE_TUNING_OPTIONS = (
    "backbone",
    "weights",
    "teacher",
    "epochs",
    "learning_rate",
    "batch_size",
    "optimiser",
)
_OPTIONS_FIXED_BY_PARENT = ("model", "recipe", "effort", "backbone", "size", "grey")


@dataclass(frozen=True)
class RecipeSelection:
    architecture: str
    recipe: Recipe
    preprocessing: Preprocessing
    is_backbone_replaced: bool = False
    """Whether the recipe's learning rate is for another backbone."""


def get_weights_directory(options: TrainOptions) -> Path | None:
    return Path(options.weights) if options.weights else None


def select_run_recipe(options: TrainOptions, dataset: Dataset, parent_run: Run | None) -> RecipeSelection:
    """This downloads nothing."""
    return inherit_recipe(parent_run, options, dataset) if parent_run else select_recipe(options, dataset)


def select_recipe(options: TrainOptions, dataset: Dataset) -> RecipeSelection:
    native_shape = dataset.native_shape
    if options.recipe is None:
        family = _select_family(options, native_shape)
        name, recipe = _read_family_recipe(family, options, dataset)
        if family != "photo" and not native_shape:
            recipe = recipe.apply_overrides(size=_PHOTO_SIDE_BY_FAMILY[family])
        # Stored crops may be aligned, and a kiosk aligns crops only for a model that takes any angle.
        has_kiosk_data = any(is_kiosk_data(Path(member.source)) for member in dataset.spec.list_members())
        if family == "photo" and has_kiosk_data and not options.find_upright:
            recipe = recipe.apply_overrides(augment="rotate")
    elif options.model != "auto" or options.effort:
        raise InputError("--recipe determines the model and its training: leave out --model and --effort")
    else:
        family = None
        name = Path(options.recipe).stem
        recipe = read_recipe(os.fspath(options.recipe))

    is_backbone_replaced = False
    if backbone := options.backbone or recipe.backbone:
        if recipe.layers:
            raise InputError(f"--backbone cannot go with {name}, which has layers of its own")
        backbone = resolve_backbone_name(backbone)
        is_backbone_replaced = backbone != recipe.backbone and family == "photo"
        recipe = recipe.apply_overrides(backbone=backbone)
    elif options.weights and not options.classes:
        raise InputError(f"--weights holds a pretrained backbone, and {name} has none")
    recipe = recipe.apply_overrides(**options.get_recipe_overrides())

    if native_shape and not recipe.size:
        height, width, _ = native_shape
    else:
        height = width = recipe.size or _PHOTO_SIDE_BY_FAMILY["cnn"]
    is_grey = recipe.channels == "grey" or (recipe.channels == "auto" and dataset.is_grey)
    if family == "cnn":
        stem_depth = max(0, round(math.log2(min(height, width) / _CNN_RECIPE_SIDE)))
        recipe = recipe.apply_overrides(layers=(_STEM_LAYER,) * stem_depth + recipe.layers)
    interpolation: Interpolation = "fast-bilinear" if recipe.backbone else "bilinear"
    preprocessing = Preprocessing(height, width, 1 if is_grey else 3, interpolation=interpolation)
    return RecipeSelection(name, recipe, preprocessing, is_backbone_replaced)


def inherit_recipe(parent_run: Run, options: TrainOptions, dataset: Dataset) -> RecipeSelection:
    allowed_options = [field.name for field in fields(options) if field.name not in _OPTIONS_FIXED_BY_PARENT]
    options.reject_unused("--from", allowed_options)
    parent_run.require_finished()
    metadata = parent_run.require_trained()
    recipe = metadata.recipe.apply_overrides(one_logit=False, **options.get_recipe_overrides())
    if recipe.epochs == 0 and is_large_enough_to_fine_tune(dataset):
        log.info(
            "%s fits only a head. There are now enough photos to fine-tune: add --epochs 20.", parent_run.path
        )
    return RecipeSelection(metadata.architecture, recipe, metadata.preprocessing)


def _select_family(options: TrainOptions, native_shape: tuple[int, int, int] | None) -> _Family:
    if options.model == "mlp" or options.model == "cnn":
        if options.backbone:
            raise InputError(f"--model {options.model} trains from scratch: leave it out to use --backbone")
        return options.model
    if options.backbone:
        return "photo"
    if native_shape is None:
        log.info("Choosing a pretrained backbone, because photos are too hard to learn from scratch.")
        return "photo"
    height, width, _ = native_shape
    if min(height, width) < _MIN_CNN_SIDE:
        log.info("Choosing an MLP, because %dx%d images are too small for convolutions.", width, height)
        return "mlp"
    log.info("Choosing a CNN, because the images are small and all %dx%d.", width, height)
    return "cnn"


def _read_family_recipe(family: _Family, options: TrainOptions, dataset: Dataset) -> tuple[str, Recipe]:
    if family == "mlp":
        recipe = read_recipe("mlp")
        epochs = round(recipe.epochs * _MLP_EPOCH_FACTOR_BY_EFFORT[options.effort or "normal"])
        return "mlp", recipe.apply_overrides(epochs=epochs)
    if family == "cnn":
        name = f"cnn-{options.effort or 'normal'}"
    else:
        effort = options.effort or _select_photo_effort(options, dataset)
        name = "photo-student" if effort == "best" and options.classes else f"photo-{effort}"
    return name, read_recipe(name)


def _select_photo_effort(options: TrainOptions, dataset: Dataset) -> str:
    requests_fine_tuning = any(getattr(options, name) is not None for name in _FINE_TUNING_OPTIONS)
    if not requests_fine_tuning and not is_large_enough_to_fine_tune(dataset):
        log.info("Choosing --effort quick, because fine-tuning on so few photos makes a backbone worse.")
        return "quick"
    # Pseudo-labels have errors of their own, so the student needs the most accurate backbone.
    return "best" if options.classes else "normal"


def select_teacher(recipe: Recipe, options: TrainOptions, has_descriptions: bool) -> Recipe:
    """Replace a recipe's teacher that is unavailable, unless `options` requests it."""
    if has_descriptions:
        if options.teacher not in (None, "siglip"):
            raise InputError("only the siglip teacher can read --classes: leave out --teacher")
        return recipe.apply_overrides(teacher="siglip")
    if options.teacher is not None or recipe.teacher == "none":
        return recipe
    reason = _get_unavailability_reason(recipe.teacher, options)
    if reason is None:
        return recipe
    fallback = "none" if _get_unavailability_reason("dinov2", options) else "dinov2"
    log.warning(
        "Training with %s in place of the %s teacher, which costs accuracy: %s.",
        fallback,
        recipe.teacher,
        reason,
    )
    return recipe.apply_overrides(teacher=fallback)


def _get_unavailability_reason(teacher: str, options: TrainOptions) -> str | None:
    name = Path(TEACHERS[teacher].name).name
    directory = get_weights_directory(options)
    if directory and not has_named_weights(directory, name):
        return f"{directory} has no {name} in it"
    return None


def has_named_weights(directory: Path, name: str) -> bool:
    return (directory / name).exists() or (directory / f"{name}.safetensors").exists()


def adapt_to_backbone(selection: RecipeSelection, options: TrainOptions) -> Recipe:
    recipe = selection.recipe
    if not (selection.is_backbone_replaced and recipe.backbone):
        return recipe
    learning_rate = estimate_learning_rate(recipe.backbone, get_weights_directory(options))
    return recipe.apply_overrides(learning_rate=options.learning_rate or learning_rate)


def adapt_to_classes(recipe: Recipe, options: TrainOptions, class_count: int) -> Recipe:
    is_binary = recipe.one_logit or options.model == "binary"
    if is_binary and class_count != 2:
        raise InputError(f"a binary model needs exactly two classes, and the data has {class_count}")
    if class_count == 2 and options.model == "auto" and options.recipe is None:
        log.info("There are two classes, so the model is binary: one logit and a threshold.")
        is_binary = True
    return recipe.apply_overrides(one_logit=is_binary)


def adapt_to_image_count(recipe: Recipe, options: TrainOptions, image_count: int) -> Recipe:
    """Keep the step count within the recipe's bounds: more epochs for few images, and fewer for many."""
    if recipe.min_steps and options.batch_size is None:
        batch_size = min(recipe.batch_size, max(_MIN_BATCH_SIZE, image_count // _MIN_STEPS_PER_EPOCH))
        # A smaller batch has a noisier gradient, so it takes a lower learning rate.
        if batch_size < recipe.batch_size and options.learning_rate is None:
            learning_rate = recipe.learning_rate * math.sqrt(batch_size / recipe.batch_size)
            recipe = recipe.apply_overrides(learning_rate=float(f"{learning_rate:.3g}"))
        recipe = recipe.apply_overrides(batch_size=batch_size)
    if options.epochs is not None or recipe.epochs == 0:
        return recipe
    steps_per_epoch = count_steps_per_epoch(image_count, recipe.batch_size)
    min_epochs = min(math.ceil(recipe.min_steps / steps_per_epoch), _MAX_EPOCH_FACTOR * recipe.epochs)
    epochs = max(recipe.epochs, min_epochs)
    if recipe.max_steps:
        epochs = min(epochs, max(1, recipe.max_steps // steps_per_epoch))
    patience = recipe.patience
    # A one-cycle schedule gains most at its end, so only a long plateau stops it early. A backbone starts
    # near its final score, where one high early score would look like a plateau.
    if patience is None and recipe.schedule == "one-cycle" and not recipe.backbone:
        patience = max(_MIN_ONE_CYCLE_PATIENCE_EPOCHS, epochs // 2)
    return recipe.apply_overrides(epochs=epochs, patience=patience)
