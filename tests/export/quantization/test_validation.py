import pytest

from edgeclf_export.quantization.calibration import calibrate_plan
from edgeclf_export.quantization.matrix_products import convert_matrix_products
from edgeclf_export.quantization.qdq import build_qdq_model
from edgeclf_export.quantization.validation import Validator
from tests.support.quantization import CALIBRATION_IMAGES, HELD_OUT_IMAGES, build_transformer_model


def test_the_estimate_is_near_the_counted_disagreement():
    model = convert_matrix_products(build_transformer_model())
    validator = Validator(model, HELD_OUT_IMAGES, None)
    assert validator.estimate_disagreement(model).disagreement == 0
    int8_model = build_qdq_model(calibrate_plan(model, CALIBRATION_IMAGES))
    counted = validator.compare_views(int8_model).disagreement
    assert counted > 0.005
    assert validator.estimate_disagreement(int8_model).disagreement == pytest.approx(counted, rel=0.5)
