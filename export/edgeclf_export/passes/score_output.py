"""Leaves a graph one output, its tensor of class scores, and only the inputs it needs. Mutates the model."""

import math
from collections.abc import Iterator

import onnx_ir as ir

from edgeclf_export.graphs import get_attributes, infer_shapes
from edgeclf_runtime.builder.editing import find_ancestors, get_input, prune_graph
from edgeclf_runtime.errors import ModelError

_CLASSIFIER_OPS = ("LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier")


def find_class_names(model: ir.Model) -> list[str]:
    """The names, in output order, with which the graph labels its predictions. Text precedes numbers."""
    candidates = [names for node in reversed(model.graph) if (names := _read_class_names(node))]
    names = min(candidates, key=lambda names: not isinstance(names[0], str | bytes), default=[])
    return [name.decode() if isinstance(name, bytes) else str(name) for name in names]


def _read_class_names(node: ir.Node) -> list[object]:
    attributes = get_attributes(node)
    if node.op_type in ("ZipMap", *_CLASSIFIER_OPS):
        keys = ("classlabels_strings", "classlabels_int64s", "classlabels_ints")
        return next((list(attributes[key]) for key in keys if attributes.get(key)), [])
    if node.op_type == "LabelEncoder" and {"keys_int64s", "values_strings"} <= attributes.keys():
        pairs = zip(attributes["keys_int64s"], attributes["values_strings"], strict=True)
        return [name for _, name in sorted(pairs)]
    if node.op_type in ("ArrayFeatureExtractor", "Gather"):
        table = ir.convenience.get_const_tensor(get_input(node))
        selector = get_input(node, 1).producer()
        is_class_table = table is not None and not table.dtype.is_floating_point()
        if table is not None and is_class_table and selector and selector.op_type == "ArgMax":
            return list(table.numpy().ravel().tolist())
    return []


def select_score_output(model: ir.Model, class_count: int) -> None:
    """Prefer a tensor with a score for each class, then the first output or one named as probabilities."""
    graph = model.graph
    first_output = graph.outputs[0]
    candidates = list(dict.fromkeys(_iterate_candidates(model)))
    if not candidates:
        raise ModelError("it has no output of class scores: export it with its logits or probabilities")
    # Pruned before shape inference, whose result onnx_ir cannot read if it has a ZipMap.
    graph.outputs[:] = candidates
    prune_graph(model)
    shapes = infer_shapes(model)
    expected_widths = (1, 2) if class_count == 2 else (class_count,)

    def rank_candidate(value: ir.Value) -> tuple[bool, bool, bool]:
        width = math.prod(shapes.get(value, [0, 0])[1:])  # 0 if it is unknown.
        has_other_width = width not in (0, *expected_widths)
        if value is first_output:
            return has_other_width, False, False
        return has_other_width, width == 0, "prob" not in str(value.name).casefold()

    scores = min(candidates, key=rank_candidate)
    graph.outputs[:] = [scores]
    prune_graph(model)
    graph.inputs[:] = [value for value in graph.inputs if value.uses()]


def _iterate_candidates(model: ir.Model) -> Iterator[ir.Value]:
    """The inputs of ZipMaps, the float outputs, and then the scores from which a label is computed."""
    outputs = model.graph.outputs
    nodes = find_ancestors(model, outputs)
    yield from (get_input(node) for node in nodes if node.op_type == "ZipMap")
    for output in outputs:
        if isinstance(output.type, ir.TensorType) and output.type.dtype.is_floating_point():
            yield output
    for node in reversed(nodes):
        if node.op_type in ("ArgMax", "TopK"):
            yield get_input(node)
        elif node.op_type in _CLASSIFIER_OPS:
            yield node.outputs[-1]
