import numpy as np
import onnx_ir as ir
import pytest
from onnx import helper

from edgeclf import Classifier
from edgeclf_export.float_model import build_float_model
from edgeclf_export.quantization.calibration import calibrate_plan
from edgeclf_export.quantization.placement import select_placement
from edgeclf_export.quantization.qdq import build_qdq_model
from edgeclf_export.quantization.search import SearchSettings, quantize_model
from edgeclf_export.quantization.storage import keep_layers_in_float
from edgeclf_runtime.backends.open_vino import OpenVino
from edgeclf_runtime.builder.editing import read_constant, serialize_model
from edgeclf_runtime.builder.graph import Head, InputTransform
from edgeclf_runtime.model.file import LOGITS_OUTPUT
from tests.support.models import build_bare_model, generate_heads
from tests.support.quantization import (
    CALIBRATION_IMAGES,
    HELD_OUT_IMAGES,
    PREPROCESSING,
    build_residual_model,
    compute_logit_error,
    compute_logits,
    count_optimized_operators,
)


def test_the_trained_cnn_has_no_float_convolution_left(exported):
    float_file, int8_file = exported("cnn").files
    operators = count_optimized_operators(int8_file.read_bytes())
    convolution_count = sum(node.op_type == "Conv" for node in ir.load(float_file).graph)
    assert operators["QLinearConv"] == convolution_count > 0
    assert not {"Conv", "FusedConv", "NhwcFusedConv", "FusedGemm"} & set(operators)
    assert int8_file.stat().st_size < 0.4 * float_file.stat().st_size


def test_weights_have_seven_bits_so_no_processor_saturates(exported):
    initializers = ir.load(exported("cnn").files[1]).graph.initializers
    # The heads are applied in float, however they are stored.
    constants = [
        read_constant(value) for name, value in initializers.items() if not name.startswith("heads/")
    ]
    assert max(np.abs(array).max() for array in constants if array.dtype == np.int8) == 63


def test_the_heads_of_both_files_reproduce_their_outputs(exported):
    for path in exported("cnn").files:
        classifier = Classifier.load(path, "onnxruntime")
        prediction = classifier.predict(HELD_OUT_IMAGES[0])
        reproduced = classifier.predict_embedding(prediction.embedding)
        assert reproduced.probabilities == pytest.approx(prediction.probabilities, abs=1e-5)
        assert reproduced.familiarity == pytest.approx(prediction.familiarity, abs=1e-5)


def test_a_linear_model_is_stored_in_int8():
    heads = generate_heads(embedding_size=432)
    bare_model = build_bare_model([helper.make_node("Flatten", ["x"], ["y"])], {}, ["N", 3, 12, 12], 432)
    model = build_float_model(bare_model, PREPROCESSING, InputTransform(), Head(4, head_set=heads))
    quantized = quantize_model(model, SearchSettings(CALIBRATION_IMAGES, HELD_OUT_IMAGES)).model
    assert len(serialize_model(quantized)) < 0.5 * len(serialize_model(model))
    expected = compute_logits(model)
    np.testing.assert_allclose(compute_logits(quantized), expected, atol=0.05 * expected.std())


def test_residuals_and_pooling_stay_in_int8_and_the_input_is_not_requantized():
    model = build_qdq_model(calibrate_plan(build_residual_model(), CALIBRATION_IMAGES))
    operators = count_optimized_operators(serialize_model(model))
    assert operators["QLinearConv"] == 4
    assert operators["QLinearAdd"] == operators["QLinearGlobalAveragePool"] == 1
    assert not {"QuantizeLinear", "Cast"} & set(operators)


def test_a_layer_kept_in_float_stays_in_float():
    model = build_residual_model()
    depthwise_layer = select_placement(model).layers[1]
    plan = keep_layers_in_float(calibrate_plan(model, CALIBRATION_IMAGES), {depthwise_layer.name})
    assert count_optimized_operators(serialize_model(build_qdq_model(plan)))["QLinearConv"] == 3


def test_an_input_with_a_mean_for_each_channel_is_quantized():
    model = build_residual_model(transform=InputTransform((123.7, 116.3, 103.5), (58.4, 57.1, 57.4)))
    assert compute_logit_error(calibrate_plan(model, CALIBRATION_IMAGES)) < 0.1 * compute_logits(model).std()


def test_a_layer_that_reads_the_second_output_of_a_split_is_quantized():
    nodes = [
        helper.make_node("Split", ["x", "sizes"], ["red", "green_and_blue"], axis=1),
        helper.make_node("Conv", ["green_and_blue", "w"], ["a"]),
        helper.make_node("GlobalAveragePool", ["a"], ["b"]),
        helper.make_node("Flatten", ["b"], ["y"]),
    ]
    weights = {"sizes": [1, 2], "w": np.eye(2, dtype=np.float32)[:, :, None, None]}
    bare_model = build_bare_model(nodes, weights, ["N", 3, 12, 12], 2)
    model = build_float_model(bare_model, PREPROCESSING, InputTransform(), Head(2))
    assert 0 < compute_logit_error(calibrate_plan(model, CALIBRATION_IMAGES)) < 0.01


def test_openvino_rounds_a_residual_block_as_onnx_runtime_does():
    model = build_qdq_model(calibrate_plan(build_residual_model(), CALIBRATION_IMAGES))
    backend = OpenVino(serialize_model(model), 1)
    openvino_logits = np.concatenate([backend.run(image[None])[LOGITS_OUTPUT] for image in HELD_OUT_IMAGES])
    is_equal = np.abs(openvino_logits - compute_logits(model)).max(1) < 1e-4
    assert is_equal.mean() >= 0.95
