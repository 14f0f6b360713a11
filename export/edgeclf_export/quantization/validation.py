"""Estimates, from validation images, how often a candidate's prediction differs from the float model's.

A few hundred images cannot tell 98% agreement from 99% by counting. A prediction changes when the error in
its margin, the top class's lead in log probability, exceeds that margin. So every error is paired with
every margin, and the errors are measured on the images of smallest margin, where they matter.
"""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from edgeclf_export.graphs import open_session_from_file
from edgeclf_export.quantization.work import map_images
from edgeclf_runtime.builder.editing import FloatArray
from edgeclf_runtime.images.decoding import Pixels
from edgeclf_runtime.model.file import INPUT_NAME, PROBABILITIES_OUTPUT, get_attribute_output

_MIN_VIEW_COUNT = 1000
_SHIFTS_PER_IMAGE_HEIGHT = 25
_HARD_VIEW_COUNT = 160
_HARD_VIEW_FRACTION = 0.15
# Errors are multiplied by this, and the changes that they cause divided by it, so that more margins count.
_SMOOTHING_FACTOR = 3
_MIN_PROBABILITY = 1e-30
_MAX_BIAS_STANDARD_ERRORS = 3
_BIAS_ALLOWANCE_IMAGES = 0.5
_CLASS_PRIOR_VIEW_COUNT = 30  # Added as unchanged views, so that one image of a rare class decides nothing.
_MAX_CLASS_DISAGREEMENT_RATIO = 10  # Of one class's rate to the overall limit.


@dataclass(frozen=True)
class Estimate:
    disagreement: float
    """The fraction of predictions that are expected to change, for the worst head."""
    error: float
    """The mean absolute error of the margins."""


@dataclass(frozen=True)
class Comparison:
    disagreement: float
    is_biased: bool


@dataclass(frozen=True)
class _Head:
    """The float model's output for one head."""

    probabilities: FloatArray
    log_priors: NDArray[np.float64]
    """Added to the log probabilities, so that the largest is the predicted class."""

    def compute_scores(self, probabilities: FloatArray) -> NDArray[np.float64]:
        return np.log(np.maximum(np.nan_to_num(probabilities), _MIN_PROBABILITY)) + self.log_priors

    def compute_margins(self, probabilities: FloatArray, views: NDArray[np.intp]) -> NDArray[np.float64]:
        """Return the lead of the float model's class, which is negative if the prediction changed."""
        rows = np.arange(len(views))
        classes = self.compute_scores(self.probabilities[views]).argmax(1)
        scores = self.compute_scores(probabilities)
        own_scores = scores[rows, classes]
        scores[rows, classes] = math.log(_MIN_PROBABILITY)
        return np.asarray(own_scores - scores.max(1))


class Validator:
    def __init__(self, float_model: ir.Model, images: Pixels, binary_threshold: float | None) -> None:
        """A small set of `images` is extended with shifted copies. Each image or copy is a view."""
        self._images = images
        distance = max(1, images.shape[1] // _SHIFTS_PER_IMAGE_HEIGHT)
        shifts = list(itertools.product((0, -distance, distance), repeat=2))
        self._shifts = shifts[: math.ceil(_MIN_VIEW_COUNT / len(images))]
        self._views = np.arange(len(images) * len(self._shifts))
        output_names = [str(output.name) for output in float_model.graph.outputs]
        attribute_names = [name for name in output_names if name.startswith(get_attribute_output(""))]
        self._output_names = [PROBABILITIES_OUTPUT, *attribute_names]
        outputs = self._predict(float_model, self._views)
        log_priors = [np.zeros(1)] * len(outputs)
        if binary_threshold is not None:
            log_priors[0] = np.log(np.maximum([binary_threshold, 1 - binary_threshold], _MIN_PROBABILITY))
        self._heads = list(map(_Head, outputs, log_priors, strict=True))
        self._margins = [head.compute_margins(head.probabilities, self._views) for head in self._heads]
        hard_count = max(_HARD_VIEW_COUNT, round(_HARD_VIEW_FRACTION * len(self._views)))
        self.hard_views = np.argsort(np.min(self._margins, 0), kind="stable")[:hard_count]

    def estimate_disagreement(self, model: ir.Model) -> Estimate:
        disagreements = []
        mean_errors = []
        outputs = self._predict(model, self.hard_views)
        for head, margins, probabilities in zip(self._heads, self._margins, outputs, strict=True):
            errors = np.abs(head.compute_margins(probabilities, self.hard_views) - margins[self.hard_views])
            disagreements.append(
                max(_estimate_change_rate(margins, errors, factor) for factor in (1, _SMOOTHING_FACTOR))
            )
            mean_errors.append(float(errors.mean()))
        return Estimate(max(disagreements), float(np.mean(mean_errors)))

    def compare_views(self, model: ir.Model) -> Comparison:
        """Count the changes on every view: the estimate misses a large error on a few confident images."""
        rates = []
        is_biased = False
        for head, probabilities in zip(self._heads, self._predict(model, self._views), strict=True):
            classes = head.compute_scores(head.probabilities).argmax(1)
            is_changed = head.compute_scores(probabilities).argmax(1) != classes
            class_rates = np.bincount(classes, is_changed) / (np.bincount(classes) + _CLASS_PRIOR_VIEW_COUNT)
            rates += [is_changed.mean(), class_rates.max() / _MAX_CLASS_DISAGREEMENT_RATIO]
            is_biased |= _is_biased(probabilities - head.probabilities)
        return Comparison(float(max(rates)), is_biased)

    def _predict(self, model: ir.Model, views: Iterable[int]) -> list[FloatArray]:
        session = open_session_from_file(model)

        def predict_view(view: int) -> list[FloatArray]:
            outputs = session.run(self._output_names, {INPUT_NAME: self._create_view(view)[None]})
            return [output.copy() for output in outputs]

        return [np.concatenate(rows) for rows in zip(*map_images(predict_view, views), strict=True)]

    def _create_view(self, view: int) -> Pixels:
        shift_index, image_index = divmod(view, len(self._images))
        image: Pixels = self._images[image_index]
        for axis, shift in enumerate(self._shifts[shift_index]):
            if shift:
                image = image.take(np.arange(image.shape[axis]) + shift, axis, mode="clip")
        return image


def _estimate_change_rate(margins: NDArray[np.float64], errors: NDArray[np.float64], factor: float) -> float:
    """Half of the errors that exceed a margin have the sign that changes the prediction."""
    exceeded_counts = np.searchsorted(np.sort(margins), factor * errors)
    return float(exceeded_counts.mean()) / len(margins) / factor / 2


def _is_biased(errors: FloatArray) -> bool:
    """A small systematic error passes for agreement, and costs one class its recall on a large test set."""
    max_bias = _MAX_BIAS_STANDARD_ERRORS * np.linalg.norm(errors, axis=0) + _BIAS_ALLOWANCE_IMAGES
    return bool((np.abs(errors.sum(0)) > max_bias).any())
