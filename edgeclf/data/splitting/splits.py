"""Generating the splits and folds that the user did not provide: stratified, seeded and free of leaks."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from types import MappingProxyType

import numpy as np
from numpy.typing import NDArray

from edgeclf.data.dataset import BUILT_IN_NAMES, SPLITS, Dataset, collect_origins
from edgeclf.data.loading import LoadedData
from edgeclf.data.problems import Problem, ProblemKind
from edgeclf.data.splitting.components import Indices, merge_components
from edgeclf.data.splitting.duplicates import find_copy_sets, find_duplicates, truncate_hashes
from edgeclf.data.splitting.leaks import find_leaks
from edgeclf.data.splitting.pool_copies import resolve_pooled_copies
from edgeclf.data.splitting.stratification import FREE, assign_parts
from edgeclf.data.splitting.transformed_copies import CopySets
from edgeclf_runtime.errors import InputError

log = logging.getLogger(__name__)

TRAIN, VALIDATION, TEST = range(3)
DEFAULT_HOLDOUT_FRACTION = 0.15
"""The fraction of the images in each held-out split, when both are generated."""
SINGLE_HOLDOUT_FRACTION = 0.1
"""The fraction of train that forms the only missing split."""
MAX_SINGLE_HOLDOUT_COUNT = 3000
MAX_FOLDS = 100
MIN_TRAINING_COUNT = 3
_CODES: dict[str | None, int] = {None: FREE, "train": TRAIN, "validation": VALIDATION, "test": TEST}
_PARENT_OVERLAP_WARNING = "The parent run trained on %d of the held-out images, which inflates scores."
_LEAK_DESCRIPTIONS = {
    ProblemKind.DUPLICATE_ACROSS_SPLITS: "sets of probable duplicates",
    ProblemKind.GROUP_ACROSS_SPLITS: "groups",
}


def assign_splits(
    loaded: LoadedData,
    seed: int,
    fixed: Mapping[str, str] = MappingProxyType({}),
    holdout: float | None = None,
) -> LoadedData:
    """Give every image a split. The user's are kept, and so are `fixed`, a parent run's by content hash.

    The exception is a held-out image that is certainly a copy of one in an earlier split, which it joins.
    `holdout` overrides the fraction of each generated split.
    With `drop_small_classes` the result may hold fewer images and labels.
    """
    if loaded.dataset.drop_small_classes:
        loaded = _drop_small_classes(loaded)
    copies = find_copy_sets(loaded)
    if loaded.dataset.spec.members:
        return _assign_pooled_splits(loaded, copies, seed, fixed, holdout)
    original = np.array([_CODES[sample.split] for sample in loaded.dataset.samples])
    may_move = not _has_fixed_splits(loaded.dataset)
    requested = _move_leaked_copies(original, copies.certain) if may_move else original
    # A split that lost most of its images is filled up again from train.
    missing = [
        split for split in (VALIDATION, TEST) if 2 * (requested == split).sum() <= (original == split).sum()
    ]
    units = _compute_units(loaded, copies.probable)
    classes = _get_class_indices(loaded.dataset)
    is_assignable = requested <= TRAIN
    pinned = _pin_splits(loaded.hashes, requested, units, fixed)
    if fixed and may_move:
        pinned = _move_leaked_copies(pinned, copies.certain)

    _check_classes(
        loaded.dataset,
        classes[is_assignable],
        units[is_assignable],
        pinned[is_assignable] == FREE,
        1 + len(missing),
    )

    splits = np.where(pinned == FREE, TRAIN, pinned)
    rows = np.flatnonzero(is_assignable & np.isin(splits, [TRAIN, *missing]))
    splits[rows] = _generate_splits(classes[rows], units[rows], pinned[rows], missing, holdout, seed)
    return _apply_splits(loaded, splits, copies.probable)


def _assign_pooled_splits(
    loaded: LoadedData, copies: CopySets, seed: int, fixed: Mapping[str, str], holdout: float | None
) -> LoadedData:
    """A kiosk's items keep their splits. Any other source gets those that it lacks, from its own images."""
    dataset = loaded.dataset
    requested = np.array([_CODES[sample.split] for sample in dataset.samples])
    parent_splits = np.array([_CODES[fixed.get(value)] for value in loaded.hashes])
    is_kiosk = np.array([sample.is_from_kiosk for sample in dataset.samples])
    splits = np.where(is_kiosk | (requested > TRAIN), requested, parent_splits)
    units = _compute_units(loaded, copies.probable)
    classes = _get_class_indices(dataset)
    is_assignable = requested <= TRAIN
    must_fill_splits = (splits == FREE) & (requested == FREE) & (not dataset.drop_small_classes)
    _check_classes(
        dataset, classes[is_assignable], units[is_assignable], must_fill_splits[is_assignable], len(SPLITS)
    )

    for origin in collect_origins(compress(dataset.samples, splits == FREE)):
        is_member = np.array([sample.origin == origin for sample in dataset.samples])
        missing = [split for split in (VALIDATION, TEST) if split not in requested[is_member]]
        split_by_unit = np.full(len(units), FREE)
        np.maximum.at(split_by_unit, units, splits)
        free_rows = np.flatnonzero(is_member & (splits == FREE))
        inherited = split_by_unit[units[free_rows]]
        # What the user put in train never joins a split of the user's.
        stays_in_train = (requested[free_rows] == TRAIN) & ~np.isin(inherited, [FREE, *missing])
        splits[free_rows] = np.where(stays_in_train, TRAIN, inherited)
        rows = np.flatnonzero(is_member & np.isin(splits, [FREE, TRAIN, *missing]))
        splits[rows] = _generate_splits(classes[rows], units[rows], splits[rows], missing, holdout, seed)

    splits, kept_rows = resolve_pooled_copies(dataset.samples, loaded.hashes, splits, copies.certain)
    if len(kept_rows) < len(dataset):
        loaded = loaded.select(kept_rows)
    trained_count = int(((parent_splits == TRAIN) & (splits > TRAIN))[kept_rows].sum())
    if trained_count:
        log.warning(_PARENT_OVERLAP_WARNING, trained_count)
    return _apply_splits(loaded, splits[kept_rows], copies.probable[kept_rows])


