"""The float models and images on which quantizers are compared, each made once and cached."""

from typing import NamedTuple

import numpy as np
import onnx
import timm
import torch
from torch.nn import functional

from edgeclf_export.float_model import build_float_model
from edgeclf_export.from_onnx import convert_onnx_model
from edgeclf_runtime.builder.graph import Head, InputTransform
from edgeclf_runtime.images.preprocessing import Preprocessing

BACKBONES = (
    "mobilenetv2_100.ra_in1k",
    "mobilenetv3_small_100.lamb_in1k",
    "mobilenetv3_large_100.ra_in1k",
    "mobilenetv4_conv_small.e2400_r224_in1k",
    "efficientnet_b0.ra_in1k",
    "resnet18.a1_in1k",
    "convnext_atto.d2_in1k",
    "vit_tiny_patch16_224.augreg_in21k_ft_in1k",
)
SIDE = 160
PREPROCESSING = Preprocessing(SIDE, SIDE, 3)
TRAIN_IMAGES_PER_CLASS = 50
WEIGHT_DECAY = 0.01


class Split(NamedTuple):
    images: np.ndarray
    classes: np.ndarray


def load_split(clothing, name, cache_directory):
    """The train split is a shuffled sample, so that any prefix of it can calibrate."""
    path = cache_directory / f"{name}.npz"
    if not path.exists():
        max_count = TRAIN_IMAGES_PER_CLASS if name == "train" else None
        entries = [
            (file, class_index)
            for class_index, directory in enumerate(sorted((clothing / name).iterdir()))
            for file in sorted(directory.iterdir())[:max_count]
        ]
        files, classes = zip(*np.random.default_rng(0).permutation(entries), strict=True)
        images = [PREPROCESSING.to_tensor(file.read_bytes()) for file in files]
        np.savez(path, images=images, classes=classes)
    return Split(**np.load(path))


def get_normalization(backbone):
    """The mean and deviation of each channel, for pixels from 0 to 255."""
    configuration = timm.get_pretrained_cfg(backbone)
    return 255 * np.float32(configuration.mean), 255 * np.float32(configuration.std)


def normalize_images(backbone, images):
    mean, deviation = get_normalization(backbone)
    return np.ascontiguousarray(((images - mean) / deviation).transpose(0, 3, 1, 2))


def build_float_file(backbone, train, cache_directory):
    """Fit a linear head on the frozen backbone, and export both with torch's exporter."""
    path = cache_directory / f"{backbone}.onnx"
    if path.exists():
        return path
    size_option = {"img_size": SIDE} if backbone.startswith("vit") else {}
    class_count = int(train.classes.max()) + 1
    model = timm.create_model(backbone, pretrained=True, num_classes=class_count, **size_option).eval()
    with torch.no_grad():
        batches = map(torch.from_numpy, (normalize_images(backbone, image[None]) for image in train.images))
        features = [model.forward_head(model.forward_features(batch), pre_logits=True) for batch in batches]
    fit_head(model.get_classifier(), torch.cat(features), torch.from_numpy(train.classes))
    torch.onnx.export(
        model,
        (torch.zeros(1, 3, SIDE, SIDE),),
        path,
        input_names=["x"],
        opset_version=18,
        external_data=False,
        verbose=False,
    )
    return path


def fit_head(head, features, classes):
    """L2-regularized logistic regression on centered features of unit mean variance."""
    mean = features.mean(0)
    deviation = (features - mean).std()
    weight = torch.zeros_like(head.weight, requires_grad=True)
    bias = torch.zeros_like(head.bias, requires_grad=True)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=200, line_search_fn="strong_wolfe")

    def compute_loss():
        optimizer.zero_grad()
        logits = functional.linear((features - mean) / deviation, weight, bias)
        loss = functional.cross_entropy(logits, classes) + WEIGHT_DECAY / 2 * weight.square().sum()
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    with torch.no_grad():
        head.weight.copy_(weight / deviation)
        head.bias.copy_(bias - head.weight @ mean)


def load_float_model(backbone, float_path, class_count):
    """The graph that `import` and `export` build from the float file."""
    mean, deviation = get_normalization(backbone)
    transform = InputTransform(tuple(mean.tolist()), tuple(deviation.tolist()))
    return build_float_model(
        convert_onnx_model(onnx.load(float_path)), PREPROCESSING, transform, Head(class_count)
    )
