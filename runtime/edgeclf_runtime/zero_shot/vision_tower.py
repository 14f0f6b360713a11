"""SigLIP's vision encoder as an ONNX graph."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from edgeclf_runtime.zero_shot.token_merging import Tokens, add_token_merge
from edgeclf_runtime.zero_shot.transformer import HEAD_WIDTH, TransformerBuilder, Weights

MAX_TOKEN_COUNTS = (196, 196, 196, 196, 140, 100, 72, 52, 40, 32, 28, 24)
"""After each block's attention. Merging in the first blocks changes the embedding most."""
_CUBIC_COEFFICIENT = -0.75  # As in torch, which transformers interpolates with.


def build_vision_model(
    weights: Weights,
    image_size: int,
    *,
    quantize: bool = True,
    max_token_counts: Sequence[int] = MAX_TOKEN_COUNTS,
) -> ir.Model:
    """Normalized float32 `pixel_values` [N, 3, image_size, image_size] to a unit-length `embedding`."""
    builder = TransformerBuilder(weights, quantize=quantize)
    pixels = ir.val("pixel_values", ir.DataType.FLOAT, ["batch", 3, image_size, image_size])
    kernel, bias = builder.read_layer("vision_model.embeddings.patch_embedding")
    width, _, patch_size, _ = kernel.shape
    positions = weights.read_tensor("vision_model.embeddings.position_embedding.weight")
    positions = _interpolate_positions(positions, image_size // patch_size)

    patches = builder.add_node("Conv", pixels, builder.add_constant(kernel), strides=[patch_size] * 2)
    tokens = builder.add_node(
        "Transpose", builder.add_reshape(patches, 0, width, len(positions)), perm=[0, 2, 1]
    )
    tokens = builder.add_node("Add", tokens, builder.add_constant(positions + bias))
    merged = _add_blocks(builder, weights, Tokens(tokens, len(positions)), max_token_counts)
    tokens = builder.add_layer_norm(merged.values, "vision_model.post_layernorm")
    pooled = _add_attention_pooling(builder, weights, tokens, width, merged.sizes)

    embedding = builder.add_l2_normalization(builder.add_reshape(pooled, 0, width))
    embedding.name = "embedding"
    embedding.shape = ir.Shape(["batch", width])
    return builder.build_model(pixels, embedding)


def _add_blocks(
    builder: TransformerBuilder, weights: Weights, tokens: Tokens, max_token_counts: Sequence[int]
) -> Tokens:
    for index, name in enumerate(weights.list_blocks("vision_model")):
        values, keys = builder.add_self_attention(tokens.values, name, tokens.sizes)
        tokens = tokens._replace(values=values)
        if index < len(max_token_counts) and max_token_counts[index] < tokens.length:
            tokens = add_token_merge(builder, tokens, keys, max_token_counts[index])
        tokens = tokens._replace(values=builder.add_mlp(tokens.values, f"{name}.layer_norm2", f"{name}.mlp"))
    return tokens


def _add_attention_pooling(
    builder: TransformerBuilder, weights: Weights, tokens: ir.Value, width: int, sizes: ir.Value | None
) -> ir.Value:
    weight = weights.read_tensor("vision_model.head.attention.in_proj_weight")
    bias = weights.read_tensor("vision_model.head.attention.in_proj_bias")
    probe = weights.read_tensor("vision_model.head.probe")
    query = builder.add_constant((probe @ weight[:width].T + bias[:width]) * HEAD_WIDTH**-0.5)
    key, value = builder.add_split(builder.add_linear(tokens, weight[width:], bias[width:]), [width] * 2)
    context = builder.add_attention(query, key, value, width, sizes)
    pooled = builder.add_linear(context, *builder.read_layer("vision_model.head.attention.out_proj"))
    return builder.add_mlp(pooled, "vision_model.head.layernorm", "vision_model.head.mlp")


def _interpolate_positions(positions: NDArray[np.float32], grid_size: int) -> NDArray[np.float32]:
    """Resize a square grid of position embeddings to `grid_size` rows and columns, bicubically."""
    source_size = math.isqrt(len(positions))
    centers = (np.arange(grid_size) + 0.5) * source_size / grid_size - 0.5
    taps = np.floor(centers).astype(int)[:, None] + np.arange(-1, 3)
    distances = np.abs(taps - centers[:, None])
    near = np.polyval([_CUBIC_COEFFICIENT + 2, -_CUBIC_COEFFICIENT - 3, 0, 1], distances)
    far = _CUBIC_COEFFICIENT * np.polyval([1, -5, 8, -4], distances)
    selectors = np.eye(source_size)[taps.clip(0, source_size - 1)]
    matrix = np.einsum("ot,ots->os", np.where(distances <= 1, near, far), selectors)
    return (np.kron(matrix, matrix) @ positions).astype(np.float32)
