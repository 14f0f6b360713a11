"""The dataset that a new, a `--from` or a resumed run trains on."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

from edgeclf.data.dataset import (
    SPLITS,
    Dataset,
    DataSpec,
    Sample,
    collect_labels,
    collect_origins,
    source_exists,
)
from edgeclf.data.loading import compute_content_hashes
from edgeclf.data.pooling.kiosk_items import list_kiosk
from edgeclf.data.readers.spelling import fold_label
from edgeclf.data.reading import check_pool_options, list_dataset, read_dataset
from edgeclf.data.splitting.splits import DEFAULT_HOLDOUT_FRACTION
from edgeclf.options.training import DEFAULT_DATA, TrainOptions
from edgeclf.runs.images import (
    concatenate_datasets,
    find_labelled_indices,
    find_unknown_classes,
    locate_run_images,
    resolve_data_specs,
)
from edgeclf.runs.run import Run
from edgeclf.training.labelling.pseudo_labels import apply_class_descriptions
from edgeclf_runtime.errors import InputError
from edgeclf_runtime.kiosk.storage.training_data import is_kiosk_data
from edgeclf_runtime.model.classes_file import read_classes_file

_MIN_FINE_TUNING_IMAGES = 600


@dataclass(frozen=True)
class NewDataset:
    """A new run's images, and the text of its classes file or its parent's."""

    dataset: Dataset
    descriptions: dict[str, str] | None
    attribute_descriptions: dict[str, dict[str, str]]
    specs: tuple[DataSpec, ...]
    """Its own, then those of its ancestors."""


def read_descriptions(
    options: TrainOptions, parent_run: Run | None
) -> tuple[dict[str, str] | None, dict[str, dict[str, str]]]:
    """Return the descriptions of the classes, and of the attributes' values."""
    if options.classes:
        classes_file = read_classes_file(options.classes)
        attributes = {name: dict(values) for name, values in classes_file.attributes.items()}
        return dict(classes_file.classes), attributes
    if parent_run:
        return parent_run.metadata.descriptions, parent_run.metadata.attribute_descriptions
    return None, {}


def read_new_dataset(options: TrainOptions, parent_run: Run | None) -> NewDataset:
    """With class descriptions, unlabelled images are kept."""
    descriptions, attribute_descriptions = read_descriptions(options, parent_run)
    spec = options.build_spec(DEFAULT_DATA if options.data is None else options.data)
    keep_unlabelled = bool(descriptions)
    parent_specs = parent_run.metadata.data if parent_run else ()
    if parent_run is None:
        dataset = read_dataset(spec, unlabelled=keep_unlabelled)
    elif options.data is None:
        specs = resolve_data_specs(parent_run, options.build_relocated_spec(None, parent_run.data_spec))
        dataset, _ = locate_run_images(parent_run, specs, SPLITS)
        dataset = _update_classes(dataset, {}, keep_unlabelled)
    elif _needs_pool(spec, parent_specs):
        dataset = _pool_with_parent_data(spec, parent_run, keep_unlabelled)
        parent_specs = ()  # They are members of the pool.
    else:
        dataset = _read_with_parent_data(spec, parent_run, keep_unlabelled)
    if descriptions:
        descriptions = {dataset.class_renames.get(name, name): text for name, text in descriptions.items()}
        dataset = apply_class_descriptions(dataset, descriptions)
    own_spec = dataset.spec.to_absolute()
    specs = (own_spec, *(other for other in parent_specs if other.source != own_spec.source))
    return NewDataset(dataset, descriptions, attribute_descriptions, specs)


def is_large_enough_to_fine_tune(dataset: Dataset) -> bool:
    train_fraction_by_split = {"train": 1, None: 1 - 2 * DEFAULT_HOLDOUT_FRACTION}
    train_count = sum(train_fraction_by_split.get(sample.split, 0) for sample in dataset.samples)
    return train_count >= _MIN_FINE_TUNING_IMAGES


def read_resumed_dataset(run: Run, specs: Sequence[DataSpec]) -> Dataset:
    dataset, _ = locate_run_images(run, specs, SPLITS)
    if unknown_classes := find_unknown_classes(dataset):
        raise InputError(
            f'{dataset.spec.source} now has the class "{unknown_classes[0]}", which the model of {run.path} '
            f"lacks: --resume cannot add a class, so run `edgeclf train --from {run.path}`"
        )
    if run.require_trained().descriptions:  # The teacher labels the images that have no label.
        return dataset
    return dataset.select(find_labelled_indices(run, dataset))


