"""Counts a model's work from its shapes, and runs work so that no result depends on time or core count."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import onnx_ir as ir
import torch

from edgeclf_export.graphs import iterate_activations
from edgeclf_export.passes.canonical_layers import is_layer
from edgeclf_runtime.builder.editing import get_input, is_constant, read_constant
from edgeclf_runtime.images.decoding import Pixels
from edgeclf_runtime.parallel import count_usable_cores, map_ordered

MAX_WORKER_COUNT = 4  # Each holds one image's activations.
# A nominal core, in whose seconds the budget is stated.
_MULTIPLY_ADDS_PER_SECOND = 40e9
_VALUES_PER_SECOND = 3e9
_SECONDS_PER_CALL = 5e-5


@dataclass(frozen=True)
class ModelWork:
    """The work for one image."""

    multiply_adds: Mapping[str, int]
    """By the name of the layer. The key "" holds those of all other matrix products."""
    activation_count: int

    @classmethod
    def measure(cls, model: ir.Model, image: Pixels) -> Self:
        """Run the model, since shape inference stops at a computed shape."""
        values = [value for node in model.graph for value in node.outputs if value.name]
        arrays = next(iterate_activations(model, values, [image]))
        shapes = {
            value: array.shape
            for value, array in zip(values, arrays, strict=True)
            if isinstance(array, np.ndarray)
        }
        multiply_adds = {"": 0}
        for node in model.graph:
            output_size = math.prod(shapes.get(node.outputs[0], ()))
            if is_layer(node):
                multiply_adds[str(node.name)] = output_size * read_constant(node.inputs[1])[0].size
            elif node.op_type in ("MatMul", "Gemm"):
                source = get_input(node)
                shape = read_constant(source).shape if is_constant(source) else shapes[source]
                multiply_adds[""] += output_size * shape[-1]
        return cls(multiply_adds, sum(map(math.prod, shapes.values())))

    @property
    def nominal_seconds(self) -> float:
        product_seconds = sum(self.multiply_adds.values()) / _MULTIPLY_ADDS_PER_SECOND
        return product_seconds + self.activation_count / _VALUES_PER_SECOND + _SECONDS_PER_CALL

    def compute_fraction(self, layers: Iterable[ir.Node]) -> float:
        """Return the fraction of the multiply-adds that `layers` do."""
        count = sum(self.multiply_adds[str(layer.name)] for layer in layers)
        return count / max(1, sum(self.multiply_adds.values()))


def map_images[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], max_worker_count: int = MAX_WORKER_COUNT
) -> Iterator[Result]:
    """Each call of `function` must use one thread. The results are then the same on any number of cores."""
    return map_ordered(function, items, min(max_worker_count, count_usable_cores()))


@contextlib.contextmanager
def use_one_torch_thread() -> Iterator[None]:
    """torch's sums are rounded differently for each thread count."""
    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(previous_thread_count)
