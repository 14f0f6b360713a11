"""The summary of a data set that `edgeclf inspect` prints."""

import logging
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edgeclf.data.dataset import SPLITS, Dataset, DataSpec
from edgeclf.data.loading import LoadedData
from edgeclf.data.problems import Problem, ProblemKind
from edgeclf.data.reading import list_dataset
from edgeclf.data.scanning import scan_images
from edgeclf.data.splitting.components import list_set_members
from edgeclf.data.splitting.duplicates import find_duplicates, has_detail
from edgeclf.data.splitting.leaks import describe_copies, find_leaks
from edgeclf.data.splitting.thumbnails import MAX_ALIGNED_SMALL_IMAGES, is_large_set_of_small_images

log = logging.getLogger(__name__)

MIN_CLASS_SIZE = 10
IMBALANCE_RATIO = 10


@dataclass(frozen=True)
class ImageSizes:
    """Width and height as stored, ordered by area."""

    smallest: tuple[int, int]
    median: tuple[int, int]
    largest: tuple[int, int]


@dataclass(frozen=True)
class DataSummary:
    count: int
    classes: dict[str, int]
    splits: dict[str, dict[str, int]]
    attributes: dict[str, dict[str, int]]
    """The image count of each value of each attribute."""
    unlabelled: int
    model_labelled: int
    groups: int
    sizes: ImageSizes
    grey: bool
    imbalance: float | None
    """The size of the largest class divided by that of the smallest."""
    problems: list[Problem]


def inspect_data(spec: DataSpec) -> DataSummary:
    """Decode every image, and count those that are readable."""
    listed = list_dataset(spec, unlabelled=True)
    is_halved = is_large_set_of_small_images(listed)
    if is_halved and has_detail(listed):
        log.info(
            "With over %s small images, `inspect` does not list shifted, mirrored or rotated copies. "
            "`train` searches each class in which a sample shows any, and keeps them in one split.",
            f"{MAX_ALIGNED_SMALL_IMAGES:,}",
        )
    loaded, sizes = scan_images(listed, is_halved=is_halved)
    dataset = loaded.dataset
    samples = dataset.samples
    counts = Counter((sample.split, sample.label) for sample in samples)
    classes = {label: sum(counts[split, label] for split in (*SPLITS, None)) for label in dataset.labels}
    splits: dict[str, dict[str, int]] = {
        split: {label: counts[split, label] for label in dataset.labels}
        for split in SPLITS
        if any(key[0] == split for key in counts)
    }
    nonzero_counts = [count for count in classes.values() if count]
    return DataSummary(
        count=len(dataset),
        classes=classes,
        splits=splits,
        attributes=_count_attribute_values(dataset),
        unlabelled=len(dataset) - sum(nonzero_counts),
        model_labelled=sum(sample.model_labelled for sample in samples),
        groups=len({sample.group for sample in samples} - {None}),
        sizes=_summarize_sizes(sizes),
        grey=dataset.is_grey,
        imbalance=max(nonzero_counts) / min(nonzero_counts) if nonzero_counts else None,
        problems=[
            *_find_class_problems(spec, classes, splits),
            *dataset.problems,
            *_find_missing_labels(dataset),
            *_find_duplicate_problems(loaded, is_halved),
        ],
    )


def _count_attribute_values(dataset: Dataset) -> dict[str, dict[str, int]]:
    counts = Counter(pair for sample in dataset.samples for pair in sample.attributes.items())
    return {
        name: {value: counts[name, value] for value in values} for name, values in dataset.attributes.items()
    }


def _summarize_sizes(sizes: NDArray[np.int64]) -> ImageSizes:
    order = np.lexsort((sizes[:, 0], sizes.prod(axis=1)))
    selected = sizes[order[[0, len(order) // 2, -1]]].tolist()
    return ImageSizes(*((width, height) for width, height in selected))


def _find_class_problems(
    spec: DataSpec, classes: dict[str, int], splits: dict[str, dict[str, int]]
) -> list[Problem]:
    source = Path(spec.source).name or spec.source
    if not classes:
        message = (
            "no image has a class. Labels come from class directories, a table, an annotation file or "
            "names such as cat.12.jpg: give one of those, or train with --classes FILE"
        )
        return [Problem(ProblemKind.NO_LABEL, source, message)]
    problems = []
    if len(classes) == 1:
        problems.append(
            Problem(ProblemKind.ONE_CLASS, source, "training needs images of two classes or more")
        )
    largest = max(classes, key=lambda label: classes[label])
    for label, count in classes.items():
        if count < MIN_CLASS_SIZE:
            message = f"only {count}: add images, to {MIN_CLASS_SIZE} at least"
            problems.append(Problem(ProblemKind.SMALL_CLASS, label, message))
        if count and count * IMBALANCE_RATIO <= classes[largest]:
            message = f'{count:,} images, against {classes[largest]:,} of "{largest}"'
            problems.append(Problem(ProblemKind.IMBALANCE, label, message))
        for split, counts in splits.items():
            if count and not counts[label]:
                problems.append(Problem(ProblemKind.CLASS_MISSING, label, f"no images in {split}"))
    return problems


def _find_missing_labels(dataset: Dataset) -> list[Problem]:
    """Unlabelled images among labelled ones. A kiosk's unreviewed items are not a problem."""
    if not dataset.labels or dataset.drop_small_classes:
        return []
    message = "no label, so it is left out unless training has --classes"
    return [
        Problem(ProblemKind.NO_LABEL, sample.name, message)
        for sample in dataset.samples
        if sample.label is None
    ]


def _find_duplicate_problems(loaded: LoadedData, is_halved: bool) -> list[Problem]:
    samples = loaded.dataset.samples
    set_ids = find_duplicates(loaded, loaded.pixels, is_halved)
    splits = np.array([SPLITS.index(sample.split) if sample.split else -1 for sample in samples])
    problems = find_leaks(samples, splits, set_ids, loaded.hashes)
    for rows in list_set_members(set_ids):
        problem = Problem(
            ProblemKind.DUPLICATE, samples[rows[0]].name, describe_copies(rows, samples, loaded.hashes)
        )
        labels = sorted({f'"{samples[row].label}"' for row in rows if samples[row].label})
        if len(labels) > 1:
            message = f"{problem.message}, labelled {' and '.join(labels)}"
            problems.append(replace(problem, kind=ProblemKind.CONFLICTING_LABELS, message=message))
        elif len({samples[row].split for row in rows} - {None}) < 2:
            problems.append(problem)
    return problems
