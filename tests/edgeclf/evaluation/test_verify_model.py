import re
import shutil
from pathlib import Path

import pytest

import edgeclf
from tests.stored import scenario

DOCS = Path(__file__).parents[3] / "docs" / "runtime.md"
STORED_RUN = Path(__file__).parents[2] / "stored" / "release-bbe5f16" / "trained"


def test_the_documented_parity_test_passes_and_can_fail(tmp_path, monkeypatch):
    run = shutil.copytree(STORED_RUN, tmp_path / "runs" / "shop")
    shutil.copytree(scenario.IMAGES, tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    exec(re.search(r"## A parity test.*?```python\n(.*?)```", DOCS.read_text("utf-8"), re.S)[1], namespace)
    documented_test = namespace["test_exported_files_match_the_trained_model"]
    documented_test()
    (run / "model.int8.onnx").write_bytes(b"damaged")
    with pytest.raises(AssertionError, match=r"model\.int8\.onnx on onnxruntime: fail"):
        documented_test()
    with pytest.raises(edgeclf.GateError):
        edgeclf.verify_model(run, backend="onnxruntime", require_pass=True)
