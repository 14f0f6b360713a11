from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from edgeclf.data.splitting import alignment, duplicates, transformed_copies
from edgeclf.data.splitting.duplicates import find_duplicates
from edgeclf.data.splitting.splits import assign_splits, make_folds
from tests.support.data import load_source, write_class_directories, write_photos

TRANSFORMS = {
    "mirrored": ImageOps.mirror,
    "flipped": ImageOps.flip,
    "quarter turn": lambda image: image.rotate(90, expand=True),
    "rotated": lambda image: image.rotate(17, Image.Resampling.BILINEAR),
    "cropped": lambda image: image.crop((6, 14, 108, 116)),
    "grey": lambda image: image.convert("L"),
    "recoloured": lambda image: ImageEnhance.Color(image).enhance(0.4).point(lambda value: 0.6 * value),
    "combined": lambda image: ImageOps.mirror(image).rotate(-8).crop((10, 5, 115, 110)),
}


def make_scene(rng):
    patches = rng.integers(0, 256, (8, 8, 3), np.uint8)
    return Image.fromarray(patches).resize((120, 120), Image.Resampling.BICUBIC)


def save_image(image, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def write_bursts(get_directory):
    rng = np.random.default_rng(0)
    for object_index in range(20):
        scene = make_scene(rng)
        for frame_index in range(4):
            x, y = rng.uniform(0, 8, 2)
            frame = scene.rotate(rng.uniform(-2, 2)).resize((100, 100), box=(x, y, x + 110, y + 110))
            directory = get_directory(frame_index)
            save_image(frame, f"{directory}/{'ab'[object_index % 2]}/{object_index}-{frame_index}.jpg")


def count_values_by_object(loaded, values):
    values_by_object = defaultdict(set)
    for sample, value in zip(loaded.dataset.samples, values, strict=True):
        values_by_object[Path(sample.name).stem.split("-")[0]].add(value)
    return {len(distinct) for distinct in values_by_object.values()}


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_transformed_copy_joins_its_source_only(transform):
    rng = np.random.default_rng(0)
    for index in range(12):
        scene = make_scene(rng)
        save_image(scene, f"d/a/x{index:02}.jpg")
        save_image(TRANSFORMS[transform](scene), f"d/a/y{index:02}.jpg")
    sources, copies = np.split(find_duplicates(load_source("d")), 2)
    assert sources.tolist() == copies.tolist()
    assert len(set(sources)) == 12


def test_a_class_larger_than_a_block_is_searched(monkeypatch):
    monkeypatch.setattr(transformed_copies, "MAX_BLOCK_SIZE", 32)
    rng = np.random.default_rng(0)
    sources = np.stack([make_scene(rng).resize((32, 32)) for _ in range(50)])
    roots = transformed_copies.find_transformed_copies(np.concatenate([sources, sources[:, :, ::-1]]))
    assert roots.probable.tolist() == [*range(50), *range(50)]


def test_a_burst_stays_in_one_split_and_one_fold_after_one_search(monkeypatch):
    write_bursts(lambda _: "d")
    loaded = assign_splits(load_source("d"), 0)
    assert count_values_by_object(loaded, [sample.split for sample in loaded.dataset.samples]) == {1}
    monkeypatch.delattr(duplicates, "find_transformed_copies")
    assert count_values_by_object(loaded, make_folds(loaded, 3, 0)) == {1}


def test_given_splits_that_divide_every_burst_are_reported_and_remade(cli):
    write_bursts(lambda frame_index: f"d/{('train', 'train', 'val', 'test')[frame_index]}")
    problems = cli("inspect", "d", "--json").json["problems"]
    assert [problem["kind"] for problem in problems] == ["duplicate-across-splits"] * 20
    loaded = assign_splits(load_source("d"), 0)
    splits = [sample.split for sample in loaded.dataset.samples]
    assert count_values_by_object(loaded, splits) == {1}
    assert [splits.count(split) for split in ("train", "validation", "test")] == [56, 16, 8]


def test_a_match_that_is_only_probable_changes_no_given_split(monkeypatch):
    monkeypatch.delitem(alignment._LIMITS_BY_MATCH, alignment.Match.CERTAIN)
    rng = np.random.default_rng(0)
    for index in range(6):
        scene = make_scene(rng)
        for split, image in (("train", scene), ("val", ImageOps.mirror(scene)), ("test", make_scene(rng))):
            save_image(image, f"d/{split}/{'ab'[index % 2]}/{index}.jpg")
    loaded = load_source("d")
    dataset = assign_splits(loaded, 0).dataset
    assert dataset.samples == loaded.dataset.samples
    assert [problem.kind for problem in dataset.problems] == ["duplicate-across-splits"] * 6


def test_a_parent_runs_held_out_frame_joins_the_frames_that_it_trained_on():
    write_bursts(lambda _: "d")
    loaded = load_source("d")
    result = assign_splits(loaded, 0, {loaded.hashes[0]: "train", loaded.hashes[1]: "test"})
    assert [sample.split for sample in result.dataset.samples[:4]] == ["train"] * 4


@pytest.mark.parametrize(
    ("stems", "expected_count"),
    [
        ([f"hat_jpg.rf.{'a' * 32}", f"hat_jpg.rf.{'b' * 32}", f"cap_jpg.rf.{'c' * 32}"], 2),
        (["hat", "a_original_hat.jpg_0b1e7c1e-5a52-4c0a-9d5e-3f6f2f1c8a77"], 1),
        (["hat", "hat_0_4821", "hat_0_977"], 1),
        (["hat", "hat_flipped", "aug_3_hat", "hat - Copy"], 1),
        (["img7_rot90", "img7_aug_2", "img8_aug_2"], 2),
        (["00000IMG_00000_BURST20260101120000", "00001IMG_00001_BURST20260101120000"], 1),
        (["hat_aug_1", "hat_aug_2", "aug_0_11", "aug_0_12"], 4),
        (["IMG_20260101_120000", "IMG_20260101_120500", "crop_top_1", "crop_top_2", "hat (1)", "hat (2)"], 6),
    ],
)
def test_file_names_join_copies(stems, expected_count):
    write_photos("d", [f"a/{stem}.jpg" for stem in stems])
    assert len(set(find_duplicates(load_source("d")))) == expected_count
    assert len(set(find_duplicates(load_source("d", group_pattern=".*")))) == len(stems)


def test_one_name_in_two_splits_is_two_images():
    write_class_directories("d/test", a=1)
    write_photos("d", ["train/a/0.jpg", "train/a/0_flip.jpg"])
    test, source, copy = find_duplicates(load_source("d"))
    assert test != source == copy


def test_in_a_large_set_of_small_images_only_a_class_with_copies_is_aligned_in_full(monkeypatch):
    monkeypatch.setattr("edgeclf.data.splitting.thumbnails.MAX_ALIGNED_SMALL_IMAGES", 10)
    searched_counts = []

    def record_search(thumbnails):
        searched_counts.append(len(thumbnails))
        return transformed_copies.find_transformed_copies(thumbnails)

    monkeypatch.setattr(duplicates, "find_transformed_copies", record_search)
    rng = np.random.default_rng(0)
    for index in range(60):
        scene = make_scene(rng).resize((32, 32))
        save_image(scene, f"d/a/x{index:02}.png")
        save_image(ImageOps.mirror(scene), f"d/a/y{index:02}.png")
        save_image(make_scene(rng).resize((32, 32)), f"d/b/{index}.png")
    sources, copies, others = np.split(find_duplicates(load_source("d")), 3)
    assert sources.tolist() == copies.tolist() and len(set(others)) == 60
    assert searched_counts == [120]
