"""The `general` model as a cached model file, and text heads for any file that has its encoder."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from edgeclf_runtime.errors import InputError, ModelError
from edgeclf_runtime.extras import require_extra
from edgeclf_runtime.files import compute_content_hash, write_atomic
from edgeclf_runtime.heads.head_set import HeadSet
from edgeclf_runtime.model.classes_file import ClassesFile, read_classes_file
from edgeclf_runtime.model.file import ModelFile, ModelInfo
from edgeclf_runtime.zero_shot.checkpoint import DIRECTORY_VARIABLE, Checkpoint, get_checkpoint
from edgeclf_runtime.zero_shot.encoders import (
    IMAGE_SIZES,
    TextTooLongError,
    create_model_directory,
    format_prompt,
    run_worker,
)
from edgeclf_runtime.zero_shot.text_heads import DEFAULT_CLASSES_PATH, build_zero_shot_heads
from edgeclf_runtime.zero_shot.upright import load_upright_probe

log = logging.getLogger(__name__)

_GRAPH_VERSION = 2  # Increment when the vision encoder's graph changes.


def read_general_model(
    classes: str | os.PathLike[str] | None = None,
    image_size: int = IMAGE_SIZES[0],
    weights_directory: Path | None = None,
) -> ModelFile:
    """Build the file unless it is cached. Each size caches the default classes and the latest `classes`."""
    if image_size not in IMAGE_SIZES:
        raise InputError(f"the general model's image size is 224 or 160, not {image_size}")
    classes_file = read_classes_file(classes or DEFAULT_CLASSES_PATH)
    checkpoint = _get_checkpoint(weights_directory)
    with _report_entry_problems(classes_file):
        heads = _build_heads(checkpoint, image_size, classes_file.classes, classes_file.attributes)
    heads_content = heads.to_bytes()
    directory = create_model_directory(checkpoint, "custom" if classes else "default")
    path = directory / f"general-{image_size}.onnx"
    record_path = path.with_suffix(".hashes")

    def format_record(model: ModelFile) -> bytes:
        return f"{_GRAPH_VERSION} {compute_content_hash(heads_content)} {model.hash}".encode()

    with FileLock(path.with_suffix(".lock")):
        with suppress(ModelError, FileNotFoundError):
            model = ModelFile.read(path)
            if record_path.read_bytes() == format_record(model):
                return model
        log.info("Building the general model at %d px, once", image_size)
        run_worker(
            "model",
            checkpoint,
            image_size=image_size,
            heads_hex=heads_content.hex(),
            text_encoder_id=checkpoint.fingerprint,
            path=str(path),
        )
        model = ModelFile.read(path)
        write_atomic(record_path, format_record(model))
        return model


def build_text_heads(
    info: ModelInfo, classes: Mapping[str, str], attributes: Mapping[str, Mapping[str, str]] | None = None
) -> HeadSet:
    """Build heads for the encoder of `info` from mappings of label to description."""
    if not info.takes_text_heads:
        raise InputError("this model has no text heads: only general, and models trained from it, have them")
    checkpoint = _get_checkpoint()
    if checkpoint.fingerprint != info.text_encoder_id:
        raise ModelError(
            f"this model was built from other weights than {checkpoint.weights_path}, so text heads from "
            f"those would not fit it: set {DIRECTORY_VARIABLE} to its weights, or build it again"
        )
    return _build_heads(checkpoint, info.preprocessing.height, classes, attributes)


def read_text_heads(info: ModelInfo, classes: str | os.PathLike[str]) -> HeadSet:
    classes_file = read_classes_file(classes)
    with _report_entry_problems(classes_file):
        return build_text_heads(info, classes_file.classes, classes_file.attributes)


@contextmanager
def _report_entry_problems(classes_file: ClassesFile) -> Iterator[None]:
    """Warn of each attribute that gets no head, and add the line to the error for a long description."""
    for name, values in classes_file.attributes.items():
        if not all(values.values()):
            log.warning(
                '%s: the attribute "%s" is not predicted until it is trained from labels, '
                "because a value has no description",
                classes_file.path,
                name,
            )
    try:
        yield
    except TextTooLongError as error:
        descriptions = {format_prompt(description): description for description in classes_file.key_paths}
        if error.text not in descriptions:
            raise
        raise InputError(f"{classes_file.locate_description(descriptions[error.text])}: {error}") from error


def _get_checkpoint(directory: Path | None = None) -> Checkpoint:
    require_extra("general", "the general model")
    require_extra("cpu", "the general model")
    return get_checkpoint(directory)


def _build_heads(
    checkpoint: Checkpoint,
    image_size: int,
    classes: Mapping[str, str],
    attributes: Mapping[str, Mapping[str, str]] | None,
) -> HeadSet:
    heads = build_zero_shot_heads(checkpoint, classes, attributes)
    return replace(heads, upright=load_upright_probe(checkpoint, image_size))
