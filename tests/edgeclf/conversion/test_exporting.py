import itertools
import json
import logging
import os
import re
import shutil
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import torch

import edgeclf
from edgeclf.conversion import exporting, summary
from edgeclf_export.quantization.equalization import equalize_channels
from edgeclf_export.quantization.search import quantize_model
from edgeclf_runtime.backends import auto
from edgeclf_runtime.backends.open_vino import OpenVino
from edgeclf_runtime.builder.editing import read_constant, set_constant
from edgeclf_runtime.builder.metadata import attach_metadata
from edgeclf_runtime.builder.sessions import compute_output, open_session
from edgeclf_runtime.builder.views import IDENTITY_VIEW, QUARTER_TURNS
from edgeclf_runtime.model.exports import Exports
from edgeclf_runtime.model.file import ModelFile
from tests.support.images import COLOURS, write_blobs
from tests.support.runs import MODEL_KINDS

ROOT = Path(__file__).parents[3]


def change_first_weights(model, change):
    weights = next(node for node in model.graph if node.op_type == "Conv").inputs[1]
    if dequantize_node := weights.producer():
        weights = dequantize_node.inputs[0]
    set_constant(weights, change(read_constant(weights)))
    return model


def negate_weights(graph, info):
    return change_first_weights(graph, np.negative), info


def swap_channels(graph, info):
    return change_first_weights(graph, lambda weights: weights[:, ::-1]), info


def reverse_labels(graph, info):
    return graph, replace(info, labels=info.labels[::-1])


def read_files(run):
    return {file.name: file.read_bytes() for file in run.iterdir() if file.name != ".lock"}


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_every_kind_passes_on_every_backend(exported, cli, kind):
    export = exported(kind)
    assert (export.verdict, [file.name for file in export.files]) == (
        "pass",
        ["model.onnx", "model.int8.onnx"],
    )
    assert export.table[0].accuracy > 0.95
    result = cli("verify", export.run, "--json")
    verdicts = {(entry["precision"], entry["backend"], entry["verdict"]) for entry in result.json["results"]}
    assert verdicts >= set(itertools.product(("float32", "int8"), ("onnxruntime", "openvino"), ("pass",)))
    assert (result.code, result.json["verdict"]) == (0, "pass")


@pytest.mark.parametrize("name", ["model.onnx", "model.int8.onnx"])
@pytest.mark.parametrize("fault", [negate_weights, swap_channels, reverse_labels])
def test_the_gate_catches_a_fault_that_the_hash_and_self_check_miss(cnn_run, cli, name, fault):
    graph, info = fault(ir.load(cnn_run / name), ModelFile.read(cnn_run / name).info)
    model = attach_metadata(graph, replace(info, self_check=None), name)
    (cnn_run / name).write_bytes(model.content)
    exports = Exports.read(cnn_run)
    replace(
        exports,
        files=tuple(
            replace(entry, hash=model.hash) if entry.name == name else entry for entry in exports.files
        ),
    ).write(cnn_run)
    result = cli("verify", cnn_run, "--backend", "onnxruntime", "--json")
    failed = [entry for entry in result.json["results"] if entry["verdict"] == "fail"]
    assert (result.code, [Path(entry["file"]).name for entry in failed]) == (3, [name])
    assert failed[0]["parity"]["agreement"] < 0.8


def test_a_truncated_file_fails_verify_and_is_not_loaded(cnn_run, cli, blobs):
    for file in cnn_run.glob("*.onnx"):
        file.write_bytes(file.read_bytes()[:5000])
    assert cli("verify", cnn_run).code == 3
    assert cli("predict", cnn_run, blobs).code == 2


def damage_quantization(monkeypatch):
    def quantize_and_negate(*arguments):
        result = quantize_model(*arguments)
        return replace(result, model=change_first_weights(result.model, np.negative))

    monkeypatch.setattr(exporting, "quantize_model", quantize_and_negate)


def test_a_failing_int8_file_is_not_written(cnn_run, cli, monkeypatch):
    (cnn_run / "model.int8.onnx").unlink()
    damage_quantization(monkeypatch)
    result = cli("export", cnn_run, "--quantize", "--json")
    assert (result.code, result.json["verdict"]) == (3, "fail")
    assert result.json["files"] == [result.json["recommended"]] == [str(cnn_run / "model.onnx")]
    assert not (cnn_run / "model.int8.onnx").exists()


@pytest.fixture
def int8_run(cnn_run):
    """A run that recommends its int8 file, whatever the timing was."""
    replace(Exports.read(cnn_run), recommended="model.int8.onnx").write(cnn_run)
    return cnn_run


