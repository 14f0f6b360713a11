"""From a DATA argument to a listed data set: runs its reader, and applies the options that all share."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edgeclf.data.dataset import Dataset, DataSpec, collect_labels, source_exists
from edgeclf.data.pooling.kiosk_items import list_kiosk
from edgeclf.data.pooling.pool import pool_sources
from edgeclf.data.problems import Problem, ProblemKind, log_problems
from edgeclf.data.readers.base import TABLE_OPTIONS, Reader, ReadRequest
from edgeclf.data.readers.kiosk import READER as KIOSK_READER
from edgeclf.data.readers.registry import describe_formats, select_reader
from edgeclf.data.readers.spelling import find_case_variants, unify_attribute_spellings, unify_label_spellings
from edgeclf.data.readers.tables import is_table_file
from edgeclf_runtime.errors import InputError

log = logging.getLogger(__name__)


def read_dataset(spec: DataSpec, *, unlabelled: bool = False) -> Dataset:
    """List the images, without decoding them, and log what is wrong with the listing.

    An image with no class is a problem and is left out, unless `unlabelled`, which keeps it with label None.
    """
    dataset = list_dataset(spec, unlabelled=unlabelled)
    log_problems(dataset.problems)
    return dataset


def list_dataset(spec: DataSpec, *, unlabelled: bool = False) -> Dataset:
    """`read_dataset` for a caller that shows the problems itself."""
    for member in spec.list_members():
        check_spec(member)
    if spec.members:
        return _list_pool(spec, unlabelled)
    sources = filter(None, (spec.source, spec.test))
    requests = [ReadRequest(replace(spec, source=source), unlabelled) for source in sources]
    with _convert_os_errors(spec.source):
        readers = list(map(select_reader, requests))
        _check_table_options(spec, readers)
        dataset, *test_datasets = map(_read_source, readers, requests, strict=True)
    for test in test_datasets:
        dataset = _append_test_split(dataset, test)
    if spec.attribute_columns:
        dataset = replace(dataset, samples=unify_attribute_spellings(dataset.samples))
        if len(dataset.attributes) < len(spec.attribute_columns):
            raise InputError(
                f"{spec.source}: a column of attributes ({', '.join(spec.attribute_columns)}) has no values: "
                "fill it in, or omit its --label-column"
            )
    return _group_by_file_name(dataset, spec.group_pattern) if spec.group_pattern else dataset


def _list_pool(spec: DataSpec, keep_unlabelled: bool) -> Dataset:
    """Each option applies to the members that can take it."""
    check_pool_options(spec)
    kiosks = []
    datasets = []
    readers = []
    for member in spec.list_members():
        with _convert_os_errors(member.source):
            reader = select_reader(ReadRequest(member, keep_unlabelled))
            readers.append(reader)
            if reader is KIOSK_READER:
                kiosks.append(list_kiosk(Path(member.source)))
            else:
                datasets.append(
                    list_dataset(_clear_unused_options(member, reader), unlabelled=keep_unlabelled)
                )
    _check_table_options(spec, readers)
    if spec.group_pattern and not datasets:
        raise InputError(f"--group-pattern needs file names, and {spec.source} holds only kiosk items")
    return pool_sources(spec, kiosks, datasets, keep_unlabelled)


def _clear_unused_options(spec: DataSpec, reader: Reader) -> DataSpec:
    if spec.test:  # A parent run's source, whose options may be for its test data.
        return spec
    cleared: dict[str, Any] = {option: None for option in TABLE_OPTIONS if option not in reader.options}
    if "label_column" in cleared:
        cleared["attribute_columns"] = None
    return replace(spec, **cleared)


def check_spec(spec: DataSpec) -> None:
    for source in (spec.source, spec.test):
        if source is not None and not source_exists(source):
            raise InputError(f'no data "{source}": {describe_formats()}')
    if spec.group_column and spec.group_pattern:
        raise InputError("give --group-column or --group-pattern, not both")


def check_pool_options(spec: DataSpec) -> None:
    if spec.members and spec.test:
        raise InputError("--test cannot go with several sources: put those images in a source's test split")


def _check_table_options(spec: DataSpec, readers: Sequence[Reader]) -> None:
    for option in TABLE_OPTIONS:
        if getattr(spec, option) and not any(option in reader.options for reader in readers):
            raise InputError(f"--{option.replace('_', '-')} is for a table, and {spec.source} is not one")


@contextmanager
def _convert_os_errors(source: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {error.filename or source}: {error.strerror or error}") from error


def _read_source(reader: Reader, request: ReadRequest) -> Dataset:
    dataset = reader.read(request)
    if not dataset:
        raise InputError(f"{request.path} holds no images")
    if not dataset.drop_small_classes:  # A kiosk's splits are random, and may be tiny.
        _check_shared_classes(dataset)
    return dataset


def _check_shared_classes(dataset: Dataset) -> None:
    """Refuse a held-out split with none of the training classes: one side's labels are not classes."""
    labels_by_split = defaultdict(set)
    for sample in dataset.samples:
        if sample.label is not None:
            labels_by_split[sample.split or "train"].add(sample.label)
    train_labels = labels_by_split.pop("train", None)
    for split, labels in labels_by_split.items():
        if train_labels and train_labels.isdisjoint(labels):
            raise InputError(
                f"{dataset.spec.source}: the train and {split} splits have no class in common: one has "
                f'"{min(train_labels)}" and the other "{min(labels)}". Use the same class names in both, '
                f"or remove the {split} split"
            )


