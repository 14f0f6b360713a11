"""One training step: augmentation, gradients and the optimisers' update.

Nothing in it reads a tensor's value on the host, so that a CUDA graph can record it.
"""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgeclf.models.network import Network
from edgeclf.models.recipe import Recipe
from edgeclf.training.augmentation import AugmentationPhase, augment_batch
from edgeclf.training.device import Device
from edgeclf.training.inference import ImageSubset
from edgeclf.training.optimisers import build_optimisers
from edgeclf.training.table_augmentation import append_negative_targets, augment_on_tables, generate_negatives
from edgeclf.training.table_inputs import TableInputs

_EMBEDDING_LOSS_WEIGHT = 16.0


@dataclass(frozen=True)
class TrainingData:
    train: ImageSubset
    targets: Tensor
    """[len(train), class_count]. Each row sums to that image's weight in the loss."""
    validation: ImageSubset
    embeddings: Tensor | None = None
    """A teacher's embeddings of `train`, which a second head learns to predict."""
    table_inputs: TableInputs = field(default_factory=TableInputs)


@dataclass(frozen=True)
class _Batch:
    inputs: Tensor
    targets: Tensor
    embeddings: Tensor | None
    image_count: int
    """The rows that are training images. Negatives follow them."""


class TrainingStep:
    """Creating one moves `network` to `device`, and may draw from torch's default generator."""

    def __init__(self, network: Network, data: TrainingData, recipe: Recipe, device: Device) -> None:
        self._network = network
        self._recipe = recipe
        self._device = device
        self._heads = nn.ModuleList([network.head])
        if data.embeddings is not None:
            # The extra dimension is the target of the negatives.
            output_count = data.embeddings.shape[1] + bool(recipe.negative_fraction)
            self._heads.append(nn.Linear(network.head.in_features, output_count))
        # The indices in these two lists are part of a checkpoint's tensor names.
        self.modules = nn.ModuleList([network.body, self._heads]).to(device.name)
        self.optimisers = build_optimisers(network.body, self._heads, recipe, device)
        self._peak_rates = []
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                self._peak_rates.append((group, group["lr"]))
                group["lr"] = torch.tensor(group["lr"], device=device.name)
        # The summed classification loss, and the count of correct predictions.
        self.totals = torch.zeros(2, device=device.name)

        data_device = device.data_device_name
        self._targets = data.targets.to(data_device)
        self._embeddings = None if data.embeddings is None else data.embeddings.to(data_device)
        self._negatives = data.table_inputs.negatives.to(data_device)
        masks = data.table_inputs.masks
        self._masks = masks and masks.select_images(torch.from_numpy(data.train.indices), data_device)

    def list_state_tensors(self) -> list[Tensor]:
        """List every tensor that `run` updates."""
        tensors = [self.totals, *self.modules.parameters(), *self.modules.buffers()]
        for optimiser in self.optimisers:
            for parameter_state in optimiser.state.values():
                tensors += [tensor for tensor in parameter_state.values() if tensor is not None]
        return tensors

    def run(self, phase: AugmentationPhase, indices: Tensor, pixels: Tensor, schedule_values: Tensor) -> None:
        """Train on `pixels`, the images at `indices`. `schedule_values` is [rate factor, mixup fraction]."""
        rate_factor, mixup_fraction = schedule_values.unbind()
        self.modules.zero_grad()
        self._compute_gradients(self._build_batch(phase, indices, pixels, mixup_fraction))
        for group, peak_rate in self._peak_rates:
            group["lr"].copy_(peak_rate * rate_factor)
        for optimiser in self.optimisers:
            optimiser.step()
        self.modules.zero_grad()

    def _build_batch(
        self, phase: AugmentationPhase, indices: Tensor, pixels: Tensor, mixup_fraction: Tensor
    ) -> _Batch:
        """Augment `pixels`, apply mixup, add negatives, and move the result to the training device."""
        recipe = self._recipe
        dtype = self._device.dtype
        if recipe.augment == "table":
            assert self._masks
            pixels = augment_on_tables(pixels, *self._masks.select_batch(indices), mirror=bool(recipe.mirror))
        else:
            pixels = augment_batch(pixels, recipe, phase)
        inputs = self._network.normalize_pixels(pixels, dtype)
        targets = self._targets[indices]
        embeddings = None if self._embeddings is None else self._embeddings[indices]
        if recipe.mixup:
            inputs = _mix_rows(inputs, mixup_fraction)
            targets = _mix_rows(targets, mixup_fraction)
            embeddings = None if embeddings is None else _mix_rows(embeddings, mixup_fraction)
        if recipe.negative_fraction:
            negative_count = math.ceil(recipe.negative_fraction * len(indices))
            negative_pixels = generate_negatives(negative_count, pixels.shape[1:], self._negatives, pixels)
            inputs = torch.cat([inputs, self._network.normalize_pixels(negative_pixels, dtype)])
            targets, embeddings = append_negative_targets(targets, embeddings, negative_count)
        device_name = self._device.name
        embeddings = None if embeddings is None else embeddings.to(device_name)
        return _Batch(inputs.to(device_name), targets.to(device_name), embeddings, len(indices))

    def _compute_gradients(self, batch: _Batch) -> None:
        with self._device.autocast():
            logits, features = self._network(batch.inputs)
            student_embeddings = None if batch.embeddings is None else self._heads[1](features)
        class_loss = functional.cross_entropy(logits.float(), batch.targets)
        loss = class_loss
        if student_embeddings is not None and batch.embeddings is not None:
            similarity = functional.cosine_similarity(student_embeddings.float(), batch.embeddings).mean()
            loss = class_loss + _EMBEDDING_LOSS_WEIGHT * (1 - similarity)
        loss.backward()
        correct_count = (logits.argmax(1) == batch.targets.argmax(1))[: batch.image_count].sum()
        self.totals += torch.stack([class_loss.detach() * batch.image_count, correct_count])


def _mix_rows(rows: Tensor, fraction: Tensor) -> Tensor:
    return rows.lerp(rows.roll(1, 0), fraction.to(rows.dtype))
