"""Runs a graph piece by piece on ONNX Runtime, so that no step of the search needs to know its operators."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import onnx
import onnx_ir as ir
import onnxruntime
from onnx import helper, numpy_helper

from edgeclf_export.graphs import iterate_activations
from edgeclf_export.quantization.work import map_images
from edgeclf_runtime.backends.onnx_runtime import create_session_options
from edgeclf_runtime.builder.editing import (
    FloatArray,
    find_ancestors,
    is_constant,
    iterate_inputs,
    read_constant,
)
from edgeclf_runtime.images.decoding import Pixels

type Array = FloatArray | list[FloatArray]
"""A tensor, or an ONNX sequence of them."""
type ArrayMap = dict[ir.Value, Array]

_MAX_STATE_BYTES = 128 << 20


class Segment:
    """Computes `outputs` with `nodes` of `model`, from arrays with the types and ranks of `examples`."""

    def __init__(
        self,
        model: ir.Model,
        nodes: Sequence[ir.Node],
        examples: Mapping[ir.Value, Array],
        outputs: Sequence[ir.Value],
    ) -> None:
        used_values = dict.fromkeys(value for node in nodes for value in iterate_inputs(node) if value)
        self._inputs = [value for value in used_values if value in examples]
        self._outputs = outputs
        graph = helper.make_graph(
            [ir.serde.serialize_node(node) for node in nodes],
            "segment",
            [_describe_input(value, examples[value]) for value in self._inputs],
            [onnx.ValueInfoProto(name=value.name) for value in outputs],
        )
        for value in used_values:
            if is_constant(value) and value.graph is model.graph and value not in examples:
                graph.initializer.append(numpy_helper.from_array(read_constant(value), value.name))
        opsets = [helper.make_opsetid(domain, version) for domain, version in model.opset_imports.items()]
        proto = helper.make_model(graph, ir_version=model.ir_version, opset_imports=opsets)
        self._session = onnxruntime.InferenceSession(
            proto.SerializeToString(), create_session_options(1), providers=["CPUExecutionProvider"]
        )

    def run(self, arrays: Mapping[ir.Value, Array]) -> ArrayMap:
        results = self._session.run(None, {value.name: arrays[value] for value in self._inputs})
        # Copied, since a result keeps the session's whole memory arena alive.
        return {value: result.copy() for value, result in zip(self._outputs, results, strict=True)}


@dataclass(frozen=True)
class _Stage:
    target: ir.Value
    outputs: list[ir.Value]
    """What it computes for its target or for a later stage."""
    kept_values: list[ir.Value]
    """What later stages need, from it and from the earlier ones."""


class StagedExecution:
    """Advances a set of images through `model`, to each of `targets` in turn.

    Between stages, the caller may replace the constants of the nodes that have not run yet.
    """

    def __init__(self, model: ir.Model, targets: Sequence[ir.Value], images: Pixels) -> None:
        """Take as many of `images` as have room for their intermediate values."""
        self._model = model
        self._stages = _plan_stages(model, targets)
        self.images = images[: max(1, _MAX_STATE_BYTES // self._measure_state_bytes(images[:1]))]
        self._states: list[ArrayMap] = [{model.graph.inputs[0]: image[None]} for image in self.images]

    def advance(self) -> Iterator[FloatArray]:
        """Yield the next target for each image. Exhaust the result before the next call."""
        stage = self._stages.pop(0)
        nodes = find_ancestors(self._model, stage.outputs, self._states[0])
        segment = Segment(self._model, nodes, self._states[0], stage.outputs) if nodes else None

        def advance_image(image_index: int) -> FloatArray:
            state = self._states[image_index]
            if segment:
                state = state | segment.run(state)
            self._states[image_index] = {value: state[value] for value in stage.kept_values}
            result = state[stage.target]
            assert not isinstance(result, list)
            return result

        return map_images(advance_image, range(len(self._states)))

    def _measure_state_bytes(self, images: Pixels) -> int:
        values = list(dict.fromkeys(value for stage in self._stages for value in stage.kept_values))
        sizes = {}
        if values:
            arrays = next(iterate_activations(self._model, values, images))
            sizes = dict(zip(values, map(_count_bytes, arrays), strict=True))
        return max(1, *(sum(sizes[value] for value in stage.kept_values) for stage in self._stages))


def _plan_stages(model: ir.Model, targets: Sequence[ir.Value]) -> list[_Stage]:
    # The others are recomputed where they are used: constants are the same for every image, and a
    # dequantized tensor is four times the size of its source.
    storable = set(model.graph.inputs)
    image_dependent = set(model.graph.inputs)
    for node in model.graph:
        if image_dependent.intersection(iterate_inputs(node)):
            image_dependent.update(node.outputs)
            if node.op_type != "DequantizeLinear":
                storable.update(node.outputs)
    first_stages = dict.fromkeys(model.graph.inputs, -1)
    last_stages = {}
    for index, target in enumerate(targets):
        for node in find_ancestors(model, [target], set(first_stages)):
            last_stages.update(dict.fromkeys(iterate_inputs(node), index))
            first_stages.update({value: index for value in node.outputs if value in storable})
        last_stages[target] = index
    stages = []
    for index, target in enumerate(targets):
        kept = [value for value, first in first_stages.items() if first <= index < last_stages.get(value, -1)]
        outputs = [
            value for value in dict.fromkeys([target, *kept]) if first_stages.get(value, index) == index
        ]
        stages.append(_Stage(target, outputs, kept))
    return stages


def _describe_input(value: ir.Value, example: Array) -> onnx.ValueInfoProto:
    name = str(value.name)
    if isinstance(example, list):
        element_type = helper.np_dtype_to_tensor_dtype(example[0].dtype)
        return helper.make_tensor_sequence_value_info(name, element_type, None)
    element_type = helper.np_dtype_to_tensor_dtype(example.dtype)
    return helper.make_tensor_value_info(name, element_type, [None] * example.ndim)


def _count_bytes(array: Array) -> int:
    return sum(tensor.nbytes for tensor in array) if isinstance(array, list) else array.nbytes
