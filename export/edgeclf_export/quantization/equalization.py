"""Equalizes an activation's channels, which share one int8 range, by moving scale into its consumers.

Returns a new model that computes the same function, and does not mutate the original.
"""

from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from edgeclf_export.graphs import get_attributes, iterate_activations, open_session_from_file
from edgeclf_export.passes.canonical_layers import is_layer
from edgeclf_runtime.builder.editing import (
    FloatArray,
    GraphEditor,
    get_input,
    is_constant,
    read_constant,
    set_constant,
)
from edgeclf_runtime.builder.sessions import compute_output
from edgeclf_runtime.images.decoding import Pixels
from edgeclf_runtime.model.file import EMBEDDING_OUTPUT, LOGITS_OUTPUT

_SCALE_EQUIVARIANT_OPS = (
    *("Add", "Identity", "LeakyRelu", "Pad", "Relu"),
    *("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool"),
    *("Flatten", "Reshape", "Squeeze", "Unsqueeze"),
)
# A normalization's outliers are split evenly between the activation and the weights, as in SmoothQuant.
_NORMALIZATION_EXPONENT = 0.5
_CHECK_IMAGE_COUNT = 2
_CHECK_TOLERANCE = 1e-3
# As a fraction of the largest channel's peak. A channel that is near zero in calibration may not be in use.
_HEADROOM_FRACTION = 0.03


@dataclass
class _ScaleGroup:
    """The layers around values that must share their channels' scales, such as those on a residual path."""

    producers: list[ir.Node] = field(default_factory=list)
    consumers: list[ir.Node] = field(default_factory=list)
    embedding_nodes: list[ir.Node] = field(default_factory=list)
    """The embedding is an output, so its node needs the original scale back."""
    exponent: float = 1

    @property
    def readers(self) -> list[ir.Node]:
        return self.consumers + self.embedding_nodes


def equalize_channels(original: ir.Model, images: Pixels) -> ir.Model:
    model = original.clone()
    groups = _find_scale_groups(model) + _find_normalization_groups(model)
    inputs = dict.fromkeys(get_input(node) for group in groups for node in group.readers)
    peaks = _measure_channel_peaks(model, list(inputs), images)
    for group in groups:
        group_peaks = [peaks[get_input(node)] for node in group.readers]
        channel_counts = {len(peak) for peak in group_peaks}
        channel_counts |= {len(read_constant(layer.inputs[1])) for layer in group.producers}
        if len(channel_counts) > 1:
            continue  # An addition broadcasts across channels, or a reshape mixes them with positions.
        relative_peaks = [peak / np.maximum(peak.max(), 1e-12) for peak in group_peaks]
        scale = (np.max(relative_peaks, 0) + _HEADROOM_FRACTION) ** group.exponent
        _rescale_group(model.graph, group, scale)
    # An operator's parameters can break the equivariance, as a Pad's non-zero fill does.
    expected, actual = (
        compute_output(open_session_from_file(variant), LOGITS_OUTPUT, images[:_CHECK_IMAGE_COUNT])
        for variant in (original, model)
    )
    return model if np.allclose(actual, expected, _CHECK_TOLERANCE, _CHECK_TOLERANCE) else original


def _measure_channel_peaks(
    model: ir.Model, values: list[ir.Value], images: Pixels
) -> dict[ir.Value, FloatArray]:
    if not values:
        return {}
    peaks: dict[ir.Value, FloatArray] = dict.fromkeys(values, np.zeros(1, np.float32))
    for arrays in iterate_activations(model, values, images):
        for value, array in zip(values, arrays, strict=True):
            other_axes = (0, *range(2, array.ndim))
            peaks[value] = np.maximum(peaks[value], np.abs(array).max(other_axes))
    return peaks


def _rescale_group(graph: ir.Graph, group: _ScaleGroup, scale: FloatArray) -> None:
    """Divide the group's channels by `scale`."""
    for layer in group.consumers:
        weight = read_constant(layer.inputs[1])
        group_count = get_attributes(layer).get("group", 1)
        grouped = weight.reshape(group_count, len(weight) // group_count, weight.shape[1], -1)
        rescaled = grouped * scale.reshape(group_count, 1, -1, 1)
        set_constant(get_input(layer, 1), rescaled.reshape(weight.shape))
    for layer in group.producers:
        for parameter in filter(None, layer.inputs[1:]):
            set_constant(parameter, (read_constant(parameter).T / scale).T)
    for node in group.embedding_nodes:
        editor = GraphEditor(graph, before=node)
        node.replace_input_with(0, editor.add_node("Mul", get_input(node), editor.add_constant(scale)))


def _find_scale_groups(model: ir.Model) -> list[_ScaleGroup]:
    """Return the groups whose values only layers produce and consume."""
    visited: set[ir.Value] = set()
    groups = [_trace_group(node.outputs[0], visited) for node in model.graph if is_layer(node)]
    return [group for group in groups if group and group.readers]


def _find_normalization_groups(model: ir.Model) -> list[_ScaleGroup]:
    """Return a group for each layer normalization whose output only dense layers read."""
    groups = []
    for node in model.graph:
        if node.op_type != "LayerNormalization" or node.outputs[0].is_graph_output():
            continue
        parameters = list(filter(None, node.inputs[1:]))
        if not all(is_constant(value) and len(value.uses()) == 1 for value in parameters):
            continue
        readers = [
            reader
            for consumer in node.outputs[0].consumers()
            for reader in (consumer.successors() if consumer.op_type == "Reshape" else [consumer])
            if reader.op_type != "Shape"
        ]
        has_vector_parameters = all(read_constant(value).ndim == 1 for value in parameters)
        if has_vector_parameters and readers and all(_is_dense_layer(reader) for reader in readers):
            groups.append(_ScaleGroup([node], readers, exponent=_NORMALIZATION_EXPONENT))
    return groups


def _is_dense_layer(node: ir.Node) -> bool:
    return node.op_type == "Gemm" and is_layer(node)


def _trace_group(start: ir.Value, visited: set[ir.Value]) -> _ScaleGroup | None:
    """Add the values that share `start`'s scale to `visited`. Return None if they cannot be rescaled."""
    group = _ScaleGroup()
    is_rescalable = True
    pending = [start]
    while pending:
        value = pending.pop()
        if value in visited:
            continue
        visited.add(value)
        if value.is_graph_output():
            is_rescalable = False
        neighbors = [(value.producer(), group.producers)]
        neighbors += [(consumer, group.consumers) for consumer in value.consumers()]
        for node, layers in neighbors:
            if node is None or node.graph is not start.graph:
                is_rescalable = False
            elif is_layer(node):
                layers.append(node)
            elif node.outputs[0].name == EMBEDDING_OUTPUT:
                group.embedding_nodes.append(node)
            elif node.op_type in _SCALE_EQUIVARIANT_OPS:
                pending += [get_input(node), *node.outputs]
                if node.op_type == "Add":
                    pending.append(get_input(node, 1))
            elif node.op_type != "Shape":
                is_rescalable = False
    return group if is_rescalable else None
