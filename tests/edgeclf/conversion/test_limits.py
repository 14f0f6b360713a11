"""An int8 file records how it was made and the limits that it was judged by."""

import json

from edgeclf_runtime.model.file import ModelFile


def read_parity(run):
    return ModelFile.read(run / "model.int8.onnx").info.parity


def test_verify_and_a_later_export_use_the_recorded_limits(cnn_run, cli):
    loosened = {"min_agreement": 0.9, "max_accuracy_drop": 0.05}
    options = ["--min-agreement", 0.9, "--max-accuracy-drop", 0.05]
    assert cli("export", cnn_run, "--quantize", *options, "--json").json["parity"]["limits"] == loosened
    assert cli("export", cnn_run).code == 0
    assert (read_parity(cnn_run)["limits"], read_parity(cnn_run)["quantization"]) == (loosened, "static")

    verify = ["verify", cnn_run, "--backend", "onnxruntime"]
    assert "at least 90%, an accuracy drop of at most 5% (looser" in cli(*verify).out
    parity = cli(*verify, "--min-agreement", 0.99, "--json").json["results"][-1]["parity"]
    assert (parity["limits"], parity["quantization"]) == (loosened | {"min_agreement": 0.99}, "static")
    assert cli(*verify, "--min-agreement", 95).code == 2


def test_a_weight_only_file_is_named_as_one_everywhere(cnn_run, cli, monkeypatch):
    monkeypatch.setattr("edgeclf_export.quantization.search._ACCEPTABLE_FRACTION", -1)
    monkeypatch.setattr("edgeclf.conversion.summary.measure_latencies", lambda *_: [5, 1, 9])
    result = cli("export", cnn_run, "--quantize", "--json").json
    assert result["table"][2]["recommended"]
    assert result["verdict"] == "pass"
    assert result["parity"]["quantization"] == result["table"][2]["quantization"] == "weight-only"
    assert read_parity(cnn_run)["quantization"] == "weight-only"
    assert "of the float file's size" in json.dumps(result["notes"])
    assert "int8, weight-only" in (cnn_run / "report.html").read_text()
    assert cli("verify", cnn_run).code == 0
