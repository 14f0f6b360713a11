"""From a model's prediction to an item's bin and question, and from its crop to its stored image."""

import random
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import simplejpeg
from PIL import Image

from edgeclf_runtime.images.decoding import Pixels
from edgeclf_runtime.images.resizing import plan_resize
from edgeclf_runtime.kiosk.settings.routing import BinRouter, Route
from edgeclf_runtime.kiosk.storage.class_registry import ClassRegistry
from edgeclf_runtime.kiosk.storage.records import ASK_BIN, ItemAttribute, ItemPrediction, Question
from edgeclf_runtime.model.file import ModelInfo
from edgeclf_runtime.model.prediction import Prediction

MAX_STORED_SIDE = 768
_JPEG_QUALITY = 88
_TOP_CLASS_COUNT = 3
_MIN_LIKELY_PROBABILITY = 0.95
_MAX_LIKELY_COUNT = 5  # Probability that is spread wider suggests an item of no class.
NO_MODEL_PREDICTION = ItemPrediction(None, None, None, False, ASK_BIN, Question.NOT_SURE, 1.0)


def create_item_prediction(
    prediction: Prediction,
    model_id: str | None,
    info: ModelInfo,
    registry: ClassRegistry,
    router: BinRouter,
    spot_check_probability: float,
) -> ItemPrediction:
    """The class is asked about only if it is not sure, and the likely classes differ in their bins."""
    label = registry.resolve(prediction.label)
    confidence = prediction.confidence
    is_hidden = registry.is_hidden(label)
    if is_hidden:
        # Not renormalized: an item of a hidden class must not become a sure item of another.
        label, confidence = next(iter(_rank_visible_classes(prediction, registry)), (label, confidence))
    possible_values = {}
    for name, attribute in prediction.attributes.items():
        if attribute.sure:
            possible_values[name] = [attribute.label]
        elif likely_values := _list_likely_values(prediction, attribute.probabilities, info):
            possible_values[name] = likely_values
    route: Route | None = None
    sure = prediction.sure and not is_hidden
    if sure:
        route = router.find_route(label, possible_values)
    elif not is_hidden:
        likely_labels = _list_likely_values(prediction, prediction.probabilities, info)
        if likely_labels and not any(map(registry.is_hidden, likely_labels)):
            route = router.find_common_route({label, *map(registry.resolve, likely_labels)}, possible_values)
    asked = Question.SPOT_CHECK if random.random() < spot_check_probability else None
    return ItemPrediction(
        model=model_id,
        label=label,
        confidence=_clamp_confidence(confidence),
        sure=sure,
        bin=route.bin_name if route else ASK_BIN,
        asked=asked if route else Question.NOT_SURE,
        ask_probability=spot_check_probability if route else 1.0,
        attributes={
            name: ItemAttribute(
                label=attribute.label, confidence=_clamp_confidence(attribute.confidence), sure=attribute.sure
            )
            for name, attribute in prediction.attributes.items()
        },
    )


def _clamp_confidence(confidence: float) -> float:
    return min(1.0, max(0.0, confidence)) if np.isfinite(confidence) else 0.0


def _list_likely_values(
    prediction: Prediction, probabilities: Mapping[str, float], info: ModelInfo
) -> list[str]:
    """The fewest values of one head that together are sure. There are none for an unfamiliar image."""
    min_familiarity = info.thresholds.familiarity
    if (
        min_familiarity is not None
        and prediction.familiarity is not None
        and not prediction.familiarity >= min_familiarity
    ):
        return []
    min_probability = max(info.thresholds.confidence, _MIN_LIKELY_PROBABILITY)
    values = sorted(probabilities, key=probabilities.__getitem__, reverse=True)[:_MAX_LIKELY_COUNT]
    # From 2, since the head is not sure of its first value alone.
    for count in range(2, len(values) + 1):
        if sum(probabilities[value] for value in values[:count]) >= min_probability:
            return values[:count]
    return []


def _rank_visible_classes(prediction: Prediction, registry: ClassRegistry) -> list[tuple[str, float]]:
    probability_by_class: defaultdict[str, float] = defaultdict(float)
    for label, probability in prediction.probabilities.items():
        if not registry.is_hidden(label):
            probability_by_class[registry.resolve(label)] += probability
    return sorted(probability_by_class.items(), key=lambda pair: pair[1], reverse=True)


def list_top_classes(prediction: Prediction, registry: ClassRegistry) -> tuple[str, ...]:
    return tuple(label for label, _ in _rank_visible_classes(prediction, registry)[:_TOP_CLASS_COUNT])


def encode_stored_image(crop: Pixels) -> bytes:
    """Encode `crop` at its own aspect ratio, with no metadata."""
    if max(crop.shape[:2]) > MAX_STORED_SIDE:
        image = Image.fromarray(crop)
        # `thumbnail` rounds a thin image's shorter side to 0.
        size = plan_resize(image.size, (MAX_STORED_SIDE, MAX_STORED_SIDE), "pad", 1.0).scaled_size
        crop = np.asarray(image.resize(size, Image.Resampling.BILINEAR, reducing_gap=2))
    jpeg: bytes = simplejpeg.encode_jpeg(np.ascontiguousarray(crop), _JPEG_QUALITY, colorsubsampling="420")
    return jpeg
