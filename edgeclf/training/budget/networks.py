"""A network as a candidate for a budget. Its weights are untrained, so nothing is downloaded."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from edgeclf.training.budget.outputs import OutputSpec
from edgeclf.training.budget.search import Candidate
from edgeclf.training.budget.timing import estimate_min_latency_ms, get_cached_latency_ms, measure_latency_ms
from edgeclf.training.checkpoints import build_body, select_views
from edgeclf.training.recipe_selection import RecipeSelection
from edgeclf_export.float_model import build_float_model
from edgeclf_export.from_torch import trace_torch_module
from edgeclf_export.quantization.placement import MAX_FLOAT_HEAD_FRACTION
from edgeclf_export.quantization.storage import INT16_FRACTION, MAX_INT16_FRACTION
from edgeclf_runtime.builder.head import Head
from edgeclf_runtime.builder.metadata import attach_metadata
from edgeclf_runtime.builder.views import View
from edgeclf_runtime.heads.familiarity import FamiliarityHead
from edgeclf_runtime.heads.head_set import HeadSet
from edgeclf_runtime.heads.linear import LinearHead
from edgeclf_runtime.model.file import ModelFile, ModelInfo
from edgeclf_runtime.model.input_transform import InputTransform

_FLOAT_BYTES = 4


@dataclass(frozen=True)
class _StorageCost:
    """In bytes. A channel has scales and a bias, and a layer has nodes."""

    per_weight: float
    per_channel: int
    per_layer: int


_WEIGHT_ONLY_COST = _StorageCost(1 + MAX_INT16_FRACTION, per_channel=8, per_layer=800)
_MIXED_COST = _StorageCost(1 + INT16_FRACTION, per_channel=13, per_layer=1500)


@dataclass(eq=False)
class NetworkCandidate(Candidate):
    selection: RecipeSelection
    outputs: OutputSpec

    def measure_latency_ms(self) -> float:
        """Time the float file, since a weight-only int8 file is no faster."""
        recipe = self.selection.recipe
        architecture = recipe.backbone, recipe.pooled_features, recipe.layers, _list_views(self.selection)
        return get_cached_latency_ms(
            (architecture, self.preprocessing, self.outputs),
            lambda: measure_latency_ms(self.build_float_file(), self.outputs.is_photo_data),
        )

    def build_float_file(self) -> ModelFile:
        body, feature_count = _build_untrained_body(self.selection)
        labels = self.outputs.labels
        weight = np.ones((len(labels), feature_count), np.float32)
        heads = HeadSet(
            LinearHead(labels, weight, weight[:, 0]), familiarity=FamiliarityHead(weight[0], weight)
        )
        views = _list_views(self.selection)
        head = Head(len(labels), views, weight[0] if len(views) > 1 else None, head_set=heads)
        bare_model = trace_torch_module(body, _create_example_input(self.selection))
        model = build_float_model(bare_model, self.preprocessing, InputTransform(), head)
        return attach_metadata(model, ModelInfo(labels, self.preprocessing), self.name)


def build_network_candidate(
    name: str, selection: RecipeSelection, outputs: OutputSpec, probe_accuracy: float | None = None
) -> NetworkCandidate:
    body, feature_count = _build_untrained_body(selection)
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        body(_create_example_input(selection))
    multiply_add_count = counter.get_total_flops() / 2 * len(_list_views(selection))
    return NetworkCandidate(
        name=name,
        preprocessing=selection.preprocessing,
        probe_accuracy=probe_accuracy,
        max_size_bytes=_estimate_max_size_bytes(body, feature_count, outputs),
        min_latency_ms=estimate_min_latency_ms(multiply_add_count),
        selection=selection,
        outputs=outputs,
    )


def _estimate_max_size_bytes(body: nn.Module, feature_count: int, outputs: OutputSpec) -> float:
    """Bound the largest int8 file that the quantization search can end with."""
    weights = [parameter for parameter in body.parameters() if parameter.ndim > 1]
    weight_count = sum(weight.numel() for weight in weights)
    channel_count = sum(map(len, weights))
    body_bytes = max(
        cost.per_weight * weight_count + cost.per_channel * channel_count + cost.per_layer * len(weights)
        for cost in (_WEIGHT_ONLY_COST, _MIXED_COST)
    )
    class_head_size = len(outputs.labels) * feature_count
    is_class_head_float = class_head_size <= MAX_FLOAT_HEAD_FRACTION * weight_count
    head_bytes = class_head_size * (_FLOAT_BYTES if is_class_head_float else 1)
    head_bytes += len(outputs.attribute_values) * feature_count * _FLOAT_BYTES
    # An int8 prototype for each class, and float vectors for their center and the view weights.
    familiarity_bytes = feature_count * (len(outputs.labels) + 2 * _FLOAT_BYTES)
    return body_bytes + head_bytes + familiarity_bytes + outputs.metadata_bytes


@torch.random.fork_rng(devices=[])
def _build_untrained_body(selection: RecipeSelection) -> tuple[nn.Module, int]:
    body, feature_count = build_body(selection.recipe, selection.preprocessing)
    return body.eval(), feature_count


def _create_example_input(selection: RecipeSelection) -> torch.Tensor:
    height, width, channels = selection.preprocessing.shape
    return torch.zeros(1, channels, height, width)


def _list_views(selection: RecipeSelection) -> tuple[View, ...]:
    """Where training will measure `mirror`, assume the slower outcome."""
    recipe = selection.recipe.apply_overrides(mirror=selection.recipe.mirror is not False)
    return select_views(recipe, selection.preprocessing)
