"""Read-only queries on onnx_ir graphs."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir
import onnxruntime
from onnx_ir.passes.common import ShapeInferencePass

from edgeclf_runtime.backends.onnx_runtime import create_session_options
from edgeclf_runtime.builder.editing import FloatArray, serialize_model
from edgeclf_runtime.images.decoding import Pixels
from edgeclf_runtime.memory import release_free_memory
from edgeclf_runtime.model.file import INPUT_NAME


def get_attributes(node: ir.Node) -> dict[str, Any]:
    return {name: attribute.value for name, attribute in node.attributes.items()}


def get_value(model: ir.Model, name: str) -> ir.Value:
    return ir.convenience.create_value_mapping(model.graph)[name]


def infer_shapes(model: ir.Model) -> dict[ir.Value, list[int]]:
    """Return the shapes that can be inferred, with 0 for an unknown dimension."""
    inferred = ShapeInferencePass(check_type=False, strict_mode=False)(model.clone()).model
    values = ir.convenience.create_value_mapping(model.graph)
    return {
        values[name]: [dimension if isinstance(dimension, int) else 0 for dimension in value.shape]
        for name, value in ir.convenience.create_value_mapping(inferred.graph).items()
        if value.shape is not None
    }


def open_session_from_file(model: ir.Model) -> onnxruntime.InferenceSession:
    """Lowers the peak memory: a session that is given bytes holds them, besides its own copies."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.onnx")
        path.write_bytes(serialize_model(model))
        release_free_memory()
        session = onnxruntime.InferenceSession(
            path, create_session_options(1), providers=["CPUExecutionProvider"]
        )
    release_free_memory()
    return session


def iterate_activations(
    model: ir.Model, values: Sequence[ir.Value], images: Iterable[Pixels]
) -> Iterator[list[FloatArray]]:
    """Yield the arrays that `values` take for each image."""
    instrumented = model.clone()
    copies = ir.convenience.create_value_mapping(instrumented.graph)
    instrumented.graph.outputs[:] = [copies[str(value.name)] for value in values]
    session = open_session_from_file(instrumented)
    return (session.run(None, {INPUT_NAME: image[None]}) for image in images)
