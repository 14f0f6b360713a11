"""The common ONNX operators in torch, which is faster than `foreign_operator` and has exact gradients."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from edgeclf_export.quantization.patches import get_padding

type Attributes = Mapping[str, Any]


def _apply_asymmetric_padding(
    source: Tensor, attributes: Attributes, kernel_shape: Sequence[int], fill_value: float = 0
) -> tuple[Tensor, list[int]]:
    """Return the input, padded if torch's operators cannot do that, and the padding still to be applied."""
    starts, ends = get_padding(attributes, source.shape[2:], kernel_shape)
    if starts == ends:
        return source, starts
    amounts = [amount for pair in zip(starts[::-1], ends[::-1], strict=True) for amount in pair]
    return functional.pad(source, amounts, value=fill_value), [0] * len(starts)


def _run_conv(attributes: Attributes, source: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    source, padding = _apply_asymmetric_padding(source, attributes, weight.shape[2:])
    strides = attributes.get("strides", 1)
    dilations = attributes.get("dilations", 1)
    convolve = (functional.conv1d, functional.conv2d, functional.conv3d)[len(padding) - 1]
    return convolve(source, weight, bias, strides, padding, dilations, attributes.get("group", 1))


def _run_max_pool(attributes: Attributes, source: Tensor) -> Tensor:
    kernel_shape = attributes["kernel_shape"]
    source, padding = _apply_asymmetric_padding(source, attributes, kernel_shape, -torch.inf)
    ceil_mode = bool(attributes.get("ceil_mode"))
    return functional.max_pool2d(
        source, kernel_shape, attributes.get("strides", 1), padding, ceil_mode=ceil_mode
    )


def _run_average_pool(attributes: Attributes, source: Tensor) -> Tensor:
    kernel_shape = attributes["kernel_shape"]
    source, padding = _apply_asymmetric_padding(source, attributes, kernel_shape)
    return functional.avg_pool2d(
        source,
        kernel_shape,
        attributes.get("strides", 1),
        padding,
        ceil_mode=bool(attributes.get("ceil_mode")),
        count_include_pad=bool(attributes.get("count_include_pad")),
    )


def _run_batch_norm(
    attributes: Attributes, source: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor
) -> Tensor:
    return functional.batch_norm(source, mean, variance, scale, bias, eps=attributes.get("epsilon", 1e-5))


def _run_clip(
    _: Attributes, source: Tensor, minimum: Tensor | None = None, maximum: Tensor | None = None
) -> Tensor:
    return source.clamp(*(None if bound is None else bound.item() for bound in (minimum, maximum)))


def _run_hard_sigmoid(attributes: Attributes, source: Tensor) -> Tensor:
    line: Tensor = attributes.get("alpha", 0.2) * source + attributes.get("beta", 0.5)
    return line.clamp(0, 1)


def _run_reshape(_: Attributes, source: Tensor, shape: Tensor) -> Tensor:
    return source.reshape([size or source.shape[axis] for axis, size in enumerate(shape.tolist())])


def _run_layer_norm(
    attributes: Attributes, source: Tensor, scale: Tensor, bias: Tensor | None = None
) -> Tensor:
    return functional.layer_norm(source, scale.shape, scale, bias, attributes.get("epsilon", 1e-5))


def _run_reduction(
    function: Callable[..., Tensor], attributes: Attributes, source: Tensor, axes: Tensor
) -> Tensor:
    return function(source, axes.tolist(), bool(attributes.get("keepdims", 1)))


OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Add": lambda _, a, b: a + b,
    "AveragePool": _run_average_pool,
    "BatchNormalization": _run_batch_norm,
    "Cast": lambda _, x: x.float(),
    "Clip": _run_clip,
    "Concat": lambda attributes, *parts: torch.cat(parts, attributes["axis"]),
    "Conv": _run_conv,
    "Div": lambda _, a, b: a / b,
    "Erf": lambda _, x: x.erf(),
    "Flatten": lambda _, x: x.flatten(1),
    "Gather": lambda attributes, x, indices: x.index_select(attributes.get("axis", 0), indices),
    "Gemm": lambda _, x, weight, bias=None: functional.linear(x, weight, bias),
    "GlobalAveragePool": lambda _, x: x.mean(list(range(2, x.ndim)), keepdim=True),
    "GlobalMaxPool": lambda _, x: x.amax(list(range(2, x.ndim)), keepdim=True),
    "HardSigmoid": _run_hard_sigmoid,
    "HardSwish": lambda _, x: functional.hardswish(x),
    "Identity": lambda _, x: x,
    "LayerNormalization": _run_layer_norm,
    "LeakyRelu": lambda attributes, x: functional.leaky_relu(x, attributes.get("alpha", 0.01)),
    "MatMul": lambda _, a, b: a @ b,
    "MaxPool": _run_max_pool,
    "Mul": lambda _, a, b: a * b,
    "ReduceMax": partial(_run_reduction, torch.amax),
    "ReduceMean": partial(_run_reduction, torch.mean),
    "ReduceSum": partial(_run_reduction, torch.sum),
    "Relu": lambda _, x: x.relu(),
    "Reshape": _run_reshape,
    "Shape": lambda attributes, x: torch.tensor(x.shape[attributes.get("start", 0) : attributes.get("end")]),
    "Sigmoid": lambda _, x: x.sigmoid(),
    "Softmax": lambda attributes, x: x.softmax(attributes.get("axis", -1)),
    "Sub": lambda _, a, b: a - b,
    "Tanh": lambda _, x: x.tanh(),
    "Transpose": lambda attributes, x: x.permute(attributes["perm"]),
}
