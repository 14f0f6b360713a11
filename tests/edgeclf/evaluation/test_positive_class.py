import re

import pytest
from PIL import Image

import edgeclf
from edgeclf import Classifier, InputError
from tests.support.images import COLOURS, write_split_blobs
from tests.support.models import write_colour_model

REDDISH = (140, 120, 0)  # P(red) is 0.83.


@pytest.fixture
def model(tmp_path):
    return write_colour_model(tmp_path / "m.onnx", ("red", "green"))


@pytest.mark.parametrize(
    ("positive", "threshold", "expected"),
    [
        ("red", None, "red"),
        ("red", 0.8, "red"),
        ("red", 0.9, "green"),
        (None, 0.1, "green"),
        ("green", 0.9, "red"),
    ],
)
def test_the_threshold_refers_to_the_positive_class(model, positive, threshold, expected):
    classifier = Classifier.load(model, "onnxruntime", threshold=threshold, positive=positive)
    assert classifier.predict(Image.new("RGB", (4, 4), REDDISH)).label == expected


@pytest.mark.parametrize("positive", ["red", "green"])
def test_a_tie_goes_to_the_positive_class(model, positive):
    classifier = Classifier.load(model, "onnxruntime", threshold=0.5, positive=positive)
    assert classifier.predict(Image.new("RGB", (4, 4))).label == positive


def test_an_invalid_positive_class_is_refused(model, tmp_path):
    with pytest.raises(InputError, match='must be "red" or "green", not "blue"'):
        Classifier.load(model, "onnxruntime", positive="blue")
    with pytest.raises(InputError, match="needs a two-class model"):
        Classifier.load(write_colour_model(tmp_path / "three.onnx"), "onnxruntime", positive="red")


def test_evaluate_reports_the_positive_class(model, tmp_path):
    for label, colours in {"red": ["red", REDDISH], "green": ["green", "lime"]}.items():
        (tmp_path / "data" / label).mkdir(parents=True)
        for index, colour in enumerate(colours):
            Image.new("RGB", (8, 8), colour).save(tmp_path / "data" / label / f"{index}.png")
    result = edgeclf.evaluate(model, tmp_path / "data", backend="onnxruntime", positive="red", threshold=0.9)
    assert (result.positive, result.threshold, result.per_class["red"].recall) == ("red", 0.9, 0.5)


def test_the_positive_class_of_training_reaches_the_file_and_the_report(tmp_path, cli):
    data = write_split_blobs(tmp_path / "data", {name: COLOURS[name] for name in ("blue", "red")})
    run = edgeclf.train(data, model="mlp", epochs=1, positive="blue", out=tmp_path / "run").run
    edgeclf.export(run, threshold=0.9)
    assert Classifier.load(run, "onnxruntime").info.thresholds.binary == pytest.approx(0.1)
    assert '"blue" from 0.900' in cli("inspect", run / "model.onnx").out
    result = edgeclf.evaluate(run, backend="onnxruntime")
    assert (result.positive, result.threshold) == ("blue", 0.9)
    report = (run / "report.html").read_text("utf-8")
    assert "<bdi>blue</bdi></b>, the positive class" in report
    cells = re.findall(r"<td>(.*?)</td>", re.search(r"0\.9 \(in use\).*?</tr>", report, re.S)[0])
    assert [float(cells[2]), float(cells[4])] == pytest.approx(
        [result.per_class["red"].recall, result.per_class["blue"].recall], abs=1e-4
    )