def _generate_splits(
    classes: Indices,
    units: Indices,
    pinned: Indices,
    missing: Sequence[int],
    holdout: float | None,
    seed: int,
) -> Indices:
    """Divide the FREE images between train and the `missing` splits. The others are in one of those."""
    is_free = pinned == FREE
    if not missing or not is_free.any():
        return np.where(is_free, TRAIN, pinned)
    default_fraction = (
        DEFAULT_HOLDOUT_FRACTION
        if len(missing) == 2
        else min(SINGLE_HOLDOUT_FRACTION, MAX_SINGLE_HOLDOUT_COUNT / len(pinned))
    )
    fraction = holdout or default_fraction
    fractions = np.array([1 - fraction * len(missing), *(fraction for _ in missing)])
    parts = np.array([TRAIN, *missing], np.int64)
    pinned_parts = np.where(is_free, FREE, np.searchsorted(parts, pinned))
    return parts[_assign_random_parts(classes, units, pinned_parts, fractions, seed)]


def _apply_splits(loaded: LoadedData, splits: Indices, duplicate_sets: Indices) -> LoadedData:
    _check_split_contents(loaded.dataset, _get_class_indices(loaded.dataset), splits)
    leaks = find_leaks(loaded.dataset.samples, splits, duplicate_sets, loaded.hashes)
    _log_leaks(leaks)
    samples = [
        sample if sample.split == SPLITS[code] else sample._replace(split=SPLITS[code])
        for sample, code in zip(loaded.dataset.samples, splits.tolist(), strict=True)
    ]
    dataset = replace(loaded.dataset, samples=samples, problems=(*loaded.dataset.problems, *leaks))
    set_by_hash = dict(zip(loaded.hashes, duplicate_sets.tolist(), strict=True))
    return replace(loaded, dataset=dataset, duplicate_set_by_hash=set_by_hash)


def _log_leaks(leaks: Sequence[Problem]) -> None:
    counts = Counter(leak.kind for leak in leaks)
    if counts:
        summary = " and ".join(f"{_LEAK_DESCRIPTIONS[kind]} ({count:,})" for kind, count in counts.items())
        log.warning("The given splits share %s, which may inflate scores: see `edgeclf inspect`.", summary)


