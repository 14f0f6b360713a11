import shutil
from pathlib import Path

import pytest

from edgeclf.options.training import TrainOptions
from edgeclf.training.recipe_selection import select_recipe
from tests.support.data import read_source

KIOSK_DIRECTORY = Path(__file__).parents[2] / "stored/release-bbe5f16/kiosk"


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [({}, "rotate"), ({"augment": "photo"}, "photo"), ({"find_upright": True}, "photo")],
)
def test_fine_tuning_on_a_kiosks_data_rotates_by_default(keywords, expected):
    dataset = read_source(shutil.copytree(KIOSK_DIRECTORY, "kiosk"))
    assert select_recipe(TrainOptions(effort="normal", **keywords), dataset).recipe.augment == expected


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({"effort": "quick"}, "fast-bilinear"),
        ({"effort": "normal"}, "fast-bilinear"),
        ({"model": "cnn"}, "bilinear"),
    ],
)
def test_only_a_backbone_resizes_with_fast_bilinear(keywords, expected):
    dataset = read_source(shutil.copytree(KIOSK_DIRECTORY, "kiosk"))
    assert select_recipe(TrainOptions(**keywords), dataset).preprocessing.interpolation == expected
