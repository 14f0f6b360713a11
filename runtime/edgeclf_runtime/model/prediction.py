"""Converts a model's outputs to a prediction: the class, and whether it is `sure`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from edgeclf_runtime.errors import InputError
from edgeclf_runtime.heads.head_set import HeadSet
from edgeclf_runtime.heads.linear import Floats
from edgeclf_runtime.images.preprocessing import Preprocessing
from edgeclf_runtime.model.file import (
    EMBEDDING_OUTPUT,
    FAMILIARITY_OUTPUT,
    PROBABILITIES_OUTPUT,
    UPRIGHT_OUTPUT,
    ModelInfo,
    get_attribute_output,
)


@dataclass(frozen=True, slots=True)
class AttributePrediction:
    label: str
    confidence: float
    sure: bool
    probabilities: dict[str, float]


class _DeferredProbabilities:
    """Builds `probabilities` on first access. A dict takes many times the memory of an array."""

    __slots__ = ("_labels", "_probability_array")
    _labels: Sequence[str]
    _probability_array: Floats

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name != "probabilities":
                return object.__getattribute__(self, name)  # Raises the standard error.
            probabilities = dict(zip(self._labels, self._probability_array.tolist(), strict=True))
            object.__setattr__(self, name, probabilities)
            return probabilities


@dataclass(frozen=True, slots=True)
class Prediction(_DeferredProbabilities):
    label: str
    confidence: float
    sure: bool
    probabilities: dict[str, float]
    familiarity: float | None = None
    """Similarity to the model's classes, from -1 to 1. None if the model has no such output."""
    attributes: dict[str, AttributePrediction] = field(default_factory=dict)
    embedding: Floats | None = field(default=None, repr=False, compare=False)
    upright: float | None = field(default=None, repr=False, compare=False)
    """The probability that the image is upright. It ranks rotations of one image."""

    def get_probability_array(self) -> Floats:
        """Return the values of `probabilities`, in the order of the model's labels, without building it."""
        try:
            return self._probability_array.copy()
        except AttributeError:  # Constructed, copied or unpickled with its dict.
            return np.array(list(self.probabilities.values()), np.float32)


def decode_outputs(info: ModelInfo, outputs: Mapping[str, Floats], row: int = 0) -> Prediction:
    """Return the prediction for one `row` of a model's `outputs`."""
    thresholds = info.thresholds
    # Rows are copied, since a backend's array may keep its whole memory arena alive.
    probabilities = outputs[PROBABILITIES_OUTPUT][row].copy()
    if thresholds.binary is None:
        index = int(probabilities.argmax())
    else:
        index = int(probabilities.item(1) >= thresholds.binary)
    confidence = probabilities.item(index)
    familiarity = outputs[FAMILIARITY_OUTPUT].item(row) if FAMILIARITY_OUTPUT in outputs else None
    is_familiar = (
        familiarity is None or thresholds.familiarity is None or familiarity >= thresholds.familiarity
    )
    attributes = {}
    for name, values in info.attributes.items():
        by_value = dict(zip(values, outputs[get_attribute_output(name)][row].tolist(), strict=True))
        value = max(by_value, key=by_value.__getitem__)
        is_sure = is_familiar and by_value[value] >= info.attribute_thresholds[name]
        attributes[name] = AttributePrediction(value, by_value[value], is_sure, by_value)
    embedding = outputs[EMBEDDING_OUTPUT][row].copy() if EMBEDDING_OUTPUT in outputs else None
    # Bypasses __init__, to leave `probabilities` unset.
    prediction = object.__new__(Prediction)
    set_field = object.__setattr__
    set_field(prediction, "_labels", info.labels)
    set_field(prediction, "_probability_array", probabilities)
    set_field(prediction, "label", info.labels[index])
    set_field(prediction, "confidence", confidence)
    set_field(prediction, "sure", is_familiar and confidence >= thresholds.confidence)
    set_field(prediction, "familiarity", familiarity)
    set_field(prediction, "attributes", attributes)
    set_field(prediction, "embedding", embedding)
    set_field(prediction, "upright", outputs[UPRIGHT_OUTPUT].item(row) if UPRIGHT_OUTPUT in outputs else None)
    return prediction


def compute_head_outputs(heads: HeadSet, embeddings: Floats) -> dict[str, Floats]:
    """Compute in NumPy what a model file with `heads` outputs, apart from its logits."""
    if embeddings.shape[1:] != (heads.embedding_size,):
        raise InputError(
            f"the heads take embeddings of shape {(heads.embedding_size,)}, not {embeddings.shape[1:]}"
        )
    outputs = {
        PROBABILITIES_OUTPUT: heads.classes.compute_probabilities(embeddings),
        EMBEDDING_OUTPUT: embeddings,
    }
    for name, head in heads.attributes.items():
        outputs[get_attribute_output(name)] = head.compute_probabilities(embeddings)
    if heads.familiarity:
        outputs[FAMILIARITY_OUTPUT] = heads.familiarity.compute_scores(embeddings)
    if heads.upright:
        outputs[UPRIGHT_OUTPUT] = heads.upright.compute_probabilities(embeddings)[:, 0]
    return outputs


def predict_embeddings(heads: HeadSet, embeddings: Floats) -> list[Prediction]:
    """Return one prediction for each row of `embeddings`."""
    outputs = compute_head_outputs(heads, np.asarray(embeddings, np.float32))
    info = ModelInfo((), Preprocessing(1, 1, 3)).with_heads(heads)  # Decoding reads no preprocessing.
    return [decode_outputs(info, outputs, row) for row in range(len(embeddings))]


def average_predictions(info: ModelInfo, predictions: Sequence[Prediction]) -> Prediction:
    """One prediction from several views of one item."""
    views = [_encode_outputs(prediction) for prediction in predictions]
    means = {name: np.mean([view[name] for view in views], axis=0, keepdims=True) for name in views[0]}
    return decode_outputs(info, means)


def _encode_outputs(prediction: Prediction) -> dict[str, Any]:
    outputs: dict[str, Any] = {
        PROBABILITIES_OUTPUT: list(prediction.probabilities.values()),
        FAMILIARITY_OUTPUT: prediction.familiarity,
        EMBEDDING_OUTPUT: prediction.embedding,
        UPRIGHT_OUTPUT: prediction.upright,
    }
    for name, attribute in prediction.attributes.items():
        outputs[get_attribute_output(name)] = list(attribute.probabilities.values())
    return {name: value for name, value in outputs.items() if value is not None}


def select_class_indices(
    probabilities: NDArray[np.floating], binary_threshold: float | None
) -> NDArray[np.int64]:
    """The class that `decode_outputs` selects, for each row."""
    if binary_threshold is None:
        return np.asarray(probabilities.argmax(axis=1), np.int64)
    return (probabilities[:, 1].astype(np.float64) >= binary_threshold).astype(np.int64)