def _has_fixed_splits(dataset: Dataset) -> bool:
    """Whether a kiosk's deploy gate or a built-in set's published scores rely on the given splits."""
    return dataset.drop_small_classes or dataset.spec.source in BUILT_IN_NAMES


def _move_leaked_copies(requested: Indices, copies: Indices) -> Indices:
    """Move each set of copies to the first of train, validation and test that holds one of them."""
    is_requested = requested != FREE
    first_split = np.full(len(copies), TEST)
    np.minimum.at(first_split, copies[is_requested], requested[is_requested])
    moved = np.where(is_requested, first_split[copies], FREE)
    for split in (VALIDATION, TEST):
        moved_count = int(((requested == split) & (moved != split)).sum())
        if moved_count:
            log.warning(
                "Moved %d of %d images out of the %s split, to join their duplicates in %s: "
                "`edgeclf inspect` lists them.",
                moved_count,
                (requested == split).sum(),
                SPLITS[split],
                " or ".join(SPLITS[:split]),
            )
    return moved


def make_folds(loaded: LoadedData, fold_count: int, seed: int) -> Indices:
    """A fold from 0 to `fold_count` - 1 for each image, and -1 for test images."""
    if not 2 <= fold_count <= MAX_FOLDS:
        raise InputError(f"--folds must be from 2 to {MAX_FOLDS}, not {fold_count}")
    dataset = loaded.dataset
    rows = np.flatnonzero([sample.split != "test" for sample in dataset.samples])
    units = _compute_units(loaded, _get_duplicate_sets(loaded))[rows]
    classes = _get_class_indices(dataset)[rows]
    _check_classes(dataset, classes, units, np.ones(len(rows), bool), fold_count)
    folds = np.full(len(dataset), -1)
    folds[rows] = _assign_random_parts(
        classes, units, np.full(len(rows), FREE), np.full(fold_count, 1 / fold_count), seed
    )
    return folds


def _get_duplicate_sets(loaded: LoadedData) -> Indices:
    """The sets from `assign_splits` if they cover every image, and otherwise from a new search."""
    set_by_hash = loaded.duplicate_set_by_hash
    if not set_by_hash.keys() >= set(loaded.hashes):
        return find_duplicates(loaded)
    return np.unique([set_by_hash[value] for value in loaded.hashes], return_inverse=True)[1]


def _get_class_indices(dataset: Dataset) -> Indices:
    """Class indices. Images with no label come last, as one more class."""
    index_by_label = {label: index for index, label in enumerate((*dataset.labels, None))}
    return np.array([index_by_label[sample.label] for sample in dataset.samples])


def _compute_units(loaded: LoadedData, copies: Indices) -> Indices:
    """An id shared by images that a group or a duplicate set connects. It depends on content, not order."""
    first_row_by_group: dict[str, int] = {}
    edges = [
        (first_row_by_group.setdefault(sample.group, row), row)
        for row, sample in enumerate(loaded.dataset.samples)
        if sample.group is not None
    ]
    return merge_components(copies, *np.array(edges, np.int64).reshape(-1, 2).T)


def _pin_splits(
    hashes: Sequence[str], requested: Indices, units: Indices, fixed: Mapping[str, str]
) -> Indices:
    """The split of each image whose split is constrained, and FREE for the rest."""
    pinned = np.where(requested == TRAIN, FREE, requested)
    if fixed:
        parent_splits = np.array([_CODES[fixed.get(value)] for value in hashes])
        hash_ids = truncate_hashes(hashes)
        held_out = requested > TRAIN
        in_train = requested == TRAIN
        # A hash has one parent split, even where the user put that image in two.
        parent_splits[in_train & np.isin(hash_ids, hash_ids[held_out])] = TRAIN
        count = int((held_out & (parent_splits == TRAIN) & ~np.isin(hash_ids, hash_ids[in_train])).sum())
        if count:
            log.warning(_PARENT_OVERLAP_WARNING, count)
        pinned = np.where(held_out, requested, parent_splits)
    # The rest of a unit follows its pinned images, to the last of train, validation and test among them.
    split_by_unit = np.full(len(units), FREE)
    np.maximum.at(split_by_unit, units, pinned)
    # But what the user put in train never joins a split of the user's.
    stays_in_train = (requested == TRAIN) & np.isin(split_by_unit[units], requested[requested > TRAIN])
    inherited = np.where(stays_in_train, TRAIN, split_by_unit[units])
    return np.where(pinned == FREE, inherited, pinned)


