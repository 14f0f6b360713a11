"""Measures activation ranges on calibration images, and builds the round-to-nearest plan for them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from edgeclf_export.graphs import get_value, iterate_activations
from edgeclf_export.quantization.placement import get_pixel_parameters, get_rectified_output, select_placement
from edgeclf_export.quantization.plan import (
    ACTIVATION_LIMIT,
    QuantizationParameters,
    QuantizationPlan,
    QuantizedWeights,
)
from edgeclf_export.quantization.ties import adjust_addition_scales
from edgeclf_runtime.builder.editing import FloatArray, get_input, read_constant
from edgeclf_runtime.builder.input_nodes import NORMALIZED_INPUT
from edgeclf_runtime.errors import EdgeclfError
from edgeclf_runtime.images.decoding import Pixels

_MAX_SAMPLE_SIZE = 100_000  # Values for each activation.
_HISTOGRAM_BIN_COUNT = 2048
_RANGE_FRACTIONS = np.geomspace(0.1, 1, 24)
_CLIPPING_ERROR_WEIGHT = 4  # Against rounding error: clipping hits the most informative values.


@dataclass(frozen=True)
class ActivationStatistics:
    minimum: float
    maximum: float
    sample: FloatArray


def select_full_range(statistics: ActivationStatistics) -> QuantizationParameters:
    return QuantizationParameters.from_range(statistics.minimum, statistics.maximum)


def select_min_error_range(statistics: ActivationStatistics) -> QuantizationParameters:
    """Minimize the weighted sum of the squared clipping and rounding errors."""
    histogram_range = (min(statistics.minimum, 0), max(statistics.maximum, 1e-12))
    counts, edges = np.histogram(statistics.sample, _HISTOGRAM_BIN_COUNT, histogram_range)
    centers = (edges[1:] + edges[:-1]) / 2
    minimums = min(statistics.minimum, 0) * _RANGE_FRACTIONS
    maximums = max(statistics.maximum, 0) * _RANGE_FRACTIONS
    # Not a matrix product, whose rounding depends on BLAS's thread count.
    error_below = (np.maximum(minimums[:, None] - centers, 0) ** 2 * counts).sum(1)
    error_above = (np.maximum(centers - maximums[:, None], 0) ** 2 * counts).sum(1)
    scales = (maximums - minimums[:, None]) / ACTIVATION_LIMIT
    rounding_error = scales**2 / 12 * np.count_nonzero(statistics.sample)
    total_error = _CLIPPING_ERROR_WEIGHT * (error_below[:, None] + error_above) + rounding_error
    minimum_index, maximum_index = np.unravel_index(total_error.argmin(), total_error.shape)
    return QuantizationParameters.from_range(float(minimums[minimum_index]), float(maximums[maximum_index]))


def calibrate_plan(
    model: ir.Model,
    images: Pixels,
    select_range: Callable[[ActivationStatistics], QuantizationParameters] = select_full_range,
) -> QuantizationPlan:
    placement = select_placement(model)
    sources = list(dict.fromkeys(placement.range_sources.values()))
    statistics = _measure_activations(model, sources, images)
    ranges = dict(zip(sources, map(select_range, statistics), strict=True))
    fixed_values = set()
    if pixel_parameters := get_pixel_parameters(model):
        normalized_input = get_value(model, NORMALIZED_INPUT)
        ranges[normalized_input] = pixel_parameters
        fixed_values.add(normalized_input)
    scales = {value: parameters.scale for value, parameters in ranges.items()}
    scales = adjust_addition_scales(model.graph, scales, placement.range_sources, fixed_values)
    activations = {
        value: replace(ranges[source], scale=scales[source])
        for value, source in placement.range_sources.items()
    }
    weights = {
        layer: QuantizedWeights.round_to_nearest(
            read_constant(layer.inputs[1]),
            read_constant(layer.inputs[2]),
            activations[get_input(layer)],
            activations.get(get_rectified_output(layer)),
        )
        for layer in placement.layers
    }
    return QuantizationPlan(model, activations, weights)


def _measure_activations(
    model: ir.Model, values: list[ir.Value], images: Pixels
) -> list[ActivationStatistics]:
    """Keep only the extremes and a bounded sample of each value, so that memory stays bounded."""
    extremes = np.zeros((len(images), len(values), 2))
    samples: list[list[FloatArray]] = [[] for _ in values]
    generator = np.random.default_rng(0)
    sample_size = _MAX_SAMPLE_SIZE // len(images)
    for image_index, arrays in enumerate(iterate_activations(model, values, images)):
        offsets = generator.integers(1 << 40, size=sample_size)
        for index, array in enumerate(arrays):
            extremes[image_index, index] = array.min(), array.max()
            # Copied, since a view would keep the session's whole memory arena alive.
            sample = array.ravel()[offsets % array.size] if array.size > sample_size else array.flatten()
            samples[index].append(sample)
    if not np.isfinite(extremes).all():
        raise EdgeclfError("the model's activations are not finite, so it cannot be quantized")
    return [
        ActivationStatistics(extremes[:, index].min(), extremes[:, index].max(), np.concatenate(sample_parts))
        for index, sample_parts in enumerate(samples)
    ]
