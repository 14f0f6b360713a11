import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest
from onnx import helper

from edgeclf_export.from_onnx import convert_onnx_model
from tests.support.models import build_bare_proto


@pytest.mark.parametrize("batch_size", [1, 2])
def test_a_class_token_and_merged_heads_take_any_batch_size(batch_size):
    nodes = [
        helper.make_node("Concat", ["token", "x"], ["tokens"], axis=1),
        helper.make_node("Reshape", ["tokens", "merged_shape"], ["merged"]),
        helper.make_node("Relu", ["merged"], ["activated"]),
        helper.make_node("Reshape", ["activated", "output_shape"], ["y"]),
    ]
    constants = {
        "token": np.full((batch_size, 1, 2), 7, np.float32),
        "merged_shape": [3 * batch_size, 2],
        "output_shape": [batch_size, 6],
    }
    model = convert_onnx_model(build_bare_proto(nodes, constants, [batch_size, 2, 2], 6))
    session = onnxruntime.InferenceSession(ir.serde.serialize_model(model).SerializeToString())
    images = np.arange(12, dtype=np.float32).reshape(3, 2, 2)
    assert session.run(None, {"x": images})[0].tolist() == [[7, 7, *image.ravel()] for image in images]
