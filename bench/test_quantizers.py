"""edgeclf's int8 search against NNCF's and ONNX Runtime's quantizers, on eight frozen timm backbones.

Each model takes minutes. With EDGECLF_BENCH_DIR set, every result is cached, so a run can be resumed.
"""

import json
import time
from functools import cache

import numpy as np
import pytest
from scipy.special import softmax

from bench import quantizers
from bench.quantizer_models import BACKBONES, build_float_file, load_split
from edgeclf.conversion.exporting import MAX_INT8_SLOWDOWN
from edgeclf_export.parity import ParityLimits, ParityReference, compute_parity

MAX_SIZE_RATIO = 0.4
TIMING_ROUND_COUNT = 30


@pytest.fixture(scope="module")
def compare_quantizers(shared, output_directory):
    directory = output_directory / "quantizers"
    directory.mkdir(exist_ok=True)
    train, validation, test = (
        load_split(shared / "clothing", name, directory) for name in ("train", "validation", "test")
    )

    @cache
    def compare(backbone):
        float_path = build_float_file(backbone, train, directory)
        task = quantizers.Task(backbone, float_path, train, validation)
        return {name: score_quantizer(name, task, test) for name in quantizers.QUANTIZERS}

    return compare


def score_quantizer(name, task, test):
    path = task.float_path.with_suffix(f".{name}.json")
    if path.exists():
        return json.loads(path.read_text())
    start_time = time.process_time()
    result = quantizers.QUANTIZERS[name](task, path)
    seconds = time.process_time() - start_time
    labels = tuple(map(str, np.unique(test.classes)))
    reference = ParityReference("test", labels, predict_float(task, test), test.classes)
    probabilities = softmax([result.run_int8(image) for image in test.images], axis=1)
    parity = compute_parity(reference, labels, probabilities, "int8", ParityLimits())
    float_seconds, int8_seconds = measure_cpu_seconds([result.run_float, result.run_int8], test.images[0])
    score = {
        "method": result.method,
        "verdict": parity.verdict,
        "changed_count": round((1 - parity.agreement) * parity.count),
        "accuracy": parity.accuracy,
        "accuracy_drop": parity.accuracy_drop,
        "size_ratio": result.size_bytes / task.float_path.stat().st_size,
        "float_ms": 1000 * float_seconds,
        "time_ratio": int8_seconds / float_seconds,
        "quantization_seconds": seconds,
    }
    path.write_text(json.dumps(score))
    return score


def predict_float(task, test):
    path = task.float_path.with_suffix(".test.npy")
    if not path.exists():
        run_float = quantizers.open_onnx_file(task, task.float_path)
        np.save(path, softmax([run_float(image) for image in test.images], axis=1))
    return np.load(path)


def measure_cpu_seconds(runners, image):
    """The median for each runner, from interleaved calls."""
    seconds = np.empty((TIMING_ROUND_COUNT, len(runners)))
    for row in seconds:
        for index, run in enumerate(runners):
            run(image)  # Refills the processor's caches.
            start_time = time.process_time()
            run(image)
            row[index] = time.process_time() - start_time
    return np.median(seconds, 0)


@pytest.mark.parametrize("backbone", BACKBONES)
def test_each_model_passes_in_a_small_file(backbone, compare_quantizers, benchmark, record_metrics):
    scores = benchmark.pedantic(compare_quantizers, (backbone,))
    for name, score in scores.items():
        record_metrics(**{f"{name} {key}": value for key, value in score.items()})
    ours = scores["edgeclf"]
    assert ours["verdict"] == "pass"
    assert ours["size_ratio"] <= MAX_SIZE_RATIO
    # Beyond this ratio, `export` recommends the float file.
    assert ours["time_ratio"] <= MAX_INT8_SLOWDOWN


def test_at_most_half_as_many_predictions_change_as_with_nncf(compare_quantizers, benchmark, record_metrics):
    scores = benchmark.pedantic(lambda: list(map(compare_quantizers, BACKBONES)))
    totals = {name: sum(score[name]["changed_count"] for score in scores) for name in quantizers.QUANTIZERS}
    record_metrics(**totals)
    assert totals["edgeclf"] <= totals["nncf"] / 2
