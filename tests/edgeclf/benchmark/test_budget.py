import json
from dataclasses import replace
from pathlib import Path

import pytest

import edgeclf
from edgeclf.benchmark.budget import check_budget
from edgeclf.options.benchmark import BudgetOptions
from edgeclf_runtime.model.file import ModelFile
from tests.support.models import write_colour_model


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_colour_model(tmp_path_factory.mktemp("budget") / "colours.onnx")


@pytest.fixture(scope="module")
def measured(model):
    size_mb = model.stat().st_size / 1e6
    return edgeclf.benchmark_model(
        model, backends=["onnxruntime"], threads=[1], seconds=0.05, max_size_mb=size_mb, max_latency_ms=1e6
    )


def test_a_file_at_its_limit_passes(measured):
    assert measured.budget.violations == ()
    assert measured.budget.latency_ms == measured.results[0].p50_ms


def test_an_exceeded_budget_exits_3_after_writing_the_result(cli, model):
    options = (
        "--seconds",
        0.05,
        "--backend",
        "onnxruntime",
        "--threads",
        1,
        "--json",
        "--out",
        "result.json",
    )
    result = cli("bench", model, *options, "--max-size-mb", 1e-6, "--max-latency-ms", 1e-6)
    assert (result.code, len(result.json["budget"]["violations"])) == (3, 2)
    assert json.loads(Path("result.json").read_text()) == result.json


@pytest.mark.parametrize("other_case", [{"backend": "torch"}, {"precision": "int8"}])
def test_only_a_measurement_of_the_file_itself_meets_a_latency_limit(measured, model, other_case):
    results = [replace(measured.results[0], **other_case)]
    budget = check_budget(ModelFile.read(model), results, BudgetOptions(max_latency_ms=1e6))
    assert (budget.latency_ms, len(budget.violations)) == (None, 1)


@pytest.mark.parametrize("limit", [0, float("nan")])
def test_an_invalid_limit_is_refused(cli, model, limit):
    assert cli("bench", model, "--max-size-mb", limit).code == 2
    with pytest.raises(edgeclf.InputError, match="max_latency_ms"):
        edgeclf.benchmark_model(model, max_latency_ms=limit)
