"""The CUDA backend's logic, on ONNX Runtime's CPU provider, which has the same I/O binding."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

from edgeclf import BackendError, Classifier, EdgeclfError, PictureError
from edgeclf_runtime.backends import auto, cuda
from edgeclf_runtime.images.decoder_pool import DecoderPool
from edgeclf_runtime.images.preprocessing import Preprocessing
from edgeclf_runtime.loading import read_model
from tests.support.models import write_colour_model

IMAGES = np.random.default_rng(0).integers(0, 256, (150, 1, 1, 3), np.uint8).repeat(16, 1).repeat(16, 2)


@pytest.fixture(autouse=True)
def _use_cpu_as_device(monkeypatch):
    monkeypatch.setattr(cuda, "CUDA_DEVICE", cuda.Device("CPUExecutionProvider", "cpu"))


@pytest.fixture
def model(tmp_path):
    return write_colour_model(tmp_path / "m.onnx", attribute=True, upright=True)


def assert_matches_cpu(model, batch, outputs):
    expected = Classifier.load(model, "onnxruntime").engine.run(batch)
    assert outputs.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(outputs[name], expected[name], atol=1e-5)


def freeze_inputs(monkeypatch, batch_size):
    """Simulate a captured graph that keeps reading its first input."""
    update = onnxruntime.OrtValue.update_inplace
    updated_values = []

    def update_once(value, data):
        if len(data) != batch_size or value not in updated_values:
            updated_values.append(value)
            update(value, data)

    monkeypatch.setattr(onnxruntime.OrtValue, "update_inplace", update_once)


def test_concurrent_batches_of_any_size_match_the_cpu(model, caplog):
    backend = Classifier.load(model, "cuda").engine
    batches = [IMAGES[size : 2 * size] for size in (70, 1, 2, 4, 31, 32, 33, 1)]
    with ThreadPoolExecutor(4) as pool:
        for batch, outputs in zip(batches, list(pool.map(backend.run, batches)), strict=True):
            assert_matches_cpu(model, batch, outputs)
    assert not caplog.records


def test_a_stale_replay_fails_the_self_check(model, monkeypatch):
    freeze_inputs(monkeypatch, 1)
    with pytest.raises(BackendError, match="fails its self-check on cuda"):
        Classifier.load(model, "cuda")


def test_a_stale_batch_replay_is_reported_and_not_used(model, monkeypatch, caplog):
    freeze_inputs(monkeypatch, cuda.BATCH_SIZE)
    assert_matches_cpu(model, IMAGES, Classifier.load(model, "cuda").engine.run(IMAGES))
    assert "one image at a time" in caplog.text


def test_a_refused_capture_is_reported(model, monkeypatch, caplog):
    create_session = onnxruntime.InferenceSession

    def refuse_capture(*arguments, providers, **options):
        if providers[0][1]["enable_cuda_graph"] == "1":
            raise RuntimeError("This session cannot use the graph capture feature as requested by the user")
        return create_session(*arguments, providers=providers, **options)

    monkeypatch.setattr(onnxruntime, "InferenceSession", refuse_capture)
    assert Classifier.load(model, "cuda").predict(Image.new("RGB", (4, 4), "blue")).label == "blue"
    assert "runs on the CPU" in caplog.text


def test_garments_becomes_a_float_graph_that_passes_its_self_check(tmp_path):
    assert Classifier.load("garments", "cuda").backend == "cuda"
    options = cuda.create_device_session_options(1, 1)
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "float.onnx")
    onnxruntime.InferenceSession(read_model("garments").content, options, providers=["CPUExecutionProvider"])
    graph = onnx.load(tmp_path / "float.onnx").graph
    types = {tensor.name: tensor.data_type for tensor in graph.initializer}
    weights = [name for node in graph.node if node.op_type == "Conv" for name in node.input[1:]]
    assert {types.get(name) for name in weights} == {onnx.TensorProto.FLOAT}


def test_auto_loads_cuda_only_for_a_long_job(model, monkeypatch):
    monkeypatch.setattr(auto, "list_installed_backends", lambda precision: ["onnxruntime", "cuda"])
    classifier, named = Classifier.load(model), Classifier.load(model, "onnxruntime")
    classifier.predict_many(IMAGES)
    assert classifier.backend == "onnxruntime"
    monkeypatch.setattr(auto, "measure_latencies", lambda *_: [100])
    assert len(classifier.predict_many(IMAGES)) == len(named.predict_many(IMAGES))
    assert (classifier.backend, named.backend) == ("cuda", "onnxruntime")


def test_decoder_processes_keep_the_order_and_the_errors(model, tmp_path):
    paths = [tmp_path / f"{index}.png" for index in range(len(IMAGES))]
    for path, image in zip(paths, IMAGES, strict=True):
        Image.fromarray(image).save(path)
    paths[5].write_bytes(b"")
    classifier = Classifier.load(model, "cuda")
    classifier.worker_count = 2
    results = list(classifier.stream(paths))
    assert isinstance(results[5], PictureError)
    expected = Classifier.load(model, "onnxruntime").predict_many(np.delete(IMAGES, 5, 0))
    assert [item.confidence for item in results[:5] + results[6:]] == pytest.approx(
        [item.confidence for item in expected], abs=1e-5
    )


def test_a_killed_decoder_process_is_an_error():
    pool = DecoderPool(Preprocessing(4, 4, 3), 1)
    pool.convert_to_tensors(["absent"] * 8)
    (process,) = pool._processes
    process.kill()
    process.wait()
    with pytest.raises(EdgeclfError, match="decoding process failed"):
        pool.convert_to_tensors(["absent"] * 8)
    pool.close()


def test_decoder_processes_need_no_main_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "from edgeclf_runtime.images.decoder_pool import DecoderPool, Preprocessing\n"
        "print(DecoderPool(Preprocessing(4, 4, 3), 1).convert_to_tensors(['absent'] * 8)[0])\n"
    )
    process = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=60)
    assert (process.stdout, process.stderr) == ("cannot read the file: No such file or directory\n", "")
