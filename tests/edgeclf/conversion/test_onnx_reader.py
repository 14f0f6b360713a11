import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import edgeclf

LABELS = ("red", "green", "blue")
WEIGHTS = 30 * (np.eye(3) - 1 / 3)
FLAT_WEIGHTS = np.tile(WEIGHTS, 64) / 64  # For 8x8 images, channels last.
MAP_OUTPUT = helper.make_value_info(
    "map",
    helper.make_sequence_type_proto(
        helper.make_map_type_proto(TensorProto.STRING, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    ),
)
POOLING = [helper.make_node("GlobalAveragePool", ["image"], ["p"]), helper.make_node("Flatten", ["p"], ["f"])]
DENSE = helper.make_node("Gemm", ["f", "w"], ["logits"], transB=1)


def make_ml_node(op_type, inputs, outputs, **attributes):
    return helper.make_node(op_type, inputs, outputs, domain="ai.onnx.ml", **attributes)


def declare(name, element_type, *shape):
    return helper.make_tensor_value_info(name, element_type, [None, *shape])


def save_model(nodes, inputs, outputs, constants=(), opset=13, metadata=()):
    tensors = [numpy_helper.from_array(array, name) for name, array in dict(constants).items()]
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("ai.onnx.ml", 2)]
    graph = helper.make_graph(nodes, "test", inputs, outputs, tensors)
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
    helper.set_model_props(model, dict(metadata))
    onnx.save(model, "model.onnx")


def save_typed_model(input_type, weight_type, pixel_range=1):
    input_type, computed_type = (
        helper.np_dtype_to_tensor_dtype(np.dtype(t)) for t in (input_type, weight_type)
    )
    nodes = [helper.make_node("Cast", ["x"], ["image"], to=computed_type), *POOLING, DENSE]
    weights = {"w": (WEIGHTS / pixel_range).astype(weight_type)}
    save_model(nodes, [declare("x", input_type, 3, 8, 8)], [declare("logits", computed_type, 3)], weights)


def make_linear_classifier(features):
    return make_ml_node(
        "LinearClassifier",
        [features],
        ["label", "scores"],
        coefficients=FLAT_WEIGHTS.ravel().tolist(),
        intercepts=[0.0] * 3,
        post_transform="SOFTMAX",
        classlabels_strings=LABELS,
    )


def assert_exports_correct_probabilities(result):
    assert result.labels == LABELS
    assert result.test_accuracy > 0.98
    export = edgeclf.export(result, quantize=True)
    assert export.verdict == "pass"
    classifier = edgeclf.Classifier.load(export.files[0], "onnxruntime")
    image = np.full((8, 8, 3), (120, 110, 100), np.uint8)
    exponentials = np.exp(WEIGHTS @ image[0, 0] / 255)
    expected = dict(zip(LABELS, exponentials / exponentials.sum(), strict=True))
    assert classifier.predict(image).probabilities == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("input_type", "weight_type", "pixel_range"),
    [
        (np.float16, np.float16, 1),
        (np.float32, np.float16, 1),
        (np.float16, np.float32, 1),
        (ml_dtypes.bfloat16, ml_dtypes.bfloat16, 1),
        (np.uint8, np.float32, 255),
    ],
)
def test_any_precision_is_converted_to_float32(blobs, input_type, weight_type, pixel_range):
    save_typed_model(input_type, weight_type, pixel_range)
    assert_exports_correct_probabilities(edgeclf.import_model("model.onnx", data=blobs, labels=LABELS))


@pytest.mark.parametrize("outputs", [["label", "map"], ["map"], ["label"]])
def test_a_scikit_learn_pipeline_names_its_classes(blobs, outputs):
    nodes = [
        make_ml_node("Scaler", ["x"], ["scaled"], offset=[0.0] * 192, scale=[0.5] * 192),
        make_linear_classifier("scaled"),
        make_ml_node("Normalizer", ["scores"], ["normalized"], norm="L1"),
        make_ml_node("ZipMap", ["normalized"], ["map"], classlabels_strings=LABELS),
    ]
    declared = {"label": declare("label", TensorProto.STRING), "map": MAP_OUTPUT}
    save_model(nodes, [declare("x", TensorProto.FLOAT, 192)], [declared[name] for name in outputs], opset=1)
    result = edgeclf.import_model("model.onnx", data=blobs, layout="channels-last", scale=2 / 255)
    assert_exports_correct_probabilities(result)


def test_ml_net_pass_through_columns_are_dropped(blobs):
    nodes = [
        helper.make_node("Identity", ["Label"], ["Label.output"]),
        helper.make_node("Identity", ["x"], ["x.output"]),
        make_linear_classifier("x"),
    ]
    inputs = [declare("Label", TensorProto.STRING, 1), declare("x", TensorProto.FLOAT, 192)]
    outputs = [
        declare("Label.output", TensorProto.STRING, 1),
        declare("x.output", TensorProto.FLOAT, 192),
        declare("label", TensorProto.STRING),
        declare("scores", TensorProto.FLOAT, 3),
    ]
    save_model(nodes, inputs, outputs)
    result = edgeclf.import_model("model.onnx", data=blobs, layout="channels-last")
    assert_exports_correct_probabilities(result)


def test_custom_vision_metadata_gives_the_channel_order_and_the_scale(blobs):
    nodes = [
        helper.make_node("ImageScaler", ["x"], ["image"], scale=1 / 255, bias=[0.0] * 3),
        *POOLING,
        helper.make_node("Gemm", ["f", "w", "b"], ["logits"], transB=1),
        helper.make_node("Softmax", ["logits"], ["scores"]),
        helper.make_node("ArgMax", ["scores"], ["index"], axis=1),
        make_ml_node("ArrayFeatureExtractor", ["classes", "index"], ["label"]),
        make_ml_node("ZipMap", ["scores"], ["map"], classlabels_strings=LABELS),
    ]
    constants = {
        "w": np.float32(WEIGHTS[:, ::-1]),
        "b": np.zeros(3, "f"),
        "classes": np.array(LABELS, object),
    }
    metadata = {"Image.BitmapPixelFormat": "Bgr8", "Image.NominalPixelRange": "NominalRange_0_255"}
    outputs = [declare("label", TensorProto.STRING, 1), MAP_OUTPUT]
    save_model(nodes, [declare("x", TensorProto.FLOAT, 3, 8, 8)], outputs, constants, 7, metadata)
    assert_exports_correct_probabilities(edgeclf.import_model("model.onnx", data=blobs))
    with pytest.raises(edgeclf.GateError, match="--bgr"):
        edgeclf.import_model("model.onnx", data=blobs, bgr=False)


@pytest.mark.parametrize(
    ("node", "opset", "message"),
    [
        (make_ml_node("TreeEnsembleClassifier", ["x"], ["label", "y"]), 13, "TreeEnsembleClassifier has no"),
        (helper.make_node("Relu", ["x"], ["y"]), 1, "it has opset 1"),
        (helper.make_node("Add", ["x", "z"], ["y"]), 13, "depend on 2 inputs"),
    ],
)
def test_an_unsupported_graph_is_refused_with_the_reason(blobs, tmp_path, node, opset, message):
    inputs = [declare(name, TensorProto.FLOAT, 64) for name in "xz"]
    save_model([node], inputs, [declare("y", TensorProto.FLOAT, 3)], opset=opset)
    with pytest.raises(edgeclf.ModelError, match=message):
        edgeclf.import_model("model.onnx", data=blobs, labels=LABELS)
    assert not (tmp_path / "runs").exists()
