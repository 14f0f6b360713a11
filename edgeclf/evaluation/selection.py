"""Selects the images that `evaluate` scores, with their labels and splits."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edgeclf.data.dataset import SPLIT_NAMES, SPLITS, Dataset, DataSpec, Sample, collect_labels
from edgeclf.data.problems import Problem, ProblemKind, log_problems
from edgeclf.data.reading import read_dataset
from edgeclf.evaluation.training_overlap import HashedDataset
from edgeclf.runs.images import concatenate_datasets
from edgeclf.runs.label_matching import LabelMatcher
from edgeclf.runs.metadata import TrainedRunMetadata
from edgeclf.runs.run import Run
from edgeclf_runtime.errors import InputError
from edgeclf_runtime.text import normalize_class_name

ALL_SPLITS = ("all",)


@dataclass(frozen=True)
class Selection:
    splits: tuple[str, ...]
    images: HashedDataset
    all_images: HashedDataset
    """The data before the splits were selected."""
    missing_name_by_hash: dict[str, str]
    """The run's held-out images that belong in the selection and are absent."""
    listing_problems: tuple[Problem, ...]
    """The problems that may have removed images from the selection."""
    warnings: list[str]


def parse_splits(text: str) -> tuple[str, ...]:
    names = [name.strip().lower() for name in text.split(",")]
    if unknown := [name for name in names if name not in (*SPLIT_NAMES, "all")]:
        raise InputError(
            f'no split "{unknown[0]}": choose from {", ".join(SPLITS)} and all, or join several with commas'
        )
    return ALL_SPLITS if "all" in names else tuple(dict.fromkeys(SPLIT_NAMES[name] for name in names))


def select_images(
    source: str | None,
    spec_fields: Mapping[str, Any],
    requested_splits: tuple[str, ...] | None,
    labels: Sequence[str],
    run: Run | None,
    origin_run: Run | None,
) -> Selection:
    """`source` defaults to the data of `run`, and `spec_fields` are the other fields of `DataSpec`.

    `labels` are the model's classes, and `run` contains its file. `origin_run` exported the file, and may be
    known for a copy too.
    """
    specs, is_run_source = _resolve_specs(source, spec_fields, run.metadata.data if run else ())
    stored_images = list(zip(*run.read_images(), strict=True)) if run else []
    pseudo_labelled = {key: sample for key, sample in stored_images if sample.model_labelled}
    datasets = [read_dataset(spec, unlabelled=bool(pseudo_labelled)) for spec in specs]
    problems = tuple(problem for dataset in datasets for problem in dataset.problems)
    renamed = {old: new for dataset in reversed(datasets) for old, new in dataset.class_renames.items()}
    dataset = replace(concatenate_datasets(datasets), problems=problems, class_renames=renamed)
    images = HashedDataset.compute(dataset) if origin_run else HashedDataset(dataset, [""] * len(dataset))
    images = _match_labels(images, labels, origin_run)
    if pseudo_labelled:
        images = _restore_pseudo_labels(images, pseudo_labelled)
    if is_run_source and specs[0].members:
        images = _apply_pooled_splits(images, stored_images)

    run_splits = run.read_splits_by_hash() if run else {}
    present_hashes = run_splits.keys() & set(images.hashes)
    # Moved data is still the run's, but data that shares only a few images is not.
    is_run_data = is_run_source or 2 * len(present_hashes) > len(run_splits)
    applicable_splits = run_splits if is_run_data else {}
    declared_splits = {sample.split for sample in images.dataset.samples}
    # The held-out splits that other data declares take no images from the run's splits.
    fixed_splits = set() if is_run_source else declared_splits - {"train"}
    assigned_splits = {key: split for key, split in applicable_splits.items() if split not in fixed_splits}
    splits = [
        assigned_splits.get(key, sample.split) if sample.split in (None, "train") else sample.split
        for key, sample in zip(images.hashes, images.dataset.samples, strict=True)
    ]

    selected_splits = requested_splits or (("test",) if "test" in splits else ALL_SPLITS)
    is_all = selected_splits == ALL_SPLITS
    rows = [row for row, split in enumerate(splits) if is_all or split in selected_splits]
    warnings = []
    if not is_all:
        _check_splits_exist(dataset, selected_splits, splits, has_run=run is not None)
        if unassigned_count := splits.count(None):
            warnings.append(
                f"Images in no split, and so not scored: {unassigned_count:,}. --split all includes them."
            )
    absent_count = sum(
        split in selected_splits and key not in present_hashes for key, split in applicable_splits.items()
    )
    if absent_count:
        names = " and ".join(selected_splits)
        warnings.append(f"The run's {names} images that are changed or absent here: {absent_count:,}.")

    required_splits = {"validation", "test"} & set(SPLITS if is_all else selected_splits)
    # Other data that holds copies of only the training images lacks nothing.
    if not is_run_source and all(run_splits[key] == "train" for key in present_hashes):
        required_splits = set()
    missing_name_by_hash = {
        key: sample.name
        for key, sample in stored_images
        if assigned_splits.get(key) in required_splits and key not in present_hashes
    }
    # The run lists every image of a split that it assigned, so `missing_name_by_hash` is complete for it.
    is_run_split = not is_all and declared_splits.isdisjoint(selected_splits)
    listing_problems = () if is_run_split else problems
    return Selection(
        selected_splits, images.select_rows(rows), images, missing_name_by_hash, listing_problems, warnings
    )


