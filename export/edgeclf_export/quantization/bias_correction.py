"""Bias correction, and rounding in which each weight compensates for the error of those before it.

The rounding is that of GPTQ (Frantar et al., 2022), in the form that needs one Cholesky factorization.
Layers are corrected in order, each on the inputs that the corrected layers before it produce.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor

from edgeclf_export.graphs import iterate_activations
from edgeclf_export.quantization.patches import PatchStatistics, measure_patches
from edgeclf_export.quantization.plan import QuantizationPlan, QuantizedWeights
from edgeclf_export.quantization.qdq import quantize_activations, write_weights
from edgeclf_export.quantization.segments import StagedExecution
from edgeclf_runtime.builder.editing import FloatArray, get_input, read_constant
from edgeclf_runtime.images.decoding import Pixels
from edgeclf_runtime.memory import release_free_memory

_MAX_CHUNK_SIZE = 1280  # A larger fan-in is rounded in independent chunks: each needs a square matrix.
_BLOCK_SIZE = 64
# Damping is a fraction of the covariance's mean diagonal.
_MIN_DAMPING = 0.01
_DAMPING_PER_FAN_IN_PER_PATCH = 0.2


def correct_plan(plan: QuantizationPlan, images: Pixels) -> QuantizationPlan:
    weights = {**plan.weights, **plan.stored_weights}
    model, copies = quantize_activations(plan)
    layers = [layer for layer in copies if layer in weights]
    if not layers:
        return plan
    execution = StagedExecution(model, [get_input(copies[layer]) for layer in layers], images)
    expected_means = _measure_output_means(plan.model, layers, execution.images)
    for layer, expected_mean in zip(layers, expected_means, strict=True):
        patches = measure_patches(layer, execution.advance(), len(execution.images))
        rounded = weights[layer]
        if rounded.levels.dtype == np.int8:
            rounded = _round_with_compensation(read_constant(layer.inputs[1]), rounded, patches)
        grouped = rounded.dequantize().reshape(len(patches.mean), -1, patches.mean.shape[1])
        unbiased_mean = (grouped * patches.mean[:, None]).sum(2, dtype=np.float64).ravel()
        weights[layer] = replace(rounded, bias=(expected_mean - unbiased_mean).astype(np.float32))
        write_weights(plan, layer, copies[layer], weights[layer])
        del patches  # Before the next layer's are allocated.
        release_free_memory()
    return replace(
        plan,
        weights={layer: weights[layer] for layer in plan.weights},
        stored_weights={layer: weights[layer] for layer in plan.stored_weights},
    )


def _measure_output_means(model: ir.Model, layers: Sequence[ir.Node], images: Pixels) -> list[np.ndarray]:
    """Return the mean of each layer's output channels."""
    means = [np.zeros(len(read_constant(layer.inputs[1]))) for layer in layers]
    for arrays in iterate_activations(model, [layer.outputs[0] for layer in layers], images):
        for mean, array in zip(means, arrays, strict=True):
            mean += array.mean((0, *range(2, array.ndim))) / len(images)
    return means


def _round_with_compensation(
    weight: FloatArray, nearest: QuantizedWeights, patches: PatchStatistics
) -> QuantizedWeights:
    group_count, fan_in = patches.mean.shape
    unrounded = torch.from_numpy(weight / nearest.scale).reshape(group_count, -1, fan_in)
    sample = torch.from_numpy(patches.sample)
    sample -= sample.mean(1, keepdim=True)  # Bias correction handles the mean.
    chunk_count = math.ceil(fan_in / _MAX_CHUNK_SIZE)
    chunks = zip(unrounded.chunk(chunk_count, 2), sample.chunk(chunk_count, 2), strict=True)
    levels = torch.cat([_round_chunk(*chunk, nearest.limit) for chunk in chunks], 2)
    return replace(nearest, levels=levels.reshape(weight.shape).numpy())


def _round_chunk(unrounded: Tensor, sample: Tensor, limit: int) -> Tensor:
    """`unrounded` is [groups, outputs, fan-in], in levels."""
    order, feedback = _compute_error_feedback(sample)
    original = unrounded.transpose(1, 2)[:, order].contiguous()
    errors = torch.empty_like(original)
    levels = torch.empty_like(original)
    for start in range(0, len(order), _BLOCK_SIZE):
        end = min(start + _BLOCK_SIZE, len(order))
        targets = torch.baddbmm(original[:, start:end], feedback[:, start:end, :start], errors[:, :start])
        for row in range(start, end):
            level = targets[:, row - start].round().clamp_(-limit, limit)
            levels[:, row] = level
            error = original[:, row] - level
            errors[:, row] = error
            targets.addcmul_(feedback[:, start:end, row, None], error[:, None])
    return levels.to(torch.int8)[:, order.argsort()].transpose(1, 2)


def _compute_error_feedback(sample: Tensor) -> tuple[Tensor, Tensor]:
    """Return the order in which to round the weights, and how each one's error moves the later ones."""
    _, patch_count, fan_in = sample.shape
    covariance = (sample.transpose(1, 2) @ sample).double()
    # With few patches for its size, the covariance is partly noise, so it is damped more.
    damping = max(_MIN_DAMPING, _DAMPING_PER_FAN_IN_PER_PATCH * fan_in / patch_count)
    diagonal = covariance.diagonal(dim1=1, dim2=2)
    diagonal += damping * diagonal.mean(1, keepdim=True) + 1e-12
    # The inputs of least variance come last, and absorb the error.
    ascending = diagonal.mean(0).argsort(stable=True)
    factor = torch.linalg.cholesky(covariance[:, ascending][:, :, ascending])
    unit_factor = factor / factor.diagonal(dim1=1, dim2=2)[:, None]
    return ascending.flip(0), unit_factor.flip(1, 2).transpose(1, 2).float()
