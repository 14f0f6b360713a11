import numpy as np
import pytest
from onnx import helper

from edgeclf_export.float_model import build_float_model
from edgeclf_export.graphs import iterate_activations
from edgeclf_export.quantization import segments
from edgeclf_export.quantization.bias_correction import correct_plan
from edgeclf_export.quantization.calibration import calibrate_plan
from edgeclf_export.quantization.matrix_products import convert_matrix_products
from edgeclf_export.quantization.patches import measure_patches
from edgeclf_export.quantization.placement import select_placement
from edgeclf_export.quantization.storage import build_weight_only_plan
from edgeclf_runtime.builder.graph import Head, InputTransform
from tests.support.models import build_bare_model
from tests.support.quantization import (
    CALIBRATION_IMAGES,
    PREPROCESSING,
    build_residual_model,
    build_transformer_model,
    build_unusual_model,
    compute_logit_error,
)


@pytest.mark.parametrize("build_model", [build_residual_model, build_transformer_model, build_unusual_model])
def test_correction_reduces_the_error_of_static_and_weight_only_plans(build_model):
    model = convert_matrix_products(build_model())
    static_plan = calibrate_plan(model, CALIBRATION_IMAGES)
    for plan, ratio in ((static_plan, 0.95), (build_weight_only_plan(model, 0), 0.6)):
        assert compute_logit_error(correct_plan(plan, CALIBRATION_IMAGES)) < ratio * compute_logit_error(plan)


def test_only_the_images_whose_intermediate_values_fit_are_used(monkeypatch):
    plan = calibrate_plan(build_residual_model(), CALIBRATION_IMAGES)
    expected_error = compute_logit_error(correct_plan(plan, CALIBRATION_IMAGES[:20]))
    # The largest state is the residual path and its branch.
    monkeypatch.setattr(segments, "_MAX_STATE_BYTES", 20 * 2 * 16 * 12 * 12)
    assert compute_logit_error(correct_plan(plan, CALIBRATION_IMAGES)) == expected_error


@pytest.mark.parametrize(
    "attributes",
    [
        {"pads": [0, 1, 2, 0], "strides": [2, 3]},
        {"auto_pad": "SAME_UPPER", "strides": [2, 2]},
        {"auto_pad": "SAME_LOWER", "strides": [5, 1]},
        {"auto_pad": "VALID", "dilations": [2, 3]},
    ],
)
def test_patches_times_weights_are_the_outputs_of_the_layer(attributes):
    weight = np.random.default_rng(0).normal(size=(4, 3, 3, 2)).astype(np.float32)
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["a"], **attributes),
        helper.make_node("GlobalAveragePool", ["a"], ["b"]),
        helper.make_node("Flatten", ["b"], ["y"]),
    ]
    bare_model = build_bare_model(nodes, {"w": weight}, ["N", 3, 12, 12], 4)
    model = build_float_model(bare_model, PREPROCESSING, InputTransform(), Head(4))
    (layer,) = select_placement(model).layers
    source, output = next(iterate_activations(model, [layer.inputs[0], *layer.outputs], CALIBRATION_IMAGES))
    patches = measure_patches(layer, [source], 1)
    matrix = weight.reshape(4, -1)
    expected = np.sort(output.reshape(4, -1))
    np.testing.assert_allclose(np.sort(matrix @ patches.sample[0].T), expected, rtol=1e-4, atol=1e-3)
    np.testing.assert_allclose(matrix @ patches.mean[0], expected.mean(1), rtol=1e-4, atol=1e-3)