def _resolve_specs(
    source: str | None, spec_fields: Mapping[str, Any], run_specs: Sequence[DataSpec]
) -> tuple[Sequence[DataSpec], bool]:
    """The specs to read, and whether they are the run's, in which case they keep the run's options."""
    if source is None:
        return [replace(run_specs[0], **spec_fields), *run_specs[1:]], True
    for spec in run_specs:
        if Path(spec.source).resolve() == Path(source).resolve():
            return [replace(spec, source=source, **spec_fields)], True
    return [DataSpec(source, **spec_fields)], False


def _match_labels(images: HashedDataset, labels: Sequence[str], run: Run | None) -> HashedDataset:
    """Translate each label to the model's name for its class, as `export` and `verify` do."""
    stored_by_hash = dict(zip(*run.read_images(), strict=True)) if run else {}
    metadata = run.metadata if run else None
    matcher = LabelMatcher(
        [normalize_class_name(label) for label in labels],
        images.dataset.class_renames,
        has_teacher=isinstance(metadata, TrainedRunMetadata) and bool(metadata.descriptions),
    )
    samples = [
        matcher.relabel_sample(sample, stored_by_hash.get(key))
        for key, sample in zip(images.hashes, images.dataset.samples, strict=True)
    ]
    dataset = replace(images.dataset, samples=samples, labels=collect_labels(samples))
    return HashedDataset(dataset, images.hashes)


def _apply_pooled_splits(images: HashedDataset, stored_images: Sequence[tuple[str, Sample]]) -> HashedDataset:
    """Give the run's images the splits that it gave them, and exclude the copies that it left out."""
    split_by_entry = {(key, sample.name): sample.split for key, sample in stored_images}
    entries = [(key, sample.name) for key, sample in zip(images.hashes, images.dataset.samples, strict=True)]
    located_hashes = {key for key, name in entries if (key, name) in split_by_entry}
    samples = [
        sample._replace(split=split_by_entry.get(entry, sample.split))
        for entry, sample in zip(entries, images.dataset.samples, strict=True)
    ]
    rows = [
        row for row, entry in enumerate(entries) if entry in split_by_entry or entry[0] not in located_hashes
    ]
    return HashedDataset(replace(images.dataset, samples=samples), images.hashes).select_rows(rows)


def _restore_pseudo_labels(images: HashedDataset, pseudo_labelled: Mapping[str, Sample]) -> HashedDataset:
    """Give each unlabelled image its stored pseudo-label, and exclude those that have none."""
    dataset = images.dataset
    samples = [
        sample._replace(label=pseudo_labelled[key].label, model_labelled=True)
        if sample.label is None and key in pseudo_labelled
        else sample
        for key, sample in zip(images.hashes, dataset.samples, strict=True)
    ]
    rows = [row for row, sample in enumerate(samples) if sample.label is not None]
    if not rows:
        raise InputError(
            f"{dataset.spec.source} has no labelled images: sort them into one directory per class"
        )
    problems = [
        Problem(ProblemKind.NO_LABEL, sample.name, "it has no label, so it is excluded")
        for sample in samples
        if sample.label is None
    ]
    log_problems(problems)
    dataset = replace(
        dataset, samples=samples, labels=collect_labels(samples), problems=(*dataset.problems, *problems)
    )
    return HashedDataset(dataset, images.hashes).select_rows(rows)


def _check_splits_exist(
    dataset: Dataset, requested_splits: Sequence[str], splits: Sequence[str | None], has_run: bool
) -> None:
    counts = Counter(splits)
    for split in requested_splits:
        if not counts[split]:
            choices = " or ".join([*(name for name in SPLITS if counts[name]), "all"])
            hint = (
                "" if has_run else ". A split that training assigned is known only when MODEL is in its run"
            )
            raise InputError(f"{dataset.spec.source} has no {split} split: use --split {choices}{hint}")
