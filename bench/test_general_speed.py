"""The CPU time that `general` takes for a kiosk's item, against the dynamically quantized prototype."""

import time

import numpy as np
import onnx_ir as ir
import onnxruntime
from onnxruntime.quantization import QuantType, quantize_dynamic

from bench.table_set import create_aligned_views, generate_table_set, load_item
from bench.test_kiosk_alignment import predict_sample
from edgeclf import Classifier
from edgeclf_runtime.zero_shot.checkpoint import get_checkpoint
from edgeclf_runtime.zero_shot.transformer import Weights
from edgeclf_runtime.zero_shot.vision_tower import build_vision_model

ITEM_COUNT = 60


def create_prototype_session(directory):
    weights = Weights(get_checkpoint(None).weights_path)
    ir.save(build_vision_model(weights, 224, quantize=False, max_token_counts=()), directory / "float.onnx")
    quantize_dynamic(
        directory / "float.onnx",
        directory / "prototype.onnx",
        op_types_to_quantize=["MatMul"],
        per_channel=True,
        reduce_range=True,
        weight_type=QuantType.QInt8,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(directory / "prototype.onnx", options)


def test_an_item_takes_half_the_prototypes_time(output_directory, shared, tmp_path, record_metrics):
    """The prototype classifies both ends of the aligned crop."""
    classifier = Classifier.load("general", "onnxruntime", 1, classes=shared / "clothing-classes.toml")
    prototype = create_prototype_session(tmp_path)
    directory = output_directory / "table-set"
    samples = [
        sample for sample in generate_table_set(shared, directory, "scoring") if sample.item_count == 1
    ]
    item_seconds, prototype_seconds = [], []
    for sample in samples[:: len(samples) // ITEM_COUNT]:
        start_time = time.thread_time()
        predict_sample(classifier, directory, sample)
        item_seconds.append(time.thread_time() - start_time)
        start_time = time.thread_time()
        for view in create_aligned_views(*load_item(directory, sample)):
            pixels = classifier.info.preprocessing.to_tensor(view).transpose(2, 0, 1)[None]
            prototype.run(None, {"pixel_values": pixels / np.float32(127.5) - 1})
        prototype_seconds.append(time.thread_time() - start_time)
    speedup = np.mean(prototype_seconds) / np.mean(item_seconds)
    record_metrics(
        item_seconds=np.mean(item_seconds),
        max_item_seconds=max(item_seconds),
        prototype_seconds=np.mean(prototype_seconds),
        speedup=speedup,
    )
    assert speedup >= 2