def _needs_pool(spec: DataSpec, parent_specs: Sequence[DataSpec]) -> bool:
    """Whether a pool or two different kiosks are involved, where one's merges must not apply to the rest."""
    if any(other.members for other in (spec, *parent_specs)):
        return True
    path = Path(spec.source)
    other_paths = [Path(other.source) for other in parent_specs if other.source != spec.to_absolute().source]
    kiosk_paths = list(filter(is_kiosk_data, other_paths))
    if not kiosk_paths or not is_kiosk_data(path):
        return False
    item_ids = list_kiosk(path).copy_by_id.keys()
    return any(item_ids.isdisjoint(list_kiosk(other_path).copy_by_id) for other_path in kiosk_paths)


def _pool_with_parent_data(spec: DataSpec, parent_run: Run, keep_unlabelled: bool) -> Dataset:
    """Pool `spec` with the sources of `parent_run`. One that is gone must have a successor of its name."""
    parent_members = [member for other in parent_run.metadata.data for member in other.list_members()]
    check_pool_options(spec)
    members = [*spec.list_members(), *(member for member in parent_members if source_exists(member.source))]
    dataset = read_dataset(DataSpec.from_members(members), unlabelled=keep_unlabelled)
    if missing_sources := [member.source for member in parent_members if not source_exists(member.source)]:
        parent_origins = set(collect_origins(parent_run.read_images()[1]))
        if not parent_origins or not parent_origins.issubset(collect_origins(dataset.samples)):
            raise InputError(
                f"{parent_run.path} was made from {missing_sources[0]}, which is gone: "
                "put it back, or give that kiosk's current data too"
            )
    return _drop_superseded_labels(dataset, spec)


def _drop_superseded_labels(pool: Dataset, spec: DataSpec) -> Dataset:
    """An image file in an ordinary data set of `spec` overrides its labels in the parent's."""
    new_members = [member for member in spec.list_members() if not is_kiosk_data(Path(member.source))]
    if not new_members:
        return pool
    new_dataset = list_dataset(DataSpec.from_members(new_members), unlabelled=True)
    labels_by_hash = defaultdict(set)
    for content_hash, sample in zip(compute_content_hashes(new_dataset), new_dataset.samples, strict=True):
        if sample.label:
            labels_by_hash[content_hash].add(fold_label(sample.label))

    def is_current(content_hash: str | None, sample: Sample) -> bool:
        new_labels = labels_by_hash.get(content_hash)
        return sample.is_from_kiosk or not new_labels or fold_label(sample.label or "") in new_labels

    current_mask = map(is_current, compute_content_hashes(pool), pool.samples, strict=True)
    pool = pool.select(compress(range(len(pool)), current_mask))
    return replace(pool, labels=collect_labels(pool.samples))


def _read_with_parent_data(spec: DataSpec, parent_run: Run, keep_unlabelled: bool) -> Dataset:
    """Read `spec` and the data of `parent_run`. An image that is in both has its label in `spec`."""
    dataset = read_dataset(spec, unlabelled=keep_unlabelled)
    parent_specs = parent_run.metadata.data
    other_specs = [other for other in parent_specs if other.source != spec.to_absolute().source]
    if not other_specs:
        return dataset
    parent_dataset, parent_hashes = locate_run_images(
        parent_run, other_specs, SPLITS, partial=len(other_specs) < len(parent_specs)
    )
    new_hashes = set(compute_content_hashes(dataset))
    parent_dataset = parent_dataset.select(
        index for index, content_hash in enumerate(parent_hashes) if content_hash not in new_hashes
    )
    parent_dataset = _update_classes(parent_dataset, dataset.class_renames, keep_unlabelled)
    if not any(sample.split for sample in dataset.samples):
        # `assign_splits` restores these by hash. With them set, it would not split the new images.
        samples = [sample._replace(split=None) for sample in parent_dataset.samples]
        parent_dataset = replace(parent_dataset, samples=samples)
    return concatenate_datasets([dataset, parent_dataset])


def _update_classes(dataset: Dataset, renamed: Mapping[str, str], keep_unlabelled: bool) -> Dataset:
    """Apply class renames, and make `dataset.labels` match the samples."""
    renamed = {**dataset.class_renames, **renamed}
    if not keep_unlabelled:
        dataset = dataset.select(index for index, sample in enumerate(dataset.samples) if sample.label)
    samples = [
        sample._replace(label=renamed.get(sample.label, sample.label)) if sample.label else sample
        for sample in dataset.samples
    ]
    used_labels = collect_labels(samples)
    model_labels = [renamed.get(label, label) for label in dataset.labels]
    kept_labels = [label for label in model_labels if keep_unlabelled or label in used_labels]
    labels = tuple(dict.fromkeys((*kept_labels, *used_labels)))
    return replace(dataset, samples=samples, labels=labels, class_renames=renamed)
