"""Makes a float16, bfloat16 or float64 graph compute in float32, with a float32 input. Mutates the model."""

import numpy as np
import onnx_ir as ir

from edgeclf_runtime.builder.editing import set_constant

HALF_TYPES = frozenset({ir.DataType.FLOAT16, ir.DataType.BFLOAT16})
_CONVERTED_TYPES = HALF_TYPES | {ir.DataType.DOUBLE}


def convert_to_float32(model: ir.Model) -> set[ir.DataType]:
    """Return the types that were replaced."""
    replaced_types = {model.graph.inputs[0].dtype}
    # Types are replaced and never edited, since a model's clones share them.
    model.graph.inputs[0].type = ir.TensorType(ir.DataType.FLOAT)
    for graph in model.graphs():
        for value in graph.initializers.values():
            if value.const_value is not None and value.const_value.dtype in _CONVERTED_TYPES:
                replaced_types.add(value.const_value.dtype)
                set_constant(value, value.const_value.numpy().astype(np.float32))
        for value in (*graph.inputs, *graph.initializers.values(), *graph.outputs):
            if value.dtype in _CONVERTED_TYPES:
                value.type = ir.TensorType(ir.DataType.FLOAT)
        for node in graph:
            for name, attribute in list(node.attributes.items()):
                if attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype in _CONVERTED_TYPES:
                    replaced_types.add(attribute.value.dtype)
                    tensor = ir.tensor(attribute.value.numpy().astype(np.float32))
                    node.attributes[name] = ir.AttrTensor(name, tensor)
                elif name in ("to", "dtype") and attribute.value in _CONVERTED_TYPES:
                    replaced_types.add(ir.DataType(attribute.value))
                    node.attributes[name] = ir.AttrInt64(name, ir.DataType.FLOAT)
    return {dtype for dtype in replaced_types if dtype is not None} - {ir.DataType.FLOAT}
