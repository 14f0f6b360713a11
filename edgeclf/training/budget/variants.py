"""Lists the variants of a recipe that the options leave open, from the most accurate."""

import math
from dataclasses import replace
from pathlib import Path

from edgeclf.options.training import TrainOptions
from edgeclf.runs.run import Run
from edgeclf.training.budget.backbones import BACKBONES, IMAGE_SIZES, Backbone
from edgeclf.training.budget.networks import NetworkCandidate, build_network_candidate
from edgeclf.training.budget.outputs import OutputSpec
from edgeclf.training.datasets import NewDataset
from edgeclf.training.recipe_selection import RecipeSelection, has_named_weights, select_run_recipe
from edgeclf_runtime.errors import InputError

_WIDTH_FACTORS = (1, 0.75, 0.5, 0.375, 0.25, 0.125)
_UNIT_MULTIPLE = 4


def list_network_candidates(
    options: TrainOptions, new_dataset: NewDataset, parent_run: Run | None
) -> list[NetworkCandidate]:
    selection = select_run_recipe(options, new_dataset.dataset, parent_run)
    outputs = OutputSpec.from_dataset(new_dataset)
    if len(outputs.labels) < 2:
        raise InputError(f"training needs two or more classes, and the data has {len(outputs.labels)}")
    if parent_run or options.recipe:
        return [build_network_candidate(selection.architecture, selection, outputs)]
    if not selection.recipe.backbone:
        return [_scale_width(selection, factor, outputs) for factor in _WIDTH_FACTORS]
    sizes = [options.size] if options.size else sorted(IMAGE_SIZES, reverse=True)
    listed = [
        _replace_backbone(selection, backbone, size, outputs)
        for backbone in _list_backbones(selection, options)
        for size in sizes
    ]
    listed.sort(key=lambda candidate: (-(candidate.probe_accuracy or 0), candidate.min_latency_ms))
    if options.backbone and all(candidate.selection.recipe.pooled_features for candidate in listed):
        return _list_size_variants(selection, sizes, outputs) + listed
    return listed


def _list_backbones(selection: RecipeSelection, options: TrainOptions) -> list[Backbone]:
    own_backbones = [backbone for backbone in BACKBONES if backbone.name == selection.recipe.backbone]
    if options.backbone:
        return own_backbones
    if options.weights:
        directory = Path(options.weights)
        return [
            backbone for backbone in BACKBONES if has_named_weights(directory, backbone.name)
        ] or own_backbones
    return list(BACKBONES)


def _scale_width(selection: RecipeSelection, factor: float, outputs: OutputSpec) -> NetworkCandidate:
    layers = tuple(
        layer.model_copy(update={"units": _UNIT_MULTIPLE * math.ceil(factor * layer.units / _UNIT_MULTIPLE)})
        if layer.units
        else layer
        for layer in selection.recipe.layers
    )
    name = selection.architecture if factor == 1 else f"{selection.architecture} x{factor:g}"
    scaled = replace(selection, architecture=name, recipe=selection.recipe.apply_overrides(layers=layers))
    return build_network_candidate(name, scaled, outputs)


def _replace_backbone(
    selection: RecipeSelection, backbone: Backbone, size: int, outputs: OutputSpec
) -> NetworkCandidate:
    variant = replace(
        selection,
        recipe=selection.recipe.apply_overrides(
            backbone=backbone.name, pooled_features=backbone.pooled_features
        ),
        is_backbone_replaced=selection.is_backbone_replaced or backbone.name != selection.recipe.backbone,
    )
    return _resize_input(variant, size, outputs, backbone.get_probe_accuracy(size))


def _list_size_variants(
    selection: RecipeSelection, sizes: list[int], outputs: OutputSpec
) -> list[NetworkCandidate]:
    """Skip the sizes that the backbone cannot take: a transformer takes only one."""
    candidates = []
    errors = []
    for size in sizes:
        try:
            candidates.append(_resize_input(selection, size, outputs))
        except InputError as error:
            errors.append(error)
    if not candidates:
        raise errors[0]
    return candidates


def _resize_input(
    selection: RecipeSelection, size: int, outputs: OutputSpec, probe_accuracy: float | None = None
) -> NetworkCandidate:
    recipe = selection.recipe.apply_overrides(size=size)
    name = str(recipe.backbone).partition(".")[0] + (" pooled" if recipe.pooled_features else "")
    preprocessing = replace(selection.preprocessing, height=size, width=size)
    variant = replace(selection, recipe=recipe, preprocessing=preprocessing)
    return build_network_candidate(name, variant, outputs, probe_accuracy)
