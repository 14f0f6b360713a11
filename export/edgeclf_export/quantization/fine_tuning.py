"""Fine-tunes an int8 plan towards the unchanged float model."""

from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from edgeclf_export.graphs import open_session_from_file
from edgeclf_export.quantization.plan import QuantizationPlan, QuantizedWeights
from edgeclf_export.quantization.simulation import Simulation, TensorMap
from edgeclf_export.quantization.work import ModelWork, map_images
from edgeclf_runtime.builder.editing import get_input
from edgeclf_runtime.builder.sessions import compute_output
from edgeclf_runtime.images.decoding import Pixels
from edgeclf_runtime.model.file import LOGITS_OUTPUT

PASSES_PER_STEP = 80  # A step's work, in float passes of one image.
_BATCH_SIZE = 16
_STEP_COUNT_RANGE = (50, 300)
_MAX_WEIGHT_COUNT = 6_000_000  # Training holds about ten float copies of each.
_BYTES_PER_ACTIVATION = 12
_MAX_PART_BYTES = 64 << 20
_MAX_ACTIVATION_BYTES = 200 << 20
_LEARNING_RATE_LEVELS = 2e-3
_MAX_INITIAL_OFFSET_LEVELS = 0.45


class ImageSequence(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Pixels: ...


class _TrainableLayer:
    """A layer's weights and bias offset, in units of its fixed weight scale."""

    def __init__(self, initial: QuantizedWeights, float_weight: Tensor) -> None:
        self._initial = initial
        self.scale = torch.tensor(initial.scale)
        rounded = torch.tensor(initial.levels).float()
        # Start from the plan's rounding, offset towards the float weight, so that near-ties can change.
        offset = (float_weight / self.scale - rounded).clamp(
            -_MAX_INITIAL_OFFSET_LEVELS, _MAX_INITIAL_OFFSET_LEVELS
        )
        self.levels = (rounded + offset).requires_grad_()
        self.bias_offset = torch.zeros(len(rounded), requires_grad=True)

    def round_levels(self) -> Tensor:
        """Gradients pass straight through the rounding."""
        rounded = self.levels.detach().round().clamp(-self._initial.limit, self._initial.limit)
        return rounded + (self.levels - self.levels.detach())

    def compute_bias(self) -> Tensor:
        return torch.tensor(self._initial.bias) + self.bias_offset * self.scale.flatten()

    def to_weights(self) -> QuantizedWeights:
        levels = self.round_levels().detach().numpy().astype(self._initial.levels.dtype)
        return replace(self._initial, levels=levels, bias=self.compute_bias().detach().numpy())


def count_steps(plan: QuantizationPlan, pass_count: float) -> int:
    """Return the steps that `pass_count` pays for, or 0 if they are too few or the model is too large."""
    weight_count = sum(weights.levels.size for weights in {**plan.weights, **plan.stored_weights}.values())
    min_count, max_count = _STEP_COUNT_RANGE
    step_count = int(min(max_count, pass_count / PASSES_PER_STEP))
    return step_count if step_count >= min_count and weight_count <= _MAX_WEIGHT_COUNT else 0


@torch.enable_grad()
def fine_tune_plan(
    plan: QuantizationPlan, images: ImageSequence, step_count: int, work: ModelWork
) -> QuantizationPlan:
    """Train the weights' levels and the biases. All scales and zero points stay fixed."""
    simulation = Simulation(plan.model, images[0])
    float_session = open_session_from_file(plan.model)
    layers = {
        node: _TrainableLayer(weights, simulation.constants[get_input(node, 1)])
        for node, weights in {**plan.weights, **plan.stored_weights}.items()
    }
    parameters = [tensor for layer in layers.values() for tensor in (layer.levels, layer.bias_offset)]
    optimizer = torch.optim.Adam(parameters, _LEARNING_RATE_LEVELS, fused=True)
    generator = np.random.default_rng(0)
    # A batch is split into parts by the model's size alone, so that gradients are summed in one order.
    image_bytes = _BYTES_PER_ACTIVATION * work.activation_count
    part_size = (
        int(np.clip(_MAX_PART_BYTES // image_bytes, 1, _BATCH_SIZE)) if simulation.takes_batches else 1
    )
    worker_count = max(1, _MAX_ACTIVATION_BYTES // (part_size * image_bytes))

    def compute_gradients(overrides: TensorMap, batch: Pixels) -> tuple[Tensor, ...]:
        expected = torch.from_numpy(compute_output(float_session, LOGITS_OUTPUT, batch))
        actual = simulation.compute_logits(torch.from_numpy(batch), plan.activations, overrides)
        loss = (actual - expected).square().mean(1).sum() / _BATCH_SIZE
        if not loss.requires_grad:
            return tuple(map(torch.zeros_like, overrides.values()))
        return torch.autograd.grad(loss, list(overrides.values()), materialize_grads=True)

    for step in range(step_count):
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE_LEVELS * (1 - step / step_count)
        batch = np.stack([images[index] for index in generator.integers(len(images), size=_BATCH_SIZE)])
        parts = np.split(batch, range(part_size, _BATCH_SIZE, part_size))
        overrides = {}
        for node, layer in layers.items():
            overrides[get_input(node, 1)] = layer.round_levels() * layer.scale
            overrides[get_input(node, 2)] = layer.compute_bias()
        totals = [torch.zeros_like(tensor) for tensor in overrides.values()]
        for gradients in map_images(partial(compute_gradients, overrides), parts, worker_count):
            for total, gradient in zip(totals, gradients, strict=True):
                total += gradient
        torch.autograd.backward(list(overrides.values()), [total.nan_to_num_(0, 0, 0) for total in totals])
        optimizer.step()
        optimizer.zero_grad()
    return replace(
        plan,
        weights={node: layers[node].to_weights() for node in plan.weights},
        stored_weights={node: layers[node].to_weights() for node in plan.stored_weights},
    )
