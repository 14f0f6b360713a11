"""Edits, checks and serializes onnx_ir graphs. Only `serialize_model` copies the weights."""

import itertools
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx_ir.passes.common import CheckerPass, RemoveUnusedNodesPass

from edgeclf_runtime.errors import EdgeclfError

type FloatArray = NDArray[np.float32]

OPSET = 18
IR_VERSION = 8  # The oldest that has OPSET, for the widest choice of runtimes.


class GraphEditor:
    """Adds constants to `graph`, and nodes in front of `before`, or at the end if that is None."""

    def __init__(self, graph: ir.Graph, before: ir.Node | None = None) -> None:
        self._graph = graph
        self._before = before

    def add_node(
        self, op_type: str, *inputs: ir.Value, name: str | None = None, **attributes: Any
    ) -> ir.Value:
        """Return the node's one output, which is called `name`."""
        output = ir.Value(name=name)
        node = ir.node(op_type, inputs, attributes, outputs=[output], name="")
        if self._before is None:
            self._graph.append(node)
        else:
            self._graph.insert_before(self._before, node)
        return output

    def add_constant(
        self, values: ArrayLike, dtype: DTypeLike = np.float32, name: str | None = None
    ) -> ir.Value:
        initializers = self._graph.initializers
        if name is None:
            candidates = (f"constant/{index}" for index in itertools.count(len(initializers)))
            name = next(candidate for candidate in candidates if candidate not in initializers)
        constant = ir.Value(name=name)
        set_constant(constant, np.asarray(values, dtype))
        self._graph.register_initializer(constant)
        return constant


def get_input(node: ir.Node, index: int = 0) -> ir.Value:
    """Return an input that the operator requires."""
    value = node.inputs[index]
    assert value is not None
    return value


def find_output(model: ir.Model, name: str) -> ir.Value | None:
    return next((output for output in model.graph.outputs if output.name == name), None)


def is_constant(value: ir.Value | None) -> bool:
    return value is not None and value.is_initializer()


def read_constant(value: ir.Value | None) -> NDArray[Any]:
    assert value is not None
    assert value.const_value is not None
    return value.const_value.numpy()


def set_constant(value: ir.Value, array: NDArray[Any]) -> None:
    """Replace the tensor rather than write into it, since a model's clones share their tensors."""
    value.const_value = ir.Tensor(np.asarray(array, order="C"), name=value.name)


def find_ancestors(
    model: ir.Model, values: Iterable[ir.Value], known_values: Collection[ir.Value] = ()
) -> list[ir.Node]:
    """Return the nodes that compute `values` from the inputs and `known_values`, in graph order."""
    required: set[ir.Value | None] = set(values)
    nodes = []
    for node in reversed(model.graph):
        if any(output in required and output not in known_values for output in node.outputs):
            nodes.append(node)
            required.update(iterate_inputs(node))
    return nodes[::-1]


def iterate_inputs(node: ir.Node) -> Iterator[ir.Value | None]:
    """Include the values that the node's subgraphs capture."""
    yield from node.inputs
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH:
            for inner_node in attribute.as_graph().all_nodes():
                yield from inner_node.inputs


def get_standard_opset(model: ir.Model) -> int:
    return max(version for domain, version in model.opset_imports.items() if domain in ("", "ai.onnx"))


def prune_graph(model: ir.Model) -> None:
    """Remove unused nodes and constants, and the inferred shapes, which a rewrite may have outdated."""
    RemoveUnusedNodesPass()(model)
    for node in model.graph.all_nodes():
        for value in node.outputs:
            if not value.is_graph_output():
                value.shape = None
                value.type = None


def check_graph(model: ir.Model, stage: str) -> None:
    try:
        CheckerPass()(model)
    except onnx.checker.ValidationError as error:
        raise EdgeclfError(f"{stage} gave an invalid graph: {error}") from error


def serialize_model(model: ir.Model) -> bytes:
    proto = ir.serde.serialize_model(model)
    proto.graph.ClearField("value_info")  # onnx_ir would repeat each constant's shape there.
    content: bytes = proto.SerializeToString()
    return content
