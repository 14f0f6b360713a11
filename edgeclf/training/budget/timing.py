"""Times a model from an encoded image to a label, on ONNX Runtime with one thread."""

import statistics
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache

import numpy as np
import onnx_ir as ir

from edgeclf.data.generated_frames import generate_jpeg, select_frame_size
from edgeclf_runtime import __version__
from edgeclf_runtime.builder.editing import IR_VERSION, OPSET, GraphEditor
from edgeclf_runtime.builder.sessions import open_session
from edgeclf_runtime.classifier import Classifier
from edgeclf_runtime.errors import EdgeclfError
from edgeclf_runtime.files import compute_content_hash, get_cache_directory, write_atomic
from edgeclf_runtime.machine import get_processor_features, get_processor_name
from edgeclf_runtime.model.file import ModelFile

_ROUND_COUNT = 8
_ROUND_SECONDS = 0.015
_MATRIX_SIDE = 256
_CACHE_LIFETIME_SECONDS = 3600  # So that a measurement under sustained load does not persist.
# CPU time leaves out the time that other processes take. On Windows it advances only every 16 ms.
_read_clock = time.perf_counter if sys.platform == "win32" else time.thread_time


def measure_latency_ms(model: ModelFile, is_photo_data: bool) -> float:
    classifier = Classifier(model, "onnxruntime", 1)
    frame = generate_jpeg(select_frame_size(model.info.preprocessing, is_photo_data))
    return _measure_median_ms(lambda: classifier.predict(frame))


def estimate_min_latency_ms(multiply_add_count: float) -> float:
    """The time of that work as dense float matrix products, which no float network beats."""
    return multiply_add_count / _MATRIX_SIDE**3 * _measure_matrix_product_ms()


def get_cached_latency_ms(key: object, measure: Callable[[], float]) -> float:
    """Call `measure` unless this machine has a recent result for `repr(key)`."""
    machine = get_processor_name(), get_processor_features(), __version__
    path = get_cache_directory() / "latencies" / compute_content_hash(repr((key, machine)).encode())
    with suppress(OSError, ValueError):
        if time.time() - path.stat().st_mtime < _CACHE_LIFETIME_SECONDS:
            return float(path.read_text())
    latency_ms = measure()
    with suppress(OSError, EdgeclfError):  # A read-only cache only costs time.
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomic(path, repr(latency_ms))
    return latency_ms


@cache
def _measure_matrix_product_ms() -> float:
    matrix = np.ones((_MATRIX_SIDE, _MATRIX_SIDE), np.float32)
    source = ir.val("source", ir.DataType.FLOAT, matrix.shape)
    graph = ir.Graph([source], [], nodes=[], opset_imports={"": OPSET}, name="product")
    editor = GraphEditor(graph)
    graph.outputs.append(editor.add_node("MatMul", source, editor.add_constant(matrix), name="product"))
    session = open_session(ir.Model(graph, ir_version=IR_VERSION))
    return _measure_median_ms(lambda: session.run(None, {"source": matrix}))


def _measure_median_ms(function: Callable[[], object]) -> float:
    """The lowest median of several short rounds, since load on the machine only ever adds time."""
    medians = []
    for _ in range(_ROUND_COUNT):
        timestamps = [_read_clock()]
        while timestamps[-1] - timestamps[0] < _ROUND_SECONDS:
            function()
            timestamps.append(_read_clock())
        medians.append(statistics.median(np.diff(timestamps).tolist()))
    return float(1000 * min(medians))
