"""Batches give the same predictions as single calls."""

import copy
import json
import time
from dataclasses import asdict, replace
from itertools import count, islice

import numpy as np
import onnx
import pytest
from onnx import helper
from PIL import Image

from edgeclf import Classifier, PictureError
from edgeclf_runtime.images.batching import iterate_batches
from edgeclf_runtime.model.file import ModelFile
from tests.support.models import generate_heads, write_colour_model


@pytest.fixture
def model(tmp_path):
    return write_colour_model(tmp_path / "m.onnx", attribute=True, upright=True)


def generate_images(image_count):
    generator = np.random.default_rng(0)
    limits = generator.integers(1, 256, (image_count, 1, 1, 3))
    return generator.integers(0, limits, (image_count, 16, 16, 3)).astype(np.uint8)


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
@pytest.mark.parametrize("heads", [None, generate_heads()])
@pytest.mark.parametrize("container", [list, iter, np.array])
def test_batches_equal_single_calls(model, backend, heads, container):
    classifier = Classifier.load(model, backend)
    classifier = classifier.with_heads(heads) if heads else classifier
    images = generate_images(150)
    expected = [classifier.predict(image) for image in images]
    actual = classifier.predict_many(container(images))
    assert actual == expected
    assert [item.upright for item in actual] == [item.upright for item in expected]
    assert np.array_equal([item.embedding for item in actual], [item.embedding for item in expected])


def test_the_session_receives_whole_batches(model, monkeypatch):
    classifier = Classifier.load(model, "onnxruntime", 1)
    sizes = []
    run = classifier.engine.session.run
    monkeypatch.setattr(
        classifier.engine.session,
        "run",
        lambda names, feed: sizes.append(len(feed["pictures"])) or run(names, feed),
    )
    classifier.predict_many(generate_images(400))
    assert max(sizes) == 100


def add_dynamic_quantization(graph):
    index, node = next(item for item in enumerate(graph.node) if item[1].op_type == "GlobalAveragePool")
    quantized = ["levels", "scale", "zero"]
    graph.node.insert(index, helper.make_node("DequantizeLinear", quantized, ["rounded"]))
    graph.node.insert(index, helper.make_node("DynamicQuantizeLinear", [node.input[0]], quantized))
    node.input[0] = "rounded"


def fix_batch_size(graph):
    graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1


@pytest.mark.parametrize("edit", [add_dynamic_quantization, fix_batch_size])
def test_a_graph_that_depends_on_its_batch_still_gives_single_results(model, edit):
    proto = onnx.load(model)
    edit(proto.graph)
    file = ModelFile.parse(proto.SerializeToString(), "edited")
    info = replace(file.info, self_check=replace(file.info.self_check, tolerance=0.1))
    classifier = Classifier(replace(file, info=info), "onnxruntime", 1)
    images = generate_images(40)
    assert classifier.predict_many(images) == [classifier.predict(image) for image in images]


def test_a_bad_image_spoils_no_other(model):
    classifier = Classifier.load(model, "onnxruntime", 1)
    images = list(generate_images(80))
    expected = classifier.predict_many(images)
    bad_images = {0: b"", 7: "absent.jpg", 8: np.zeros((16, 16, 3)), 79: None}
    results = classifier.stream([bad_images.get(index, image) for index, image in enumerate(images)])
    for index, result in enumerate(results):
        assert isinstance(result, PictureError) if index in bad_images else result == expected[index]
    assert index == 79
    assert [type(result) for result in classifier.stream([b"x"] * 20)] == [PictureError] * 20
    assert classifier.predict_many([]) == []


@pytest.mark.parametrize("kind", ["array", "pillow"])
def test_a_generator_may_reuse_its_buffer(model, kind):
    classifier = Classifier.load(model, "onnxruntime", 1)
    images = generate_images(60)

    def iterate_frames():
        array, pillow_image = np.empty_like(images[0]), Image.new("RGB", (16, 16))
        for image in images:
            array[...] = image
            pillow_image.frombytes(image.tobytes())
            yield array if kind == "array" else pillow_image

    assert classifier.predict_many(iterate_frames()) == classifier.predict_many(images)


def test_batches_are_bounded_in_count_bytes_and_time():
    assert max(map(len, islice(iterate_batches(map(str, count()), 64, 2), 200))) == 64
    assert max(map(len, iterate_batches([bytes(4 << 20)] * 400, 64, 1))) == 2
    slow_frames = (time.sleep(0.03 * (index >= 100)) or "path" for index in range(104))
    assert [len(batch) for batch in iterate_batches(slow_frames, 64, 1)][-3:] == [1, 1, 1]


def test_deferred_probabilities_behave_as_a_dict(tmp_path):
    classifier = Classifier.load(write_colour_model(tmp_path / "m.onnx"), "onnxruntime")

    def predict():
        return classifier.predict(generate_images(1)[0])

    probabilities = predict().probabilities
    assert type(probabilities) is dict
    assert list(probabilities) == ["red", "green", "blue"]
    assert json.loads(json.dumps(asdict(predict())))["probabilities"] == probabilities
    assert repr(probabilities) in repr(predict())
    for duplicate in (
        predict(),
        replace(predict()),
        copy.copy(predict()),
        copy.deepcopy(predict()),
    ):
        assert duplicate.get_probability_array().tolist() == list(probabilities.values())
        assert duplicate == predict()
    assert not hasattr(predict(), "absent")
