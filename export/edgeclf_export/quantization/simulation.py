"""Runs any float graph in torch, with a plan's rounding, so that the plan can be fine-tuned."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import onnx_ir as ir
import torch
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException
from torch import Tensor

from edgeclf_export.graphs import get_attributes, get_value
from edgeclf_export.quantization.foreign_operator import ForeignOperator, TensorMap
from edgeclf_export.quantization.operators import OPERATORS
from edgeclf_export.quantization.plan import ACTIVATION_LIMIT, QuantizationParameters
from edgeclf_runtime.builder.editing import find_ancestors, iterate_inputs, read_constant
from edgeclf_runtime.images.decoding import Pixels
from edgeclf_runtime.model.file import LOGITS_OUTPUT

__all__ = ["Simulation", "TensorMap"]

type _Operator = Callable[[Mapping[ir.Value, Tensor]], Sequence[Tensor]]

_CHECK_TOLERANCE = 1e-3
_TORCH_ERRORS = (RuntimeError, TypeError, ValueError, KeyError, IndexError)


class Simulation:
    def __init__(self, model: ir.Model, image: Pixels) -> None:
        """A node runs in torch if that matches ONNX Runtime for `image`, and otherwise on ONNX Runtime."""
        self._input = model.graph.inputs[0]
        self._logits = get_value(model, LOGITS_OUTPUT)
        self.constants = {
            value: torch.tensor(read_constant(value)) for value in model.graph.initializers.values()
        }
        nodes = find_ancestors(model, [self._logits])
        self._last_consumers = {value: node for node in nodes for value in iterate_inputs(node)}
        self._operators: dict[ir.Node, _Operator] = {}
        tensors = {self._input: torch.tensor(image[None]), **self.constants}
        for node in nodes:
            self._operators[node] = _select_operator(model, node, tensors)
            tensors.update(zip(node.outputs, self._operators[node](tensors), strict=False))
        self.takes_batches = self._check_batches(image)

    def compute_logits(
        self,
        images: Tensor,
        parameters: Mapping[ir.Value, QuantizationParameters] | None = None,
        overrides: TensorMap | None = None,
    ) -> Tensor:
        """Round the activations in `parameters`. `overrides` take the place of the graph's constants."""
        activations = {self._input: images}
        tensors = ChainMap(activations, overrides or {}, self.constants)
        for node, operator in self._operators.items():
            for value, output in zip(node.outputs, operator(tensors), strict=False):
                rounding = parameters.get(value) if parameters else None
                activations[value] = _round_activation(output, rounding) if rounding else output
            for source in iterate_inputs(node):
                if source is not None and self._last_consumers[source] is node:
                    activations.pop(source, None)
        return activations[self._logits]

    def _check_batches(self, image: Pixels) -> bool:
        """An imported graph may have a batch size of 1 built into its constants."""
        single = torch.tensor(image[None])
        batch = torch.cat([single, 255 - single])
        try:
            actual = self.compute_logits(batch)
        except (*_TORCH_ERRORS, Fail, InvalidArgument, RuntimeException):
            return False
        return _is_close(actual, torch.cat([self.compute_logits(row[None]) for row in batch]))


def _select_operator(model: ir.Model, node: ir.Node, tensors: TensorMap) -> _Operator:
    foreign = ForeignOperator(model, node, tensors)
    if node.op_type not in OPERATORS or len(node.outputs) > 1:
        return foreign
    operator = partial(_run_in_torch, node, get_attributes(node))
    try:
        is_equal = _is_close(operator(tensors)[0], foreign(tensors)[0])
    except _TORCH_ERRORS:  # The node has an attribute, a rank or an input that the torch version lacks.
        return foreign
    return operator if is_equal else foreign


def _run_in_torch(
    node: ir.Node, attributes: Mapping[str, object], tensors: Mapping[ir.Value, Tensor]
) -> list[Tensor]:
    inputs = [None if value is None else tensors[value] for value in node.inputs]
    return [OPERATORS[node.op_type](attributes, *inputs)]


def _round_activation(tensor: Tensor, parameters: QuantizationParameters) -> Tensor:
    """Gradients pass straight through the rounding."""
    return torch.fake_quantize_per_tensor_affine(
        tensor, parameters.scale, parameters.zero_point, 0, ACTIVATION_LIMIT
    )


def _is_close(actual: Tensor, expected: Tensor) -> bool:
    is_same_type = actual.shape == expected.shape and actual.dtype == expected.dtype
    return is_same_type and torch.allclose(actual, expected, _CHECK_TOLERANCE, _CHECK_TOLERANCE)
