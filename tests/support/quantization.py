"""Small networks, and images to quantize them on."""

from collections import Counter

import numpy as np
import onnx_ir as ir
import onnxruntime
from onnx import TensorProto, helper

from edgeclf_export.float_model import build_float_model
from edgeclf_export.quantization.qdq import build_qdq_model
from edgeclf_runtime.builder.graph import Head, InputTransform
from edgeclf_runtime.builder.sessions import compute_output, open_session
from edgeclf_runtime.images.preprocessing import Preprocessing
from edgeclf_runtime.model.file import LOGITS_OUTPUT
from tests.support.models import build_bare_model

_COARSE_IMAGES = np.random.default_rng(0).integers(0, 256, (400, 3, 3, 3), np.uint8)
CALIBRATION_IMAGES, HELD_OUT_IMAGES = np.split(_COARSE_IMAGES.repeat(4, 1).repeat(4, 2), 2)
PREPROCESSING = Preprocessing(12, 12, 3)


def build_residual_model(outlier_scale=1.0, activation="Relu", transform=None):
    """One channel of the residual path is `outlier_scale` times larger, which changes no logit."""
    generator = np.random.default_rng(1)
    shapes = {
        "stem": (16, 3, 3, 3),
        "depthwise": (16, 1, 3, 3),
        "project": (16, 16, 1, 1),
        "expand": (32, 16, 1, 1),
        "head": (4, 32),
    }
    weights = {
        name: generator.normal(0, 1.6 / np.prod(shape[1:]) ** 0.5, shape).astype(np.float32)
        for name, shape in shapes.items()
    }
    weights["head"] = 8 * (weights["head"] - weights["head"].mean(1, keepdims=True))
    weights["stem"][0] *= outlier_scale
    weights["project"][0] *= outlier_scale
    weights["depthwise"][0] /= outlier_scale
    weights["expand"][:, 0] /= outlier_scale
    nodes = [
        helper.make_node("Conv", ["x", "stem"], ["a"], pads=[1] * 4),
        helper.make_node("Conv", ["a", "depthwise"], ["b"], pads=[1] * 4, group=16),
        helper.make_node(activation, ["b"], ["c"]),
        helper.make_node("Conv", ["c", "project"], ["d"]),
        helper.make_node("Add", ["a", "d"], ["e"]),
        helper.make_node("Conv", ["e", "expand"], ["f"]),
        helper.make_node("Relu", ["f"], ["g"]),
        helper.make_node("ReduceMean", ["g", "axes"], ["h"], keepdims=0),
        helper.make_node("Gemm", ["h", "head"], ["y"], transB=1),
    ]
    bare_model = build_bare_model(nodes, weights | {"axes": np.array([-1, -2])}, ["N", 3, 12, 12], 4)
    return build_float_model(bare_model, PREPROCESSING, transform or InputTransform((128,), (64,)), Head(4))


def compute_logits(model):
    return compute_output(open_session(model), LOGITS_OUTPUT, HELD_OUT_IMAGES)


def compute_logit_error(plan):
    """The root mean square difference between the int8 and float logits."""
    return np.sqrt(np.mean((compute_logits(build_qdq_model(plan)) - compute_logits(plan.model)) ** 2))


