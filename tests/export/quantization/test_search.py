import itertools
import time

import pytest
import torch

from edgeclf_export.parity import ParityLimits
from edgeclf_export.quantization import fine_tuning, search, work
from edgeclf_export.quantization.search import SearchSettings, quantize_model
from edgeclf_runtime.builder.editing import serialize_model
from tests.support.quantization import (
    CALIBRATION_IMAGES,
    HELD_OUT_IMAGES,
    build_residual_model,
    build_transformer_model,
    build_unusual_model,
    compute_logits,
    count_optimized_operators,
)

LOOSE_LIMITS = ParityLimits(0.5, 0.5)
UNREACHABLE_LIMITS = ParityLimits(1, 0)
CORRECTION = "bias correction and compensated rounding"


def run_search(model, validation_images=HELD_OUT_IMAGES, **settings):
    return quantize_model(model, SearchSettings(CALIBRATION_IMAGES[:64], validation_images, **settings))


def list_step_names(result):
    return [step.name for step in result.steps]


def test_too_few_validation_images_cannot_end_the_search_before_correction():
    result = run_search(build_residual_model(), HELD_OUT_IMAGES[:1], limits=LOOSE_LIMITS)
    assert list_step_names(result)[2:] == [CORRECTION]


def test_systematic_errors_are_corrected_whatever_the_agreement():
    settings = SearchSettings(CALIBRATION_IMAGES, HELD_OUT_IMAGES, limits=ParityLimits(0, 0.99))
    assert len(quantize_model(build_residual_model(outlier_scale=100), settings).steps) > 1


def test_a_transformer_computes_its_dense_layers_in_int8():
    model = build_transformer_model()
    result = run_search(model, limits=LOOSE_LIMITS)
    assert result.method == "static"
    assert result.int8_fraction > 0.9
    assert result.steps[1].error < result.steps[0].error / 2  # The normalization's outlier is equalized.
    content = serialize_model(result.model)
    assert count_optimized_operators(content)["QGemm"] == 4
    assert len(content) < 0.4 * len(serialize_model(model))


@pytest.mark.parametrize("build_model", [build_transformer_model, build_unusual_model])
def test_every_step_runs_on_any_graph_with_the_same_result_on_any_machine(build_model, monkeypatch):
    monkeypatch.setattr(search._QuantizationSearch, "_is_reachable", lambda *_: True)
    monkeypatch.setattr(search._QuantizationSearch, "_is_within", lambda *_, **__: False)
    monkeypatch.setattr(search._QuantizationSearch, "_try_weight_only_plans", lambda _: None)
    monkeypatch.setattr(fine_tuning, "_STEP_COUNT_RANGE", (1, 5))
    monkeypatch.setattr(fine_tuning, "_MAX_PART_BYTES", 1 << 20)
    model = build_model()
    expected_float_content = serialize_model(model)
    results = []
    previous_thread_count = torch.get_num_threads()
    for core_count, seconds_per_reading in ((1, 0), (3, 1000)):
        monkeypatch.setattr(work, "count_usable_cores", lambda count=core_count: count)
        monkeypatch.setattr(time, "monotonic", itertools.count(0, seconds_per_reading).__next__)
        torch.set_num_threads(core_count)
        settings = {"limits": UNREACHABLE_LIMITS, "training_images": CALIBRATION_IMAGES}
        results.append(run_search(model, HELD_OUT_IMAGES[:20], **settings))
    torch.set_num_threads(previous_thread_count)

    first, second = results
    assert first.steps == second.steps
    assert serialize_model(first.model) == serialize_model(second.model)
    assert {CORRECTION, "quantization-aware fine-tuning"} <= set(list_step_names(first))
    assert any("kept in float" in name for name in list_step_names(first))
    assert serialize_model(model) == expected_float_content


@pytest.mark.parametrize("budget_seconds", [1e-9, 120])
def test_limits_that_static_int8_misses_end_in_a_small_weight_only_file(budget_seconds):
    model = build_transformer_model()
    result = run_search(model, limits=ParityLimits(0.999), budget_seconds=budget_seconds)
    assert (result.method, result.int8_fraction) == ("weight-only", 0)
    assert (CORRECTION in list_step_names(result)) == (budget_seconds == 120)
    assert len(serialize_model(result.model)) < 0.45 * len(serialize_model(model))
    assert (compute_logits(result.model).argmax(1) == compute_logits(model).argmax(1)).mean() >= 0.99


def test_with_no_budget_the_first_plan_is_the_result():
    result = run_search(build_residual_model(), limits=UNREACHABLE_LIMITS, budget_seconds=0)
    assert list_step_names(result) == ["per-channel weights"]
