"""A timm model with the weights of a safetensors file or a state dict. Nothing is downloaded."""

import argparse
import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import timm
import torch
from timm.data import ImageNetInfo, infer_imagenet_subset
from timm.models import PretrainedCfg, get_pretrained_cfg
from torch import Tensor, nn

from edgeclf_runtime.errors import InputError, ModelError

log = logging.getLogger(__name__)

_STATE_DICT_KEYS = ("state_dict", "model_state_dict", "model", "net", "state_dict_ema", "model_ema")
_COMPILE_PREFIX = "_orig_mod."
_SAFETENSORS_HEADER_OFFSET = 8
_SAVE_FIX = "Save the weights alone, with `torch.save(model.state_dict(), FILE)` or as safetensors"


@dataclass(frozen=True)
class TimmModel:
    module: nn.Module
    """In float32 and in evaluation mode."""
    config: PretrainedCfg
    input_shape: tuple[int, int, int]

    def serialize_weights(self) -> bytes:
        # Cloned, since safetensors refuses tensors that share memory.
        tensors = self.module.state_dict()
        return safetensors.torch.save({name: tensor.contiguous().clone() for name, tensor in tensors.items()})

    def list_imagenet_classes(self) -> list[str]:
        """The synset line of each output, if the class count is that of an ImageNet variant."""
        subset = infer_imagenet_subset(self.module)
        if subset is None:
            return []
        info = ImageNetInfo(subset)
        return [f"{name} {info.label_name_to_description(name)}" for name in info.label_names()]


def load_timm_model(path: Path, architecture: str, size: tuple[int, int] | None = None) -> TimmModel:
    """The class and channel counts come from the weights. `size` is (height, width), by default timm's."""
    name = architecture.removeprefix("timm/")
    config = _get_config(name)
    mismatch = f"{path} does not fit --arch {architecture}"
    classifier_key = _get_weight_key(config.classifier)
    weights = _read_state_dict(path)
    # The prefix is that of a wrapper, such as DataParallel's "module." or Lightning's "model.".
    prefixes = [
        key.removesuffix(classifier_key) for key in weights if f".{key}".endswith(f".{classifier_key}")
    ]
    if not prefixes:
        raise ModelError(f'{mismatch}: it has no classifier weight "{classifier_key}"')
    prefix = min(prefixes, key=len)
    weights = {key.removeprefix(prefix): tensor for key, tensor in weights.items()}
    first_weight = weights.get(_get_weight_key(config.first_conv))
    channels = config.input_size[0]
    if first_weight is not None and first_weight.ndim == 4 and first_weight.shape[1] == 1:
        channels = 1
    height, width = size or config.input_size[1:]
    size_arguments = {"img_size": (height, width)} if config.fixed_input_size else {}
    module = timm.create_model(
        name, pretrained=False, num_classes=len(weights[classifier_key]), in_chans=channels, **size_arguments
    )
    if problem := _describe_mismatch(module.state_dict(), weights):
        fix = "Check the name, and --size" if config.fixed_input_size else "Check the name"
        raise ModelError(f"{mismatch}: {problem}. {fix}")
    module.load_state_dict(weights, strict=False)
    return TimmModel(module.eval(), config, (channels, height, width))


def _get_config(name: str) -> PretrainedCfg:
    # `is_model` also excludes the "hf-hub:" names, which would download a configuration.
    if not timm.is_model(name):
        raise InputError(f'--arch "{name}" is not a timm architecture: `timm.list_models()` names them')
    try:
        config = get_pretrained_cfg(name)
    except RuntimeError as error:
        raise InputError(f'--arch "{name}": {error}') from error
    if config is None or not config.classifier:
        raise InputError(f'--arch "{name}" has no classifier in timm: export the model with torch.export')
    return config


def _get_weight_key(layer_names: str | tuple[str, ...] | None) -> str:
    name = layer_names[0] if isinstance(layer_names, tuple | list) else layer_names
    return f"{name}.weight"


def _describe_mismatch(expected: Mapping[str, Tensor], actual: Mapping[str, Tensor]) -> str | None:
    # Only training reads a batch norm's counter, and older checkpoints lack it.
    missing = [key for key in expected if key not in actual and not key.endswith("num_batches_tracked")]
    if missing:
        return f'it lacks {len(missing)} of the tensors, such as "{missing[0]}"'
    if unexpected := [key for key in actual if key not in expected]:
        return f'it has {len(unexpected)} unexpected tensors, such as "{unexpected[0]}"'
    for key, tensor in actual.items():
        if tensor.shape != expected[key].shape and tensor.numel() * expected[key].numel() != 1:
            return f'"{key}" has the shape {list(tensor.shape)}, not {list(expected[key].shape)}'
        if expected[key].is_floating_point() and not tensor.is_floating_point():
            return f'"{key}" is {tensor.dtype}, not floating point'
    return None


def _read_state_dict(path: Path) -> dict[str, Tensor]:
    content = _read_checkpoint(path)
    while isinstance(content, Mapping):
        if content and all(isinstance(value, Tensor) for value in content.values()):
            return {str(key).replace(_COMPILE_PREFIX, ""): tensor for key, tensor in content.items()}
        keys = [key for key in _STATE_DICT_KEYS if isinstance(content.get(key), Mapping)]
        if not keys:
            break
        if len(keys) > 1:
            log.warning('%s has weights under %s. Using "%s".', path, " and ".join(keys), keys[0])
        content = content[keys[0]]
    raise ModelError(f"{path} has no state dict, bare or under {', '.join(_STATE_DICT_KEYS)}. {_SAVE_FIX}")


def _read_checkpoint(path: Path) -> object:
    try:
        with path.open("rb") as file:
            header = file.read(_SAFETENSORS_HEADER_OFFSET + 1)
            file.seek(0)
            if header[_SAFETENSORS_HEADER_OFFSET:] == b"{":
                return safetensors.torch.load(file.read())
            # timm's training script stores its arguments beside the weights.
            with torch.serialization.safe_globals([argparse.Namespace]):
                return torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # The zip, pickle and safetensors readers each raise their own.
        if pickled_class := re.search(r"GLOBAL (\S+)", str(error)):
            raise ModelError(
                f"{path} holds a pickled {pickled_class[1]}, and loading that could run code. {_SAVE_FIX}"
            ) from error
        raise ModelError(f"{path} is not a whole safetensors file or state dict. {_SAVE_FIX}") from error
