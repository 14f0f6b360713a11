"""Replaces linear ai.onnx.ml operators and retired experimental ones by standard ones. Mutates the model."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from edgeclf_export.graphs import get_attributes
from edgeclf_runtime.builder.editing import GraphEditor, get_input, prune_graph
from edgeclf_runtime.errors import ModelError

ML_DOMAIN = "ai.onnx.ml"
type _Attributes = dict[str, Any]


def use_standard_operators(model: ir.Model) -> bool:
    """Return whether any node was replaced. The outputs must not depend on a classifier's label."""
    nodes = [node for node in model.graph if node.domain == ML_DOMAIN or node.op_type in _LOWERING_BY_OP_TYPE]
    for node in nodes:
        if node.op_type not in _LOWERING_BY_OP_TYPE:
            raise _build_unsupported_error(node.op_type)
        editor = GraphEditor(model.graph, before=node)
        previous = node.outputs[-1]
        replacement = _LOWERING_BY_OP_TYPE[node.op_type](editor, node, get_attributes(node))
        replacement = editor.add_node("Identity", replacement)
        replacement.type = previous.type
        replacement.shape = previous.shape
        previous.replace_all_uses_with(replacement, replace_graph_outputs=True)
    prune_graph(model)
    model.opset_imports.pop(ML_DOMAIN, None)
    return bool(nodes)


def _build_unsupported_error(operator: str) -> ModelError:
    return ModelError(
        f"its {ML_DOMAIN} operator {operator} has no equivalent in dense or convolution layers, which int8 "
        "and OpenVINO need. Import a neural network or a linear model, such as MLPClassifier or "
        "LogisticRegression"
    )


def _add_affine(editor: GraphEditor, value: ir.Value, scale: Any, bias: Any) -> ir.Value:
    scaled = editor.add_node("Mul", value, editor.add_constant(scale))
    return editor.add_node("Add", scaled, editor.add_constant(bias))


def _lower_affine(editor: GraphEditor, node: ir.Node, attributes: _Attributes) -> ir.Value:
    return _add_affine(editor, get_input(node), attributes.get("alpha", 1), attributes.get("beta", 0))


def _lower_image_scaler(editor: GraphEditor, node: ir.Node, attributes: _Attributes) -> ir.Value:
    bias = np.reshape(attributes.get("bias", 0), (-1, 1, 1))
    return _add_affine(editor, get_input(node), attributes.get("scale", 1), bias)


def _lower_scaler(editor: GraphEditor, node: ir.Node, attributes: _Attributes) -> ir.Value:
    centered = editor.add_node("Sub", get_input(node), editor.add_constant(attributes.get("offset", 0)))
    return editor.add_node("Mul", centered, editor.add_constant(attributes.get("scale", 1)))


def _lower_imputer(editor: GraphEditor, node: ir.Node, attributes: _Attributes) -> ir.Value:
    if not np.isnan(attributes.get("replaced_value_float", 0)):
        raise _build_unsupported_error("Imputer, for values other than NaN,")
    return get_input(node)  # No pixel is NaN.


def _lower_feature_extractor(editor: GraphEditor, node: ir.Node, attributes: _Attributes) -> ir.Value:
    indices = editor.add_node("Reshape", get_input(node, 1), editor.add_constant([-1], np.int64))
    return editor.add_node("Gather", get_input(node), indices, axis=1)


def _lower_feature_vectorizer(editor: GraphEditor, node: ir.Node, attributes: _Attributes) -> ir.Value:
    features = (editor.add_node("Flatten", value) for value in node.inputs if value)
    return editor.add_node("Concat", *features, axis=1)


def _lower_normalizer(editor: GraphEditor, node: ir.Node, attributes: _Attributes) -> ir.Value:
    norm = attributes.get("norm", "MAX")
    if norm not in ("L1", "L2"):
        raise _build_unsupported_error(f"Normalizer, with the norm {norm},")
    source = get_input(node).producer()
    while source and source.op_type == "Identity":
        source = get_input(source).producer()
    if norm == "L1" and source and source.op_type == "Softmax":
        return get_input(node)
    return editor.add_node("LpNormalization", get_input(node), axis=1, p=1 if norm == "L1" else 2)


def _lower_linear_model(editor: GraphEditor, node: ir.Node, attributes: _Attributes) -> ir.Value:
    bias = np.array(attributes.get("intercepts") or [0] * attributes.get("targets", 1), np.float32)
    weight = np.reshape(attributes["coefficients"], (len(bias), -1))
    transform = attributes.get("post_transform", "NONE")
    if transform == "LOGISTIC" and len(bias) == 2 and not (weight.sum(0).any() or bias.sum()):
        # scikit-learn's binary model: the sigmoids of (-z, z) are the softmax of (-z / 2, z / 2).
        weight = weight / 2
        bias /= 2
        transform = "SOFTMAX"
    parameters = map(editor.add_constant, (weight, bias))
    scores = editor.add_node("Gemm", get_input(node), *parameters, transB=1)
    if transform == "NONE":
        return scores
    if transform == "LOGISTIC":
        return editor.add_node("Sigmoid", scores)
    if transform == "SOFTMAX":
        return editor.add_node("Softmax", scores, axis=1)
    raise _build_unsupported_error(f"{node.op_type}, with the post_transform {transform},")


_LOWERING_BY_OP_TYPE: dict[str, Callable[[GraphEditor, ir.Node, _Attributes], ir.Value]] = {
    "Affine": _lower_affine,
    "ArrayFeatureExtractor": _lower_feature_extractor,
    "FeatureVectorizer": _lower_feature_vectorizer,
    "ImageScaler": _lower_image_scaler,
    "Imputer": _lower_imputer,
    "LinearClassifier": _lower_linear_model,
    "LinearRegressor": _lower_linear_model,
    "Normalizer": _lower_normalizer,
    "Scaler": _lower_scaler,
}
