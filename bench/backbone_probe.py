"""Measures the accuracies that rank a budget's candidates: `python -m bench.backbone_probe DATA`.

The figures go into `edgeclf/training/budget/backbones.py`. It reads no test image.
"""

import argparse

import numpy as np

from edgeclf.data.dataset import DataSpec
from edgeclf.data.loading import load_images
from edgeclf.data.reading import read_dataset
from edgeclf.models.backbones import get_pixel_statistics, load_pretrained_backbone
from edgeclf.models.network import Network
from edgeclf.training.budget.backbones import BACKBONES, IMAGE_SIZES, Backbone
from edgeclf.training.device import Device
from edgeclf.training.inference import ImageSubset, run_inference
from edgeclf.training.predictions import get_class_indices
from edgeclf_runtime.heads.fitting import fit_head
from edgeclf_runtime.images.preprocessing import Preprocessing
from edgeclf_runtime.model.input_transform import InputTransform

_IMAGE_COUNT = 1000
_FOLD_COUNT = 5
_PENALTY = 300.0


def measure_probe_accuracy(backbone: Backbone, preprocessing: Preprocessing, images: ImageSubset) -> float:
    """Cross-validate a linear head on the frozen backbone's features."""
    body, feature_count = load_pretrained_backbone(
        backbone.name, preprocessing, None, backbone.pooled_features
    )
    mean, deviation = get_pixel_statistics(backbone.name)
    network = Network(body, feature_count, 2, InputTransform((mean,), (deviation,)))
    features = run_inference(network, images, Device()).features.numpy()
    targets = np.eye(images.classes.max() + 1)[images.classes]
    labels = [str(index) for index in range(targets.shape[1])]
    folds = np.arange(len(images)) % _FOLD_COUNT
    correct_count = 0
    for fold in range(_FOLD_COUNT):
        head = fit_head(features[folds != fold], targets[folds != fold], labels, penalty=_PENALTY).head
        logits = features[folds == fold] @ head.weight.T + head.bias
        correct_count += int((logits.argmax(axis=1) == images.classes[folds == fold]).sum())
    return correct_count / len(images)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    dataset = read_dataset(DataSpec(parser.parse_args().data))
    indices = [index for index, sample in enumerate(dataset.samples) if sample.split != "test"]
    dataset = dataset.select(np.random.default_rng(0).choice(indices, _IMAGE_COUNT, replace=False))
    for size in IMAGE_SIZES:
        preprocessing = Preprocessing(size, size, 3)
        data = load_images(dataset, preprocessing)
        classes = get_class_indices(data.dataset.samples, dataset.labels)
        images = ImageSubset(data.pixels, np.arange(len(classes)), classes)
        for backbone in BACKBONES:
            print(backbone.name, size, measure_probe_accuracy(backbone, preprocessing, images), flush=True)


if __name__ == "__main__":
    main()