def test_a_plain_export_keeps_the_int8_file(int8_run, cli):
    expected_content = (int8_run / "model.int8.onnx").read_bytes()
    expected_exports = Exports.read(int8_run)
    result = edgeclf.export(int8_run)
    assert (int8_run / "model.int8.onnx").read_bytes() == expected_content
    assert Exports.read(int8_run) == expected_exports
    assert result.recommended == result.files[1] == int8_run / "model.int8.onnx"
    assert cli("verify", int8_run).code == 0


def test_a_kept_int8_file_takes_the_new_thresholds(exported, tmp_path, cli):
    run = shutil.copytree(exported("binary").run, tmp_path / "run")
    expected_graph = onnx.load(run / "model.int8.onnx").graph
    edgeclf.export(run, threshold=0.4, sure_accuracy=0.999)
    thresholds = ModelFile.read(run / "model.int8.onnx").info.thresholds
    assert thresholds == ModelFile.read(run / "model.onnx").info.thresholds
    assert (thresholds.binary, thresholds.confidence >= 0.999) == (0.4, True)
    assert onnx.load(run / "model.int8.onnx").graph == expected_graph
    assert cli("verify", run).code == 0


def test_a_refused_quantization_keeps_the_previous_int8_file(int8_run, cli, monkeypatch):
    expected_content = (int8_run / "model.int8.onnx").read_bytes()
    damage_quantization(monkeypatch)
    result = cli("export", int8_run, "--quantize", "--json")
    assert (result.code, result.json["verdict"]) == (3, "fail")
    assert edgeclf.Classifier.load(int8_run).model.content == expected_content


def test_a_backend_that_differs_only_on_hard_images_is_excluded(int8_run, cli, monkeypatch):
    original_run = OpenVino.run

    def swap_close_classes(self, image):
        outputs = original_run(self, image)
        probabilities = outputs["probabilities"][0]
        second, first = probabilities.argsort()[-2:]
        is_int8 = any(op.get_type_name() == "FakeQuantize" for op in self._model.get_ops())
        if is_int8 and probabilities[first] < 0.7:
            probabilities[[first, second]] = probabilities[[second, first]]
        return outputs

    assert ModelFile.read(int8_run / "model.int8.onnx").info.parity["backends"] == ["onnxruntime", "openvino"]
    monkeypatch.setattr(OpenVino, "run", swap_close_classes)
    monkeypatch.setattr(auto, "measure_latencies", lambda runs, image: list(range(len(runs), 0, -1)))
    assert edgeclf.Classifier.load(int8_run).backend == "openvino"
    assert cli("verify", int8_run).code == 3
    assert "auto will not pick openvino" in cli("export", int8_run).out
    assert edgeclf.Classifier.load(int8_run).backend == "onnxruntime"
    assert cli("verify", int8_run).code == 0


@pytest.mark.parametrize(("int8_seconds", "recommended"), [(1.09, "model.int8.onnx"), (1.11, "model.onnx")])
def test_a_slower_int8_file_is_not_recommended(cnn_run, cli, monkeypatch, int8_seconds, recommended):
    monkeypatch.setattr(summary, "measure_latencies", lambda *_, **__: [5, 1, int8_seconds])
    result = cli("export", cnn_run, "--quantize")
    assert result.out.splitlines()[-1] == f"Recommended: {cnn_run / recommended}"
    assert ("so float is recommended" in result.out) == (recommended == "model.onnx")
    assert "model.int8.onnx" in (cnn_run / "report.html").read_text()


@pytest.mark.slow
def test_few_images_are_inconclusive_until_unlabelled_ones_settle_it(tmp_path, cli):
    run = edgeclf.train(write_blobs(tmp_path / "few", 40), effort="quick", epochs=8).run
    result = cli("export", "--quantize", "--require-pass", "--parity-data", "few", "--json")
    assert (result.code, result.json["verdict"]) == (3, "inconclusive")
    assert Path(result.json["recommended"]).name == "model.onnx"
    assert (run / "model.int8.onnx").exists()
    write_blobs(tmp_path / "more", 70, seed=5)
    settled = edgeclf.export(quantize=True, parity_data="more")
    assert (settled.verdict, settled.parity.count) == ("pass", 18 + 210)
    assert cli("verify", "--json").json["results"][-1]["parity"]["count"] == 228
    edgeclf.export()
    assert [file.verdict for file in Exports.read(run).files] == ["pass", "pass"]


def test_a_run_works_from_elsewhere_and_after_its_data_has_moved(tmp_path, cli, monkeypatch):
    write_blobs(tmp_path / "data", 12)
    run = edgeclf.train("data", effort="quick", epochs=1).run.absolute()
    monkeypatch.chdir(tmp_path.parent)
    assert cli("export", run).code == 0
    shutil.move(tmp_path / "data", tmp_path / "moved")
    assert "--data" in cli("verify", run).err
    assert "holds only 0" in cli("verify", run, "--data", write_blobs(tmp_path / "other", 12, seed=3)).err
    (run / "weights.safetensors").unlink()
    assert cli("verify", run, "--data", tmp_path / "moved").code == 0


