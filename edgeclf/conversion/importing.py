"""`edgeclf import`: a run from a model that another tool trained."""

import copy
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import torch
from numpy.typing import NDArray

from edgeclf.conversion.import_checks import (
    check_conversion,
    check_deterministic,
    check_exportable,
    check_operators,
)
from edgeclf.conversion.import_result import ImportResult
from edgeclf.conversion.input_format import InputFormat
from edgeclf.conversion.onnx_reader import read_onnx_model
from edgeclf.conversion.original_model import OriginalModel
from edgeclf.conversion.preprocessing_search import PreprocessingSearch
from edgeclf.conversion.score_kind import describe_score_kind, detect_score_kind
from edgeclf.conversion.scorers import Scorer, compute_scores
from edgeclf.conversion.source_model import SourceModel, build_imported_source
from edgeclf.conversion.torch_readers import read_exported_program, read_module, read_timm_model
from edgeclf.data.dataset import Dataset
from edgeclf.data.loading import LoadedData, apply_preprocessing, load_images
from edgeclf.data.readers.label_file import resolve_labels
from edgeclf.data.reading import read_dataset
from edgeclf.data.splitting.splits import assign_splits
from edgeclf.options.conversion import ImportArguments, ImportOptions
from edgeclf.runs.metadata import ImportedRunMetadata
from edgeclf.runs.run import ORIGINAL_MODEL_FILE, Run, check_output_unused, create_run
from edgeclf.training.inference import ImageSubset
from edgeclf.training.predictions import select_split
from edgeclf.training.reporting import write_run_report
from edgeclf.training.scoring import apply_binary_options_to_run, attach_results
from edgeclf_runtime.errors import EdgeclfError, InputError, ModelError
from edgeclf_runtime.files import write_atomic
from edgeclf_runtime.images.preprocessing import Preprocessing
from edgeclf_runtime.images.resizing import ResizeMode
from edgeclf_runtime.model.file import MAX_MODEL_BYTES
from edgeclf_runtime.model.input_transform import InputTransform

log = logging.getLogger(__name__)

_CHECK_IMAGE_COUNT = 32
_SCORE_KIND_IMAGE_COUNT = 200
_HOLDOUT_FRACTION = 0.35  # For each of validation and test: an import trains nothing.
_MAX_LISTED_LABELS = 12
_MAX_ERROR_LENGTH = 400
_WEIGHTS_SUFFIXES = (".safetensors", ".pt", ".pth", ".tar", ".bin", ".ckpt")


@torch.random.fork_rng(devices=[])
def import_file(file: Path, options: ImportArguments) -> ImportResult:
    if not file.is_file() or file.stat().st_size > MAX_MODEL_BYTES:
        raise ModelError(f"{file} is not a file of at most {MAX_MODEL_BYTES >> 20} MB")
    suffix = file.suffix.casefold()
    if options.arch is None and suffix in _WEIGHTS_SUFFIXES:
        raise InputError(
            f"{file} holds weights and no graph: name its timm architecture with --arch, "
            "or save the model with torch.export as a .pt2 file"
        )
    if options.arch is not None and suffix in (".onnx", ".pt2"):
        raise InputError(f"--arch is for weights, and {file} has its own graph: omit --arch")
    dataset = _read_labelled_dataset(options)
    with _translate_library_errors(file.name):
        if options.arch is not None:
            original = read_timm_model(file, options.arch, options, dataset.labels)
        elif suffix == ".pt2":
            original = read_exported_program(file, options, dataset.labels)
        else:
            original = read_onnx_model(file, options, dataset.labels)
    return ImportResult.from_run(_import_original(original, dataset))


@torch.random.fork_rng(devices=[])
def import_module(
    module: torch.nn.Module, preprocessing: Preprocessing | None, options: ImportOptions
) -> tuple[Run, torch.nn.Module]:
    """Return the run, and the copy of `module` that is its source. `module` is not mutated."""
    if preprocessing is None:
        raise InputError("exporting a module needs preprocessing=Preprocessing(height, width, channels)")
    dataset = _read_labelled_dataset(options)
    labels = resolve_labels(options.labels, {}, dataset.labels)
    module = copy.deepcopy(module).cpu().float().eval()
    original = read_module(type(module).__name__, module, InputFormat(preprocessing), labels, options)
    return _import_original(original, dataset), module


