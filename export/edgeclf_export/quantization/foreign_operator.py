"""An operator that has no torch version: ONNX Runtime computes it, and its gradient is found by probing."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor

from edgeclf_export.quantization.segments import Segment
from edgeclf_runtime.builder.editing import iterate_inputs

type TensorMap = dict[ir.Value, Tensor]

_PROBE_STEP = 1e-2


class ForeignOperator:
    """The first input that needs a gradient gets it, if the operator moves values or is elementwise.

    Any other operator passes the gradient on unchanged if it keeps the shape, and otherwise stops it.
    """

    def __init__(self, model: ir.Model, node: ir.Node, examples: TensorMap) -> None:
        self._inputs = [value for value in dict.fromkeys(iterate_inputs(node)) if value in examples]
        self._outputs = [value for value in node.outputs if value.name]
        arrays = {value: _to_array(examples[value]) for value in self._inputs}
        self._segment = Segment(model, [node], arrays, self._outputs)

    def __call__(self, tensors: Mapping[ir.Value, Tensor]) -> list[Tensor]:
        outputs = self._run(tensors)
        inputs = {value: tensors[value] for value in self._inputs}
        variable = next((value for value in inputs if getattr(inputs[value], "requires_grad", False)), None)
        if variable is None:
            return outputs
        source = inputs[variable]

        def run_on(replacement: Tensor) -> list[Tensor]:
            return self._run(inputs | {variable: replacement})

        positions = torch.arange(1, source.numel() + 1, dtype=source.dtype).reshape(source.shape)
        moved_positions = run_on(positions)
        difference = source - source.detach()  # Zero, with the source's gradient.
        for index, output in enumerate(outputs):
            if not isinstance(output, Tensor) or output.dtype != source.dtype:
                continue
            if (moved := _move_like(difference, source, moved_positions[index], output)) is not None:
                outputs[index] = output + moved
            elif output.shape == source.shape:
                outputs[index] = output + _measure_slope(run_on, source.detach(), index, output) * difference
        return outputs

    def _run(self, tensors: Mapping[ir.Value, Tensor]) -> list[Tensor]:
        arrays = self._segment.run({value: _to_array(tensors[value]) for value in self._inputs})
        return [_to_tensor(arrays[value]) for value in self._outputs]


def _measure_slope(
    run_on: Callable[[Tensor], list[Tensor]], source: Tensor, index: int, output: Tensor
) -> Tensor:
    """Move two random halves of `source` in turn: an elementwise result changes only where it moved."""
    is_moved = torch.rand(source.shape, generator=torch.Generator().manual_seed(0)) < 0.5
    first, second = (run_on(source + _PROBE_STEP * mask)[index] - output for mask in (is_moved, ~is_moved))
    if first[~is_moved].any():
        return torch.ones(())
    return (first + second) / _PROBE_STEP


def _move_like(tensor: Tensor, source: Tensor, positions: Tensor, output: Tensor) -> Tensor | None:
    """Move `tensor`'s values as `source`'s were moved to `output`. Return None if they were changed."""
    if positions.shape != output.shape:
        return None
    indices = positions.nan_to_num().clamp(0, source.numel()).long() - 1
    is_moved = indices >= 0  # The others are padding.
    if not is_moved.any() or not torch.equal(source.flatten()[indices][is_moved], output[is_moved]):
        return None
    return tensor.flatten()[indices] * is_moved


def _to_array(tensor: Any) -> Any:
    """An ONNX sequence stays a list of arrays."""
    return tensor if isinstance(tensor, list) else np.asarray(tensor.detach().numpy(), order="C")


def _to_tensor(array: Any) -> Any:
    return array if isinstance(array, list) else torch.from_numpy(array)
