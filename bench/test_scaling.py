"""Pooling, importing, verifying and streaming at a usual size and at ten times that, in CPU seconds."""

import time

import pytest
import torch

import edgeclf
from tests.support.belt import COLOUR_ORDER, SPEED, create_belt
from tests.support.images import COLOURS, write_blobs
from tests.support.models import write_colour_model
from tests.support.pooling import LABELS, Shop

pytestmark = pytest.mark.quick

MAX_GROWTH = 15  # Of the time, for ten times the input.


@pytest.fixture
def check_growth(tmp_path, record_metrics):
    """Run `measure_steps(directory, size)`, which yields None after its setup, then each step's name."""

    def check(measure_steps, usual_size):
        seconds = {}
        for index, size in enumerate((usual_size, usual_size, 10 * usual_size)):  # The first loads modules.
            directory = tmp_path / str(index)
            directory.mkdir()
            start_time = time.process_time()
            for step in measure_steps(directory, size):
                if step:
                    seconds.setdefault(step, {})[size] = time.process_time() - start_time
                start_time = time.process_time()
        record_metrics(
            **{f"{step}_{size}": value for step in seconds for size, value in seconds[step].items()}
        )
        assert all(times[10 * usual_size] < MAX_GROWTH * times[usual_size] for times in seconds.values())

    return check


def test_training_on_three_kiosks(check_growth):
    def measure_steps(directory, item_count):
        shops = [Shop(directory / name, name, LABELS * (item_count // 9)).path for name in "abc"]
        yield None
        edgeclf.train(shops, model="mlp", size=16, epochs=1, out=directory / "run")
        yield "train"

    check_growth(measure_steps, 270)


def test_a_torch_program_from_import_to_verify(check_growth):
    def measure_steps(directory, image_count):
        data = write_blobs(directory / "data", image_count // len(COLOURS))
        module = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, 3))
        with torch.no_grad():
            module[2].weight.copy_(torch.tensor(list(COLOURS.values())) / 25)
            module[2].bias.zero_()
        torch.export.save(
            torch.export.export(module.eval(), (torch.zeros(1, 3, 16, 16),)), directory / "m.pt2"
        )
        yield None
        imported = edgeclf.import_model(
            directory / "m.pt2", labels=list(COLOURS), data=data, out=directory / "run"
        )
        yield "import"
        exported = edgeclf.export(imported, quantize=True)
        yield "export"
        assert edgeclf.verify_model(exported.run).verdict != "fail"
        yield "verify"

    check_growth(measure_steps, 1500)


def test_streaming_the_items_on_a_belt(check_growth):
    def measure_steps(directory, item_count):
        video = create_belt(colours=COLOUR_ORDER * (item_count // 3)).run_until_empty(SPEED)
        video.write(directory / "belt.mp4")
        model = write_colour_model(directory / "model.onnx")
        yield None
        assert len(list(edgeclf.stream_items(model, directory / "belt.mp4", mode="belt"))) == item_count
        yield "stream"

    check_growth(measure_steps, 12)