def _import_original(original: OriginalModel, dataset: Dataset) -> Run:
    options = original.options
    labels = original.labels
    if unknown_labels := [label for label in dataset.labels if label not in labels]:
        raise InputError(
            f'the data has the class "{unknown_labels[0]}", and the labels do not: '
            f"{', '.join(labels[:_MAX_LISTED_LABELS])}. Classes match by name"
        )
    input_format = original.input_format
    scale = 1 / 255 if options.scale is None else options.scale
    transform = input_format.build_transform(
        scale, options.mean or [0], options.std or [1], bool(options.bgr)
    )
    resize, crop_ratio = _get_stated_resize(options, input_format.preprocessing)
    preprocessing = replace(
        input_format.preprocessing,
        resize=resize or "squash",
        crop_ratio=1.0 if crop_ratio is None else crop_ratio,
        interpolation=options.interpolation or input_format.preprocessing.interpolation,
    )
    with _translate_library_errors(original.name):
        model = ir.serde.deserialize_model(original.proto)
    check_operators(original.name, model)
    data = _load_data(dataset, labels, preprocessing, options.seed)
    metadata = ImportedRunMetadata(
        status="unfinished",
        architecture=original.architecture,
        data=(data.dataset.spec.to_absolute(),),
        labels=labels,
        preprocessing=preprocessing,
        input_transform=transform,
        seed=options.seed,
        no_pictures=options.no_pictures,
    )
    with _translate_library_errors(original.name):
        scorer = original.create_scorer(transform)
        scores = _compute_checked_scores(original.name, scorer, data)
        if original.unconverted:
            subset = select_split(data, "validation").select_sample(_CHECK_IMAGE_COUNT)
            check_conversion(original.name, scorer, original.unconverted, transform, subset)
        metadata = detect_score_kind(metadata, model, scores)
        metadata = apply_binary_options_to_run(metadata, options.positive)
        search = PreprocessingSearch(
            preprocessing=preprocessing,
            resize=resize,
            crop_ratio=crop_ratio,
            transform=transform,
            alternative_transforms=input_format.list_common_transforms(transform),
            predict=partial(_predict_classes, original, 0.5 if metadata.gives_probabilities else 0),
            force=options.force,
        )
        metadata = replace(metadata, preprocessing=search.select_preprocessing(data))
        data = apply_preprocessing(data, metadata.preprocessing)
        source = build_imported_source("original", original.proto, scorer, metadata)
        check_subset = select_split(data, "validation").select_sample(_CHECK_IMAGE_COUNT)
        check_exportable(original.name, source, metadata, check_subset)
    log.info(
        "%s takes %s, and gives %s.",
        original.name,
        input_format.describe_images(),
        describe_score_kind(metadata),
    )
    return _write_run(original, source, metadata, data)


@contextmanager
def _translate_library_errors(name: str) -> Iterator[None]:
    try:
        yield
    except EdgeclfError:
        raise
    except Exception as error:  # ONNX Runtime's and the version converter's errors share no other base.
        cause = " ".join(str(error).split())[:_MAX_ERROR_LENGTH]
        raise ModelError(f"{name} cannot be imported: {cause}") from error


def _compute_checked_scores(name: str, scorer: Scorer, data: LoadedData) -> NDArray[np.float32]:
    validation = select_split(data, "validation")
    check_deterministic(name, scorer, validation.select_sample(_CHECK_IMAGE_COUNT))
    scores = compute_scores(scorer, validation.select_sample(_SCORE_KIND_IMAGE_COUNT))
    score_count = scores.shape[1]
    label_count = len(data.dataset.labels)
    if score_count != label_count and (score_count, label_count) != (1, 2):
        raise InputError(f"{name} gives {score_count} scores, but there are {label_count} labels")
    return scores


def _write_run(
    original: OriginalModel,
    source: SourceModel,
    metadata: ImportedRunMetadata,
    data: LoadedData,
) -> Run:
    validation_predictions = source.predict(select_split(data, "validation", prefer_human_labels=True))
    test_predictions = source.predict(select_split(data, "test", prefer_human_labels=True))
    parameter_count = sum(
        math.prod(tensor.dims)
        for tensor in original.proto.graph.initializer
        if tensor.data_type == onnx.TensorProto.FLOAT
    )
    with create_run(_get_output_directory(original.options), metadata) as run:
        write_atomic(run.path / ORIGINAL_MODEL_FILE, original.proto.SerializeToString())
        for name, content in original.torch_files.items():
            write_atomic(run.path / name, content)
        run.save_images(data.hashes, list(data.dataset.samples))
        metadata = attach_results(metadata, data, validation_predictions, test_predictions, parameter_count)
        run.save_as_latest(replace(metadata, status="finished"))
        write_run_report(run, data, test_predictions, None)
    return run


def _get_output_directory(options: ImportOptions) -> Path | None:
    return None if options.out is None else Path(options.out)


def _read_labelled_dataset(options: ImportOptions) -> Dataset:
    check_output_unused(_get_output_directory(options))
    if options.data is None:
        raise InputError("an imported model needs labelled data to check and calibrate it on: give --data")
    return read_dataset(options.build_spec(options.data))


def _load_data(
    dataset: Dataset, labels: tuple[str, ...], preprocessing: Preprocessing, seed: int
) -> LoadedData:
    has_splits = any(sample.split for sample in dataset.samples)
    data = load_images(dataset, preprocessing)
    data = assign_splits(data, seed, holdout=None if has_splits else _HOLDOUT_FRACTION)
    return replace(data, dataset=replace(data.dataset, labels=labels))


def _get_stated_resize(
    options: ImportOptions, preprocessing: Preprocessing
) -> tuple[ResizeMode | None, float | None]:
    """Return the resize mode and crop ratio, from `options` or `preprocessing`. None means unstated."""
    if preprocessing.resize == "squash":
        implied_resize: ResizeMode | None = None if options.crop_ratio is None else "crop"
        return options.resize or implied_resize, options.crop_ratio
    if options.resize is not None or options.crop_ratio is not None:
        raise InputError("give resize and crop_ratio either as keywords or in preprocessing, not in both")
    return preprocessing.resize, preprocessing.crop_ratio if preprocessing.resize == "crop" else None


def _predict_classes(
    original: OriginalModel, binary_threshold: float, transform: InputTransform, subset: ImageSubset
) -> NDArray[np.int64]:
    scores = compute_scores(original.create_scorer(transform), subset)
    classes = scores.argmax(1) if scores.shape[1] > 1 else scores[:, 0] >= binary_threshold
    return np.asarray(classes, np.int64)