def count_optimized_operators(content):
    """What stock ONNX Runtime, with no session option, makes of a file."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.optimized_model_filepath = "optimized.onnx"
    onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    return Counter(node.op_type for node in ir.load("optimized.onnx").graph)


def _generate_weights(shapes):
    generator = np.random.default_rng(2)
    return {
        name: generator.normal(0, 1.5 / fan_in**0.5, shape).astype(np.float32)
        for name, (shape, fan_in) in shapes.items()
    }


def _attach_input_and_head(nodes, weights):
    bare_model = build_bare_model(nodes, weights, ["N", 3, 12, 12], 4)
    return build_float_model(bare_model, PREPROCESSING, InputTransform((128,), (64,)), Head(4))


def build_unusual_model():
    """Operators with no torch version, a subgraph, a sequence, and a one-dimensional convolution."""
    weights = _generate_weights(
        {
            "stem": ((16, 3, 3, 3), 27),
            "middle": ((32, 8, 3, 3), 72),
            "line": ((48, 32, 3), 96),
            "head": ((4, 48), 4),
        }
    )
    weights |= {"pads": [0, 0, 0, 0, 0, 0, 1, 1], "line_shape": [0, 32, -1], "axis": [2], "zero": np.int64(0)}
    weights["limit"] = np.float32(1e9)

    def build_branch(op_type):
        output = helper.make_tensor_value_info(op_type, TensorProto.FLOAT, None)
        return helper.make_graph([helper.make_node(op_type, ["f"], [op_type])], op_type, [], [output])

    branches = {"then_branch": build_branch("Softsign"), "else_branch": build_branch("Neg")}
    nodes = [
        helper.make_node("Pad", ["x", "pads"], ["a"]),
        helper.make_node("Conv", ["a", "stem"], ["b"], strides=[2, 2]),
        helper.make_node("Mish", ["b"], ["c"]),
        helper.make_node("LRN", ["c"], ["d"], size=3),
        helper.make_node("SequenceConstruct", ["d", "c"], ["sequence"]),
        helper.make_node("Conv", ["d", "middle"], ["f"], auto_pad="SAME_UPPER", group=2),
        helper.make_node("SequenceAt", ["sequence", "zero"], ["e"]),
        helper.make_node("ReduceMax", ["e"], ["peak"], keepdims=0),
        helper.make_node("Less", ["peak", "limit"], ["is_small"]),
        helper.make_node("If", ["is_small"], ["g"], **branches),
        helper.make_node("Reshape", ["g", "line_shape"], ["h"]),
        helper.make_node("Conv", ["h", "line"], ["i"], dilations=[2]),
        helper.make_node("GlobalAveragePool", ["i"], ["j"]),
        helper.make_node("Squeeze", ["j", "axis"], ["k"]),
        helper.make_node("Gemm", ["k", "head"], ["y"], transB=1),
    ]
    return _attach_input_and_head(nodes, weights)


def build_transformer_model():
    """One attention block on 9 tokens. One channel of its normalization is an outlier."""
    shapes = dict.fromkeys(("query", "value", "up", "down"), ((64, 64), 64))
    weights = _generate_weights(shapes | {"embed": ((64, 3, 4, 4), 48), "head": ((4, 64), 16)})
    weights |= {
        "token_shape": [0, 64, -1],
        "token_axis": [1],
        "bias": np.linspace(-1, 1, 64, dtype=np.float32),
    }
    weights["gain"] = np.float32([30] + [1] * 63)
    weights["query"] /= 8
    for name in ("query", "value"):
        weights[name][0] /= 30
    nodes = [
        helper.make_node("Conv", ["x", "embed"], ["a"], strides=[4, 4]),
        helper.make_node("Reshape", ["a", "token_shape"], ["b"]),
        helper.make_node("Transpose", ["b"], ["tokens"], perm=[0, 2, 1]),
        helper.make_node("LayerNormalization", ["tokens", "gain"], ["normalized"]),
        helper.make_node("MatMul", ["normalized", "query"], ["q"]),
        helper.make_node("MatMul", ["normalized", "value"], ["v"]),
        helper.make_node("MatMul", ["q", "b"], ["scores"]),
        helper.make_node("Softmax", ["scores"], ["attention"]),
        helper.make_node("MatMul", ["attention", "v"], ["c"]),
        helper.make_node("Add", ["tokens", "c"], ["d"]),
        helper.make_node("MatMul", ["d", "up"], ["e"]),
        helper.make_node("Add", ["bias", "e"], ["f"]),
        helper.make_node("Erf", ["f"], ["g"]),
        helper.make_node("MatMul", ["g", "down"], ["h"]),
        helper.make_node("ReduceMean", ["h", "token_axis"], ["i"], keepdims=0),
        helper.make_node("Gemm", ["i", "head"], ["y"], transB=1),
    ]
    return _attach_input_and_head(nodes, weights)
