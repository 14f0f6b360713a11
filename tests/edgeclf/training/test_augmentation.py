import numpy as np
import pytest
import torch

from edgeclf.models.recipe import Recipe
from edgeclf.training.augmentation import AugmentationPhase, augment_batch
from edgeclf.training.inference import ImageSubset
from edgeclf.training.mirroring import is_mirror_invariant


def create_subset(pixels, classes):
    return ImageSubset(pixels, np.arange(len(pixels)), np.asarray(classes, np.int64))


def generate_half_bright_images(classes, axis):
    """Generate noise in which the class selects the bright half."""
    pixels = np.random.default_rng(0).integers(0, 100, (len(classes), 16, 16, 1), np.uint8)
    for image, class_index in zip(pixels, classes, strict=True):
        np.split(image, 2, axis)[class_index] += 150
    return pixels


def test_mirroring_is_off_where_it_would_swap_classes():
    classes = np.arange(100) % 2
    assert is_mirror_invariant(create_subset(generate_half_bright_images(classes, axis=0), classes))
    assert not is_mirror_invariant(create_subset(generate_half_bright_images(classes, axis=1), classes))


@pytest.mark.parametrize("augmentation", ["shift", "strong", "photo", "rotate"])
@pytest.mark.parametrize("shape", [(16, 24, 24, 3), (3, 9, 14, 1)])
def test_augmentation_changes_images_and_keeps_their_form(augmentation, shape):
    torch.manual_seed(0)
    batch = torch.randint(256, shape, dtype=torch.uint8)
    augmented = augment_batch(batch.clone(), Recipe(augment=augmentation), AugmentationPhase()).float()
    assert augmented.shape == shape
    assert 0 <= augmented.min() <= augmented.max() <= 255
    assert not torch.equal(augmented, batch.float())


def test_without_mirroring_left_stays_left():
    batch = torch.tensor(generate_half_bright_images([0] * 64, axis=1))
    left_half, right_half = augment_batch(
        batch, Recipe(augment="photo", mirror=False), AugmentationPhase()
    ).split(8, 2)
    assert (left_half.mean((1, 2, 3)) > right_half.mean((1, 2, 3))).all()
