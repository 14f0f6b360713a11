"""A recipe's optimisers, their stored state, and the learning-rate schedule."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn, optim

from edgeclf.models.recipe import Recipe
from edgeclf.training.device import Device

_WARM_UP_FRACTION = 0.12
_INITIAL_RATE_FACTOR = 0.05
_MIN_HEAD_LEARNING_RATE = 2e-3  # On a backbone, a new head needs larger updates than the pretrained body.
_MAX_IMAGE_CHANNELS = 3  # Muon skips the input layer and depthwise convolutions, which have no more inputs.
_MUON_MOMENTUM = 0.9
_ADAMW_UPDATE_RMS = 0.2
_NEWTON_SCHULZ_STEPS = 3
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_STORED_WEIGHTS_PREFIX = "weights/"


class Muon(optim.Optimizer):
    """Momentum with an orthogonalized update (Jordan et al., 2024). torch's own takes no convolutions."""

    def __init__(self, weights: Iterable[Tensor], lr: float, weight_decay: float, dtype: torch.dtype) -> None:
        super().__init__(weights, {"lr": lr, "weight_decay": weight_decay})
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                if "momentum" not in self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
                momentum = self.state[weight]["momentum"].mul_(_MUON_MOMENTUM).add_(weight.grad)
                update = weight.grad.add(momentum, alpha=_MUON_MOMENTUM).to(self._dtype).flatten(1)
                # Scaled to the size of an AdamW update, so that one learning rate serves both.
                scale = _ADAMW_UPDATE_RMS * max(update.shape) ** 0.5
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                direction = _orthogonalize_matrix(update).reshape(weight.shape)
                weight.addcmul_(direction, torch.as_tensor(group["lr"]), value=-scale)


def _orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Move every singular value towards 1, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalize_matrix(matrix.T).T
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=linear)
    return matrix


def build_optimisers(
    body: nn.Module, heads: nn.Module, recipe: Recipe, device: Device
) -> list[optim.Optimizer]:
    """The order of the optimisers and of their parameters is part of a checkpoint's tensor names."""
    rate = recipe.learning_rate
    weight_decay = recipe.weight_decay
    parameters = [*body.parameters(), *heads.parameters()]
    capturable = device.name == "cuda"
    # Fused steps matter: on a small network the optimiser takes most of the time.
    match recipe.optimiser:
        case "adam":
            return [
                optim.Adam(parameters, rate, weight_decay=weight_decay, fused=True, capturable=capturable)
            ]
        case "sgd":
            return [optim.SGD(parameters, rate, recipe.momentum, weight_decay=weight_decay, fused=True)]
        case "rmsprop":
            momentum = recipe.momentum
            return [
                optim.RMSprop(
                    parameters,
                    rate,
                    recipe.decay,
                    weight_decay=weight_decay,
                    momentum=momentum,
                    capturable=capturable,
                )
            ]
    vectors = []
    muon_matrices = []
    adamw_matrices = []
    for weight in body.parameters():
        if weight.ndim <= 1:
            vectors.append(weight)
        elif recipe.optimiser == "muon" and weight.shape[1] > _MAX_IMAGE_CHANNELS:
            muon_matrices.append(weight)
        else:
            adamw_matrices.append(weight)
    head_rate = max(rate, _MIN_HEAD_LEARNING_RATE) if recipe.backbone else rate
    groups: list[dict[str, Any]] = [
        {"params": adamw_matrices},
        {"params": vectors, "weight_decay": 0},
        {"params": list(heads.parameters()), "lr": head_rate},
    ]
    optimisers: list[optim.Optimizer] = [
        optim.AdamW(groups, rate, weight_decay=weight_decay, fused=True, capturable=capturable)
    ]
    if muon_matrices:
        optimisers.append(Muon(muon_matrices, rate, weight_decay, device.dtype))
    return optimisers


def get_learning_rate_factor(recipe: Recipe, progress: float) -> float:
    """`progress` runs from 0 to 1. One-cycle is a linear warm-up, then a linear decay to zero."""
    if recipe.schedule == "constant":
        return 1.0
    warm_up_factor = _INITIAL_RATE_FACTOR + (1 - _INITIAL_RATE_FACTOR) * progress / _WARM_UP_FRACTION
    return min(warm_up_factor, (1 - progress) / (1 - _WARM_UP_FRACTION))


def copy_training_tensors(modules: nn.Module, optimisers: Sequence[optim.Optimizer]) -> dict[str, Tensor]:
    """Copy to the CPU, under the stored names `weights/NAME` and `OPTIMISER_INDEX/PARAMETER_INDEX/KEY`."""
    tensors = modules.state_dict(prefix=_STORED_WEIGHTS_PREFIX)
    for optimiser_index, optimiser in enumerate(optimisers):
        for parameter_index, parameter_state in optimiser.state_dict()["state"].items():
            for key, tensor in parameter_state.items():
                if tensor is not None:
                    tensors[f"{optimiser_index}/{parameter_index}/{key}"] = tensor
    return {name: tensor.to("cpu", copy=True) for name, tensor in tensors.items()}


def restore_training_tensors(
    tensors: Mapping[str, Tensor], modules: nn.Module, optimisers: Sequence[optim.Optimizer]
) -> None:
    modules.load_state_dict({name: tensors[_STORED_WEIGHTS_PREFIX + name] for name in modules.state_dict()})
    for optimiser_index, optimiser in enumerate(optimisers):
        parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
        for name, tensor in tensors.items():
            if not name.startswith(f"{optimiser_index}/"):
                continue
            _, parameter_index, key = name.split("/")
            parameter = parameters[int(parameter_index)]
            if tensor.ndim:
                # A fused optimiser needs its state in the parameter's memory format.
                optimiser.state[parameter][key] = torch.empty_like(parameter).copy_(tensor)
            else:
                optimiser.state[parameter][key] = tensor.to(parameter.device, copy=True)
