"""A budget from `train` through `export` to the gate of `bench`."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import edgeclf
from edgeclf.runs.run import Run
from edgeclf_runtime.errors import InputError
from tests.support.images import write_blobs

MAX_SIZE_MB = 0.1


@pytest.fixture(scope="module")
def trained(tmp_path_factory, cli):
    """With too few test images for a parity verdict."""
    directory = tmp_path_factory.mktemp("budget")
    data = write_blobs(directory / "data", 40)
    limits = "--max-size-mb", MAX_SIZE_MB, "--max-latency-ms", 1000
    return cli(
        "train", data, "--model", "mlp", "--epochs", 5, *limits, "--out", directory / "run", "--json"
    ).json


@pytest.fixture
def run_path(trained, tmp_path):
    return shutil.copytree(trained["run"], tmp_path / "run")


@pytest.fixture
def photos(monkeypatch):
    def fail_download(*arguments, **keywords):
        pytest.fail("a refusal must come before any download or decoding")

    monkeypatch.setattr("edgeclf.models.backbones.fetch_weights_file", fail_download)
    monkeypatch.setattr("edgeclf.training.budget.encoders.read_model", fail_download)
    monkeypatch.setattr("edgeclf.training.pipeline.load_images", fail_download)
    return write_blobs(Path("photos"), 8, side=80)


def test_the_run_stores_the_candidates_and_trains_the_selected_one(trained):
    candidates = trained["budget"]["candidates"]
    assert [candidate["status"] for candidate in candidates] == ["too large"] * 5 + ["selected"]
    metadata = Run.open(trained["run"]).metadata
    assert [vars(candidate) for candidate in metadata.budget.candidates] == candidates
    assert trained["architecture"] == candidates[-1]["model"] == "mlp x0.125"
    assert [layer.units for layer in metadata.recipe.layers] == [64, 32]


def test_export_recommends_the_int8_file_when_only_that_is_within_the_budget(run_path):
    export = edgeclf.export(run_path, quantize=True)
    assert (export.verdict, export.recommended.name) == ("inconclusive", "model.int8.onnx")
    assert export.budget_violations == ()
    assert "parity is inconclusive" in export.notes[-1]
    benchmark = edgeclf.benchmark_model(
        run_path, backends=["onnxruntime"], threads=[1], seconds=0.1, max_size_mb=MAX_SIZE_MB
    )
    assert benchmark.budget.file.endswith("model.int8.onnx")


def test_export_says_which_limits_the_recommended_file_misses(run_path):
    run = Run.open(run_path)
    run.save_as_latest(replace(run.metadata, budget=replace(run.metadata.budget, max_latency_ms=1e-6)))
    export = edgeclf.export(run_path)
    size_violation, latency_violation = export.budget_violations
    assert f"over --max-size-mb {MAX_SIZE_MB}" in size_violation
    assert "over --max-latency-ms 1e-06" in latency_violation
    assert "model.onnx misses the run's budget" in export.notes[-1] and "--quantize" in export.notes[-1]


def test_export_falls_back_to_weight_only_when_computing_in_int8_is_too_slow(run_path, monkeypatch):
    def get_latency_ms(model, is_photo_data):
        return 1 if model.info.parity["quantization"] in (None, "weight-only") else 2000

    monkeypatch.setattr("edgeclf.conversion.budget.measure_latency_ms", get_latency_ms)
    export = edgeclf.export(run_path, quantize=True, budget=0)
    assert (export.parity.quantization, export.budget_violations) == ("weight-only", ())


def test_a_parent_run_that_cannot_fit_is_refused(run_path):
    with pytest.raises(InputError, match=r"The nearest is mlp x0\.125 at 16x16"):
        edgeclf.train(from_run=run_path, max_size_mb=0.001)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("--size", 64, "--max-size-mb", 0.1), "mobilenetv3_small_050 pooled at 64x64"),
        (
            ("--backbone", "mobilenetv2_050", "--size", 32, "--max-latency-ms", 1e-6),
            "mobilenetv2_050 at 32x32",
        ),
        (("--from", "general", "--max-size-mb", 2), "general at 160x160"),
        (("--from", "garments", "--max-size-mb", 0.1), "garments at"),
    ],
)
def test_a_budget_that_nothing_meets_is_refused_before_any_work(photos, cli, arguments, expected):
    result = cli("train", photos, *arguments)
    assert result.code == 2
    assert f"The nearest is {expected}" in result.err
    assert not Path("runs").exists()


def test_a_frozen_run_keeps_its_budget_through_export():
    data = write_blobs(Path("data"), 5, side=80)
    trained = edgeclf.train(data, from_run="garments", max_size_mb=50)
    export = edgeclf.export(trained.run)
    (candidate,) = trained.budget.candidates
    assert export.recommended.stat().st_size <= candidate.size_mb * 1e6
    assert "model.int8.onnx is within the run's budget." in export.notes