def _assign_random_parts(
    classes: Indices, units: Indices, pinned: Indices, fractions: NDArray[np.float64], seed: int
) -> Indices:
    distinct, unit_indices = np.unique(units, return_inverse=True)
    random_keys = np.random.default_rng(seed % 2**64).random(len(distinct))
    return assign_parts(classes, unit_indices, pinned, fractions, random_keys)


def _count_units_by_class(classes: Indices, units: Indices, count: int) -> list[int]:
    pairs = np.sort(units * (count + 1) + classes)
    distinct = pairs[np.diff(pairs, prepend=-1) != 0]
    return [int(size) for size in np.bincount(distinct % (count + 1), minlength=count)[:count]]


def _check_classes(
    dataset: Dataset, classes: Indices, units: Indices, is_free: NDArray[np.bool], required_count: int
) -> None:
    """Check the images that may be in train. A class that the user has wholly held out is no error."""
    if (classes == len(dataset.labels)).any():
        return  # The unlabelled images may yet hold any class.
    sizes = _count_units_by_class(classes, units, len(dataset.labels))
    present = [label for label, size in zip(dataset.labels, sizes, strict=True) if size]
    if len(present) < 2:
        description = f'only one class, "{present[0]}",' if present else "no images"
        raise InputError(f"{dataset.spec.source} has {description} to train on: it needs two classes or more")
    for class_index, size in enumerate(sizes):
        if size < required_count and (is_free & (classes == class_index)).any():
            raise _create_small_class_error(
                dataset, class_index, int((classes == class_index).sum()), size, required_count
            )


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def _create_small_class_error(
    dataset: Dataset, class_index: int, image_count: int, units: int, required_count: int
) -> InputError:
    label = dataset.labels[class_index]
    description = _format_count(image_count, "image")
    hint = "add images or remove the class"
    if units < image_count:
        description += (
            f" in only {_format_count(units, 'group')} (an item, a contributor or a set of duplicates)"
        )
        hint = "add images of other items or remove the class"
        if any(sample.group for sample in dataset.samples if sample.label == label):
            hint += ". If its images are unrelated, --group-pattern '.*' puts each file in its own group"
    return InputError(
        f'{dataset.spec.source}: class "{label}" is too small to split. '
        f"It has {description} and needs {required_count}: {hint}"
    )


def _drop_small_classes(loaded: LoadedData) -> LoadedData:
    dataset = loaded.dataset
    counts = Counter(sample.label for sample in dataset.samples if sample.split in ("train", None))
    dropped = [label for label in dataset.labels if counts[label] < MIN_TRAINING_COUNT]
    if not dropped or counts[None]:  # Unlabelled images may yet fill a class.
        return loaded
    names = ", ".join(f'"{label}" ({counts[label]})' for label in dropped)
    labels = tuple(label for label in dataset.labels if label not in dropped)
    if len(labels) < 2:
        raise InputError(
            f"{dataset.spec.source} needs two classes with {MIN_TRAINING_COUNT} training images each, "
            f"and has too few of {names}: label more items"
        )
    log.warning("Left out, with fewer than %d images to train on: %s.", MIN_TRAINING_COUNT, names)
    subset = loaded.select([row for row, sample in enumerate(dataset.samples) if sample.label not in dropped])
    return replace(subset, dataset=replace(subset.dataset, labels=labels))


def _check_split_contents(dataset: Dataset, classes: Indices, splits: Indices) -> None:
    for code, split in enumerate(SPLITS):
        counts = np.bincount(classes[splits == code], minlength=len(dataset.labels))
        if not counts.any():
            raise InputError(
                f"{dataset.spec.source} has too few unrelated images for a {split} split: add images"
            )
        if len(counts) > len(dataset.labels):
            continue  # Its unlabelled images may yet hold any class.
        absent = [f'"{label}"' for label, count in zip(dataset.labels, counts, strict=True) if not count]
        if absent:
            log.warning("The %s split has no images of %s.", split, ", ".join(absent))
