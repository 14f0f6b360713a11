"""`predict_many` on small arrays against stock ONNX Runtime in batches, in CPU time on one thread."""

import time
import tracemalloc

import numpy as np
import onnxruntime
import pytest
from onnx import helper

from edgeclf import Classifier, Preprocessing
from edgeclf_export.float_model import build_float_model
from edgeclf_runtime.builder.graph import Head, InputTransform
from edgeclf_runtime.builder.metadata import attach_metadata
from edgeclf_runtime.model.file import ModelInfo
from tests.support.models import build_bare_model

SIDE = 32
STOCK_BATCH_SIZE = 64


def build_small_cnn(class_count):
    generator = np.random.default_rng(0)
    shapes = {"w0": (16, 3, 3, 3), "w1": (32, 16, 3, 3), "w2": (64, 32, 3, 3), "w": (class_count, 64)}
    weights = {name: 0.2 * generator.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    nodes = []
    for index, source in enumerate(("x", "relu0", "relu1")):
        nodes += [
            helper.make_node("Conv", [source, f"w{index}"], [f"conv{index}"], strides=[2, 2], pads=[1] * 4),
            helper.make_node("Relu", [f"conv{index}"], [f"relu{index}"]),
        ]
    nodes += [
        helper.make_node("GlobalAveragePool", ["relu2"], ["pooled"]),
        helper.make_node("Flatten", ["pooled"], ["features"]),
        helper.make_node("Gemm", ["features", "w"], ["y"], transB=1),
    ]
    preprocessing = Preprocessing(SIDE, SIDE, 3)
    bare_model = build_bare_model(nodes, weights, ["N", 3, SIDE, SIDE], class_count)
    model = build_float_model(bare_model, preprocessing, InputTransform(), Head(class_count))
    return attach_metadata(model, ModelInfo(tuple(map(str, range(class_count))), preprocessing), "small")


def measure_cpu_seconds(function):
    start_time = time.process_time()
    function()
    return time.process_time() - start_time


def measure_peak_bytes(function):
    tracemalloc.start()
    function()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes


@pytest.mark.parametrize(("image_count", "class_count", "max_ratio"), [(5000, 10, 1.3), (50_000, 1000, 1.5)])
@pytest.mark.quick
def test_predict_many_against_stock(benchmark, record_metrics, image_count, class_count, max_ratio):
    model = build_small_cnn(class_count)
    images = list(np.random.default_rng(0).integers(0, 256, (image_count, SIDE, SIDE, 3), np.uint8))
    classifier = Classifier(model, "onnxruntime", 1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.content, options, providers=["CPUExecutionProvider"])

    def run_stock():
        starts = range(0, image_count, STOCK_BATCH_SIZE)
        batches = (np.stack(images[start : start + STOCK_BATCH_SIZE]) for start in starts)
        return [session.run(["probabilities"], {"pictures": batch})[0] for batch in batches]

    cases = (lambda: classifier.predict_many(images), run_stock)
    rounds = benchmark.pedantic(lambda: [list(map(measure_cpu_seconds, cases)) for _ in range(3)])
    seconds, stock_seconds = np.min(rounds, axis=0).tolist()
    # Stock holds at least its probabilities, which tracemalloc does not see.
    memory_ratio = measure_peak_bytes(cases[0]) / (4 * image_count * class_count)
    record_metrics(seconds=seconds, stock_seconds=stock_seconds, memory_ratio=memory_ratio)
    assert seconds / stock_seconds <= max_ratio
    assert class_count < 1000 or memory_ratio <= max_ratio
