"""Each quantizer under comparison, called as its documentation shows, on one thread."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import nncf
import numpy as np
import onnxruntime
import openvino
from onnxruntime import quantization

from bench.quantizer_models import Split, load_float_model, normalize_images
from edgeclf_export.quantization.search import SearchSettings, quantize_model
from edgeclf_runtime.builder.editing import serialize_model
from edgeclf_runtime.builder.sessions import compute_output, open_session
from edgeclf_runtime.model.file import LOGITS_OUTPUT

CALIBRATION_IMAGE_COUNT = 260  # What `export` takes at this image size.
# These bound NNCF's accuracy-aware search, which otherwise takes tens of minutes for one model.
MAX_ITERATION_COUNT = 3
RANKING_IMAGE_COUNT = 8
OPENVINO_SETTINGS = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}


class Task(NamedTuple):
    backbone: str
    float_path: Path
    train: Split
    validation: Split

    @property
    def calibration_images(self):
        return self.train.images[:CALIBRATION_IMAGE_COUNT]

    def normalize_image(self, image):
        return normalize_images(self.backbone, image[None])


class Result(NamedTuple):
    """Each function takes one uint8 image and returns its logits, on the runtime that the file is for."""

    method: str
    size_bytes: int
    run_int8: Callable
    run_float: Callable


def quantize_with_edgeclf(task, path):
    model = load_float_model(task.backbone, task.float_path, int(task.train.classes.max()) + 1)
    settings = SearchSettings(
        task.calibration_images, task.validation.images, training_images=task.train.images
    )
    result = quantize_model(model, settings)
    size_bytes = path.with_suffix(".onnx").write_bytes(serialize_model(result.model))

    def open_graph(graph):
        session = open_session(graph)
        return lambda image: compute_output(session, LOGITS_OUTPUT, [image])[0]

    return Result(result.method, size_bytes, open_graph(result.model), open_graph(model))


def quantize_with_onnx_runtime(task, path):
    """Per-channel weights and unsigned activations: its defaults are far worse."""
    feeds = ({"x": task.normalize_image(image)} for image in task.calibration_images)

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(feeds, None)

    int8_path = path.with_suffix(".onnx")
    quantization.quant_pre_process(task.float_path, int8_path, skip_symbolic_shape=True)
    quantization.quantize_static(
        int8_path,
        int8_path,
        Reader(),
        per_channel=True,
        reduce_range=True,  # Its remedy for saturation on x86 without VNNI.
        activation_type=quantization.QuantType.QUInt8,
    )
    runners = (open_onnx_file(task, file) for file in (int8_path, task.float_path))
    return Result("static", int8_path.stat().st_size, *runners)


def open_onnx_file(task, path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda image: session.run(None, {"x": task.normalize_image(image)})[0][0]


def quantize_with_nncf(task, path):
    model = nncf.quantize(openvino.Core().read_model(task.float_path), **_get_nncf_options(task))
    return _save_openvino_model(task, model, "static", path)


def quantize_with_nncf_accuracy_control(task, path):
    """It returns layers to float until validation accuracy is within 1 point of the float model's."""

    def compute_accuracy(compiled_model, items):
        is_correct = [
            compiled_model(task.normalize_image(image))[0].argmax() == label for image, label in items
        ]
        return float(np.mean(is_correct))

    items = list(zip(*task.validation, strict=True))
    model = nncf.quantize_with_accuracy_control(
        openvino.Core().read_model(task.float_path),
        validation_dataset=nncf.Dataset(items, lambda item: task.normalize_image(item[0])),
        validation_fn=compute_accuracy,
        max_drop=0.01,
        advanced_accuracy_restorer_parameters=nncf.AdvancedAccuracyRestorerParameters(
            max_num_iterations=MAX_ITERATION_COUNT,
            ranking_subset_size=RANKING_IMAGE_COUNT,
            num_ranking_workers=1,
        ),
        **_get_nncf_options(task),
    )
    return _save_openvino_model(task, model, "accuracy-aware", path)


def _get_nncf_options(task):
    return {
        "calibration_dataset": nncf.Dataset(task.calibration_images, task.normalize_image),
        "subset_size": CALIBRATION_IMAGE_COUNT,
        "model_type": nncf.ModelType.TRANSFORMER if task.backbone.startswith("vit") else None,
    }


def _save_openvino_model(task, model, method, path):
    xml_path = path.with_suffix(".xml")
    openvino.save_model(model, xml_path, compress_to_fp16=False)
    size_bytes = xml_path.stat().st_size + xml_path.with_suffix(".bin").stat().st_size

    def open_file(file):
        compiled_model = openvino.Core().compile_model(file, "CPU", OPENVINO_SETTINGS)
        return lambda image: compiled_model(task.normalize_image(image))[0][0]

    return Result(method, size_bytes, open_file(xml_path), open_file(task.float_path))


QUANTIZERS = {
    "edgeclf": quantize_with_edgeclf,
    "nncf": quantize_with_nncf,
    "nncf-accuracy-aware": quantize_with_nncf_accuracy_control,
    "onnxruntime": quantize_with_onnx_runtime,
}
