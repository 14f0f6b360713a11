"""The training loop."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import islice

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from edgeclf.models.network import Network
from edgeclf.models.recipe import Recipe
from edgeclf.progress import show_progress
from edgeclf.training.augmentation import AugmentationPhase, get_augmentation_phase
from edgeclf.training.cuda_graph import CapturedStep
from edgeclf.training.device import Device
from edgeclf.training.freezing import find_early_layers
from edgeclf.training.image_feed import ImageFeed
from edgeclf.training.optimisers import (
    copy_training_tensors,
    get_learning_rate_factor,
    restore_training_tensors,
)
from edgeclf.training.state import TrainingState, evaluate_network
from edgeclf.training.step import TrainingData, TrainingStep
from edgeclf_runtime.errors import EdgeclfError

log = logging.getLogger(__name__)

_MIXUP_END_PROGRESS = 0.9
_CHECKPOINT_INTERVAL_SECONDS = 5.0
_EPOCH_SEED_STRIDE = 1_000_003
# In a shorter epoch, batch norm's running statistics lag the weights, and predictions oscillate.
_MIN_STEPS_FOR_RUNNING_STATISTICS = 24
_STATISTICS_BATCH_COUNT = 8


def train_network(
    network: Network,
    data: TrainingData,
    recipe: Recipe,
    state: TrainingState,
    device: Device,
    seed: int,
    save_state: Callable[[TrainingState], None] | None = None,
) -> None:
    """Train up to `state.last_epoch`. `state` changes only between epochs, so it is valid after Ctrl-C.

    This seeds torch's default generators: call it inside `device.isolate_global_state()`.
    """
    device.seed_generators(seed)
    step = TrainingStep(network, data, recipe, device)
    frozen_layers = nn.ModuleList()
    if recipe.freeze_early:
        example_input = network.normalize_pixels(data.train.load_batch(slice(1)).to(device.name))
        frozen_layers.extend(find_early_layers(network.body, example_input))
        frozen_layers.requires_grad_(False)
    if state.latest_tensors:
        restore_training_tensors(state.latest_tensors, step.modules, step.optimisers)
    feed = ImageFeed(data.train, device)
    run_step = CapturedStep[AugmentationPhase](
        step.run, step.list_state_tensors, device.create_graph_recorder()
    )
    steps_per_epoch = count_steps_per_epoch(len(data.train), recipe.batch_size)
    schedule_steps = steps_per_epoch * (state.last_epoch - state.first_epoch + 1)
    epochs = range(state.next_epoch, state.last_epoch + 1)
    last_save_time = -math.inf

    with (
        device.use_side_stream(),
        show_progress("Training", steps_per_epoch * len(epochs)) as advance_progress,
    ):
        for epoch in epochs:
            # Seeding each epoch makes a resumed run identical to an uninterrupted one.
            device.seed_generators(seed * _EPOCH_SEED_STRIDE + epoch)
            order = torch.randperm(len(data.train))
            first_step = steps_per_epoch * (epoch - state.first_epoch)
            progress_values = [(first_step + index) / schedule_steps for index in range(steps_per_epoch)]
            schedule_values = _sample_schedule_values(recipe, progress_values).to(device.data_device_name)
            step.totals.zero_()
            network.train()
            frozen_layers.eval()
            for index, (indices, pixels) in enumerate(feed.iterate_batches(order, steps_per_epoch)):
                phase = get_augmentation_phase(recipe, progress_values[index])
                run_step(phase, indices, pixels, schedule_values[index])
                advance_progress(1)
            loss, accuracy = (step.totals / len(data.train)).tolist()
            if not math.isfinite(loss):
                raise EdgeclfError(f"training diverged in epoch {epoch}: lower the learning rate")

            if steps_per_epoch < _MIN_STEPS_FOR_RUNNING_STATISTICS and not recipe.backbone:
                _recompute_batch_norm(network, feed.iterate_batches(order, steps_per_epoch), device)
            validation = evaluate_network(network, data.validation, device)
            state.latest_tensors = copy_training_tensors(step.modules, step.optimisers)
            state.record_epoch(epoch, network, loss, accuracy, validation)
            log.info(
                "Epoch %d/%d  loss %.3f  validation %.2f%%",
                epoch,
                state.last_epoch,
                loss,
                100 * validation.accuracy,
            )

            has_plateaued = recipe.patience and state.count_epochs_without_improvement() >= recipe.patience
            if has_plateaued and epoch < state.last_epoch:
                log.info("Stopping early: validation has not improved for %d epochs", recipe.patience)
                state.last_epoch = epoch
                return
            if save_state and time.monotonic() - last_save_time > _CHECKPOINT_INTERVAL_SECONDS:
                save_state(state)
                last_save_time = time.monotonic()


def count_steps_per_epoch(image_count: int, batch_size: int) -> int:
    """Batches are near-equal in size, and never a single image, on which batch norm fails."""
    return max(1, min(math.ceil(image_count / batch_size), image_count // 2))


def _sample_schedule_values(recipe: Recipe, progress_values: Sequence[float]) -> Tensor:
    """Return each step's learning rate factor and mixup fraction, as [step_count, 2]."""
    rate_factors = torch.tensor([get_learning_rate_factor(recipe, progress) for progress in progress_values])
    fractions = torch.zeros_like(rate_factors)
    if recipe.mixup:
        fractions = torch.distributions.Beta(recipe.mixup, recipe.mixup).sample(fractions.shape)
        fractions = fractions.minimum(1 - fractions) * (torch.tensor(progress_values) < _MIXUP_END_PROGRESS)
    return torch.stack([rate_factors, fractions], 1)


def _recompute_batch_norm(network: Network, batches: Iterable[tuple[Tensor, Tensor]], device: Device) -> None:
    inputs = (
        network.normalize_pixels(pixels.to(device.name), device.dtype)
        for _, pixels in islice(batches, _STATISTICS_BATCH_COUNT)
    )
    with device.autocast():
        update_bn(inputs, network)
