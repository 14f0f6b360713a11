"""Stores in int8 the weights that are applied in float.

They are restored by Cast and Mul, which ONNX Runtime folds into a float constant when it loads the file.
It would run a DequantizeLinear on every call.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from edgeclf_export.passes.canonical_layers import is_layer
from edgeclf_export.quantization.placement import MAX_FLOAT_HEAD_FRACTION, select_placement
from edgeclf_export.quantization.plan import QuantizationPlan, QuantizedWeights
from edgeclf_runtime.builder.editing import FloatArray, GraphEditor, read_constant
from edgeclf_runtime.builder.head_nodes import store_matrix_as_int8
from edgeclf_runtime.heads.head_set import FAMILIARITY_PREFIX, TENSOR_PREFIX

# Of all the weights. The smallest layers, such as depthwise ones, cost the least space and lose the most.
INT16_FRACTION = 0.2
MAX_INT16_FRACTION = 0.42  # It keeps the file under 40% of the float file's size.
_MAX_FLOAT_CONSTANT_FRACTION = 0.03
_MIN_CONSTANT_SIZE = 1024
_MIN_VALUES_PER_SCALE = 16


def keep_layers_in_float(
    plan: QuantizationPlan, layer_names: Collection[str], int16_fraction: float = INT16_FRACTION
) -> QuantizationPlan:
    """Those layers compute in float. They store their weights in int8, or the smallest in int16."""
    placement = select_placement(plan.model, layer_names)
    sizes = {layer: read_constant(layer.inputs[1]).size for layer in select_placement(plan.model).layers}
    int16_budget = int16_fraction * sum(sizes.values())
    stored_weights = {}
    for layer in sorted(sizes, key=sizes.__getitem__):
        if layer not in placement.layers:
            int16_budget -= sizes[layer]
            weight, bias = map(read_constant, layer.inputs[1:])
            dtype = np.int16 if int16_budget >= 0 else np.int8
            stored_weights[layer] = QuantizedWeights.round_for_storage(weight, bias, dtype)
    return replace(
        plan,
        activations={value: plan.activations[value] for value in placement.range_sources},
        weights={layer: plan.weights[layer] for layer in placement.layers},
        stored_weights=stored_weights,
    )


def build_weight_only_plan(model: ir.Model, int16_fraction: float) -> QuantizationPlan:
    layer_names = {str(layer.name) for layer in select_placement(model).layers}
    return keep_layers_in_float(QuantizationPlan(model, {}, {}), layer_names, int16_fraction)


def add_stored_tensor(editor: GraphEditor, weights: QuantizedWeights) -> ir.Value:
    levels = editor.add_constant(weights.levels, weights.levels.dtype)
    unscaled = editor.add_node("Cast", levels, to=ir.DataType.FLOAT)
    return editor.add_node("Mul", unscaled, editor.add_constant(weights.scale))


def compress_heads(graph: ir.Graph, layer_weight_count: int) -> None:
    """Store the familiarity's matrix as int8, and any other that would add much to the file's size."""
    for name, value in list(graph.initializers.items()):
        tensor = read_constant(value)
        if name.startswith(TENSOR_PREFIX) and tensor.ndim == 2:
            is_large = tensor.size > MAX_FLOAT_HEAD_FRACTION * layer_weight_count
            if is_large or name.startswith(FAMILIARITY_PREFIX):
                store_matrix_as_int8(graph, value)


def find_other_weights(graph: ir.Graph) -> list[ir.Value]:
    """Return the large constants of operators that are not layers, if together they add much to the file."""
    arrays = {value: read_constant(value) for value in graph.initializers.values()}
    weights = [
        value
        for value, array in arrays.items()
        if array.dtype == np.float32
        and array.ndim > 1
        and array.size >= _MIN_CONSTANT_SIZE
        and not str(value.name).startswith(TENSOR_PREFIX)
        and not any(map(is_layer, value.consumers()))
        and np.isfinite(array).all()  # An attention mask is not.
    ]
    total_size = sum(array.size for array in arrays.values())
    return (
        weights
        if sum(arrays[value].size for value in weights) > _MAX_FLOAT_CONSTANT_FRACTION * total_size
        else []
    )


def compress_other_weights(graph: ir.Graph) -> None:
    for value in find_other_weights(graph):
        restored = add_stored_tensor(GraphEditor(graph, before=graph[0]), _round_tensor(read_constant(value)))
        value.replace_all_uses_with(restored)


def _round_tensor(tensor: FloatArray) -> QuantizedWeights:
    """The operator's channel axis is unknown, so put the scales on the axis that gives the least error."""

    def round_along(axis: int) -> QuantizedWeights:
        rounded = QuantizedWeights.round_for_storage(tensor.swapaxes(0, axis), np.zeros(0, np.float32))
        return replace(
            rounded, levels=rounded.levels.swapaxes(0, axis), scale=rounded.scale.swapaxes(0, axis)
        )

    max_scale_count = max(min(tensor.shape), tensor.size // _MIN_VALUES_PER_SCALE)
    candidates = (round_along(axis) for axis, size in enumerate(tensor.shape) if size <= max_scale_count)
    return min(candidates, key=lambda rounded: float(np.square(rounded.scale).mean()))
