from dataclasses import replace

from edgeclf_export.quantization.calibration import calibrate_plan
from edgeclf_export.quantization.plan import QuantizationParameters
from edgeclf_export.quantization.sensitivity import measure_activation_errors, select_float_layers
from edgeclf_export.quantization.work import ModelWork
from tests.support.quantization import CALIBRATION_IMAGES, build_residual_model


def test_the_layers_around_the_coarsest_activation_are_selected_if_they_fit():
    plan = calibrate_plan(build_residual_model(), CALIBRATION_IMAGES)
    _, depthwise, project, *_ = plan.weights
    plan = replace(plan, activations={**plan.activations, project.inputs[0]: QuantizationParameters(2, 0)})
    errors = measure_activation_errors(plan, CALIBRATION_IMAGES[:8])
    work = ModelWork.measure(plan.model, CALIBRATION_IMAGES[0])

    layers = select_float_layers(plan, errors, work, max_float_fraction=0.5, target_error_ratio=0.5)
    assert layers.names == {depthwise.name, project.name}
    assert layers.error_ratio < 0.2
    assert select_float_layers(plan, errors, work, 0.2, 0.5).error_ratio > 0.9
