"""Merges similar tokens, so that later layers process fewer (Bolya et al., "Token Merging", 2023)."""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from edgeclf_runtime.zero_shot.transformer import TransformerBuilder


class Tokens(NamedTuple):
    values: ir.Value
    """[batch, length, width]"""
    length: int
    sizes: ir.Value | None = None
    """[batch, length, 1]: how many patches each token averages. None before the first merge."""


def add_token_merge(builder: TransformerBuilder, tokens: Tokens, keys: ir.Value, length: int) -> Tokens:
    """Average the even tokens whose `keys` are nearest to an odd token's into it, until `length` remain."""
    add_node = builder.add_node

    def add_indices(values: object) -> ir.Value:
        return builder.add_constant(np.asarray(values), np.int64)

    even, odd = (add_indices(np.arange(start, tokens.length, 2)) for start in (0, 1))
    even_count, odd_count = (tokens.length + 1) // 2, tokens.length // 2
    keys = builder.add_l2_normalization(keys)
    odd_keys = add_node("Transpose", add_node("Gather", keys, odd, axis=1), perm=[0, 2, 1])
    similarities = add_node("MatMul", add_node("Gather", keys, even, axis=1), odd_keys)
    best_similarities = add_node("ReduceMax", similarities, add_indices([2]))
    _, order = builder.add_multi_output_node("TopK", 2, best_similarities, add_indices([even_count]), axis=1)
    kept_count = length - odd_count
    merged, kept = builder.add_split(order, [even_count - kept_count, kept_count], axis=1)
    destinations = add_node("GatherElements", add_node("ArgMax", similarities, axis=2), merged, axis=1)
    is_destination = add_node(
        "Equal", builder.add_reshape(destinations, 0, 1, -1), add_indices(np.arange(odd_count)[:, None])
    )
    assignment = add_node("Cast", is_destination, to=ir.DataType.FLOAT)

    def add_sums(values: ir.Value) -> ir.Value:
        even_values = add_node("Gather", values, even, axis=1)
        moved = add_node("MatMul", assignment, add_node("GatherND", even_values, merged, batch_dims=1))
        sums = add_node("Add", add_node("Gather", values, odd, axis=1), moved)
        return add_node("Concat", add_node("GatherND", even_values, kept, batch_dims=1), sums, axis=1)

    sizes = tokens.sizes
    if sizes is None:
        column = add_node("Slice", tokens.values, add_indices([0]), add_indices([1]), add_indices([2]))
        sizes = add_node("Expand", builder.add_constant(1), add_node("Shape", column))
    merged_sizes = add_sums(sizes)
    values = add_node("Div", add_sums(add_node("Mul", tokens.values, sizes)), merged_sizes)
    return Tokens(values, length, merged_sizes)
