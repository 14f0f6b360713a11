"""Selects the layers and activations of a float graph that become int8."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import onnx_ir as ir

from edgeclf_export.graphs import get_value
from edgeclf_export.passes.canonical_layers import is_layer
from edgeclf_export.quantization.plan import ACTIVATION_LIMIT, QuantizationParameters
from edgeclf_runtime.builder.editing import find_ancestors, find_output, get_input, is_constant, read_constant
from edgeclf_runtime.builder.input_nodes import INPUT_MEAN, INPUT_SCALE, NORMALIZED_INPUT
from edgeclf_runtime.model.file import EMBEDDING_OUTPUT, LOGITS_OUTPUT

MAX_FLOAT_HEAD_FRACTION = 0.02  # Of all the weights.
_DATA_MOVEMENT_OPS = ("MaxPool", "Flatten", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_FUSED_ACTIVATION_OPS = (
    *("Clip", "Elu", "HardSigmoid", "LeakyRelu", "Relu", "Selu", "Sigmoid"),
    *("Softplus", "Softsign", "Tanh", "ThresholdedRelu"),
)
_OPS_WITH_INT8_KERNEL = ("Add", "GlobalAveragePool", "AveragePool", "Concat")


@dataclass(frozen=True)
class Placement:
    """`range_sources` maps each int8 activation to the one whose range it uses, which is usually itself."""

    layers: tuple[ir.Node, ...]
    range_sources: Mapping[ir.Value, ir.Value]


def select_placement(model: ir.Model, float_layer_names: Collection[str] = ()) -> Placement:
    nodes = find_ancestors(model, [get_value(model, LOGITS_OUTPUT)])
    layers = list(filter(is_layer, nodes))
    embedding = find_output(model, EMBEDDING_OUTPUT)
    sizes = [read_constant(layer.inputs[1]).size for layer in layers]
    has_own_head = embedding is None and bool(layers) and layers[-1].op_type == "Gemm"
    if has_own_head and sizes[-1] <= MAX_FLOAT_HEAD_FRACTION * sum(sizes):
        layers.pop()  # Nothing averages out the last layer's errors, and they bias whole classes.
    int8_layers = tuple(layer for layer in layers if layer.name not in float_layer_names)
    # Only values that lead to an int8 layer or to the embedding are quantized. That leaves the logits in
    # float, where they cannot tie.
    embedding_node = embedding.producer() if embedding else None
    sinks = [*int8_layers, embedding_node] if embedding_node else int8_layers
    upstream = {value for node in find_ancestors(model, map(get_input, sinks)) for value in node.outputs}
    range_sources: dict[ir.Value, ir.Value] = {}
    if int8_layers and get_pixel_parameters(model):
        normalized_input = get_value(model, NORMALIZED_INPUT)
        range_sources[normalized_input] = normalized_input

    for node in nodes:
        if node in int8_layers:
            range_sources.setdefault(get_input(node), get_input(node))
            if needs_int8_output(node):
                output = get_rectified_output(node)
                range_sources[output] = output
        elif node.op_type in _DATA_MOVEMENT_OPS:
            if get_input(node) in range_sources and node.outputs[0] in upstream:
                range_sources[node.outputs[0]] = range_sources[get_input(node)]
        elif node.op_type in _OPS_WITH_INT8_KERNEL and all(value in range_sources for value in node.inputs):
            output = get_rectified_output(node)
            if output in upstream:
                range_sources[output] = output
    return Placement(int8_layers, range_sources)


def needs_int8_output(layer: ir.Node) -> bool:
    """Only Gemm has a kernel from int8 to float, and ONNX Runtime fuses it with an activation in float."""
    return layer.op_type == "Conv" or any(
        node.op_type in _FUSED_ACTIVATION_OPS for node in layer.successors()
    )


def get_pixel_parameters(model: ir.Model) -> QuantizationParameters | None:
    """Return the parameters that quantize the normalized input to the image's own bytes, if there are any."""
    mean = read_constant(model.graph.initializers[INPUT_MEAN])
    scale = read_constant(model.graph.initializers[INPUT_SCALE])
    if mean.ndim == scale.ndim == 0 and scale > 0 and float(mean) in range(ACTIVATION_LIMIT + 1):
        return QuantizationParameters(float(scale), int(mean))
    return None


def get_rectified_output(node: ir.Node) -> ir.Value:
    """Return the output of `node`, or of the ReLU or Clip that is its only consumer."""
    output = node.outputs[0]
    consumers = output.consumers()
    if len(consumers) == 1 and _is_rectifier(consumers[0]) and consumers[0].graph is node.graph:
        return consumers[0].outputs[0]
    return output


def _is_rectifier(node: ir.Node) -> bool:
    if node.op_type == "Clip" and len(node.inputs) > 1:
        minimum = node.inputs[1]
        return is_constant(minimum) and bool(read_constant(minimum) == 0)
    return node.op_type == "Relu"
