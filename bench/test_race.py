"""JPEG bytes to label on one thread, against the three routes, in interleaved rounds."""

import io
import itertools
import math
import statistics
import time
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image

from bench import routes
from bench.commands import measure_process, train_and_export
from bench.photo_models import (
    FRAME_SIZES,
    build_untrained_expert_model,
    build_untrained_photo_model,
    train_photo_model,
)
from edgeclf import Classifier
from edgeclf_runtime.images.decoding import decode_image

TARGET_MEAN_RATIO = 2.2
TARGET_MIN_RATIO = 2.0
# Just under what the Zen 5 of docs/results.md measured. A lower ratio is a regression.
FLOOR_MEAN_RATIO = 1.6
FLOOR_MIN_RATIO = 1.3


def generate_frames(shared, size, detail, count=6):
    """Entropy decoding time is proportional to file size, so the ratios depend on the image.

    "busy" is real photos side by side at their own resolution, and "plain" is one photo enlarged, with noise.
    """
    photos = map(Image.open, sorted(shared.glob("clothing/train/*/*.jpg"), key=lambda file: file.name))
    generator = np.random.default_rng(0)
    for _ in range(count):
        frame = Image.new("RGB", size)
        buffer = io.BytesIO()
        if detail == "plain":
            noisy = np.asarray(next(photos).resize(size)) + 2 * generator.standard_normal(
                (*size[::-1], 1), np.float32
            )
            frame = Image.fromarray(noisy.clip(0, 255).astype(np.uint8))
        else:
            for corner in itertools.product(range(0, size[0], 400), range(0, size[1], 400)):
                frame.paste(next(photos), corner)
        frame.save(buffer, "JPEG", quality=85)
        yield buffer.getvalue()


def measure_median_ms(cases, inputs, rounds, clock=time.perf_counter):
    times = {name: [] for name in cases}
    for _ in range(rounds):
        for name, classify in cases.items():
            classify(inputs[0])  # Brings its weights back into the caches.
            start_time = clock()
            for image in inputs:
                classify(image)
            times[name].append(1000 * (clock() - start_time) / len(inputs))
    return {name: statistics.median(measurements) for name, measurements in times.items()}


@pytest.fixture(scope="module")
def run(output_directory, shared):
    return train_photo_model(output_directory, shared, "normal")[0]["run"]


def measure_frame_times(cases, frames, size):
    """CPU time of the whole process: load does not add to it, and work on another thread does."""
    round_count = 5 + 8 * 10**6 // math.prod(size)
    return measure_median_ms(cases, frames, round_count, time.process_time)


@pytest.mark.parametrize(
    ("input_size", "detail"),
    [
        pytest.param(None, "busy", id="default-busy", marks=pytest.mark.quick),
        pytest.param(None, "plain", id="default-plain"),
        pytest.param(128, "busy", id="128px-busy"),
        pytest.param(128, "plain", id="128px-plain"),
    ],
)
def test_latency_against_other_routes(
    benchmark, record_metrics, output_directory, shared, input_size, detail
):
    """Latency does not depend on the weights. test_photos.py compares the trained models' accuracy."""
    expert_directory = build_untrained_expert_model(output_directory, shared)
    model_path = build_untrained_photo_model(output_directory, shared, input_size)
    torch.set_num_threads(1)
    classifiers = {name: Classifier.load(model_path, name, 1) for name in ("auto", "onnxruntime")}
    preprocessing = classifiers["auto"].info.preprocessing
    cases = {
        "edgeclf": classifiers["auto"].predict,
        "expert": routes.create_expert_route(expert_directory),
        "onnxruntime": classifiers["onnxruntime"].predict,
        "decode": partial(decode_image, size=(preprocessing.width, preprocessing.height)),
        "decode and resize": preprocessing.to_tensor,
        "decode and bilinear": replace(preprocessing, interpolation="bilinear").to_tensor,
    }
    slow_cases = {
        "tutorial": routes.create_tutorial_route(expert_directory),
        "torch": routes.create_torch_route(expert_directory),
    }

    def measure_ratios():
        for size in FRAME_SIZES:
            frames = list(generate_frames(shared, size, detail))
            times = measure_frame_times(cases, frames, size)
            slow_times = measure_median_ms(slow_cases, frames, 2, time.process_time)
            record_metrics(
                **{str(size): {name: round(ms, 2) for name, ms in (slow_times | times).items()}},
                kB=sum(map(len, frames)) // (1000 * len(frames)),
            )
            yield times["expert"] / times["edgeclf"]

    ratios = benchmark.pedantic(lambda: list(measure_ratios()))
    mean_ratio = statistics.geometric_mean(ratios)
    record_metrics(
        backend=classifiers["auto"].backend, ratios=[round(ratio, 2) for ratio in ratios], mean=mean_ratio
    )
    assert mean_ratio >= FLOOR_MEAN_RATIO
    assert min(ratios) >= FLOOR_MIN_RATIO
    if mean_ratio < TARGET_MEAN_RATIO or min(ratios) < TARGET_MIN_RATIO:
        pytest.xfail(f"under the targets: mean ratio {mean_ratio:.2f}, minimum {min(ratios):.2f}")


def test_overhead_on_an_array(benchmark, record_metrics, output_directory):
    run = train_and_export(output_directory, "small-normal", "fashion-mnist")[0]["run"]
    classifier = Classifier.load(run, "onnxruntime", 1)
    feed = {"pictures": np.zeros((1, 28, 28, 1), np.uint8)}
    session = classifier.engine.session
    cases = {"predict": classifier.predict, "session": lambda _: session.run(None, feed)}
    times = benchmark.pedantic(measure_median_ms, (cases, [np.zeros((28, 28, 3), np.uint8)] * 500, 20))
    record_metrics(extra_microseconds=1000 * (times["predict"] - times["session"]))
    assert times["predict"] - times["session"] <= 0.025


def test_start_up(benchmark, record_metrics, shared, run):
    photo = next(shared.glob("clothing/test/*/*.jpg"))
    predict = ("predict", run, photo, "--backend", "onnxruntime")
    seconds, megabytes = benchmark.pedantic(lambda: sorted(measure_process(*predict) for _ in range(5))[2])
    help_seconds = sorted(measure_process("--help") for _ in range(5))[2][0]
    record_metrics(seconds=seconds, megabytes=megabytes, help_seconds=help_seconds)
    assert seconds < 0.6
    assert megabytes < 100
    assert help_seconds < 0.3


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_predict_many_uses_every_core(benchmark, record_metrics, shared, run, backend):
    directory = shared / "clothing/train"
    files = sorted(directory.glob("*/*.jpg"))
    cases = {threads: Classifier.load(run, backend, threads).predict_many for threads in (1, None)}
    times = benchmark.pedantic(measure_median_ms, (cases, [files], 2))
    command = measure_process("predict", run, directory, "--backend", backend)
    record_metrics(
        images_per_second=1000 * len(files) / times[None], speed_up=times[1] / times[None], command=command
    )
    assert times[1] / times[None] >= 1.7
