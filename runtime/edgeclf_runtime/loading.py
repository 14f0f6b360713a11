"""Resolves a MODEL argument: a file, a run, a built-in name or `general`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from edgeclf_runtime.errors import InputError
from edgeclf_runtime.model import exports
from edgeclf_runtime.model.file import ModelFile

if TYPE_CHECKING:
    from edgeclf_runtime.heads.head_set import HeadSet

GENERAL_MODEL = exports.GENERAL_MODEL
DEFAULT_IMAGE_SIZE = 224


def is_general(model: str | os.PathLike[str]) -> bool:
    return os.fspath(model) == GENERAL_MODEL and not exports.is_model_path(model)


def read_model(
    model: str | os.PathLike[str],
    precision: str | None = None,
    *,
    classes: str | os.PathLike[str] | None = None,
    image_size: int = DEFAULT_IMAGE_SIZE,
) -> ModelFile:
    """`precision` selects a run's file, and `image_size` that of `general`. `classes` gives text heads."""
    if is_general(model):
        from edgeclf_runtime.zero_shot.general import read_general_model

        return read_general_model(classes, image_size)
    model_file = exports.read_local_model(model, precision)
    if classes is None:
        return model_file
    heads = load_text_heads(model_file, classes)
    from edgeclf_runtime.builder.replacement import replace_heads

    return replace_heads(model_file, heads)


def has_float_file(model: str | os.PathLike[str]) -> bool:
    """Whether `model` is a run that has exported a float file."""
    if not Path(model, exports.EXPORTS_FILE).is_file():
        return False
    return any(file.precision == "float32" for file in exports.Exports.read(Path(model)).files)


def load_text_heads(model: ModelFile, classes: str | os.PathLike[str]) -> HeadSet:
    if not model.info.takes_text_heads:
        raise InputError(
            f"{model.name} has no text heads, so --classes cannot change its classes: leave --classes out, "
            f"use the model {GENERAL_MODEL}, or train a model with those classes"
        )
    from edgeclf_runtime.zero_shot.general import read_text_heads

    return read_text_heads(model.info, classes)
