"""Turns a product of any tensor with a constant matrix, as in a transformer, into a Gemm layer.

Returns a new model that computes the same function, and does not mutate the original.
"""

import numpy as np
import onnx_ir as ir

from edgeclf_runtime.builder.editing import GraphEditor, get_input, is_constant, prune_graph, read_constant


def convert_matrix_products(original: ir.Model) -> ir.Model:
    model = original.clone()
    for index, node in enumerate(list(model.graph)):
        if node.op_type == "MatMul" and _is_float_constant(node.inputs[1], rank=2):
            _replace_with_layer(model.graph, node, f"product{index}")
    prune_graph(model)
    return model


def _replace_with_layer(graph: ir.Graph, product: ir.Node, name: str) -> None:
    weight = read_constant(product.inputs[1]).T
    output_count, input_count = weight.shape
    output, bias = _find_bias(product.outputs[0], output_count)
    if output.is_graph_output():
        return
    source = get_input(product)
    editor = GraphEditor(graph, before=product)
    rows = editor.add_node("Reshape", source, editor.add_constant([-1, input_count], np.int64))
    parameters = (
        editor.add_constant(weight, name=f"{name}/weight"),
        editor.add_constant(bias, name=f"{name}/bias"),
    )
    layer = ir.node("Gemm", [rows, *parameters], {"transB": 1}, name=name)
    graph.insert_before(product, layer)
    leading_shape = editor.add_node("Shape", source, end=-1)
    shape = editor.add_node("Concat", leading_shape, editor.add_constant([output_count], np.int64), axis=0)
    output.replace_all_uses_with(editor.add_node("Reshape", layer.outputs[0], shape))


def _find_bias(product: ir.Value, output_count: int) -> tuple[ir.Value, np.ndarray]:
    """Return the output of the Add that applies a bias to `product`, and the bias; or `product` and zeros."""
    consumers = product.consumers()
    if len(consumers) == 1 and consumers[0].op_type == "Add" and consumers[0].graph is product.graph:
        for operand in consumers[0].inputs:
            if _is_float_constant(operand, rank=1) and len(read_constant(operand)) == output_count:
                return consumers[0].outputs[0], read_constant(operand)
    return product, np.zeros(output_count)


def _is_float_constant(value: ir.Value | None, rank: int) -> bool:
    if not is_constant(value):
        return False
    array = read_constant(value)
    return array.dtype == np.float32 and array.ndim == rank
