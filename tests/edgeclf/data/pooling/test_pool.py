import shutil
from collections import Counter, defaultdict
from itertools import permutations

import pytest

from edgeclf.data.loading import load_images
from edgeclf.data.reading import read_dataset
from edgeclf.data.splitting.splits import assign_splits
from edgeclf.options.data import DataOptions
from edgeclf_runtime.errors import InputError
from edgeclf_runtime.images.preprocessing import Preprocessing
from edgeclf_runtime.kiosk.storage import label_history
from edgeclf_runtime.kiosk.storage.directory import DataDirectory
from edgeclf_runtime.kiosk.storage.kiosk_name import save_kiosk_name
from edgeclf_runtime.kiosk.storage.records import NONE_OF_THESE
from tests.support.pooling import Shop, write_dataset


@pytest.fixture
def front(tmp_path):
    return Shop(tmp_path / "a", "front")


@pytest.fixture
def back(tmp_path):
    return Shop(tmp_path / "b", "back")


def read_pool(*sources, **options):
    return read_dataset(DataOptions(**options).build_spec(sources))


def split_pool(*sources):
    return assign_splits(load_images(read_pool(*sources), Preprocessing(8, 8, 3)), 0)


def get_labels(dataset):
    assert len({sample.name for sample in dataset.samples}) == len(dataset)
    return {sample.name.removeprefix("item "): sample.label for sample in dataset.samples}


def get_given_labels(*shops):
    return {item.id: item.prediction.label for shop in shops for item in shop.items}


def test_items_keep_their_splits_and_unmerged_labels_in_any_order(front, back, tmp_path):
    front.merge_class("red", "green")
    back.merge_class("green", "blue")
    sources = (front.path, back.write_backup(tmp_path / "z.zip"), write_dataset(tmp_path / "photos", 7))
    first, *others = (split_pool(*order) for order in permutations(sources))
    assert all(
        (other.dataset.samples, other.hashes) == (first.dataset.samples, first.hashes) for other in others
    )
    assert {
        (sample.name, sample.label, sample.split, sample.origin.name) for sample in first.dataset.samples
    } > {
        (f"item {item.id}", item.prediction.label, item.split, name)
        for name, shop in (("front", front), ("back", back))
        for item in shop.items
    }
    photo_splits = Counter(sample.split for sample in first.dataset.samples if not sample.is_from_kiosk)
    assert photo_splits == {"train": 15, "validation": 3, "test": 3}


def test_an_item_counts_once_in_its_newest_state(front, tmp_path):
    relabelled, deleted, undeleted, rejected, evicted, undone, *_ = front.items
    deletion = front.delete_item(undeleted)
    mistake = front.set_label(undone, "green")
    old_backup = front.write_backup(tmp_path / "old.zip")
    front.set_label(relabelled, "blue")
    front.delete_item(deleted)
    front.execute(label_history.undo_action, deletion)
    front.execute(label_history.undo_action, mistake)
    front.set_label(rejected, NONE_OF_THESE)
    front.set_label(evicted, "red")
    DataDirectory(front.path).get_image_path(evicted.id).unlink()
    expected = get_given_labels(front) | {relabelled.id: "blue", evicted.id: "red"}
    del expected[deleted.id], expected[rejected.id]
    for newer in (front.path, front.write_backup(tmp_path / "new.zip")):
        pool = read_pool(old_backup, newer)
        assert get_labels(pool) == expected
        assert {sample.origin.name for sample in pool.samples} == {"front"}


def test_diverged_copies_take_the_later_label_or_a_deletion_and_stay_with_their_kiosk(front, tmp_path):
    shutil.copytree(front.path, tmp_path / "0")
    clone = Shop(tmp_path / "0", "clone", ["red"])
    first, second, third, *_ = front.items
    front.set_label(first, "green")
    clone.set_label(first, "blue")
    clone.set_label(second, "blue")
    front.set_label(second, "red")
    front.delete_item(third)
    clone.set_label(third, "red")
    pool = read_pool(front.path, clone.path)
    assert [get_labels(pool).get(item.id) for item in (first, second, third)] == ["blue", "red", None]
    assert Counter(sample.origin.name for sample in pool.samples) == {"front": 20, "clone": 1}


def test_an_erasure_outlives_the_database_that_recorded_it(front, tmp_path):
    replacement = Shop(tmp_path / "new", "front", ["red"])
    DataDirectory(replacement.path).erasure_log.write_text(f"{front.items[0].id} {'0' * 32}\n")
    labels = get_labels(read_pool(front.write_backup(tmp_path / "old.zip"), replacement.path))
    assert get_given_labels(front).keys() - labels.keys() == {front.items[0].id}


