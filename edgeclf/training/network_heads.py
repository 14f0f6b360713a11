"""Fits a trained network's temperature, familiarity and attribute heads on its final embedding."""

from itertools import batched

import numpy as np
import torch

from edgeclf.data.dataset import MAX_NATIVE_SIDE
from edgeclf.models.network import Network
from edgeclf.training.attributes import AttributeTargets, warn_unlearnable
from edgeclf.training.checkpoints import TrainedModel
from edgeclf.training.device import Device
from edgeclf.training.distillation import DistillationData
from edgeclf.training.inference import ImageSubset, NetworkOutputs, run_inference
from edgeclf.training.predictions import Predictions
from edgeclf.training.step import TrainingData
from edgeclf.training.table_augmentation import sample_calibration_negatives
from edgeclf_runtime.heads.calibration import fit_temperature
from edgeclf_runtime.heads.familiarity import fit_familiarity, generate_synthetic_negatives
from edgeclf_runtime.heads.fitting import fit_head
from edgeclf_runtime.heads.head_set import HeadSet
from edgeclf_runtime.heads.linear import Floats, LinearHead
from edgeclf_runtime.images.decoding import Pixels

_FLOAT32_CPU = Device()
_MAX_PROTOTYPE_FORWARD_PASSES = 3000  # Images times views.
_MAX_ATTRIBUTE_IMAGE_COUNT = 10_000
_MIN_ATTRIBUTE_VALIDATION_COUNT = 100  # With fewer, the head is calibrated by cross-validation.
_NEGATIVE_BATCH_SIZE = 8  # Small, since the images may be large.


def predict_subset(model: TrainedModel, subset: ImageSubset) -> Predictions:
    """Predict in float32 on the CPU, as the exported file does."""
    return _calibrate_outputs(model, run_inference(model.network, subset, _FLOAT32_CPU))


def _calibrate_outputs(model: TrainedModel, outputs: NetworkOutputs) -> Predictions:
    embeddings = outputs.features.numpy()
    return Predictions(
        (outputs.logits / model.temperature).softmax(1).numpy(),
        model.familiarity.compute_scores(embeddings) if model.familiarity else None,
        {name: head.compute_probabilities(embeddings) for name, head in model.attributes.items()},
    )


def build_head_set(model: TrainedModel, labels: tuple[str, ...]) -> HeadSet:
    """All of the model's heads, with the temperature folded in and default thresholds."""
    weight = model.network.head.weight.detach().numpy() / np.float32(model.temperature)
    bias = model.network.head.bias.detach().numpy() / np.float32(model.temperature)
    if len(bias) == 1:  # A single logit z stands for (0, z).
        weight = np.pad(weight, ((1, 0), (0, 0)))
        bias = np.pad(bias, (1, 0))
    return HeadSet(LinearHead(labels, weight, bias), model.attributes, model.familiarity)


def fit_network_heads(
    network: Network, data: TrainingData, distillation: DistillationData, device: Device
) -> tuple[TrainedModel, Predictions]:
    """Return the model, and its predictions for validation."""
    train = data.train.select_sample(_MAX_PROTOTYPE_FORWARD_PASSES // len(network.views))
    familiarity = fit_familiarity(
        run_inference(network, train, device).features.numpy(),
        train.classes,
        _embed_negatives(network, train.pixels.shape[1:], data.table_inputs.negatives, device),
    )
    outputs = run_inference(network, data.validation, device)
    temperature = fit_temperature(outputs.logits.numpy(), data.validation.classes)
    attributes = {}
    for name, targets in distillation.attributes.items():
        if targets.count_values(data.train.indices) < 2:
            warn_unlearnable(name)
        else:
            attributes[name] = _fit_attribute_head(network, data, outputs.features.numpy(), targets, device)
    model = TrainedModel(network, temperature, familiarity, attributes)
    if device == _FLOAT32_CPU:
        return model, _calibrate_outputs(model, outputs)
    return model, predict_subset(model, data.validation)


def _fit_attribute_head(
    network: Network,
    data: TrainingData,
    validation_embeddings: Floats,
    targets: AttributeTargets,
    device: Device,
) -> LinearHead:
    has_target = targets.probabilities.any(axis=1)
    indices = data.train.indices[has_target[data.train.indices]]
    train = ImageSubset(data.train.pixels, indices, targets.probabilities[indices].argmax(axis=1))
    train = train.select_sample(_MAX_ATTRIBUTE_IMAGE_COUNT)
    is_validated = has_target[data.validation.indices]
    validation = None
    if is_validated.sum() >= _MIN_ATTRIBUTE_VALIDATION_COUNT:
        validation_targets = targets.probabilities[data.validation.indices[is_validated]]
        validation = validation_embeddings[is_validated], validation_targets
    return fit_head(
        run_inference(network, train, device).features.numpy(),
        targets.probabilities[train.indices],
        targets.values,
        validation=validation,
        groups=targets.groups[train.indices],
    ).head


def _embed_negatives(
    network: Network, image_shape: tuple[int, ...], real_negatives: torch.Tensor, device: Device
) -> Floats:
    """For photos, or with `real_negatives`, generated objects and variations of those are included."""
    height, width, channels = image_shape

    def embed_images(pixels: Pixels) -> Floats:
        subset = ImageSubset(pixels, np.arange(len(pixels)), np.full(len(pixels), -1))
        return run_inference(network, subset, device).features.numpy()

    images = generate_synthetic_negatives((height, width, channels))
    embeddings = [
        embed_images(np.stack(batch)) for batch in batched(images, _NEGATIVE_BATCH_SIZE, strict=False)
    ]
    if min(height, width) > MAX_NATIVE_SIDE or len(real_negatives):
        embeddings.append(embed_images(sample_calibration_negatives(image_shape, real_negatives).numpy()))
    return np.concatenate(embeddings)
