"""Emits a plan as a new graph with QuantizeLinear and DequantizeLinear nodes. Does not mutate the plan."""

import numpy as np
import onnx_ir as ir

from edgeclf_export.graphs import get_value
from edgeclf_export.passes.canonical_layers import is_layer
from edgeclf_export.quantization.placement import get_pixel_parameters
from edgeclf_export.quantization.plan import QuantizationParameters, QuantizationPlan, QuantizedWeights
from edgeclf_export.quantization.storage import add_stored_tensor, compress_heads, compress_other_weights
from edgeclf_runtime.builder.editing import (
    GraphEditor,
    check_graph,
    find_output,
    get_input,
    prune_graph,
    read_constant,
)
from edgeclf_runtime.builder.input_nodes import NORMALIZED_INPUT, TRANSPOSED_INPUT
from edgeclf_runtime.model.file import EMBEDDING_OUTPUT

_MAX_QUANTIZED_BIAS = 2**30


def build_qdq_model(plan: QuantizationPlan) -> ir.Model:
    model, layers = quantize_activations(plan)
    compress_other_weights(model.graph)
    for layer, weights in {**plan.weights, **plan.stored_weights}.items():
        write_weights(plan, layer, layers[layer], weights)
    layer_weight_count = sum(read_constant(layer.inputs[1]).size for layer in layers)
    compress_heads(model.graph, layer_weight_count)
    prune_graph(model)
    check_graph(model, "quantizing")
    return model


def quantize_activations(plan: QuantizationPlan) -> tuple[ir.Model, dict[ir.Node, ir.Node]]:
    """Return a new model whose weights are still float, and its copy of each of the plan's layers."""
    model = plan.model.clone()
    graph = model.graph
    nodes = list(graph)
    layers = {node: copy for node, copy in zip(plan.model.graph, nodes, strict=True) if is_layer(node)}
    head_layer = None if find_output(model, EMBEDDING_OUTPUT) else next(reversed(layers), None)
    for planned_node, node, next_node in zip(plan.model.graph, nodes, [*nodes[1:], None], strict=True):
        is_float_layer = planned_node in layers and planned_node not in plan.weights
        if is_float_layer and planned_node is not head_layer and get_input(planned_node) in plan.activations:
            _keep_layer_in_float(GraphEditor(graph, before=node), node)
        for planned_output, output in zip(planned_node.outputs, node.outputs, strict=True):
            if parameters := plan.activations.get(planned_output):
                _quantize_activation(model, GraphEditor(graph, before=next_node), output, parameters)
    return model, layers


def write_weights(plan: QuantizationPlan, layer: ir.Node, copy: ir.Node, weights: QuantizedWeights) -> None:
    """Give `weights` to `copy`, which `quantize_activations` made from the plan's `layer`."""
    assert copy.graph is not None
    editor = GraphEditor(copy.graph, before=copy)
    if layer in plan.weights:
        _quantize_weights(editor, copy, weights, plan.activations[get_input(layer)].scale)
    else:
        copy.replace_input_with(1, add_stored_tensor(editor, weights))
        copy.replace_input_with(2, editor.add_constant(weights.bias))


def _quantize_weights(
    editor: GraphEditor, layer: ir.Node, weights: QuantizedWeights, input_scale: float
) -> None:
    weight_scale = weights.scale.ravel()
    weight_inputs = (
        editor.add_constant(weights.levels, np.int8),
        editor.add_constant(weight_scale),
        editor.add_constant(np.zeros(len(weight_scale)), np.int8),
    )
    layer.replace_input_with(1, editor.add_node("DequantizeLinear", *weight_inputs, axis=0))
    bias_scale = weight_scale * np.float32(input_scale)
    bias_levels = np.clip(np.rint(weights.bias / bias_scale), -_MAX_QUANTIZED_BIAS, _MAX_QUANTIZED_BIAS)
    bias_inputs = (editor.add_constant(bias_levels, np.int32), editor.add_constant(bias_scale))
    layer.replace_input_with(2, editor.add_node("DequantizeLinear", *bias_inputs, axis=0))


def _keep_layer_in_float(editor: GraphEditor, layer: ir.Node) -> None:
    """Add a no-op. ONNX Runtime quantizes a layer that directly follows a DQ, with one 8-bit range."""
    float_max = editor.add_constant(np.finfo(np.float32).max)
    layer.replace_input_with(0, editor.add_node("Min", get_input(layer), float_max))


def _quantize_activation(
    model: ir.Model, editor: GraphEditor, value: ir.Value, parameters: QuantizationParameters
) -> None:
    uses = list(value.uses())
    scale = editor.add_constant(parameters.scale)
    zero_point = editor.add_constant(parameters.zero_point, np.uint8)
    producer = value.producer()
    source = value
    if producer and producer.op_type == "Relu" and parameters.zero_point == 0:
        source = get_input(producer)  # Quantizing already clips at zero.
    elif value.name == NORMALIZED_INPUT and get_pixel_parameters(model):
        # ONNX Runtime removes this round trip. Without it, OpenVINO runs the first layer in float.
        source = editor.add_node("DequantizeLinear", get_value(model, TRANSPOSED_INPUT), scale, zero_point)
    # The suffixes are part of the file format: the OpenVINO backend finds residual branches by them.
    quantized = editor.add_node("QuantizeLinear", source, scale, zero_point, name=f"{value.name}/q")
    dequantized = editor.add_node("DequantizeLinear", quantized, scale, zero_point, name=f"{value.name}/dq")
    for consumer, index in uses:
        consumer.replace_input_with(index, dequantized)
