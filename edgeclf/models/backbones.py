"""Pretrained timm backbones, by name from the hub or from a directory."""

import logging
from pathlib import Path
from statistics import fmean, median
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from edgeclf.models.depthwise import replace_depthwise_convolutions
from edgeclf_runtime.errors import EdgeclfError, InputError
from edgeclf_runtime.hub import cap_hub_timeout
from edgeclf_runtime.images.preprocessing import Preprocessing

log = logging.getLogger(__name__)

# timm's default tag for these architectures is not the one that the documented figures were measured on.
_TAGGED_NAME_BY_ARCHITECTURE = {
    "mobilenetv4_conv_small": "mobilenetv4_conv_small.e2400_r224_in1k",
    "mobilenetv3_large_100": "mobilenetv3_large_100.ra_in1k",
}
_WEIGHTS_FILE = "model.safetensors"
_MAX_SUGGESTIONS = 6
_MAX_LEARNING_RATE = 3e-3
_LEARNING_RATE_PER_WEIGHT_DEVIATION = 0.012


def resolve_backbone_name(requested_name: str) -> str:
    import timm

    name = requested_name.removeprefix("timm/")
    name = _TAGGED_NAME_BY_ARCHITECTURE.get(name, name)
    try:
        is_known = timm.is_model(name) and timm.get_pretrained_cfg(name) is not None
    except RuntimeError:  # A known architecture with an unknown tag.
        is_known = False
    if not is_known:
        suggestions = timm.list_pretrained(f"*{name.split('.')[0]}*")[:_MAX_SUGGESTIONS]
        hint = (
            f"did you mean {', '.join(suggestions)}?" if suggestions else "see huggingface.co/timm for names"
        )
        raise InputError(f'timm has no pretrained backbone "{requested_name}": {hint}')
    return name


def get_pixel_statistics(name: str) -> tuple[int, float]:
    """Get the backbone's input mean and standard deviation from 0 to 255, averaged over the channels.

    One integer mean lets the int8 model use the image's bytes as its quantized input, with no rounding.
    """
    import timm

    config = timm.get_pretrained_cfg(name)
    return round(255 * fmean(config.mean)), 255 * fmean(config.std)


def build_backbone(
    name: str, preprocessing: Preprocessing, pooled_features: bool = False, **timm_options: Any
) -> tuple[nn.Module, int]:
    """Return a module from [N, C, H, W] to [N, feature_count], and `feature_count`.

    `pooled_features` removes a MobileNet's layer after the pooling, which has up to half of its weights.
    """
    import timm

    body = timm.create_model(name, num_classes=0, in_chans=preprocessing.channels, **timm_options)
    if pooled_features:
        if not isinstance(body, timm.models.MobileNetV3):
            raise InputError(f"pooled_features applies to MobileNetV3 and V4 backbones, not to {name}")
        body.conv_head = body.norm_head = body.act2 = nn.Identity()
    replace_depthwise_convolutions(body)
    example_input = torch.zeros(1, preprocessing.channels, preprocessing.height, preprocessing.width)
    try:
        with torch.no_grad():
            features = body.eval()(example_input)
    except (AssertionError, RuntimeError) as error:
        raise InputError(f"{name} cannot take {preprocessing.width} px images: {error}") from error
    return body, features.shape[1]


def load_pretrained_backbone(
    name: str, preprocessing: Preprocessing, weights_directory: Path | None, pooled_features: bool = False
) -> tuple[nn.Module, int]:
    path = fetch_weights_file(name, weights_directory)
    try:
        return build_backbone(
            name, preprocessing, pooled_features, pretrained=True, pretrained_cfg_overlay={"file": str(path)}
        )
    except EdgeclfError:
        raise
    except Exception as error:  # timm, torch and safetensors each raise their own types.
        raise InputError(f"{path} does not hold weights for {name}: {str(error)[:200]}") from error


def estimate_learning_rate(name: str, weights_directory: Path | None) -> float:
    """Scale the rate with the weights' standard deviation, which differs sevenfold between backbones.

    Under batch norm, only the size of an update relative to the weights matters.
    """
    path = fetch_weights_file(name, weights_directory)
    try:
        tensors = load_file(path).values()
    except SafetensorError as error:
        raise InputError(f"{path} does not hold weights for {name}: {error}") from error
    deviations = [
        tensor.float().std().item() for tensor in tensors if tensor.ndim > 1 and tensor.shape[1] > 1
    ]
    learning_rate = min(_MAX_LEARNING_RATE, _LEARNING_RATE_PER_WEIGHT_DEVIATION * median(deviations))
    return float(f"{learning_rate:.1g}")


def fetch_weights_file(name: str, weights_directory: Path | None) -> Path:
    return _find_local_weights(name, weights_directory) if weights_directory else _download_weights(name)


def _find_local_weights(name: str, directory: Path) -> Path:
    # --weights may also name the file itself.
    for relative_path in (f"{name}/{_WEIGHTS_FILE}", f"{name}.safetensors", _WEIGHTS_FILE, "."):
        path = directory / relative_path
        if path.is_file() and path.suffix == ".safetensors":
            return path
    raise InputError(f"no {_WEIGHTS_FILE} in {directory}: put there the one from huggingface.co/timm/{name}")


def _download_weights(name: str) -> Path:
    import timm
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository = timm.get_pretrained_cfg(name).hf_hub_id
    if not repository:
        raise InputError(f"{name} has no safetensors weights on the hub: choose another backbone")
    cached_path = try_to_load_from_cache(repository, _WEIGHTS_FILE)
    if isinstance(cached_path, str):
        return Path(cached_path)
    log.info("Downloading %s from huggingface.co, once", repository)
    cap_hub_timeout()
    try:
        return Path(hf_hub_download(repository, _WEIGHTS_FILE))
    except Exception as error:  # The hub client's errors depend on its HTTP library.
        raise EdgeclfError(
            f"cannot download {repository} ({type(error).__name__}). Offline, put its {_WEIGHTS_FILE} in a "
            "directory and give --weights DIR, or train from scratch with --model cnn"
        ) from error
