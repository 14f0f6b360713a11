"""What `fast-bilinear` changes against `bilinear`, with the same weights, on the validation photos."""

import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.special import log_softmax

from bench.photo_models import FRAME_SIZES
from edgeclf import Classifier


def encode_frame(file, size):
    if size is None:
        return file.read_bytes()
    buffer = io.BytesIO()
    Image.open(file).resize(size, Image.Resampling.BILINEAR).save(buffer, "JPEG", quality=85)
    return buffer.getvalue()


def compare_interpolations(classifier, files, frames):
    """Each pair of figures is for `bilinear`, then `fast-bilinear`."""

    def compute_logits(interpolation):
        preprocessing = replace(classifier.info.preprocessing, interpolation=interpolation)
        return [classifier.engine.run(preprocessing.to_tensor(frame)[None])["logits"][0] for frame in frames]

    logits = np.array([compute_logits("bilinear"), compute_logits("fast-bilinear")], float)
    labels = [classifier.labels.index(file.parent.name) for file in files]
    predictions = logits.argmax(axis=2)
    return {
        "accuracy": (predictions == labels).mean(axis=1).round(4).tolist(),
        "loss": (-log_softmax(logits, axis=2)[:, range(len(files)), labels]).mean(axis=1).round(3).tolist(),
        "agreement": (predictions[0] == predictions[1]).mean(),
        "logit_change": np.linalg.norm(logits[1] - logits[0]) / np.linalg.norm(logits[0]),
    }


@pytest.mark.parametrize("size", [None, *FRAME_SIZES], ids=str)
def test_fast_bilinear_keeps_the_accuracy(benchmark, record_metrics, shared, size):
    files = sorted(shared.glob("clothing/validation/*/*.jpg"))
    frames = [encode_frame(file, size) for file in files]
    classifier = Classifier.load("garments", "onnxruntime", 1)
    metrics = benchmark.pedantic(compare_interpolations, (classifier, files, frames))
    record_metrics(**metrics)
    bilinear_accuracy, fast_accuracy = metrics["accuracy"]
    assert fast_accuracy >= bilinear_accuracy - 0.01
    assert metrics["agreement"] >= 0.97
