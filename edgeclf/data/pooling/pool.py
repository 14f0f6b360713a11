"""Joins kiosks and ordinary data sets. The result does not depend on their order."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgeclf.data.dataset import MAX_IMAGES, Dataset, DataSpec, ImageSource, Origin, Sample, collect_labels
from edgeclf.data.pooling.class_names import SourceClasses, collect_renames, match_classes
from edgeclf.data.pooling.kiosk_items import KioskListing, PooledItem, merge_items, select_registries
from edgeclf.data.readers.kiosk import build_sample, get_image_source
from edgeclf.data.readers.spelling import unify_attribute_spellings
from edgeclf_runtime.errors import InputError
from edgeclf_runtime.images.decoding import Pixels

log = logging.getLogger(__name__)


def pool_sources(
    spec: DataSpec, kiosks: Sequence[KioskListing], datasets: Sequence[Dataset], keep_unlabelled: bool
) -> Dataset:
    """`kiosks` and `datasets` are the members of `spec`."""
    name_by_path = _name_paths(
        [kiosk.path for kiosk in kiosks if kiosk.source.name is None]
        + [Path(dataset.spec.source) for dataset in datasets],
        reserved_names={kiosk.source.name for kiosk in kiosks if kiosk.source.name},
    )
    name_by_kiosk = {kiosk: kiosk.source.name or name_by_path[kiosk.path] for kiosk in kiosks}
    dataset_by_name = {name_by_path[Path(dataset.spec.source)]: dataset for dataset in datasets}
    dataset_by_name = dict(sorted(dataset_by_name.items()))
    items = _select_items(name_by_kiosk, keep_unlabelled)
    classes_by_source = _list_kiosk_classes(name_by_kiosk, items)
    classes_by_source |= {name: SourceClasses(dataset.labels) for name, dataset in dataset_by_name.items()}
    names_by_source = match_classes(classes_by_source)

    samples: list[Sample] = []
    sources: list[ImageSource] = []
    for item, kiosk_name, labelling_kiosk_name in items:
        label = item.label and names_by_source[labelling_kiosk_name][item.label]
        samples.append(build_sample(item)._replace(label=label, origin=Origin(kiosk_name, "kiosk")))
        sources.append(get_image_source(item))
    problems = []
    for name, dataset in dataset_by_name.items():
        origin = Origin(name, "dataset")
        for sample in dataset.samples:
            label = sample.label and names_by_source[name][sample.label]
            samples.append(sample._replace(name=f"{name}/{sample.name}", label=label, origin=origin))
        sources += list(dataset.sources)
        problems += [replace(problem, where=f"{name}/{problem.where}") for problem in dataset.problems]
    if not samples:
        raise InputError(f"nobody has labelled an item in {spec.source}: label some on a kiosk's review page")
    if len(samples) > MAX_IMAGES:
        raise InputError(f"{spec.source} has {len(samples):,} images, over the limit of {MAX_IMAGES:,}")
    _log_class_matching(classes_by_source, names_by_source)
    if any(sample.attributes for sample in samples):
        samples = unify_attribute_spellings(samples)
    pixels = None if kiosks else _stack_pixels(list(dataset_by_name.values()))
    return Dataset(
        spec,
        samples,
        sources if pixels is None else pixels,
        collect_labels(samples),
        tuple(problems),
        drop_small_classes=bool(kiosks),
        class_renames=collect_renames(names_by_source),
    )


def _name_paths(paths: Sequence[Path], reserved_names: set[str]) -> dict[Path, str]:
    """Each path's last component, after as many parents as make it unique."""
    name_by_path: dict[Path, str] = {}
    depth = 1
    while remaining := [path for path in paths if path not in name_by_path]:
        candidates = {path: "/".join(path.parts[-depth:]) for path in remaining}
        counts = Counter([*candidates.values(), *reserved_names])
        for path, name in candidates.items():
            if counts[name] == 1:
                name_by_path[path] = name
            elif depth >= len(path.parts):
                name_by_path[path] = f"{name} (dataset)"
        depth += 1
    return name_by_path


def _select_items(name_by_kiosk: Mapping[KioskListing, str], keep_unlabelled: bool) -> list[PooledItem]:
    all_items = merge_items(name_by_kiosk)
    items = [entry for entry in all_items if keep_unlabelled or entry.item.label is not None]
    if unlabelled_count := len(all_items) - len(items):
        log.info("Items that nobody labelled, and so left out: %s.", f"{unlabelled_count:,}")
    item_ids = {entry.item.id for entry in items}
    for kiosk in name_by_kiosk:
        if item_ids.isdisjoint(kiosk.copy_by_id):
            log.warning("%s has no labelled item with an image, so it adds nothing.", kiosk.path)
    return items


def _list_kiosk_classes(
    name_by_kiosk: Mapping[KioskListing, str], items: Sequence[PooledItem]
) -> dict[str, SourceClasses]:
    labels_by_kiosk: defaultdict[str, set[str]] = defaultdict(set)
    for entry in items:
        if entry.item.label:
            labels_by_kiosk[entry.labelling_kiosk_name].add(entry.item.label)
    registries = select_registries(name_by_kiosk)
    return {name: SourceClasses(labels_by_kiosk[name], registries[name]) for name in sorted(labels_by_kiosk)}


def _log_class_matching(
    classes_by_source: Mapping[str, SourceClasses], names_by_source: Mapping[str, Mapping[str, str]]
) -> None:
    labels_by_source = {
        name: {names_by_source[name][label] for label in classes.labels}
        for name, classes in classes_by_source.items()
    }
    source_counts = Counter(label for labels in labels_by_source.values() for label in labels)
    for name, classes in classes_by_source.items():
        labels = labels_by_source[name]
        if len(classes_by_source) > 1 and labels and all(source_counts[label] == 1 for label in labels):
            log.warning(
                '%s shares no class with the other sources. One of its own is "%s".', name, min(labels)
            )
        for label in sorted(classes.labels):
            if names_by_source[name][label] != label:
                log.info('"%s" of %s is pooled as "%s".', label, name, names_by_source[name][label])
        for entry in classes.registry.entries.values() if classes.registry else ():
            if entry.merged:
                message = '%s merges "%s" into "%s". Its items keep the label that each was given.'
                log.info(message, name, entry.name, entry.successor)


def _stack_pixels(datasets: Sequence[Dataset]) -> Pixels | None:
    """All images as one array, if every data set is an array of the same image shape."""
    arrays = [dataset.sources for dataset in datasets if isinstance(dataset.sources, np.ndarray)]
    if len(arrays) < len(datasets) or len({array.shape[1:] for array in arrays}) > 1:
        return None
    return np.concatenate(arrays)
