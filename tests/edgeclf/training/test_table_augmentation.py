import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from edgeclf.training import table_augmentation
from edgeclf.training.table_augmentation import append_negative_targets, augment_on_tables, generate_negatives
from edgeclf.training.table_inputs import load_masks, load_negatives
from edgeclf_runtime.errors import InputError
from edgeclf_runtime.images.preprocessing import Preprocessing


@pytest.fixture
def white_on_black(monkeypatch):
    """Composite every masked image onto a black table, with no camera effects."""
    torch.manual_seed(0)
    monkeypatch.setattr(table_augmentation, "_COMPOSITE_FRACTION", 1)
    monkeypatch.setattr(
        table_augmentation, "_composite_on_tables", lambda colours, alpha, _tables: colours * alpha
    )
    monkeypatch.setattr(table_augmentation, "_simulate_camera", lambda images: images[:, 0])


def measure_shape(silhouette):
    """The ratio of the principal axes' lengths, and the angle of the longer one in degrees."""
    variances, axes = np.linalg.eigh(np.cov(np.nonzero(silhouette.numpy() > 0.5)))
    return np.sqrt(variances[1] / variances[0]), np.degrees(np.arctan2(*axes[:, 1])) % 180


def save_mask(path, size=(40, 20), level=255):
    path.parent.mkdir(parents=True, exist_ok=True)
    mask = Image.new("L", size)
    mask.paste(level, (0, 0, size[0] // 2, size[1]))
    mask.save(path)


@pytest.mark.usefixtures("white_on_black")
def test_composites_have_true_proportions_at_every_angle():
    masks = torch.zeros(200, 64, 64, dtype=torch.uint8)
    masks[:, 8:32, 30:54] = 255  # Square only because a 3:1 image was squashed.
    batch = torch.full((200, 48, 48, 3), 255, dtype=torch.uint8)
    silhouettes = augment_on_tables(batch, masks, torch.full((200,), 3.0), mirror=True)
    ratios, angles = zip(*map(measure_shape, silhouettes), strict=True)
    assert np.median(ratios) == pytest.approx(3, rel=0.1)
    assert np.histogram(angles, 6, (0, 180))[0].min() >= 5
    assert 0.1 < silhouettes.mean((1, 2)).min() < silhouettes.mean((1, 2)).max() < 0.5


@pytest.mark.usefixtures("white_on_black")
def test_images_with_no_mask_are_rotated():
    batch = torch.zeros(200, 48, 48, 3, dtype=torch.uint8)
    batch[:, 21:27, 12:36] = 255
    masks = torch.zeros(200, 8, 8, dtype=torch.uint8)
    silhouettes = augment_on_tables(batch, masks, torch.ones(200), mirror=False)
    angles = [measure_shape(silhouette)[1] for silhouette in silhouettes]
    assert np.histogram(angles, 6, (0, 180))[0].min() >= 5


@pytest.mark.parametrize("shape", [(32, 32, 3), (20, 36, 1), (1, 1, 3)])
@pytest.mark.parametrize("real_negative_count", [0, 3])
def test_outputs_are_pixel_levels_of_the_input_shape(shape, real_negative_count):
    torch.manual_seed(0)
    batch = torch.randint(256, (16, *shape), dtype=torch.uint8)
    masks = 255 * torch.randint(2, (16, 1, 1), dtype=torch.uint8).expand(-1, 8, 8)
    for images in (
        augment_on_tables(batch, masks, torch.ones(16), mirror=True),
        generate_negatives(16, shape, batch[:real_negative_count], batch),
    ):
        assert images.shape == batch.shape
        assert 0 <= images.min() < images.max() <= 255


def test_negatives_have_uniform_targets_and_an_orthogonal_embedding():
    targets, embeddings = append_negative_targets(torch.eye(4)[:1], torch.tensor([[0.5, 0.25]]), 2)
    assert targets.tolist() == [[1, 0, 0, 0], [0.25] * 4, [0.25] * 4]
    assert embeddings.tolist() == [[0.5, 0.25, 0], [0, 0, 1], [0, 0, 1]]


@pytest.mark.parametrize("is_zipped", [False, True])
def test_masks_match_images_by_the_longest_path(tmp_path, is_zipped):
    location = tmp_path / "masks"
    save_mask(location / "hat/1.png", (40, 20))
    save_mask(location / "shoe/1.png", (20, 40), level=1)
    save_mask(location / "2.png", (30, 10))
    if is_zipped:
        location = type(location)(shutil.make_archive(str(location), "zip", location))
    masks = load_masks(location, ["train/shoe/1.jpg", "train/hat/1.jpg", "train/bag/1.jpg", "test/hat/2.jpg"])
    pixels, aspect_ratios = masks.select_batch(torch.arange(4))
    assert aspect_ratios.tolist() == [0.5, 2, 1, 3]
    assert pixels.float().mean((1, 2)).tolist() == [127.5, 127.5, 0, 127.5]


@pytest.mark.parametrize(
    ("image_names", "message"),
    [(["hat/1.jpg", "shoe/1.jpg"], "matches 1 masks and 2 images"), (["2.jpg"], "no mask has the name")],
)
def test_ambiguous_or_unmatched_masks_are_refused(tmp_path, image_names, message):
    save_mask(tmp_path / "1.png")
    with pytest.raises(InputError, match=message):
        load_masks(tmp_path, image_names)


def test_missing_empty_and_corrupt_negatives_are_named(tmp_path):
    preprocessing = Preprocessing(8, 8, 3)
    with pytest.raises(InputError, match="absent does not exist"):
        load_negatives(tmp_path / "absent", preprocessing)
    with pytest.raises(InputError, match="contains no image"):
        load_negatives(tmp_path, preprocessing)
    (tmp_path / "mug.jpg").write_bytes(b"text")
    with pytest.raises(InputError, match=r"mug\.jpg: not a JPEG"):
        load_negatives(tmp_path, preprocessing)


def test_outputs_stay_on_the_device_of_the_batch():
    batch = torch.empty(4, 16, 16, 3, dtype=torch.uint8, device="meta")
    aspect_ratios = torch.ones(4, device="meta")
    assert augment_on_tables(batch, batch[..., 0], aspect_ratios, mirror=True).is_meta
    assert generate_negatives(4, (16, 16, 3), batch[:0], batch).is_meta
