"""The patches of a layer's input: the vectors that its weights multiply."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from edgeclf_export.graphs import get_attributes
from edgeclf_runtime.builder.editing import FloatArray, read_constant

_MIN_PATCH_COUNT = 2000
_MAX_PATCH_COUNT = 16_000
_PATCHES_PER_WEIGHT = 32
_MAX_SAMPLE_VALUES = 12_000_000
_MIN_PATCHES_PER_IMAGE = 16  # Fewer are not worth a call.


@dataclass(frozen=True)
class PatchStatistics:
    mean: FloatArray
    """[groups, fan-in], over every patch."""
    sample: FloatArray
    """[groups, patches, fan-in]."""


def measure_patches(layer: ir.Node, inputs: Iterable[FloatArray], input_count: int) -> PatchStatistics:
    weight = read_constant(layer.inputs[1])
    group_count = get_attributes(layer).get("group", 1)
    fan_in = weight[0].size
    patch_count = int(np.clip(_PATCHES_PER_WEIGHT * fan_in, _MIN_PATCH_COUNT, _MAX_PATCH_COUNT))
    patch_count = max(1, min(patch_count, _MAX_SAMPLE_VALUES // (group_count * fan_in)))
    patches_per_input = max(_MIN_PATCHES_PER_IMAGE, math.ceil(patch_count / input_count))
    generator = np.random.default_rng(0)
    sample = np.empty((patch_count, group_count * fan_in), np.float32)
    sampled_count = 0
    row_count = 0
    for index, array in enumerate(inputs):
        if index == 0:
            windows = _compute_windows(layer, array.shape[2:], weight.shape[2:])
            total = np.zeros(array.shape[1:], np.float32)
        total += array[0] if len(array) == 1 else array.sum(0)
        row_count += len(array)
        available_count = len(array) * len(windows)
        if count := min(patches_per_input, available_count, patch_count - sampled_count):
            rows, positions = np.divmod(generator.choice(available_count, count, replace=False), len(windows))
            sample[sampled_count : sampled_count + count] = _gather_patches(array, rows, windows[positions])
            sampled_count += count
    mean_input = (total / row_count).reshape(len(total), -1)
    mean = np.stack([(mean_input[:, taps] * (taps >= 0)).mean(1) for taps in windows.T], 1)
    grouped_sample = sample[:sampled_count].reshape(sampled_count, group_count, fan_in).swapaxes(0, 1)
    return PatchStatistics(mean.reshape(group_count, fan_in), grouped_sample)


def get_padding(
    attributes: Mapping[str, Any], input_shape: Sequence[int], kernel_shape: Sequence[int]
) -> tuple[list[int], list[int]]:
    """Return a window operator's padding at the start of each spatial axis, and at the end."""
    rank = len(kernel_shape)
    mode = attributes.get("auto_pad", "")
    if not mode.startswith("SAME"):
        pads = list(attributes.get("pads", [0] * 2 * rank))
        return pads[:rank], pads[rank:]
    strides = np.array(attributes.get("strides", 1))
    extents = np.subtract(kernel_shape, 1) * attributes.get("dilations", 1) + 1
    totals = np.maximum(0, np.subtract(input_shape, 1) // strides * strides + extents - input_shape)
    smaller, larger = (totals // 2).tolist(), (totals - totals // 2).tolist()
    return (larger, smaller) if mode == "SAME_LOWER" else (smaller, larger)


def _gather_patches(array: FloatArray, rows: NDArray[np.int64], windows: NDArray[np.int64]) -> FloatArray:
    values = array.reshape(*array.shape[:2], -1)[rows[:, None], :, windows]
    values[windows < 0] = 0
    return values.swapaxes(1, 2).reshape(len(rows), -1)


def _compute_windows(
    layer: ir.Node, input_shape: tuple[int, ...], kernel_shape: tuple[int, ...]
) -> NDArray[np.int64]:
    """Return [output positions, kernel size] indices into one flattened channel, with -1 for padding."""
    attributes = get_attributes(layer)
    rank = len(kernel_shape)
    strides = attributes.get("strides", [1] * rank)
    dilations = attributes.get("dilations", [1] * rank)
    starts, ends = get_padding(attributes, input_shape, kernel_shape)
    windows = np.zeros((1, 1), np.int64)
    for axis, (size, kernel_size) in enumerate(zip(input_shape, kernel_shape, strict=True)):
        extent = (kernel_size - 1) * dilations[axis] + 1
        origins = np.arange(-starts[axis], size + ends[axis] - extent + 1, strides[axis])
        coordinates = (origins[:, None] + np.arange(0, extent, dilations[axis]))[None, :, None, :]
        outer = windows[:, None, :, None]
        is_inside = (outer >= 0) & (coordinates >= 0) & (coordinates < size)
        windows = np.where(is_inside, outer * size + coordinates, -1).reshape(len(windows) * len(origins), -1)
    return windows
