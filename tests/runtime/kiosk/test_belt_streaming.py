import re
import sys
from pathlib import Path

import pytest

import edgeclf
import edgeclf_runtime
from edgeclf.demo.table_video import Habits, TableVideo
from edgeclf_runtime.errors import InputError
from edgeclf_runtime.kiosk.sources.video_file import VideoFileSource
from tests.support.belt import CAMERA, COLOUR_ORDER, SPEED, create_belt, draw_object
from tests.support.kiosk import Daemon, render_swatch, wait_until
from tests.support.models import write_colour_model

DOCUMENT = Path(__file__).parents[3] / "docs" / "kiosk-belt.md"
BINS = {"Warm": ["red"], "Cool": ["blue"]}


@pytest.fixture(scope="module")
def belt_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("belt") / "belt.mp4"
    create_belt().run_until_empty(SPEED).write(path)
    return path


def test_a_stream_has_the_items_and_bins_of_a_kiosk(model, belt_path, tmp_path):
    config = tmp_path / "kiosk.toml"
    config.write_text('[bins]\nWarm = ["red"]\nCool = ["blue"]\n')
    with Daemon(
        tmp_path, model, "--mode", "belt", "--config", config, source=belt_path, wait=False
    ) as daemon:
        items = list(edgeclf_runtime.stream_items(model, belt_path, mode="belt", config=config))
        assert daemon.wait() == 0
    assert [(item.label, item.bin) for item in items] == [("red", "Warm"), ("green", "ask"), ("blue", "Cool")]
    expected = [(event["label"], event["bin"], event["source_seconds"]) for event in daemon.events]
    assert [(item.label, item.bin, round(item.seconds, 3)) for item in items] == expected


def test_a_stream_of_a_table(model, tmp_path):
    path = tmp_path / "table.mp4"
    TableVideo("plain", CAMERA, Habits(hands=False)).wait(0.5).lay(draw_object("blue")).wait(1).write(path)
    [item] = edgeclf.stream_items(model, path, bins=BINS)
    assert (item.label, item.bin, item.image.ndim) == ("blue", "Cool", 3)


def test_a_stream_of_a_directory_names_the_file(model, tmp_path):
    (tmp_path / "first.jpg").write_bytes(render_swatch("red"))
    items = edgeclf.stream_items(model, tmp_path)
    item = next(items)
    items.close()
    assert (item.label, item.file) == ("red", "first.jpg")


@pytest.mark.parametrize("colours", [COLOUR_ORDER, ("blue",)])
def test_table_mode_warns_once_of_passing_objects(model, tmp_path, caplog, colours):
    create_belt(colours=colours).run_until_empty(SPEED).write(tmp_path / "belt.mp4")
    assert list(edgeclf.stream_items(model, tmp_path / "belt.mp4")) == []
    assert caplog.text.count("--mode belt") == 1


def test_closing_the_generator_closes_the_source(model, belt_path, monkeypatch):
    closed_sources = []
    close = VideoFileSource.close
    monkeypatch.setattr(VideoFileSource, "close", lambda source: closed_sources.append(close(source)))
    items = edgeclf.stream_items(model, belt_path, mode="belt")
    assert next(items).label == "red" and not closed_sources
    items.close()
    assert len(closed_sources) == 1


@pytest.mark.parametrize(
    ("options", "message"), [({"mode": "conveyor"}, '"table" or "belt"'), ({"bins": {"A": ["rde"]}}, '"red"')]
)
def test_invalid_settings_are_refused_at_the_call(model, belt_path, options, message):
    with pytest.raises(InputError, match=message):
        edgeclf.stream_items(model, belt_path, **options)


def test_the_documented_script_pulses_a_pin(tmp_path, belt_path, monkeypatch):
    gpiozero = pytest.importorskip("gpiozero")
    from gpiozero.pins.mock import MockFactory

    [script] = re.findall(r"```python\n(.*?)```", DOCUMENT.read_text(encoding="utf-8"), re.DOTALL)
    model = write_colour_model(tmp_path / "model.onnx", ("hat", "shoes", "dress"))
    monkeypatch.setattr(sys, "argv", ["divert.py", str(model), str(belt_path)])
    with MockFactory() as factory:
        monkeypatch.setattr(gpiozero.Device, "pin_factory", factory)
        variables = {}
        exec(script, variables)
        pin = factory.pin(17)
        wait_until(lambda: len(pin.states) == 3)
        assert [state.state for state in pin.states] == [False, True, False]
        assert pin.states[2].timestamp >= 0.29
        variables["diverter"].close()
