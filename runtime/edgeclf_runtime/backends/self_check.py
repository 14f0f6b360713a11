"""Generated images with known logits, which detect a processor or backend that computes differently."""

import hashlib

import numpy as np
from numpy.typing import NDArray

from edgeclf_runtime.backends.base import Backend, Outputs, run_each_image
from edgeclf_runtime.errors import BackendError, ModelError
from edgeclf_runtime.images.decoding import Pixels
from edgeclf_runtime.images.preprocessing import Preprocessing
from edgeclf_runtime.model.file import (
    LOGITS_OUTPUT,
    ModelFile,
    ModelInfo,
)

_GRID_SIDES = (4, 7, 12, 20)  # In cells, one for each image.
_TEXT_ENCODER_IMAGE_COUNT = 2  # Each takes a second on a Raspberry Pi.


def generate_check_images(preprocessing: Preprocessing) -> Pixels:
    """Grids of high-contrast cells. They are part of the file format, so no library's RNG is used."""
    height, width, channels = preprocessing.shape
    images = []
    for side in _GRID_SIDES:
        noise = hashlib.shake_128(bytes([side])).digest(side * side * channels)
        levels = np.frombuffer(noise, np.uint8).reshape(side, side, channels).astype(np.int32)
        grid = np.clip(2 * levels - 96, 0, 255).astype(np.uint8)
        rows = np.arange(height) * side // height
        columns = np.arange(width) * side // width
        images.append(grid[rows][:, columns])
    return np.stack(images)


def select_check_images(info: ModelInfo) -> Pixels:
    images = generate_check_images(info.preprocessing)
    return images[:_TEXT_ENCODER_IMAGE_COUNT] if info.takes_text_heads else images


def compute_check_logits(backend: Backend, preprocessing: Preprocessing) -> NDArray[np.float32]:
    return run_each_image(backend.run, generate_check_images(preprocessing))[LOGITS_OUTPUT]


def generate_batch_probe(image_shape: tuple[int, ...]) -> Pixels:
    """The check images at four brightness levels, so that their ranges differ from the batch's."""
    height, width, channels = image_shape
    images = generate_check_images(Preprocessing(height, width, channels))
    return np.stack([image >> shift for shift, image in enumerate(images)])


def compute_relative_error(logits: NDArray[np.float32], expected: NDArray[np.float32]) -> float:
    """Root-mean-square error over the standard deviation of `expected`, which counts as at least 1."""
    return float(np.sqrt(np.mean((logits - expected) ** 2)) / max(1.0, expected.std(axis=1).mean()))


def run_self_check(backend: Backend, model: ModelFile) -> None:
    check = model.info.self_check
    assert check is not None  # ModelFile.parse requires one.
    try:
        outputs = [backend.run(image[None]) for image in select_check_images(model.info)]
        _check_output_shapes(outputs[0], model.info)
        expected = np.array(check.logits, np.float32)
        logits = np.concatenate([output[LOGITS_OUTPUT] for output in outputs])
        if logits.shape != expected.shape:
            raise ValueError(f"its self-check has shape {expected.shape}, expected {logits.shape}")
    except Exception as error:  # The backends' exceptions share no other base.
        raise ModelError(f"{model.name} is damaged: {error}") from error
    check_logits(logits, expected, model, backend.name)


def check_logits(
    logits: NDArray[np.float32], expected: NDArray[np.float32], model: ModelFile, backend_name: str
) -> None:
    """Raise `BackendError` if `logits` are outside the tolerance of the model's self-check."""
    check = model.info.self_check
    assert check is not None
    relative_error = compute_relative_error(logits, expected)
    if not relative_error <= check.tolerance:  # NaN fails too.
        raise BackendError(
            f"{model.name} fails its self-check on {backend_name}: its logits differ by "
            f"{relative_error:.1%}, where {check.tolerance:.1%} is allowed. The file is damaged or this "
            "processor computes differently: copy it again, or try another backend or the float file"
        )


def _check_output_shapes(outputs: Outputs, info: ModelInfo) -> None:
    for name, expected_shape in info.get_output_shapes().items():
        if name not in outputs:
            raise ValueError(f'it has no output "{name}"')
        if outputs[name].shape != expected_shape:
            raise ValueError(
                f'its outputs do not match its labels: "{name}" has shape {outputs[name].shape}, '
                f"expected {expected_shape}"
            )
