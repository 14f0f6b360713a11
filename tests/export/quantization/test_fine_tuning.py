import numpy as np
import pytest
import torch

from edgeclf_export.quantization.calibration import calibrate_plan
from edgeclf_export.quantization.fine_tuning import fine_tune_plan
from edgeclf_export.quantization.placement import select_placement
from edgeclf_export.quantization.simulation import Simulation
from edgeclf_export.quantization.work import ModelWork
from tests.support.quantization import (
    CALIBRATION_IMAGES,
    HELD_OUT_IMAGES,
    build_residual_model,
    build_transformer_model,
    build_unusual_model,
    compute_logit_error,
    compute_logits,
)


@pytest.mark.parametrize(("activation", "step_count"), [("Relu", 300), ("Softplus", 100)])
def test_fine_tuning_reduces_the_error(activation, step_count):
    plan = calibrate_plan(build_residual_model(activation=activation), CALIBRATION_IMAGES)
    work = ModelWork.measure(plan.model, CALIBRATION_IMAGES[0])
    fine_tuned = fine_tune_plan(plan, CALIBRATION_IMAGES, step_count, work)
    assert compute_logit_error(fine_tuned) < 0.8 * compute_logit_error(plan)


@pytest.mark.parametrize("build_model", [build_transformer_model, build_unusual_model])
def test_any_graph_is_simulated_and_its_gradient_reaches_the_first_layer(build_model):
    model = build_model()
    simulation = Simulation(model, HELD_OUT_IMAGES[0])
    images = torch.tensor(HELD_OUT_IMAGES[:4])
    np.testing.assert_allclose(simulation.compute_logits(images), compute_logits(model)[:4], atol=1e-3)

    value = select_placement(model).layers[0].inputs[1]
    weight = simulation.constants[value].clone().requires_grad_()
    (gradient,) = torch.autograd.grad(simulation.compute_logits(images, None, {value: weight}).sum(), weight)
    step = 1e-3 * gradient / gradient.norm()
    above, below = (
        simulation.compute_logits(images, None, {value: weight.detach() + offset}).sum()
        for offset in (step, -step)
    )
    assert float(above - below) / 2e-3 == pytest.approx(float(gradient.norm()), rel=0.3)
