"""The CUDA backend on a float photo model. The rates are targets for an H200 with 16 cores."""

import numpy as np
import pytest

from bench.test_race import measure_median_ms, run  # noqa: F401
from edgeclf import Classifier
from edgeclf_runtime.backends import list_installed_backends

pytestmark = pytest.mark.skipif(
    "cuda" not in list_installed_backends("float32"), reason="no GPU build of ONNX Runtime here"
)

UNBATCHED_IMAGES_PER_SECOND = 1891
EAGER_TORCH_MS = 4.5


def test_directory_rate(benchmark, record_metrics, shared, run):  # noqa: F811
    files = sorted(shared.glob("clothing/train/*/*.jpg")) * 20
    cases = {"cuda": Classifier.load(run, "cuda").predict_many}
    rate = 1000 * len(files) / benchmark.pedantic(measure_median_ms, (cases, [files], 1))["cuda"]
    record_metrics(images_per_second=rate)
    assert rate >= 4 * UNBATCHED_IMAGES_PER_SECOND


def test_single_image_latency(benchmark, record_metrics, run):  # noqa: F811
    classifier = Classifier.load(run, "cuda")
    batches = [np.zeros((1, *classifier.info.preprocessing.shape), np.uint8)] * 200
    milliseconds = benchmark.pedantic(measure_median_ms, ({"cuda": classifier.engine.run}, batches, 5))[
        "cuda"
    ]
    record_metrics(milliseconds=milliseconds)
    assert milliseconds <= EAGER_TORCH_MS / 8


@pytest.mark.parametrize("name", ["garments", "general"])
def test_built_in_models_agree_with_the_cpu(record_metrics, shared, name, caplog):
    files = sorted(shared.glob("clothing/validation/*/*.jpg"))
    labels = [
        np.array([item.label for item in Classifier.load(name, backend).predict_many(files)])
        for backend in ("cuda", "onnxruntime")
    ]
    agreement = float(np.mean(labels[0] == labels[1]))
    record_metrics(agreement=agreement)
    assert agreement >= 0.98
    assert not [record for record in caplog.records if record.name.endswith("backends.cuda")]