def _append_test_split(main: Dataset, test: Dataset) -> Dataset:
    main_source = main.spec.source
    test_source = test.spec.source
    if Path(main_source).resolve() == Path(test_source).resolve():
        raise InputError(f"--test {test_source} is the training data itself: omit it to generate a split")
    if any(sample.split == "test" for sample in main.samples):
        raise InputError(f"{main_source} has a test split of its own: omit --test")
    if any(sample.split not in (None, "test") for sample in test.samples):
        raise InputError(f"--test {test_source} has other splits too: give only the test images")
    names_include_source = isinstance(test.sources, np.ndarray) or is_table_file(Path(test_source))
    prefix = "" if names_include_source else f"{Path(test_source).name}/"
    samples = [
        *(sample._replace(split=sample.split or "train") for sample in main.samples),
        *(sample._replace(name=prefix + sample.name, split="test") for sample in test.samples),
    ]
    if main.labels and test.labels:
        samples = unify_label_spellings(samples, distinct_labels=find_case_variants(main.labels))
        if len(collect_labels(samples)) == len(main.labels) + len(test.labels):
            raise InputError(
                f'{main_source} and {test_source} have no class in common: one has "{main.labels[0]}" and '
                f'the other "{test.labels[0]}". Use the same names in both'
            )
    problems = (*main.problems, *test.problems)
    dataset = replace(main, samples=samples, labels=collect_labels(samples), problems=problems)
    if isinstance(main.sources, np.ndarray) and isinstance(test.sources, np.ndarray):
        if main.native_shape != test.native_shape:
            raise InputError(
                f"{main_source} has images of shape {main.native_shape}, "
                f"but {test_source} has {test.native_shape}"
            )
        return replace(dataset, sources=np.concatenate([main.sources, test.sources]))
    return replace(dataset, sources=[*main.sources, *test.sources])


def _group_by_file_name(dataset: Dataset, pattern: str) -> Dataset:
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise InputError(f"--group-pattern {pattern} is not a regular expression: {error}") from error
    samples = []
    problems = []
    for sample, source in zip(dataset.samples, dataset.sources, strict=True):
        if isinstance(source, np.ndarray):
            raise InputError(f"--group-pattern needs file names, and {dataset.spec.source} holds only pixels")
        match = expression.search(source.name)
        group = match and ("/".join(filter(None, match.groups())) or match[0])
        if not group:
            problems.append(
                Problem(ProblemKind.NO_GROUP, sample.name, "--group-pattern does not match its name")
            )
        samples.append(sample._replace(group=group or None))
    if len(problems) == len(samples):
        raise InputError(f"--group-pattern {pattern} matches no file name, such as {samples[0].name}")
    return replace(dataset, samples=samples, problems=(*dataset.problems, *problems))
