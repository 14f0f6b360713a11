"""Finds a run's images by content hash, wherever they have moved to, with their current labels."""

import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edgeclf.data.dataset import Dataset, DataSpec, Sample, source_exists
from edgeclf.data.loading import compute_content_hashes
from edgeclf.data.reading import read_dataset
from edgeclf.runs.label_matching import LabelMatcher
from edgeclf.runs.metadata import TrainedRunMetadata
from edgeclf.runs.run import Run
from edgeclf_runtime.errors import InputError

log = logging.getLogger(__name__)

_MIN_LOCATED_FRACTION = 0.5  # Of each split. With fewer images, the data is taken to be another run's.


def concatenate_datasets(datasets: Sequence[Dataset]) -> Dataset:
    if len(datasets) == 1:
        return datasets[0]
    return replace(
        datasets[0],
        samples=[sample for dataset in datasets for sample in dataset.samples],
        sources=[source for dataset in datasets for source in dataset.sources],
        labels=tuple(dict.fromkeys(label for dataset in reversed(datasets) for label in dataset.labels)),
    )


def remove_labels(dataset: Dataset) -> Dataset:
    return replace(dataset, samples=[Sample(sample.name, None) for sample in dataset.samples])


def resolve_data_specs(run: Run, relocated_spec: DataSpec | None) -> tuple[DataSpec, ...]:
    """Return the run's data specs. `relocated_spec` replaces the first, and inherits its reader options."""
    if relocated_spec is None:
        return run.metadata.data
    spec, *ancestor_specs = run.metadata.data
    if spec.members or relocated_spec.members:
        return _relocate_pool(spec, relocated_spec), *ancestor_specs
    if Path(spec.source).suffix != Path(relocated_spec.source).suffix:
        spec = DataSpec(relocated_spec.source)
    if not source_exists(spec.test):
        spec = replace(spec, test=None)
    if not source_exists(spec.images):
        spec = replace(spec, images=None)
    relocated_fields = asdict(relocated_spec.to_absolute())
    overrides = {name: value for name, value in relocated_fields.items() if value is not None}
    return replace(spec, **overrides), *ancestor_specs


def _relocate_pool(stored: DataSpec, relocated: DataSpec) -> DataSpec:
    """The members of `relocated` take the place of those that are gone, and inherit options by file name."""
    stored_members = stored.list_members()
    stored_by_name = {Path(member.source).name: member for member in stored_members}
    members = [member for member in stored_members if source_exists(member.source)]
    missing_names = [Path(member.source).name for member in stored_members if member not in members]
    new_sources = [member.source for member in relocated.list_members()]
    if missing_names and all(Path(new_sources[0], name).exists() for name in missing_names):
        new_sources = [str(Path(new_sources[0], name)) for name in missing_names]
    members += [
        replace(stored_by_name.get(Path(source).name, DataSpec(source)), source=source)
        for source in new_sources
    ]
    pool = DataSpec.from_members(members)
    if len(pool.list_members()) < len(stored_members):
        raise InputError(
            f"the run's sources {', '.join(missing_names)} are gone: "
            "move them into one directory, and give that with --data"
        )
    return replace(pool, **relocated.to_absolute().get_options())


