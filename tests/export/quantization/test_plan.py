import numpy as np
import pytest

from edgeclf_export.quantization.calibration import calibrate_plan
from edgeclf_export.quantization.plan import QuantizationParameters, QuantizedWeights
from tests.support.quantization import CALIBRATION_IMAGES, build_residual_model


def test_the_bias_of_a_near_zero_channel_fits_int32():
    weight = np.full((1, 4), 1e-20, np.float32)
    weights = QuantizedWeights.round_to_nearest(weight, np.float32([3]), QuantizationParameters(0.01, 0))
    assert weights.bias / (weights.scale.ravel() * 0.01) < 2**31


@pytest.mark.parametrize("output_scale", [1e-5, 1e-3, 0.0235, 0.2])
def test_no_accumulator_lies_near_a_rounding_tie(output_scale):
    weight = np.random.default_rng(0).normal(size=(32, 9)).astype(np.float32)
    input_scale = 0.02
    weights = QuantizedWeights.round_to_nearest(
        weight,
        np.zeros(32, np.float32),
        QuantizationParameters(input_scale, 0),
        QuantizationParameters(output_scale, 0),
    )
    assert weights.scale == pytest.approx(np.abs(weight).max(1, keepdims=True) / 63, rel=0.005)
    levels = np.arange(100_000) * (input_scale * weights.scale.astype(float) / output_scale)
    assert np.abs(levels[levels < 256] % 1 - 0.5).min() > 1e-4


def test_no_sum_of_an_int8_addition_lies_near_a_rounding_tie():
    plan = calibrate_plan(build_residual_model(), CALIBRATION_IMAGES)
    (addition,) = (node for node in plan.model.graph if node.op_type == "Add")
    first, second, output = (plan.activations[value].scale for value in (*addition.inputs, *addition.outputs))
    levels = np.arange(-255, 256)
    sums = (first * levels[:, None] + second * levels) / output
    assert np.abs(sums % 1 - 0.5).min() > 4e-4
