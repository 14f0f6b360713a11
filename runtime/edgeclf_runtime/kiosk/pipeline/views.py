"""Chooses the views of an item that its model classifies, and the one that is stored."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgeclf_runtime.classifier import Classifier
from edgeclf_runtime.images.decoding import Pixels
from edgeclf_runtime.kiosk.detection.events import ItemDetected
from edgeclf_runtime.kiosk.detection.framing import is_rectangle
from edgeclf_runtime.kiosk.detection.morphology import Mask
from edgeclf_runtime.kiosk.detection.orientation import is_likely_inverted
from edgeclf_runtime.kiosk.detection.view import TableView
from edgeclf_runtime.kiosk.pipeline.classification import MAX_STORED_SIDE
from edgeclf_runtime.kiosk.sources.frames import Frame
from edgeclf_runtime.model.file import ModelInfo
from edgeclf_runtime.model.prediction import Prediction, average_predictions

_WIDE_MARGIN_FRACTION = 0.15
_MIN_UPRIGHT_PROBABILITY = 0.8  # From here the other end is not classified.
_WIDE_VIEW_CONFIDENCES = (0.8, 0.97)  # Outside this range, a second framing seldom changes `sure`.


@dataclass(frozen=True, eq=False)
class ClassifiedItem:
    prediction: Prediction | None
    """None if there is no model."""
    stored_crop: Pixels | None


def classify_whole_image(classifier: Classifier | None, image: Pixels, is_stored: bool) -> ClassifiedItem:
    return ClassifiedItem(classifier.predict(image) if classifier else None, image if is_stored else None)


def classify_detected_item(
    classifier: Classifier | None, view: TableView, frame: Frame, event: ItemDetected
) -> ClassifiedItem:
    """`frame` is the one that caused `event`."""
    # Even if the model is given the whole table, only the garment is stored.
    stored_crop = event.crops[-1] if view.crop else view.extract_image(frame, event.area)
    if classifier is None:
        return ClassifiedItem(None, stored_crop)
    mask = event.mask
    # A rectangle's axis of symmetry says nothing about which way up its content is.
    if not view.crop or mask is None or not accepts_aligned_crops(classifier.info) or is_rectangle(mask):
        return ClassifiedItem(predict_within_budget(classifier, event.crops), stored_crop)
    return classify_aligned_item(classifier, view, frame, mask)


def classify_aligned_item(
    classifier: Classifier, view: TableView, frame: Frame, mask: Mask, budget_seconds: float = 0.65
) -> ClassifiedItem:
    """An optional last view is classified only if `budget_seconds` is not yet spent."""
    deadline = time.monotonic() + budget_seconds
    crop = view.extract_aligned_image(frame, mask, MAX_STORED_SIDE)
    if not classifier.info.orientations:
        images = [_rotate_half_turn(crop), crop]
        return ClassifiedItem(predict_within_budget(classifier, images, budget_seconds / 2), crop)
    is_inverted = is_likely_inverted(mask, view.find_axis(mask))
    prediction, is_inverted = _select_upright_end(classifier, crop, is_inverted)
    predictions = [prediction]
    min_confidence, max_confidence = _WIDE_VIEW_CONFIDENCES
    if min_confidence < prediction.confidence < max_confidence and time.monotonic() < deadline:
        # A confident error often depends on the framing, and so does not survive a second one.
        wide_crop = view.extract_aligned_image(frame, mask, MAX_STORED_SIDE, _WIDE_MARGIN_FRACTION)
        predictions.append(classifier.predict(_rotate_half_turn(wide_crop) if is_inverted else wide_crop))
    stored_crop = _rotate_half_turn(crop) if is_inverted else crop
    return ClassifiedItem(_average_views(classifier.info, predictions), stored_crop)


def accepts_aligned_crops(info: ModelInfo) -> bool:
    """False for a model that may know only unrotated objects, which alignment could tilt or invert."""
    return bool(info.orientations) or info.any_angle


def _rotate_half_turn(crop: Pixels) -> Pixels:
    return np.rot90(crop, 2).copy()


def _select_upright_end(classifier: Classifier, crop: Pixels, is_inverted: bool) -> tuple[Prediction, bool]:
    """Try the end `is_inverted` first. Return the more upright end's prediction, and which end that is."""
    first_crop = _rotate_half_turn(crop) if is_inverted else crop
    prediction = classifier.predict(first_crop)
    upright_probability = prediction.upright or 0.0
    if upright_probability < _MIN_UPRIGHT_PROBABILITY:
        other_prediction = classifier.predict(_rotate_half_turn(first_crop))
        if (other_prediction.upright or 0.0) > upright_probability:
            return other_prediction, not is_inverted
    return prediction, is_inverted


def _average_views(info: ModelInfo, predictions: Sequence[Prediction]) -> Prediction:
    """The embedding is that of the first view, which is the one that is stored."""
    return replace(average_predictions(info, predictions), embedding=predictions[0].embedding)


def predict_within_budget(
    classifier: Classifier, images: Sequence[Pixels], budget_seconds: float = 0.15
) -> Prediction:
    """Average the predictions for `images`, last first, until `budget_seconds` is spent."""
    deadline = time.monotonic() + budget_seconds
    predictions = []
    for image in reversed(images):
        predictions.append(classifier.predict(image))
        if time.monotonic() >= deadline:
            break
    return _average_views(classifier.info, predictions)
