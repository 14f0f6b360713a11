"""A model's predictions on labelled images."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from edgeclf.data.dataset import Dataset
from edgeclf.metrics.scores import Indices, compute_confusion, compute_fraction
from edgeclf_runtime.errors import InputError
from edgeclf_runtime.model.binary import get_positive_threshold
from edgeclf_runtime.model.prediction import select_class_indices
from edgeclf_runtime.text import normalize_class_name


@dataclass(frozen=True)
class LabelledPredictions:
    """Row i of every per-image array belongs to `dataset.samples[i]`."""

    split: str
    dataset: Dataset
    labels: tuple[str, ...]
    """The model's classes, in the order of the columns of `probabilities`."""
    probabilities: NDArray[np.floating]
    sure_mask: NDArray[np.bool_]
    threshold: float | None = None
    """The probability from which a two-class model predicts its second class."""
    positive_index: int = 1

    def __post_init__(self) -> None:
        if not self.dataset.samples:
            raise InputError(f"there are no {self.split} images to score")

    @cached_property
    def true_labels(self) -> list[str]:
        return [sample.label or "no label" for sample in self.dataset.samples]

    @cached_property
    def class_names(self) -> tuple[str, ...]:
        """The model's classes, then the dataset's classes that it lacks. Class indices refer to these."""
        names = [normalize_class_name(label) for label in self.labels]
        return (*names, *sorted(set(self.true_labels) - set(names)))

    @cached_property
    def true_classes(self) -> Indices:
        index_by_name = {name: index for index, name in enumerate(self.class_names)}
        return np.array([index_by_name[label] for label in self.true_labels], np.int64)

    @cached_property
    def predicted_classes(self) -> Indices:
        return select_class_indices(self.probabilities, self.threshold)

    @cached_property
    def correct_mask(self) -> NDArray[np.bool_]:
        return np.equal(self.true_classes, self.predicted_classes)

    @cached_property
    def confidences(self) -> NDArray[np.floating]:
        return self.probabilities[np.arange(len(self.probabilities)), self.predicted_classes]

    @cached_property
    def confusion(self) -> Indices:
        return compute_confusion(len(self.class_names), self.true_classes, self.predicted_classes)

    @cached_property
    def model_labelled(self) -> bool:
        """True if a model generated any label, in which case every score is agreement, not accuracy."""
        return any(sample.model_labelled for sample in self.dataset.samples)

    @property
    def positive_label(self) -> str | None:
        """None unless the model has two classes."""
        return self.class_names[self.positive_index] if len(self.labels) == 2 else None

    @property
    def positive_threshold(self) -> float | None:
        return None if self.threshold is None else get_positive_threshold(self.threshold, self.positive_index)

    @property
    def sure_fraction(self) -> float:
        return float(self.sure_mask.mean())

    @property
    def sure_accuracy(self) -> float | None:
        return compute_fraction(int(self.correct_mask[self.sure_mask].sum()), int(self.sure_mask.sum()))
