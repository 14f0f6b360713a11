import numpy as np
import pytest
from onnx import helper

from edgeclf_export.float_model import build_float_model
from edgeclf_export.quantization.matrix_products import convert_matrix_products
from edgeclf_export.quantization.qdq import build_qdq_model
from edgeclf_export.quantization.search import SearchSettings, quantize_model
from edgeclf_export.quantization.storage import INT16_FRACTION, build_weight_only_plan
from edgeclf_runtime.builder.editing import serialize_model
from edgeclf_runtime.builder.graph import Head, InputTransform
from tests.support.models import build_bare_model
from tests.support.quantization import (
    CALIBRATION_IMAGES,
    HELD_OUT_IMAGES,
    PREPROCESSING,
    build_residual_model,
    build_transformer_model,
    compute_logits,
    count_optimized_operators,
)


@pytest.mark.parametrize("build_model", [build_residual_model, build_transformer_model])
def test_stock_onnx_runtime_folds_a_weight_only_file_into_the_float_graph(build_model):
    model = convert_matrix_products(build_model())
    content = serialize_model(build_qdq_model(build_weight_only_plan(model, INT16_FRACTION)))
    assert count_optimized_operators(content) == count_optimized_operators(serialize_model(model))


def test_the_weights_of_an_operator_that_is_not_a_layer_are_stored_in_int8():
    weight = np.random.default_rng(0).normal(size=(3, 144, 4, 20)).astype(np.float32)
    weight[:, :, 0] *= 100
    nodes = [
        helper.make_node("Reshape", ["x", "shape"], ["a"]),
        helper.make_node("Einsum", ["a", "w"], ["y"], equation="ncp,cpkr->nk"),
    ]
    bare_model = build_bare_model(nodes, {"w": weight, "shape": [0, 3, 144]}, ["N", 3, 12, 12], 4)
    model = build_float_model(bare_model, PREPROCESSING, InputTransform((128,), (64,)), Head(4))
    result = quantize_model(model, SearchSettings(CALIBRATION_IMAGES, HELD_OUT_IMAGES))
    assert result.method == "weight-only"
    assert len(serialize_model(result.model)) < 0.3 * len(serialize_model(model))
    expected = compute_logits(model)
    assert ((compute_logits(result.model) - expected).std(0) < 0.02 * expected.std(0)).all()
