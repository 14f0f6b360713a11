"""Reads another tool's ONNX classifier as a float32 graph from pixels to scores."""

import json
import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass, RemoveInitializersFromInputsPass
from onnxruntime.capi import onnxruntime_pybind11_state as onnxruntime_errors

from edgeclf.conversion.input_format import infer_input_format
from edgeclf.conversion.original_model import OriginalModel, UnconvertedModel
from edgeclf.conversion.scorers import create_onnx_scorer
from edgeclf.data.readers.label_file import resolve_labels
from edgeclf.options.conversion import ImportOptions
from edgeclf_export.passes.float_precision import HALF_TYPES, convert_to_float32
from edgeclf_export.passes.score_output import find_class_names, select_score_output
from edgeclf_export.passes.standard_operators import use_standard_operators
from edgeclf_runtime.builder.editing import IR_VERSION, OPSET, GraphEditor
from edgeclf_runtime.errors import ModelError
from edgeclf_runtime.model.file import METADATA_KEY
from edgeclf_runtime.model.input_transform import InputTransform

log = logging.getLogger(__name__)

_MIN_OPSET = 7
_HALF_TOLERANCE = 0.05
_FLOAT_TOLERANCE = 1e-3
# Windows ML's image metadata, which Custom Vision writes.
_SCALE_AND_MEAN_BY_PIXEL_RANGE = {
    "nominalrange_0_255": (1, 0),
    "normalized_0_1": (1 / 255, 0),
    "normalized_1_1": (2 / 255, 1),
}


def read_onnx_model(file: Path, options: ImportOptions, data_labels: tuple[str, ...]) -> OriginalModel:
    model = ir.serde.deserialize_model(_read_proto(file))
    RemoveInitializersFromInputsPass()(model)
    metadata = dict(model.metadata_props)
    if class_names := find_class_names(model):
        is_numbered = all(name.isdecimal() for name in class_names)
        graph_metadata = {"names": json.dumps(class_names)}
        metadata = graph_metadata | metadata if is_numbered else metadata | graph_metadata
    labels = resolve_labels(options.labels, metadata, data_labels)
    try:
        select_score_output(model, len(labels))
        _check_input(model)
        _update_versions(model)
        unconverted = model.clone()
        input_type = model.graph.inputs[0].dtype
        has_replaced_nodes = use_standard_operators(model)
    except ModelError as error:
        raise ModelError(f"{file} cannot be imported: {error}") from error
    replaced_types = convert_to_float32(model)
    model.graph.outputs[0].type = ir.TensorType(ir.DataType.FLOAT)
    proto = ir.serde.serialize_model(NameFixPass()(model).model)
    if input_type == ir.DataType.UINT8 and options.scale is None:
        options = replace(options, scale=1)
    shape = proto.graph.input[0].type.tensor_type.shape
    dimensions = [max(0, dimension.dim_value) for dimension in shape.dim[1:]]
    original = OriginalModel(
        file.name,
        proto,
        infer_input_format(dimensions, options),
        partial(create_onnx_scorer, proto),
        labels,
        _apply_image_metadata(options, metadata),
    )
    if not has_replaced_nodes and not replaced_types:
        return original
    tolerance = _HALF_TOLERANCE if replaced_types & HALF_TYPES else _FLOAT_TOLERANCE
    return replace(original, unconverted=_wrap_unconverted(file.name, unconverted, tolerance))


def _read_proto(file: Path) -> onnx.ModelProto:
    try:
        proto = onnx.load(file, "protobuf")
    except Exception as error:  # protobuf's, or the checker's for weights in a second file.
        raise ModelError(f"{file} is not a whole ONNX model: {error}") from error
    if not proto.graph.node or not proto.graph.output:
        raise ModelError(f"{file} is not a whole ONNX model: it has no graph")
    if any(entry.key == METADATA_KEY for entry in proto.metadata_props):
        raise ModelError(f"{file} is already an edgeclf model: use it as it is")
    for value in (*proto.graph.output, *proto.graph.value_info):
        if not value.type.HasField("tensor_type"):
            value.ClearField("type")  # onnx_ir cannot read the map type of a ZipMap's output.
    return proto


def _check_input(model: ir.Model) -> None:
    inputs = model.graph.inputs
    if len(inputs) != 1:
        raise ModelError(f"its scores depend on {len(inputs)} inputs, and a classifier has one, of pixels")
    dtype = inputs[0].dtype
    if dtype is None or not (dtype.is_floating_point() or dtype == ir.DataType.UINT8):
        raise ModelError(f"its input is {dtype}, and pixels are floating point or uint8")


def _update_versions(model: ir.Model) -> None:
    """skl2onnx declares the lowest opset that fits, which is 1 if it uses no versioned standard operator."""
    model.ir_version = max(model.ir_version, IR_VERSION)
    opset = model.opset_imports.get("", 0)
    if opset >= _MIN_OPSET:
        return
    if any(node.domain == "" and node.op_type not in ("Identity", "Cast") for node in model.graph):
        raise ModelError(f"it has opset {opset}: export it again with opset {_MIN_OPSET} or later")
    model.opset_imports[""] = OPSET


def _apply_image_metadata(options: ImportOptions, metadata: Mapping[str, str]) -> ImportOptions:
    values = {key.casefold(): value.casefold() for key, value in metadata.items()}
    if options.bgr is None:
        options = replace(options, bgr=values.get("image.bitmappixelformat") == "bgr8")
    scale_and_mean = _SCALE_AND_MEAN_BY_PIXEL_RANGE.get(values.get("image.nominalpixelrange", ""))
    if scale_and_mean is None or options.scale is not None or options.mean or options.std:
        return options
    return replace(options, scale=scale_and_mean[0], mean=(scale_and_mean[1],))


def _wrap_unconverted(name: str, model: ir.Model, tolerance: float) -> UnconvertedModel | None:
    """Cast the input from and the output to float32. None if ONNX Runtime cannot run the graph."""
    graph = model.graph
    pixels = ir.val("edgeclf/input", ir.DataType.FLOAT, graph.inputs[0].shape)
    cast_pixels = GraphEditor(graph, before=graph[0]).add_node("Cast", pixels, to=graph.inputs[0].dtype)
    graph.inputs[0].replace_all_uses_with(cast_pixels)
    graph.inputs[0] = pixels
    graph.outputs[0] = GraphEditor(graph).add_node("Cast", graph.outputs[0], to=ir.DataType.FLOAT)
    graph.outputs[0].type = ir.TensorType(ir.DataType.FLOAT)
    create_scorer = partial(create_onnx_scorer, ir.serde.serialize_model(NameFixPass()(model).model))
    try:
        create_scorer(InputTransform())
    except onnxruntime_errors.NotImplemented, onnxruntime_errors.InvalidGraph:
        log.warning("ONNX Runtime cannot run %s as it is, so only its float32 conversion is checked.", name)
        return None
    return UnconvertedModel(create_scorer, tolerance)