def test_a_full_disk_leaves_the_previous_export_intact(cnn_run, cli, monkeypatch):
    expected_files = read_files(cnn_run)
    calls = []

    def fail_third_sync(descriptor):
        calls.append(1)
        if len(calls) > 2:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail_third_sync)
    result = cli("export", cnn_run, "--quantize")
    assert (result.code, "No space left" in result.err) == (1, True)
    assert read_files(cnn_run) == expected_files


def test_the_threshold_is_stored_in_the_file(exported, tmp_path, cli):
    run = shutil.copytree(exported("binary").run, tmp_path / "run")
    image = next(write_blobs(tmp_path / "one", 1, {"red": COLOURS["red"]}).rglob("*.png"))
    red = edgeclf.Classifier.load(run / "model.onnx").predict(image)
    assert red.label == "red"
    threshold = (1 + red.confidence) / 2
    assert (
        cli("predict", run / "model.onnx", image, "--threshold", threshold, "--json").json["label"] == "blue"
    )
    edgeclf.export(run, threshold=threshold)
    assert edgeclf.Classifier.load(run).predict(image).label == "blue"
    assert "two-class" in cli("predict", exported("cnn").run, image, "--threshold", 0.3).err


def test_a_model_file_holds_no_path(exported):
    for file in exported("cnn").files:
        assert not re.search(rb"site-packages|\.py\b|pytest|\.png", file.read_bytes())
        assert json.loads(onnx.load(file).metadata_props[0].value)["parity"]["verdict"] == "pass"


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_the_five_lines_in_the_docs_give_the_same_prediction(exported, blobs, capsys, kind):
    (code,) = re.findall(
        r"```python\n(import json, .*?)```", (ROOT / "docs/runtime.md").read_text(), re.DOTALL
    )
    assert len(code.splitlines()) == 5
    shutil.copy(exported(kind).files[1], "model.int8.onnx")
    for colour in ("blue", "red"):
        shutil.copy(next((blobs / "test" / colour).iterdir()), "photo.jpg")
        capsys.readouterr()
        exec(code, {})
        label, confidence = capsys.readouterr().out.split()
        prediction = edgeclf.Classifier.load("model.int8.onnx", "onnxruntime").predict("photo.jpg")
        assert (label, float(confidence)) == (prediction.label, pytest.approx(prediction.confidence))
        assert label == colour


@pytest.mark.parametrize(
    ("setting", "change"),
    [("average_mirror", np.fliplr), ("find_upright", np.rot90)],
    ids=["mirrored", "turned"],
)
def test_views_with_no_logit_bias_make_the_outputs_invariant(
    blobs, tmp_path, cli, monkeypatch, setting, change
):
    monkeypatch.setattr("edgeclf.training.checkpoints.QUARTER_TURNS", (IDENTITY_VIEW, *QUARTER_TURNS[1:]))
    (tmp_path / "views.toml").write_text(
        f"{setting} = true\nmirror = true\n" + 'layers = [{ kind = "conv", units = 8, stride = 2 }]'
    )
    export = edgeclf.export(
        edgeclf.train(blobs, recipe="views.toml", augment="shift", epochs=4).run, quantize=True
    )
    assert [row.verdict for row in export.table[1:]] == ["pass", "pass"]
    graph = ir.load(export.files[0])
    shape = edgeclf.Classifier.load(export.run).info.preprocessing.shape
    images = np.random.default_rng(0).integers(256, size=(3, *shape), dtype=np.uint8)
    for output in ("logits", "familiarity"):
        expected = compute_output(open_session(graph), output, images)
        assert np.ptp(expected, axis=0).min() > 1e-4
        assert compute_output(open_session(graph), output, map(change, images)) == pytest.approx(
            expected, abs=1e-5
        )
        assert compute_output(
            open_session(equalize_channels(graph, images)), output, images
        ) == pytest.approx(expected, abs=1e-4)
    assert cli("verify", export.run, "--backend", "openvino").code == 0


def test_export_leaves_the_global_state_unchanged(cnn_run, caplog):
    def get_global_state():
        return (
            torch.initial_seed(),
            torch.get_rng_state().tolist(),
            torch.get_num_threads(),
            logging.getLogger("torch.onnx").level,
            list(warnings.filters),
        )

    caplog.set_level(logging.INFO, "torch.onnx")
    expected = get_global_state()
    edgeclf.export(cnn_run)
    assert get_global_state() == expected
