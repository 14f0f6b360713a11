"""Reads a torch classifier: timm weights, a `torch.export` program, or a module in memory."""

import logging
import statistics
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import onnx_ir as ir
from torch import nn

from edgeclf.conversion.input_format import InputFormat, infer_input_format
from edgeclf.conversion.original_model import OriginalModel
from edgeclf.conversion.scorers import create_module_scorer
from edgeclf.data.readers.label_file import resolve_labels
from edgeclf.models.exported_program import load_exported_program
from edgeclf.options.conversion import ImportOptions
from edgeclf.runs.run import ORIGINAL_PROGRAM_FILE, ORIGINAL_WEIGHTS_FILE
from edgeclf_export.from_torch import convert_torch_module
from edgeclf_runtime.errors import EdgeclfError, InputError, ModelError
from edgeclf_runtime.images.preprocessing import Preprocessing
from edgeclf_runtime.images.resizing import ResizeMode

if TYPE_CHECKING:
    from edgeclf.models.timm_weights import TimmModel

log = logging.getLogger(__name__)

_RESIZE_BY_CROP_MODE: dict[str, ResizeMode] = {"center": "crop", "squash": "squash", "border": "pad"}


def read_timm_model(
    file: Path, architecture: str, options: ImportOptions, data_labels: tuple[str, ...]
) -> OriginalModel:
    from edgeclf.models.timm_weights import load_timm_model

    model = load_timm_model(file, architecture, (options.size, options.size) if options.size else None)
    channels, height, width = model.input_shape
    metadata = {"names": "\n".join(model.list_imagenet_classes())} if options.labels is None else {}
    original = read_module(
        file.name,
        model.module,
        InputFormat(Preprocessing(height, width, channels)),
        resolve_labels(options.labels, metadata, data_labels),
        _apply_timm_config(options, model),
    )
    torch_files = {ORIGINAL_WEIGHTS_FILE: model.serialize_weights()}
    return replace(original, architecture=architecture, torch_files=torch_files)


def read_exported_program(file: Path, options: ImportOptions, data_labels: tuple[str, ...]) -> OriginalModel:
    module = load_exported_program(file)
    input_format = infer_input_format(module.dimensions, options)
    labels = resolve_labels(options.labels, {}, data_labels)
    original = read_module(file.name, module, input_format, labels, options, module.batch_size or None)
    return replace(original, torch_files={ORIGINAL_PROGRAM_FILE: module.archive})


def read_module(
    name: str,
    module: nn.Module,
    input_format: InputFormat,
    labels: tuple[str, ...],
    options: ImportOptions,
    batch_size: int | None = None,
) -> OriginalModel:
    """`module` is in float32 and in evaluation mode. `batch_size` is given if its graph fixes one."""
    create_scorer = partial(create_module_scorer, module)
    transform = input_format.build_transform(1, [0], [1])
    images = np.zeros((2, *input_format.preprocessing.shape), np.uint8)
    input_shape = transform.apply(images).shape[1:]
    try:
        create_scorer(transform)(images)
    except (RuntimeError, AttributeError, TypeError, ValueError, AssertionError) as error:
        raise InputError(
            f"the module must turn float32 {['N', *input_shape]} into one tensor of scores: {error}"
        ) from error
    try:
        proto = ir.serde.serialize_model(convert_torch_module(module, input_shape, batch_size))
    except EdgeclfError as error:
        raise ModelError(f"{name} cannot be imported: {error}") from error
    return OriginalModel(name, proto, input_format, create_scorer, labels, options)


def _apply_timm_config(options: ImportOptions, model: TimmModel) -> ImportOptions:
    config = model.config
    mean = tuple(config.mean)
    std = tuple(config.std)
    if model.input_shape[0] == 1:
        mean = (statistics.fmean(mean),)
        std = (statistics.fmean(std),)
    resize = options.resize or ("crop" if options.crop_ratio else _RESIZE_BY_CROP_MODE[config.crop_mode])
    crop_ratio = options.crop_ratio
    if resize == "crop" and crop_ratio is None:
        crop_ratio = min(config.crop_pct, 1)
    if options.resize is None and resize != "crop" and (resize, config.crop_pct) != ("squash", 1):
        log.warning(
            'timm\'s crop mode "%s" at a ratio of %g has no exact equivalent: using --resize %s.',
            config.crop_mode,
            config.crop_pct,
            resize,
        )
    return replace(
        options,
        mean=options.mean or mean,
        std=options.std or std,
        resize=resize,
        crop_ratio=crop_ratio,
        interpolation=options.interpolation
        or ("bilinear" if config.interpolation == "bilinear" else "bicubic"),
    )