def locate_run_images(
    run: Run, specs: Sequence[DataSpec], splits: Collection[str], partial: bool = False
) -> tuple[Dataset, list[str]]:
    """Return the run's images in `splits`, in its order and splits and with current labels, and their hashes.

    A label may now be None, or a class that the model lacks. A class that a kiosk has renamed or merged keeps
    the model's name for it, and the result's `renamed` gives the current one.
    With `partial`, `specs` are known to hold only some of the images.
    """
    # Reading a pool raises for a missing member, by name.
    available_specs = [spec for spec in specs if spec.members or source_exists(spec.source)]
    datasets = [read_dataset(spec, unlabelled=True) for spec in available_specs]
    if not datasets:
        raise InputError(
            f"{run.path} was made from {specs[0].source}, which is gone: say where it is with --data"
        )
    candidates = concatenate_datasets(datasets)
    dataset_indices = np.repeat(np.arange(len(datasets)), [len(dataset) for dataset in datasets])
    indices_by_hash = defaultdict(list)
    for index, content_hash in enumerate(compute_content_hashes(candidates)):
        indices_by_hash[content_hash].append(index)
    expected = [
        (content_hash, sample)
        for content_hash, sample in zip(*run.read_images(), strict=True)
        if sample.split in splits
    ]
    located = [(content_hash, sample) for content_hash, sample in expected if content_hash in indices_by_hash]
    if not partial:
        source = available_specs[0].source
        for split in splits:
            expected_count = sum(sample.split == split for _, sample in expected)
            located_count = sum(sample.split == split for _, sample in located)
            _check_located_count(run, source, split, located_count, expected_count)

    def select_copy(content_hash: str, stored: Sample) -> int:
        """Among copies of one file, prefer a labelled one, then the newest source's, then the same entry."""
        return min(
            indices_by_hash[content_hash],
            key=lambda index: (
                candidates.samples[index].label is None,
                dataset_indices[index],
                candidates.samples[index].name != stored.name,
                candidates.samples[index].label != stored.label,
            ),
        )

    renamed = {old: new for dataset in reversed(datasets) for old, new in dataset.class_renames.items()}
    dataset = candidates.select(select_copy(content_hash, stored) for content_hash, stored in located)
    has_teacher = isinstance(run.metadata, TrainedRunMetadata) and bool(run.metadata.descriptions)
    matcher = LabelMatcher(run.metadata.labels, renamed, has_teacher=has_teacher)
    samples = [
        matcher.relabel_sample(current, stored)._replace(
            name=stored.name, split=stored.split, group=stored.group, origin=stored.origin
        )
        for (_, stored), current in zip(located, dataset.samples, strict=True)
    ]
    dataset = replace(dataset, samples=samples, labels=run.metadata.labels, class_renames=renamed)
    return dataset, [content_hash for content_hash, _ in located]


def _check_located_count(run: Run, source: str, split: str, located_count: int, expected_count: int) -> None:
    if located_count < _MIN_LOCATED_FRACTION * expected_count:
        raise InputError(
            f"{source} holds only {located_count:,} of the {expected_count:,} {split} images of {run.path}: "
            "say where the run's own data is with --data"
        )
    if located_count < expected_count:
        log.warning(
            "%s of the run's %s %s images are gone or changed, and are left out.",
            f"{expected_count - located_count:,}",
            f"{expected_count:,}",
            split,
        )


def get_true_classes(samples: Sequence[Sample], labels: Sequence[str]) -> NDArray[np.int64]:
    """Return class indices: -1 for no label or a model-given one, and `len(labels)` for an unknown class."""
    indices = {label: index for index, label in enumerate(labels)}
    return np.array(
        [
            -1 if sample.label is None or sample.model_labelled else indices.get(sample.label, len(labels))
            for sample in samples
        ],
        np.int64,
    )


def find_unknown_classes(dataset: Dataset) -> list[str]:
    """The labels of samples that are not among `dataset.labels`."""
    return sorted({sample.label for sample in dataset.samples if sample.label} - set(dataset.labels))


def find_labelled_indices(run: Run, dataset: Dataset) -> list[int]:
    """The indices of the samples whose label is one of the model's classes. Each split must keep one."""
    labels = set(run.metadata.labels)
    indices = [index for index, sample in enumerate(dataset.samples) if sample.label in labels]
    remaining_splits = {dataset.samples[index].split for index in indices}
    for sample in dataset.samples:
        if sample.split not in remaining_splits:
            raise InputError(
                f"no {sample.split} image of {run.path} is labelled with one of its classes in "
                f"{dataset.spec.source}: restore the labels, or run `edgeclf train --from {run.path}`"
            )
    if unlabelled_count := sum(sample.label is None for sample in dataset.samples):
        log.warning("%d of the run's images no longer have a label, and are not scored.", unlabelled_count)
    return indices


def merge_current_labels(run: Run, hashes: Sequence[str], samples: Sequence[Sample]) -> list[Sample]:
    """All of the run's stored samples, with the labels of `samples` where it has them."""
    current = {
        (content_hash, sample.name): sample for content_hash, sample in zip(hashes, samples, strict=True)
    }
    return [
        current.get((content_hash, sample.name), sample)
        for content_hash, sample in zip(*run.read_images(), strict=True)
    ]
