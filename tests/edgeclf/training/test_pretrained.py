"""Training with real pretrained backbones, on a few real photos."""

import re
import shutil
from pathlib import Path

import pytest
from PIL import Image

import edgeclf
from edgeclf.models.backbones import fetch_weights_file
from edgeclf.models.recipe import read_recipe
from edgeclf.runs.run import Run
from tests.support.photos import CLASSES, copy_photos
from tests.support.tiny_siglip import write_tiny_siglip


def count_correct_when_rotated(run, photos):
    classifier = edgeclf.Classifier.load(edgeclf.export(run).run)
    files = sorted(photos.glob("test/*/*.jpg"))
    predictions = classifier.predict_many(Image.open(file).rotate(90, expand=True) for file in files)
    return sum(
        prediction.label == file.parent.name for prediction, file in zip(predictions, files, strict=True)
    )


@pytest.fixture(scope="module")
def photos(shared, tmp_path_factory):
    return copy_photos(shared, tmp_path_factory.mktemp("photos"), {"train": 16, "validation": 8, "test": 12})


@pytest.fixture(autouse=True)
def _generate_fewer_negatives(monkeypatch):
    """Embedding the usual number takes several times as long as training on these few photos."""
    monkeypatch.setattr("edgeclf.training.table_augmentation._CALIBRATION_BATCH_COUNT", 3)


@pytest.fixture(autouse=True)
def _use_tiny_siglip(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGECLF_GENERAL_DIR", str(write_tiny_siglip(tmp_path / "siglip")))


def test_a_binary_model_trains_exports_and_classifies_photos(photos, cli):
    trained = cli("train", photos, "--model", "binary", "--epochs", 3, "--teacher", "none", "--json")
    assert "pretrained backbone" in trained.err
    export = edgeclf.export(trained.json["run"], quantize=True, budget=0)
    assert export.int8_share > 0.99
    lines = cli("predict", export.run, photos / "test", "--json").lines
    assert sum(line["label"] == Path(line["path"]).parent.name for line in lines) >= 21
    assert cli("verify", export.run, "--json").json["verdict"] != "fail"
    classifier = edgeclf.Classifier.load(export.run)
    assert not any(
        classifier.predict(Image.new("RGB", (640, 480), colour)).sure for colour in ("white", "tan", "black")
    )


@pytest.mark.slow
def test_few_photos_get_a_head_on_frozen_features_that_learns_rotated_ones(photos, cli):
    trained = cli("train", photos, "--augment", "rotate", "--size", 160, "--json")
    assert "so few photos" in trained.err
    assert (trained.json["architecture"], trained.json["epochs"]) == ("photo-quick", 0)
    assert count_correct_when_rotated(trained.json["run"], photos) >= 22


@pytest.mark.slow
def test_quick_works_offline_from_a_directory_of_weights(photos, tmp_path, monkeypatch):
    (tmp_path / "weights").mkdir()
    shutil.copy(
        fetch_weights_file(read_recipe("photo-quick").backbone, None), tmp_path / "weights/model.safetensors"
    )
    monkeypatch.setattr("edgeclf.models.backbones._download_weights", None)
    result = edgeclf.train(photos, effort="quick", weights="weights")
    assert result.epochs == 0
    assert result.test_accuracy > 0.9
    tuned = edgeclf.train(photos, backbone="efficientnet_lite0", weights="weights", size=64, epochs=1)
    assert Run.open(tuned.run).metadata.recipe.teacher == "none"


@pytest.mark.parametrize("colour", ["--colour", "--grey"])
def test_binary_cnn_trains_from_the_published_table(photos, cli, tmp_path, colour):
    rows = [
        f"{n};Oslo;{file.parent.name};leire;1900;{file.name}"
        for n, file in enumerate(sorted(photos.rglob("*.jpg")))
    ]
    (tmp_path / "metadata.csv").write_text(
        "\n".join(["Nr;Sted;Gjenstand;Materiale;År;Filnavn", *rows]), "utf-8"
    )
    options = ("--images", photos, "--recipe", "binary-cnn", "--size", 20, "--epochs", 1, colour, "--json")
    result = cli("train", "metadata.csv", *options)
    assert result.json["labels"] == list(CLASSES), result.err
    assert Run.open(None).metadata.preprocessing.channels == (3 if colour == "--colour" else 1)


@pytest.mark.slow
def test_find_upright_classifies_rotated_photos(photos, cli):
    trained = cli("train", photos, "--effort", "quick", "--size", 128, "--find-upright", "--json")
    assert float(re.search(r"upright view of ([\d.]+)%", trained.err)[1]) > 50
    assert count_correct_when_rotated(trained.json["run"], photos) >= 22
