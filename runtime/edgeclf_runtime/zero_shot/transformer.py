"""The transformer layers that SigLIP's two towers share, as ONNX nodes with weights from safetensors."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike, NDArray
from safetensors import safe_open

OPSET_VERSION = 20  # The first with Gelu.
HEAD_WIDTH = 64
_IR_VERSION = 9
_LAYER_NORM_EPSILON = 1e-6
_MAX_WEIGHT = 63  # 7 bits, so that u8 x s8 products cannot saturate on x86 without VNNI.
_SIGNED_ZERO_POINT = 128
_GELU_ZERO_POINT = 15
_GELU_MINIMUM = -0.1701
_MIN_SCALE = 1e-12


class Weights:
    """A safetensors file, read one tensor at a time and never mapped, so that memory use stays low."""

    def __init__(self, path: Path) -> None:
        self._file: Any = safe_open(path, "numpy", backend="pread")

    def read_tensor(self, name: str) -> NDArray[np.float32]:
        return np.asarray(self._file.get_tensor(name), np.float32)

    def list_blocks(self, tower: str) -> list[str]:
        """Return the name prefix of each transformer block of `tower`, in execution order."""
        prefix = f"{tower}.encoder.layers."
        names = self._file.keys()
        block_count = sum(name.startswith(prefix) and name.endswith("fc1.bias") for name in names)
        return [f"{prefix}{index}" for index in range(block_count)]


class TransformerBuilder:
    """Appends layers to one graph. Activations are [batch, tokens, width]."""

    def __init__(self, weights: Weights, *, quantize: bool) -> None:
        self._weights = weights
        self._quantize = quantize
        self._tape = ir.tape.Tape()

    def add_node(self, operator: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        output = self._tape.op(operator, inputs, attributes)
        output.name = f"siglip/{operator}_{len(self._tape.nodes)}"
        return output

    def add_multi_output_node(
        self, operator: str, output_count: int, *inputs: ir.Value, **attributes: Any
    ) -> list[ir.Value]:
        outputs = self._tape.op_multi_out(operator, inputs, attributes, num_outputs=output_count)
        for index, output in enumerate(outputs):
            output.name = f"siglip/{operator}_{len(self._tape.nodes)}_{index}"
        return list(outputs)

    def add_constant(self, values: ArrayLike, dtype: type[np.generic] = np.float32) -> ir.Value:
        name = f"siglip/constant_{len(self._tape.initializers)}"
        return self._tape.initializer(ir.Tensor(np.asarray(values, dtype, order="C"), name=name))

    def add_reshape(self, value: ir.Value, *shape: int) -> ir.Value:
        """A 0 in `shape` keeps that dimension of `value`."""
        return self.add_node("Reshape", value, self.add_constant(shape, np.int64))

    def add_layer_norm(self, value: ir.Value, name: str) -> ir.Value:
        weight, bias = self.read_layer(name)
        parameters = self.add_constant(weight), self.add_constant(bias)
        return self.add_node("LayerNormalization", value, *parameters, epsilon=_LAYER_NORM_EPSILON)

    def read_layer(self, name: str) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        return self._weights.read_tensor(f"{name}.weight"), self._weights.read_tensor(f"{name}.bias")

    def add_linear(
        self,
        value: ir.Value,
        weight: NDArray[np.float32],
        bias: NDArray[np.float32],
        *,
        after_gelu: bool = False,
    ) -> ir.Value:
        """`value @ weight.T + bias`."""
        if self._quantize:
            product = self._add_quantized_product(value, weight, after_gelu)
        else:
            product = self.add_node("MatMul", value, self.add_constant(weight.T))
        return self.add_node("Add", product, self.add_constant(bias))

    def _add_quantized_product(
        self, value: ir.Value, weight: NDArray[np.float32], after_gelu: bool
    ) -> ir.Value:
        """Scale each token to a fixed range, multiply in int8, and undo the scaling.

        DynamicQuantizeLinear has one scale for the whole batch, so an image's result would depend on the
        others, and a few outlier tokens would set the resolution of all the rest.
        """
        last_axis = self.add_constant([-1], np.int64)
        if after_gelu:
            zero_point = _GELU_ZERO_POINT
            magnitude = self.add_node("ReduceMax", value, last_axis)
            min_magnitude = -_GELU_MINIMUM * (255 - zero_point) / zero_point
        else:
            zero_point = _SIGNED_ZERO_POINT
            magnitude = self.add_node("ReduceMax", self.add_node("Abs", value), last_axis)
            min_magnitude = _MIN_SCALE
        magnitude = self.add_node("Max", magnitude, self.add_constant(min_magnitude))
        parameters = self.add_constant(1 / (255 - zero_point)), self.add_constant(zero_point, np.uint8)
        scaled = self.add_node("Mul", value, self.add_node("Reciprocal", magnitude))
        quantized = self.add_node("QuantizeLinear", scaled, *parameters)
        activations = self.add_node("DequantizeLinear", quantized, *parameters)
        product = self.add_node("MatMul", activations, self._add_quantized_weight(weight))
        return self.add_node("Mul", product, magnitude)

    def _add_quantized_weight(self, weight: NDArray[np.float32]) -> ir.Value:
        scales = np.maximum(np.abs(weight).max(axis=1) / _MAX_WEIGHT, _MIN_SCALE)
        return self.add_node(
            "DequantizeLinear",
            self.add_constant(np.rint(weight.T / scales), np.int8),
            self.add_constant(scales),
            self.add_constant(np.zeros(len(scales)), np.int8),
            axis=1,
        )

    def add_attention(
        self, query: ir.Value, key: ir.Value, value: ir.Value, width: int, sizes: ir.Value | None = None
    ) -> ir.Value:
        """Multi-head attention. `query` is already divided by the square root of `HEAD_WIDTH`.

        A key counts as many times as its entry in `sizes` [batch, tokens, 1].
        """

        def split_heads(tokens: ir.Value, permutation: list[int]) -> ir.Value:
            heads = self.add_reshape(tokens, 0, 0, width // HEAD_WIDTH, HEAD_WIDTH)
            return self.add_node("Transpose", heads, perm=permutation)

        scores = self.add_node("MatMul", split_heads(query, [0, 2, 1, 3]), split_heads(key, [0, 2, 3, 1]))
        if sizes is not None:
            scores = self.add_node("Add", scores, self.add_reshape(self.add_node("Log", sizes), 0, 1, 1, -1))
        probabilities = self.add_node("Softmax", scores, axis=-1)
        context = self.add_node("MatMul", probabilities, split_heads(value, [0, 2, 1, 3]))
        return self.add_reshape(self.add_node("Transpose", context, perm=[0, 2, 1, 3]), 0, 0, width)

    def add_mlp(self, tokens: ir.Value, norm_name: str, name: str) -> ir.Value:
        """Layer normalization, two linear layers and the residual connection."""
        hidden = self.add_linear(self.add_layer_norm(tokens, norm_name), *self.read_layer(f"{name}.fc1"))
        hidden = self.add_node("Gelu", hidden, approximate="tanh")
        output = self.add_linear(hidden, *self.read_layer(f"{name}.fc2"), after_gelu=True)
        return self.add_node("Add", tokens, output)

    def add_block(self, tokens: ir.Value, name: str) -> ir.Value:
        tokens, _ = self.add_self_attention(tokens, name)
        return self.add_mlp(tokens, f"{name}.layer_norm2", f"{name}.mlp")

    def add_self_attention(
        self, tokens: ir.Value, name: str, sizes: ir.Value | None = None
    ) -> tuple[ir.Value, ir.Value]:
        """The first half of the block `name`. Return the tokens and their keys."""
        layers = [self.read_layer(f"{name}.self_attn.{part}_proj") for part in "qkv"]
        weight = np.concatenate([layer[0] for layer in layers])
        bias = np.concatenate([layer[1] for layer in layers])
        width = weight.shape[1]
        weight[:width] *= HEAD_WIDTH**-0.5
        bias[:width] *= HEAD_WIDTH**-0.5
        projected = self.add_linear(self.add_layer_norm(tokens, f"{name}.layer_norm1"), weight, bias)
        query, key, value = self.add_split(projected, [width] * 3)
        context = self.add_attention(query, key, value, width, sizes)
        output = self.add_linear(context, *self.read_layer(f"{name}.self_attn.out_proj"))
        return self.add_node("Add", tokens, output), key

    def add_split(self, value: ir.Value, lengths: list[int], axis: int = -1) -> list[ir.Value]:
        constant = self.add_constant(lengths, np.int64)
        return self.add_multi_output_node("Split", len(lengths), value, constant, axis=axis)

    def add_l2_normalization(self, value: ir.Value) -> ir.Value:
        norm = self.add_node("ReduceL2", value, self.add_constant([-1], np.int64))
        return self.add_node("Div", value, norm)

    def build_model(self, graph_input: ir.Value, output: ir.Value) -> ir.Model:
        output.dtype = ir.DataType.FLOAT
        graph = ir.Graph(
            [graph_input],
            [output],
            nodes=self._tape.nodes,
            initializers=self._tape.initializers,
            opset_imports={"": OPSET_VERSION},
            name="siglip",
        )
        return ir.Model(graph, ir_version=_IR_VERSION, producer_name="edgeclf")
