"""Lets a graph that was exported for one batch size take any. Mutates the model."""

import numpy as np
import onnx_ir as ir

from edgeclf_export.graphs import infer_shapes
from edgeclf_runtime.builder.editing import GraphEditor, is_constant, prune_graph, read_constant


def make_batch_dynamic(model: ir.Model) -> None:
    graph = model.graph
    shapes = infer_shapes(model)
    batch_size = shapes[graph.inputs[0]][0]
    for node in graph:
        shape = shapes.get(node.outputs[0])
        if not batch_size or not shape or not all(shape):
            continue
        # Attention merges the batch with the heads or tokens, into a multiple of the batch size.
        if node.op_type == "Reshape" and is_constant(node.inputs[1]) and shape[0] % batch_size == 0:
            node.replace_input_with(1, GraphEditor(graph).add_constant([-1, *shape[1:]], np.int64))
        elif node.op_type == "Concat" and shape[0] == batch_size:
            _expand_constant_inputs(graph, node, len(shape))
    for value in (*graph.inputs, *graph.outputs):
        if value.shape:
            value.shape = ir.Shape(["N", *value.shape[1:]])
    prune_graph(model)


def _expand_constant_inputs(graph: ir.Graph, concat: ir.Node, rank: int) -> None:
    """Repeat each constant input, such as a transformer's class token, once for each image."""
    computed = next((value for value in concat.inputs if value and not is_constant(value)), None)
    if computed is None or concat.attributes.get_int("axis", 0) % rank == 0:
        return
    editor = GraphEditor(graph, before=concat)
    for index, value in enumerate(concat.inputs):
        if is_constant(value):
            batch_size = editor.add_node("Shape", computed, end=1)
            shape = editor.add_node(
                "Concat", batch_size, editor.add_constant([1] * (rank - 1), np.int64), axis=0
            )
            first_row = read_constant(value)[:1]
            constant = editor.add_constant(first_row, first_row.dtype)
            concat.replace_input_with(index, editor.add_node("Expand", constant, shape))
