"""The selection among candidates, and the predictions that it rests on."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import torch

from edgeclf.options.benchmark import BudgetOptions
from edgeclf.options.training import TrainOptions
from edgeclf.training.budget.search import Candidate, select_candidate
from edgeclf.training.budget.timing import get_cached_latency_ms
from edgeclf.training.budget.variants import list_network_candidates
from edgeclf.training.datasets import read_new_dataset
from edgeclf_export.quantization.calibration import calibrate_plan
from edgeclf_export.quantization.qdq import build_qdq_model
from edgeclf_export.quantization.storage import MAX_INT16_FRACTION, build_weight_only_plan
from edgeclf_runtime.errors import InputError
from edgeclf_runtime.images.preprocessing import Preprocessing
from tests.support.images import write_blobs


@dataclass(eq=False)
class FixedCandidate(Candidate):
    measured_ms: float | None

    def measure_latency_ms(self):
        assert self.measured_ms, f"{self.name} must not be timed"
        return self.measured_ms


def create_candidate(name, size_mb, min_latency_ms, measured_ms):
    return FixedCandidate(name, Preprocessing(8, 8, 3), None, size_mb * 1e6, min_latency_ms, measured_ms)


def list_candidates(data, **keywords):
    options = TrainOptions(data, **keywords)
    return list_network_candidates(options, read_new_dataset(options, None), None)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_blobs(tmp_path_factory.mktemp("photos"), 4, side=80)


def test_the_first_candidate_within_both_limits_is_selected_with_few_timings():
    candidates = [
        create_candidate("large", 3, 0.5, None),
        create_candidate("many multiply-adds", 1, 2.5, None),
        create_candidate("within the margin", 1, 1, 1.9),
        create_candidate("expected", 2, 1, 1.5),
        create_candidate("smaller", 1, 0.5, None),
        create_candidate("fastest", 1, 0.1, 0.5),
    ]
    selected, budget = select_candidate(candidates, BudgetOptions(max_size_mb=2, max_latency_ms=2))
    assert selected.name == "expected"
    statuses = [candidate.status for candidate in budget.candidates]
    assert statuses == ["too large", "too slow", "too slow", "selected", "ranked lower", "ranked lower"]


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({"max_size_mb": 0.1}, {"max_size_mb": 1.24}),
        ({"max_latency_ms": 0.1}, {"max_latency_ms": 0.601}),
        ({"max_size_mb": 2, "max_latency_ms": 1}, {"max_size_mb": 2, "max_latency_ms": 3.61}),
        ({"max_size_mb": 1, "max_latency_ms": 9}, {"max_size_mb": 1.24, "max_latency_ms": 9}),
    ],
)
def test_a_refusal_names_limits_that_are_met(limits, expected):
    candidates = [create_candidate("fast", 5, 0.1, 0.5001), create_candidate("small", 1.231, 1, 3.001)]
    with pytest.raises(InputError, match=f"use {BudgetOptions(**expected).format_budget()}$"):
        select_candidate(candidates, BudgetOptions(**limits))
    select_candidate(candidates, BudgetOptions(**expected))


def test_a_latency_is_cached_by_its_key():
    assert get_cached_latency_ms("first", lambda: 1.5) == 1.5
    assert get_cached_latency_ms("first", lambda: 2.5) == 1.5
    assert get_cached_latency_ms("second", lambda: 2.5) == 2.5


@pytest.mark.parametrize(
    ("keywords", "class_count"),
    [
        ({"backbone": "mobilenetv3_small_050.lamb_in1k", "size": 64, "find_upright": True}, 3),
        ({"model": "cnn", "effort": "best"}, 3),
        ({"model": "cnn"}, 150),
    ],
)
def test_the_predicted_size_bounds_the_int8_files_closely(keywords, class_count):
    classes = {f"class {index}": (index, 0, 0) for index in range(class_count)}
    data = write_blobs(Path("data"), 3, classes)
    random_state = torch.get_rng_state()
    candidate = list_candidates(data, **keywords)[-1]
    model = ir.serde.deserialize_model(onnx.load_from_string(candidate.build_float_file().content))
    assert torch.equal(torch.get_rng_state(), random_state)
    images = np.random.default_rng(0).integers(0, 256, (1, *candidate.preprocessing.shape), np.uint8)
    plans = build_weight_only_plan(model, MAX_INT16_FRACTION), calibrate_plan(model, images)
    size_bytes = max(ir.to_proto(build_qdq_model(plan)).ByteSize() for plan in plans)
    assert size_bytes < candidate.max_size_bytes < 1.15 * size_bytes + 20_000


def test_size_narrows_the_candidates_and_probe_accuracy_ranks_them(photos):
    candidates = list_candidates(photos, size=64)
    assert {candidate.preprocessing.shape for candidate in candidates} == {(64, 64, 3)}
    accuracies = [candidate.probe_accuracy for candidate in candidates]
    assert len(accuracies) == 4 and accuracies == sorted(accuracies, reverse=True)


def test_a_weights_directory_narrows_the_candidates(photos, tmp_path):
    (tmp_path / "mobilenetv3_small_050.lamb_in1k").mkdir()
    candidates = list_candidates(photos, size=64, weights=tmp_path)
    assert [candidate.name for candidate in candidates] == ["mobilenetv3_small_050 pooled"]


def test_a_recipe_is_the_only_candidate(photos):
    assert [candidate.name for candidate in list_candidates(photos, recipe="mlp")] == ["mlp"]