@pytest.mark.parametrize(
    ("front_names", "back_names", "expected"),
    [
        (["scarlet"], [], "red"),
        (["scarlet"], ["crimson"], "red"),
        (["scarlet"], ["scarlet"], "scarlet"),
        (["scarlet"], ["scarlet", "crimson"], "scarlet"),
        (["scarlet", "red"], ["scarlet"], "red"),
    ],
)
def test_a_renamed_class_stays_one_class(front, back, front_names, back_names, expected):
    for shop, names in ((front, front_names), (back, back_names)):
        for name, new_name in zip(["red", *names], names, strict=False):
            shop.rename_class(name, new_name)
            shop.set_label(shop.items[0], new_name)
    counts = Counter(get_labels(read_pool(front.path, back.path)).values())
    assert counts == {expected: 14, "green": 14, "blue": 14}


def test_a_rename_after_an_older_backup_applies_to_both(front, tmp_path):
    backup = front.write_backup(tmp_path / "old.zip")
    front.rename_class("red", "scarlet")
    pool = read_pool(backup, front.path)
    assert (pool.labels, pool.class_renames) == (("blue", "green", "scarlet"), {"red": "scarlet"})


def test_a_kiosks_spelling_names_the_class(front, tmp_path):
    photos = write_dataset(tmp_path / "photos", 9, ["Red", "GREEN", "grey"])
    assert read_pool(front.path, photos).labels == ("blue", "green", "grey", "red")


def test_a_duplicate_across_sources_never_spans_splits(front, back, tmp_path):
    copied = [(front.read_image(item), item.prediction.label) for item in front.items]
    back.items += back.add_items(copied)
    photos = write_dataset(tmp_path / "photos", 4)
    for index, (jpeg, label) in enumerate(copied):
        (photos / label / f"kiosk{index}.jpg").write_bytes(jpeg + b"\0")
    declared = tmp_path / "declared"
    shutil.copytree(photos, declared / "test")
    write_dataset(declared / "train", 4)
    data = split_pool(front.path, back.path, photos, declared)

    splits_by_image = defaultdict(set)
    for pixels, sample in zip(data.pixels, data.dataset.samples, strict=True):
        splits_by_image[pixels.tobytes()].add(sample.split)
    assert Counter(map(len, splits_by_image.values())) == {1: 21 + 21 + 12 + 12}
    stored = {(f"item {item.id}", item.split) for item in front.items + back.items}
    pooled = {(sample.name, sample.split) for sample in data.dataset.samples if sample.is_from_kiosk}
    assert pooled < stored
    assert "test" not in {split for _, split in stored - pooled}


def test_a_data_set_and_its_copy_count_once(tmp_path):
    photos = write_dataset(tmp_path / "a" / "photos", 7)
    shutil.copytree(photos, tmp_path / "b" / "photos")
    assert len(read_pool(photos, tmp_path / "b" / ".." / "a" / "photos")) == 21
    assert len(split_pool(photos, tmp_path / "b" / "photos").dataset) == 21


def test_sources_without_a_stored_name_take_unique_names_from_their_paths(tmp_path):
    shops = [Shop(tmp_path / name / "data", colours=["red"]) for name in ("north", "south", "east")]
    save_kiosk_name(DataDirectory(shops[2].path), "photos")
    pool = read_pool(*(shop.path for shop in shops), write_dataset(tmp_path / "west" / "photos", 1))
    names = {sample.origin.name for sample in pool.samples}
    assert names == {"north/data", "south/data", "photos", "west/photos"}


def test_a_table_option_applies_to_the_tables(front, tmp_path):
    photos = write_dataset(tmp_path / "photos", 1)
    table = photos / "labels.csv"
    table.write_text("file,label,checked\nred/0.jpg,red,grey\ngreen/0.jpg,green,green\n")
    assert "grey" in read_pool(front.path, table, label_column="checked").labels
    with pytest.raises(InputError, match="--label-column is for a table"):
        read_pool(front.path, "fashion-mnist-sample", label_column="checked")


@pytest.mark.parametrize("fault", ["missing", "truncated", "empty"])
def test_an_unreadable_source_stops_the_pool_by_name(front, back, tmp_path, fault):
    path = tmp_path / "faulty.zip"
    if fault == "truncated":
        path.write_bytes(back.write_backup(path).read_bytes()[:-200])
    elif fault == "empty":
        path.mkdir()
    with pytest.raises(InputError, match=r"faulty\.zip"):
        read_pool(front.path, path)
