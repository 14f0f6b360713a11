"""One contract for every backend."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from edgeclf import Classifier, InputError
from edgeclf_runtime import backends
from tests.support.images import COLOURS, make_blob
from tests.support.models import write_colour_model
from tests.support.runs import MODEL_KINDS

HAS_GPU = "cuda" in backends.list_installed_backends("float32")
ALL_BACKENDS = [
    "onnxruntime",
    "openvino",
    pytest.param("cuda", marks=pytest.mark.skipif(not HAS_GPU, reason="no GPU build of ONNX Runtime here")),
]


def generate_images(image_count):
    generator, colours = np.random.default_rng(7), list(COLOURS.values())
    return [np.asarray(make_blob(colours[index % 3], generator)) for index in range(image_count)]


@pytest.fixture
def model(tmp_path):
    return write_colour_model(tmp_path / "m.onnx")


@pytest.mark.parametrize("kind", MODEL_KINDS)
@pytest.mark.parametrize("backend", ALL_BACKENDS)
def test_each_backend_matches_the_float_file(exported, backend, kind):
    run = exported(kind).run
    classifier, reference = Classifier.load(run, backend), Classifier.load(run / "model.onnx", "onnxruntime")
    assert classifier.backend == backend
    assert backend != "cuda" or classifier.precision == "float32"
    for image in generate_images(12):
        actual, expected = classifier.predict(image), reference.predict(image)
        assert actual.probabilities == pytest.approx(expected.probabilities, abs=0.08)
        assert actual.familiarity == pytest.approx(expected.familiarity, abs=0.03)


@pytest.mark.parametrize("backend", ALL_BACKENDS)
def test_threads_can_share_a_classifier(model, backend):
    classifier, inputs = Classifier.load(model, backend), generate_images(200)
    expected = [classifier.predict(image) for image in inputs]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(classifier.predict, inputs)) == expected
    for actual, single in zip(classifier.predict_many(inputs), expected, strict=True):
        tolerance = 1e-5 if backend == "cuda" else 0
        assert actual.probabilities == pytest.approx(single.probabilities, abs=tolerance)
    assert [prediction.label for prediction in expected[:3]] == ["blue", "green", "red"]


@pytest.mark.skipif(HAS_GPU, reason="this machine has the GPU build")
def test_a_missing_backend_is_an_error_with_the_fix(model):
    with pytest.raises(InputError, match=r"pip install .*\[cuda\]"):
        Classifier.load(model, "cuda")
