"""A quantization plan: the scale and zero point of each int8 activation, and each int8 layer's weights.

ONNX Runtime's `quantize_static` cannot take weights that were rounded elsewhere, and cannot try a change
without rewriting the file. So the choices are held here, and `qdq` emits them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from edgeclf_runtime.builder.editing import FloatArray

# x86 without VNNI adds pairs of u8 x s8 products in 16 bits. With 7-bit weights that cannot overflow.
WEIGHT_LIMIT = 63
ACTIVATION_LIMIT = 255
_MIN_STORED_SCALE = 1e-20
_BIAS_LIMIT = 2**28
_MIN_BIAS = 1e-3  # Keeps the scale of an all-zero channel positive.
MAX_DENOMINATOR = 999  # Keeps each result 1/2000 of a level from a tie: several times float32's error.


@dataclass(frozen=True)
class QuantizationParameters:
    """A uint8 activation's encoding: `value = (quantized - zero_point) * scale`."""

    scale: float
    zero_point: int

    @classmethod
    def from_range(cls, minimum: float, maximum: float) -> Self:
        minimum = min(minimum, 0)
        maximum = max(maximum, 0)
        scale = float(np.float32((maximum - minimum) / ACTIVATION_LIMIT)) or 1.0
        return cls(scale, round(-minimum / scale))


@dataclass(frozen=True)
class QuantizedWeights:
    """A layer's weights as integer `levels`, with one `scale` for each output channel."""

    levels: NDArray[np.int8 | np.int16]
    scale: FloatArray
    bias: FloatArray
    limit: int
    """The largest magnitude that a level may have."""

    @classmethod
    def round_to_nearest(
        cls,
        weight: FloatArray,
        bias: FloatArray,
        input_parameters: QuantizationParameters,
        output_parameters: QuantizationParameters | None = None,
    ) -> Self:
        peak = _compute_channel_peaks(weight)
        # A channel of near-zero weights would overflow its int32 bias.
        min_scale = (np.abs(bias).reshape(peak.shape) + _MIN_BIAS) / (input_parameters.scale * _BIAS_LIMIT)
        scale = np.maximum(peak / WEIGHT_LIMIT, min_scale).astype(np.float32)
        if output_parameters is not None:
            scale = _avoid_rounding_ties(scale, input_parameters.scale, output_parameters.scale)
        return cls(np.rint(weight / scale).astype(np.int8), scale, bias, WEIGHT_LIMIT)

    @classmethod
    def round_for_storage(
        cls, weight: FloatArray, bias: FloatArray, dtype: type[np.int8 | np.int16] = np.int8
    ) -> Self:
        """For a layer that computes in float, which can use the whole range of `dtype`."""
        limit = int(np.iinfo(dtype).max)
        scale = np.maximum(_compute_channel_peaks(weight) / limit, _MIN_STORED_SCALE)
        return cls(np.rint(weight / scale).astype(dtype), scale, bias, limit)

    def dequantize(self) -> FloatArray:
        return np.asarray(self.levels * self.scale, np.float32)


@dataclass(frozen=True)
class QuantizationPlan:
    """The keys are values and nodes of the float `model`, which nothing mutates."""

    model: ir.Model
    activations: Mapping[ir.Value, QuantizationParameters]
    weights: Mapping[ir.Node, QuantizedWeights]
    """Of the layers that compute in int8."""
    stored_weights: Mapping[ir.Node, QuantizedWeights] = field(default_factory=dict)
    """Of the layers that compute in float, and whose weights the file stores as integers."""


def _compute_channel_peaks(weight: FloatArray) -> FloatArray:
    peaks: FloatArray = np.abs(weight).max(tuple(range(1, weight.ndim)), keepdims=True)
    return peaks


def _avoid_rounding_ties(weight_scale: FloatArray, input_scale: float, output_scale: float) -> FloatArray:
    """Raise `weight_scale` by under 0.5%, so that the requantization multiplier has an odd denominator.

    A kernel multiplies its integer accumulator by `input_scale * weight_scale / output_scale` in float32, and
    rounds. Backends order those operations differently, so they round a near-tie differently, and one changed
    level spreads through every later layer. An integer over an odd denominator is never near a tie.
    """
    divisor = output_scale / (input_scale * weight_scale.astype(np.float64))
    numerator = np.maximum(1, np.floor(MAX_DENOMINATOR / divisor))
    denominator = 2 * np.floor((numerator * divisor - 1) / 2) + 1
    return np.asarray(output_scale / input_scale * numerator / denominator, np.float32)
