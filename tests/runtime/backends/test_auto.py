from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image

from edgeclf import Classifier
from edgeclf_runtime.backends import auto
from edgeclf_runtime.backends.coverage import get_processor_family
from edgeclf_runtime.backends.open_vino import OpenVino
from edgeclf_runtime.errors import BackendError
from edgeclf_runtime.files import get_cache_directory
from edgeclf_runtime.loading import read_model
from tests.support.models import write_colour_model

STORED_RUN = Path(__file__).parents[2] / "stored" / "release-bbe5f16" / "trained"


@pytest.fixture
def model(tmp_path):
    return write_colour_model(tmp_path / "m.onnx")


def test_auto_times_the_backends_once(model, monkeypatch):
    measurements = []
    monkeypatch.setattr(
        auto,
        "measure_latencies",
        lambda functions, image: measurements.append(1) or [2, 1, 3][: len(functions)],
    )
    assert [Classifier.load(model).backend for _ in range(2)] == ["openvino"] * 2
    assert len(measurements) == 1
    (cache_path,) = (get_cache_directory() / "backends").iterdir()
    cache_path.write_bytes(b"\xff damaged")
    assert Classifier.load(model).backend == "openvino"
    assert len(measurements) == 2


@pytest.mark.parametrize(
    "parity",
    [
        None,
        {"verdict": "pass"},
        {"backends": ["onnxruntime"]},
        {"backends": ["onnxruntime", "openvino"], "processor_family": "riscv64"},
    ],
    ids=["no-verdict", "released", "exported-without-openvino", "other-processor"],
)
def test_auto_picks_only_a_backend_that_the_int8_verdict_covers(monkeypatch, parity):
    monkeypatch.setattr(auto, "measure_latencies", lambda functions, image: [2, 1][: len(functions)])
    stored = read_model(STORED_RUN, "int8")
    coverage = {"backends": ["onnxruntime", "openvino"], "processor_family": get_processor_family()}
    covered = replace(stored, info=replace(stored.info, parity=coverage))
    assert Classifier(covered).backend == "openvino"
    # The content hash is the same, so the cached choice applies to this one too.
    uncovered = replace(covered, info=replace(covered.info, parity=parity))
    assert Classifier(uncovered).backend == "onnxruntime"
    assert Classifier(uncovered, "openvino").backend == "openvino"
    monkeypatch.setattr(auto, "list_installed_backends", lambda precision: ["openvino"])
    assert Classifier(covered).backend == "openvino"
    with pytest.raises(BackendError, match=r"does not cover openvino.*\[cpu\]"):
        Classifier(uncovered)


def test_auto_works_without_a_writable_cache(model, monkeypatch):
    monkeypatch.setenv("EDGECLF_CACHE", str(model / "inside-a-file"))
    assert Classifier.load(model).predict(Image.new("RGB", (4, 4), "blue")).label == "blue"


def test_auto_skips_a_backend_that_fails_the_self_check(model, monkeypatch):
    original_run = OpenVino.run
    monkeypatch.setattr(OpenVino, "run", lambda self, image: original_run(self, image // 2))
    monkeypatch.setattr(
        auto, "measure_latencies", lambda functions, image: list(range(len(functions), 0, -1))
    )
    assert Classifier.load(model).backend != "openvino"
