"""Builds the training targets from the labels and, if there is a teacher, its outputs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from edgeclf.data.loading import LoadedData
from edgeclf.models.recipe import Recipe
from edgeclf.models.teachers import TEACHERS
from edgeclf.training.attributes import AttributeTargets, add_teacher_targets, build_attribute_targets
from edgeclf.training.device import Device
from edgeclf.training.inference import ImageSubset
from edgeclf.training.labelling.embeddings import compute_embeddings
from edgeclf.training.labelling.pseudo_labels import generate_pseudo_labels
from edgeclf.training.step import TrainingData
from edgeclf.training.table_inputs import TableInputs
from edgeclf_runtime.heads.fitting import fit_head

_TEACHER_WEIGHT_IF_AGREEING = 0.8
_TEACHER_WEIGHT_IF_DISAGREEING = 0.4  # A label that differs from the teacher's prediction is a person's.
_TEACHER_HEAD_PENALTY = 100.0
_TEACHER_TEMPERATURE = 2  # Brings out which other classes an image resembles.
_MAX_IMAGE_WEIGHT = 5.0
_WHITENING_EXPONENT = -0.15
_MAX_WHITENED_COMPONENTS = 200
_CLASS_SCORE_NORM = 0.7  # Relative to an embedding's norm of 1.
_MAX_CLASS_SCORE_COMPONENTS = 128


@dataclass(frozen=True)
class DistillationData:
    """Split and labelled images. The teacher's two tensors have a row for each image."""

    data: LoadedData
    probabilities: Tensor | None = None
    embeddings: Tensor | None = None
    table_inputs: TableInputs = field(default_factory=TableInputs)
    attributes: Mapping[str, AttributeTargets] = field(default_factory=dict)

    def with_attributes(
        self, descriptions: Mapping[str, Mapping[str, str]], weights_directory: Path | None
    ) -> DistillationData:
        """Add the targets of the data's attributes, and of those that a classes file describes."""
        attributes = build_attribute_targets(self.data, descriptions)
        if descriptions and self.embeddings is not None:
            add_teacher_targets(attributes, descriptions, self.embeddings.numpy(), weights_directory)
        return replace(self, attributes=attributes)

    def build_training_data(
        self, train: ImageSubset, validation: ImageSubset, recipe: Recipe
    ) -> TrainingData:
        class_count = len(self.data.dataset.labels)
        indices = torch.from_numpy(train.indices)
        classes = torch.from_numpy(train.classes)
        targets = torch.zeros(len(train), class_count).scatter_(1, classes[:, None], 1)
        target_embeddings = None
        if self.embeddings is not None:
            embeddings = self.embeddings[indices]
            target_embeddings = _whiten_embeddings(embeddings)
            if self.probabilities is None:
                labels = self.data.dataset.labels
                head = fit_head(embeddings.numpy(), train.classes, labels, penalty=_TEACHER_HEAD_PENALTY).head
                logits = torch.from_numpy(head.compute_logits(embeddings.numpy()))
                soft_targets = (logits / _TEACHER_TEMPERATURE).softmax(1)
            else:
                soft_targets = self.probabilities[indices]
                target_embeddings = _insert_class_scores(target_embeddings, soft_targets)
            teacher_weights = torch.where(
                soft_targets.argmax(1) == classes, _TEACHER_WEIGHT_IF_AGREEING, _TEACHER_WEIGHT_IF_DISAGREEING
            )
            targets.lerp_(soft_targets, teacher_weights[:, None])
        targets.mul_(1 - recipe.label_smoothing).add_(recipe.label_smoothing / class_count)
        if recipe.balance_classes:
            targets *= self._compute_image_weights(train)[:, None]
        return TrainingData(train, targets, validation, target_embeddings, self.table_inputs)

    def _compute_image_weights(self, train: ImageSubset) -> Tensor:
        """Weight by the inverse square root of class size: a rare class is learnt, but not overpredicted."""
        classes = torch.from_numpy(train.classes)
        weights = torch.bincount(classes)[classes].float().rsqrt()
        weights = (weights / weights.mean()).clamp_max(_MAX_IMAGE_WEIGHT)
        # A teacher's errors are a larger fraction of a rare class, and weighting would amplify them.
        weights[[self.data.dataset.samples[index].model_labelled for index in train.indices]] = 1
        return weights


def run_teacher(
    data: LoadedData,
    recipe: Recipe,
    descriptions: Mapping[str, str] | None,
    weights_directory: Path | None,
    device: Device,
) -> DistillationData:
    """Compute the embeddings of the recipe's teacher, if any. With `descriptions`, it also labels images."""
    if descriptions:
        pseudo_labels = generate_pseudo_labels(data, descriptions, weights_directory, device)
        return DistillationData(pseudo_labels.data, pseudo_labels.probabilities, pseudo_labels.embeddings)
    if recipe.teacher == "none":
        return DistillationData(data)
    # Cross-validation trains on the validation split too.
    indices = [index for index, sample in enumerate(data.dataset.samples) if sample.split != "test"]
    hashes = [data.hashes[index] for index in indices]
    teacher = TEACHERS[recipe.teacher]
    selected_embeddings = compute_embeddings(
        teacher, data.dataset.select(indices), hashes, weights_directory, device
    )
    embeddings = torch.zeros(len(data.hashes), selected_embeddings.shape[1])
    embeddings[indices] = selected_embeddings
    return DistillationData(data, embeddings=embeddings)


def _whiten_embeddings(embeddings: Tensor) -> Tensor:
    """Center `embeddings`, scale each principal component by a power of its eigenvalue, and L2-normalize.

    The few largest components would otherwise dominate the loss. Columns are in ascending eigenvalue order.
    """
    centered = embeddings - embeddings.mean(0)
    eigenvalues, eigenvectors = torch.linalg.eigh(centered.T @ centered)
    # The remaining components are mostly noise, and are not amplified further.
    component_count = min(_MAX_WHITENED_COMPONENTS, min(centered.shape) // 3)
    min_eigenvalue = eigenvalues[-1 - component_count].clamp_min(1e-12)
    scales = eigenvalues.clamp_min(min_eigenvalue) ** _WHITENING_EXPONENT
    return functional.normalize(centered @ eigenvectors * scales)


def _insert_class_scores(whitened_embeddings: Tensor, probabilities: Tensor) -> Tensor:
    """Replace the smallest principal components with the teacher's centered log-probabilities.

    Near zero, probabilities do not tell images apart, but their logarithms do.
    """
    scores = probabilities.clamp_min(1e-30).log()
    scores -= scores.mean(1, keepdim=True)
    scores -= scores.mean(0)
    _, eigenvectors = torch.linalg.eigh(scores.T @ scores)
    scores = scores @ eigenvectors[:, -_MAX_CLASS_SCORE_COMPONENTS:]
    scores *= _CLASS_SCORE_NORM / scores.norm(dim=1).mean().clamp_min(1e-6)
    return functional.normalize(torch.cat([scores, whitened_embeddings[:, scores.shape[1] :]], 1))
