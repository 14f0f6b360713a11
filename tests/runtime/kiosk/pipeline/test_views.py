from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw

from edgeclf import Classifier
from edgeclf_runtime.kiosk.detection.events import ItemDetected
from edgeclf_runtime.kiosk.detection.framing import compute_crop_area
from edgeclf_runtime.kiosk.detection.view import TableView
from edgeclf_runtime.kiosk.pipeline.views import accepts_aligned_crops, classify_detected_item
from edgeclf_runtime.kiosk.sources.frames import ArrayFrame
from edgeclf_runtime.model.file import ModelInfo
from tests.support.models import write_colour_model

T_SHAPE = [(60, 50), (180, 50), (180, 80), (135, 80), (135, 190), (105, 190), (105, 80), (60, 80)]
T_SHIRT = [(90, 50), (150, 50), (195, 90), (175, 110), (160, 100), (160, 190)]
T_SHIRT += [(240 - x, y) for x, y in reversed(T_SHIRT[2:])]
RECTANGLE = [(60, 90), (180, 90), (180, 150), (60, 150)]


def compute_top_fraction(crop):
    is_object = crop[..., 0] > 128
    return is_object[: len(crop) // 2].sum() / is_object.sum()


class ShapeClassifier:
    """The colour model, with an upright score that depends on the shape, as a mean colour cannot."""

    def __init__(self, path):
        self._classifier = Classifier.load(write_colour_model(path, upright=True), "onnxruntime")
        self.info = self._classifier.info

    def predict(self, image):
        return replace(self._classifier.predict(image), upright=compute_top_fraction(image))


def classify_shape(classifier, outline, degrees, view=None):
    view = view or TableView()
    image = Image.new("RGB", (240, 240))
    ImageDraw.Draw(image).polygon(outline, "red")
    pixels = np.asarray(image.rotate(degrees))
    frame = ArrayFrame(pixels, 0)
    mask = pixels[::2, ::2, 0] > 128
    area = compute_crop_area(mask)
    event = ItemDetected(0, (view.extract_image(frame, area),), area, mask)
    return classify_detected_item(classifier, view, frame, event), event


@pytest.mark.parametrize("degrees", [0, 50, 130, 180, 270])
def test_a_model_with_an_upright_head_stores_the_upright_end(tmp_path, degrees):
    result, _ = classify_shape(ShapeClassifier(tmp_path / "m.onnx"), T_SHAPE, degrees)
    assert compute_top_fraction(result.stored_crop) > 0.68


def test_an_unrotated_crop_goes_to_other_models_and_for_rectangles(tmp_path, model):
    aligning_classifier = ShapeClassifier(tmp_path / "m.onnx")
    for classifier, outline, view in (
        (Classifier.load(model, "onnxruntime"), T_SHAPE, TableView()),
        (aligning_classifier, RECTANGLE, TableView()),
        (aligning_classifier, T_SHAPE, TableView(crop=False)),
    ):
        result, event = classify_shape(classifier, outline, 40, view)
        np.testing.assert_array_equal(result.stored_crop, event.crops[0])


def test_garments_stores_the_embedding_of_the_end_nearest_to_the_views_top():
    classifier = Classifier.load("garments", "onnxruntime")
    result, _ = classify_shape(classifier, T_SHAPE, 130, TableView(rotation=90))
    assert compute_top_fraction(result.stored_crop) > 0.68
    np.testing.assert_array_equal(
        result.prediction.embedding, classifier.predict(result.stored_crop).embedding
    )


def test_a_model_that_takes_any_angle_gets_the_aligned_crop(model):
    classifier = Classifier.load(model, "onnxruntime")
    classifier.info = replace(classifier.info, any_angle=True)
    result, _ = classify_shape(classifier, T_SHAPE, 40, TableView())
    assert compute_top_fraction(result.stored_crop) > 0.68


@pytest.mark.parametrize("degrees", [20, 160, 250])
def test_the_likelier_end_goes_first_and_a_confident_one_needs_no_second_view(tmp_path, degrees):
    classifier = ShapeClassifier(tmp_path / "m.onnx")
    top_fractions = []

    def predict_image(image, predict=classifier.predict):
        top_fractions.append(compute_top_fraction(image))
        return replace(predict(image), upright=float(top_fractions[-1] > 0.5), confidence=0.99)

    classifier.predict = predict_image
    classify_shape(classifier, T_SHIRT, degrees)
    assert len(top_fractions) == 1 and top_fractions[0] > 0.5


def test_a_stored_four_view_garments_file_gets_aligned_crops():
    info = Classifier.load("garments", "onnxruntime").info
    for encoder_id, is_aligned in (("0701a503424dc2dd75bd1256ed919aa9", True), ("0" * 32, False)):
        stored_text = replace(info, any_angle=False, encoder_id=encoder_id).to_json()
        assert accepts_aligned_crops(ModelInfo.from_json(stored_text)) == is_aligned
