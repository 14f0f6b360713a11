"""Finds the activations that lose most by rounding, and the layers to keep in float so that they do not."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from edgeclf_export.graphs import open_session_from_file
from edgeclf_export.quantization.placement import get_rectified_output, needs_int8_output, select_placement
from edgeclf_export.quantization.plan import QuantizationParameters, QuantizationPlan
from edgeclf_export.quantization.work import ModelWork, map_images
from edgeclf_runtime.builder.editing import FloatArray, GraphEditor, get_input
from edgeclf_runtime.images.decoding import Pixels
from edgeclf_runtime.model.file import INPUT_NAME, LOGITS_OUTPUT

_LAYER_OVERHEAD_FRACTION = 0.005  # A float layer also costs conversions, counted as multiply-adds.


@dataclass(frozen=True)
class FloatLayers:
    names: frozenset[str]
    error_ratio: float
    """The predicted error, relative to that with every layer in int8."""


def measure_activation_errors(plan: QuantizationPlan, images: Pixels) -> dict[ir.Value, float]:
    """Return the variance of the logits' error when only that activation is rounded."""
    range_sources = select_placement(plan.model).range_sources
    values = list(dict.fromkeys(range_sources.values()))
    model = plan.model.clone()
    copies = ir.convenience.create_value_mapping(model.graph)
    selector = ir.val("sensitivity/selector", ir.DataType.INT64, [])
    model.graph.inputs.append(selector)
    for index, value in enumerate(values):
        _round_if_selected(model.graph, copies[str(value.name)], plan.activations[value], selector, index)
    session = open_session_from_file(model)

    def compute_logits(index: int) -> FloatArray:
        inputs = ({INPUT_NAME: image[None], selector.name: np.array(index, np.int64)} for image in images)
        return np.concatenate([session.run([LOGITS_OUTPUT], feed)[0] for feed in inputs])

    expected, *actual = map_images(compute_logits, range(-1, len(values)))
    return {
        value: float(np.nan_to_num(logits - expected).var(1).mean())
        for value, logits in zip(values, actual, strict=True)
    }


def _round_if_selected(
    graph: ir.Graph, value: ir.Value, parameters: QuantizationParameters, selector: ir.Value, index: int
) -> None:
    """One session then serves every activation, and opening a session costs more than running it."""
    uses = list(value.uses())
    producer = value.producer()
    assert producer is not None
    nodes = list(graph)
    editor = GraphEditor(graph, before=nodes[nodes.index(producer) + 1])
    encoding = (editor.add_constant(parameters.scale), editor.add_constant(parameters.zero_point, np.uint8))
    prefix = f"sensitivity/{index}"
    rounding, identity = (ir.Graph([], [], nodes=[], name=f"{prefix}/{name}") for name in ("then", "else"))
    quantized = GraphEditor(rounding).add_node("QuantizeLinear", value, *encoding, name=f"{prefix}/q")
    rounding.outputs.append(
        GraphEditor(rounding).add_node("DequantizeLinear", quantized, *encoding, name=f"{prefix}/dq")
    )
    identity.outputs.append(GraphEditor(identity).add_node("Identity", value, name=f"{prefix}/copy"))
    is_selected = editor.add_node("Equal", selector, editor.add_constant(index, np.int64))
    result = editor.add_node("If", is_selected, then_branch=rounding, else_branch=identity)
    for consumer, input_index in uses:
        consumer.replace_input_with(input_index, result)


def select_float_layers(
    plan: QuantizationPlan,
    errors: Mapping[ir.Value, float],
    work: ModelWork,
    max_float_fraction: float,
    target_error_ratio: float,
) -> FloatLayers:
    """Remove the rounding with most error for its cost, until the target or `max_float_fraction` is met."""
    layers_by_value = _find_rounding_layers(plan)
    total_error = sum(errors.values()) or 1
    selected: set[ir.Node] = set()

    def compute_gain_per_cost(layers: frozenset[ir.Node]) -> float:
        freed_layers = selected | layers
        gain = sum(error for value, error in remaining.items() if layers_by_value[value] <= freed_layers)
        added = layers - selected
        return gain / (work.compute_fraction(added) + _LAYER_OVERHEAD_FRACTION * len(added))

    remaining = dict(errors)
    while (error_ratio := (sum(remaining.values()) / total_error) ** 0.5) > target_error_ratio:
        options = [
            layers
            for layers in map(layers_by_value.__getitem__, remaining)
            if layers - selected and work.compute_fraction(selected | layers) <= max_float_fraction
        ]
        if not options:
            break
        selected |= max(options, key=compute_gain_per_cost)
        rounded = select_placement(plan.model, {str(layer.name) for layer in selected}).range_sources
        remaining = {value: error for value, error in remaining.items() if value in rounded}
    return FloatLayers(frozenset(str(layer.name) for layer in selected), error_ratio)


def _find_rounding_layers(plan: QuantizationPlan) -> dict[ir.Value, frozenset[ir.Node]]:
    """Return, for each activation, the layers that must be in float for it to stay unrounded."""
    range_sources = select_placement(plan.model).range_sources
    adjacent: dict[ir.Value, set[ir.Node]] = {source: set() for source in range_sources.values()}
    for layer in plan.weights:
        adjacent[range_sources[get_input(layer)]].add(layer)
        if needs_int8_output(layer):
            adjacent[get_rectified_output(layer)].add(layer)
    return {value: frozenset(layers) for value, layers in adjacent.items()}
