"""The network and state that training starts from."""

import logging
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from edgeclf.models.backbones import get_pixel_statistics, load_pretrained_backbone
from edgeclf.models.network import Network
from edgeclf.models.recipe import Recipe
from edgeclf.runs.metadata import TrainedRunMetadata
from edgeclf.runs.run import Run
from edgeclf.training.checkpoints import attach_head, build_network, load_trained_model
from edgeclf.training.device import Device
from edgeclf.training.inference import ImageSubset, run_inference
from edgeclf.training.state import TrainingState, evaluate_network
from edgeclf.training.step import TrainingData
from edgeclf_runtime.builder.views import IDENTITY_VIEW, QUARTER_TURNS, View
from edgeclf_runtime.heads.fitting import fit_head
from edgeclf_runtime.model.input_transform import InputTransform

log = logging.getLogger(__name__)

_STATISTICS_IMAGE_COUNT = 500
_BLACK_BACKGROUND_FRACTION = 0.3
_MAX_FINAL_HEAD_ROWS = 20_000  # Images times views.
_MAX_INITIAL_HEAD_ROWS = 2000
_INITIAL_HEAD_PENALTY = 300.0
_MIN_TARGET = 1e-6  # Keeps the bias of a class with no training image within reach of fine-tuning.


def select_input_transform(recipe: Recipe, train: ImageSubset) -> InputTransform:
    deviation: float
    if recipe.backbone:
        mean, deviation = get_pixel_statistics(recipe.backbone)
    elif recipe.pixels == "standardise":
        mean, deviation = _measure_pixel_statistics(train)
    else:
        mean = 0
        deviation = 1 if recipe.pixels == "raw" else 255
    return InputTransform((mean,), (deviation,))


def _measure_pixel_statistics(train: ImageSubset) -> tuple[int, float]:
    indices = np.unique(np.linspace(0, len(train) - 1, _STATISTICS_IMAGE_COUNT).astype(np.int64))
    pixels = train.load_batch(indices).float()
    # Convolutions pad with zeros, which should match a black background.
    has_black_background = (pixels == 0).float().mean() > _BLACK_BACKGROUND_FRACTION
    mean = 0 if has_black_background else round(pixels.mean().item())
    return mean, max(1.0, round(pixels.std().item(), 2))


def initialize_training(
    metadata: TrainedRunMetadata,
    data: TrainingData,
    weights_directory: Path | None,
    parent_run: Run | None,
    device: Device,
) -> tuple[Network, TrainingState]:
    """This seeds torch's default generators: call it inside `device.isolate_global_state()`."""
    device.seed_generators(metadata.seed)
    recipe = metadata.recipe
    state = TrainingState(first_epoch=1, last_epoch=recipe.epochs)
    if parent_run:
        parent_network = load_trained_model(parent_run).network
        body = parent_network.body
        feature_count = parent_network.head.in_features
    elif recipe.backbone:
        body, feature_count = load_pretrained_backbone(
            recipe.backbone, metadata.preprocessing, weights_directory, recipe.pooled_features
        )
    else:
        return _build_random_network(metadata), state
    network = attach_head(body, feature_count, metadata)
    # The gradients from a random head would damage a trained body.
    loss, accuracy = _fit_head(network, data, recipe, device)
    validation = evaluate_network(network, data.validation, device)
    state.record_epoch(0, network, loss, accuracy, validation)
    log.info("Head on frozen features: validation %.2f%%", 100 * validation.accuracy)
    return network, state


def _build_random_network(metadata: TrainedRunMetadata) -> Network:
    network = build_network(metadata)
    if metadata.recipe.initial_weights == "glorot":
        for layer in network.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                nn.init.xavier_uniform_(layer.weight)
    return network


def _fit_head(network: Network, data: TrainingData, recipe: Recipe, device: Device) -> tuple[float, float]:
    """Fit the head to the frozen body's features. Return the training loss and accuracy."""
    is_final = recipe.epochs == 0
    if is_final:
        train = data.train.select_sample(_MAX_FINAL_HEAD_ROWS)
        views = _list_augmentation_views(recipe)[: _MAX_FINAL_HEAD_ROWS // len(train)]
    else:
        train = data.train.select_sample(_MAX_INITIAL_HEAD_ROWS)
        views = [IDENTITY_VIEW]
    features = torch.cat([run_inference(network, train, device, view).features for view in views])
    targets = data.targets[np.searchsorted(data.train.indices, train.indices)].repeat(len(views), 1)
    labels = [str(index) for index in range(targets.shape[1])]
    examples = features.numpy(), targets.clamp_min(_MIN_TARGET).numpy(), labels
    if is_final:
        validation_features = run_inference(network, data.validation, device).features.numpy()
        head = fit_head(*examples, validation=(validation_features, data.validation.classes)).head
    else:
        head = fit_head(*examples, penalty=_INITIAL_HEAD_PENALTY).head
    weight = torch.tensor(head.weight, dtype=torch.float32)
    bias = torch.tensor(head.bias, dtype=torch.float32)
    logits = features @ weight.T + bias
    if recipe.one_logit:
        weight = weight.diff(dim=0)
        bias = bias.diff()
    network.head.load_state_dict({"weight": weight, "bias": bias})
    loss = functional.cross_entropy(logits, targets).item()
    accuracy = (logits.argmax(1) == targets.argmax(1)).float().mean().item()
    return loss, accuracy


def _list_augmentation_views(recipe: Recipe) -> list[View]:
    """List the views that replace augmentation when the body stays frozen."""
    views = list(QUARTER_TURNS) if recipe.augment in ("rotate", "table") else [IDENTITY_VIEW]
    if recipe.mirror:
        views += [view.mirror() for view in views]
    return views
