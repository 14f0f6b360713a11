"""ONNX Runtime on CUDA: a session for each fixed batch size, with bound buffers and a captured graph."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime

from edgeclf_runtime.backends.base import Outputs, concatenate_outputs, run_each_image
from edgeclf_runtime.backends.onnx_runtime import create_session_options
from edgeclf_runtime.backends.self_check import check_logits, generate_batch_probe
from edgeclf_runtime.errors import BackendError, InputError
from edgeclf_runtime.extras import format_install_command
from edgeclf_runtime.images.decoding import Pixels
from edgeclf_runtime.model.file import INPUT_NAME, LOGITS_OUTPUT, ModelFile

log = logging.getLogger(__name__)

BATCH_SIZE = 32
_MIN_PADDED_COUNT = 4  # Fewer images are faster one by one than padded to BATCH_SIZE.
_BATCH_DIMENSION = "N"
_CAPTURE_REFUSAL = "cannot use the graph capture feature"

# ONNX Runtime keeps a captured graph for each thread, and a capture fails if another thread allocates on the
# device. So one thread makes every CUDA call of every model.
_device_thread = ThreadPoolExecutor(1, thread_name_prefix="cuda")


@dataclass(frozen=True)
class Device:
    """An execution provider, and the `OrtValue` device type of its memory."""

    provider: str
    memory_type: str


CUDA_DEVICE = Device("CUDAExecutionProvider", "cuda")


class Cuda:
    name = "cuda"

    def __init__(self, model: ModelFile, threads: int) -> None:
        if CUDA_DEVICE.provider not in onnxruntime.get_available_providers():
            raise InputError(
                "the cuda backend needs ONNX Runtime's GPU build: "
                f"run pip uninstall onnxruntime, then {format_install_command('cuda')}"
            )
        self._model = model
        self._threads = threads
        self._single_session = _device_thread.submit(self._open_single_session).result()
        # Opened by the first batch, so that a caller with single images does not pay for its memory.
        self._batch_session: _BoundSession | None = None
        self._supports_batches = True

    def run(self, batch: Pixels) -> Outputs:
        return _device_thread.submit(self._run_on_device_thread, batch).result()

    def _open_single_session(self) -> _BoundSession:
        if CUDA_DEVICE.memory_type == "cuda":
            onnxruntime.preload_dlls()
        return _BoundSession(self._model, self._threads, 1)

    def _run_on_device_thread(self, batch: Pixels) -> Outputs:
        if len(batch) == 1:
            return self._single_session.run(batch)
        session = self._get_batch_session() if len(batch) >= _MIN_PADDED_COUNT else None
        if session is None:
            return run_each_image(self._single_session.run, batch)
        starts = range(0, len(batch), BATCH_SIZE)
        return concatenate_outputs([session.run(batch[start : start + BATCH_SIZE]) for start in starts])

    def _get_batch_session(self) -> _BoundSession | None:
        if self._batch_session is None and self._supports_batches:
            try:
                self._batch_session = self._open_batch_session()
            except Exception as error:  # ONNX Runtime's exceptions share no other base.
                self._supports_batches = False
                log.warning(
                    "CUDA runs %s one image at a time, as batches failed: %s", self._model.name, error
                )
        return self._batch_session

    def _open_batch_session(self) -> _BoundSession:
        """Compare the capturing run, and a replay with another image in each row, with single images."""
        session = _BoundSession(self._model, self._threads, BATCH_SIZE)
        probe = generate_batch_probe(self._model.info.preprocessing.shape)
        expected = run_each_image(self._single_session.run, probe)[LOGITS_OUTPUT]
        for offset in range(2):
            indices = (np.arange(BATCH_SIZE) + offset) % len(probe)
            check_logits(
                session.run(probe[indices])[LOGITS_OUTPUT], expected[indices], self._model, self.name
            )
        return session


class _BoundSession:
    """The first run captures a graph, and later runs replay it on the same buffers. Not thread-safe."""

    def __init__(self, model: ModelFile, threads: int, batch_size: int) -> None:
        self._session = _create_session(model, threads, batch_size)
        self._binding = self._session.io_binding()
        self._host_input = np.zeros((batch_size, *model.info.preprocessing.shape), np.uint8)
        self._input = _allocate_on_device(self._host_input.shape, np.uint8)
        self._binding.bind_ortvalue_input(INPUT_NAME, self._input)
        # A file may have a familiarity output and no threshold for it, which `get_output_shapes` omits.
        shapes = {output.name: output.shape for output in self._session.get_outputs()}
        shapes |= model.info.get_output_shapes()
        self._outputs = {
            name: _allocate_on_device((batch_size, *shape[1:]), np.float32) for name, shape in shapes.items()
        }
        for name, value in self._outputs.items():
            self._binding.bind_ortvalue_output(name, value)

    def run(self, batch: Pixels) -> Outputs:
        """`batch` may be shorter than the buffer, whose other rows keep earlier images."""
        self._host_input[: len(batch)] = batch
        self._input.update_inplace(self._host_input)
        self._binding.synchronize_inputs()  # The copy and the graph are on different streams.
        self._session.run_with_iobinding(self._binding)
        return {name: value.numpy()[: len(batch)].copy() for name, value in self._outputs.items()}


def _allocate_on_device(shape: tuple[int, ...], dtype: type[np.generic]) -> Any:
    return onnxruntime.OrtValue.ortvalue_from_shape_and_type(list(shape), dtype, CUDA_DEVICE.memory_type, 0)


def create_device_session_options(threads: int, batch_size: int) -> Any:
    options = create_session_options(threads)
    # With a constant batch size, shape arithmetic is folded. It would run on the CPU, and prevent a capture.
    options.add_free_dimension_override_by_name(_BATCH_DIMENSION, batch_size)
    # Makes a float graph of an int8 one: its weights are folded to float32, and no int8 kernel is fused.
    # Activations are still rounded, so it computes the function that the file's verdict measured.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    return options


def _create_session(model: ModelFile, threads: int, batch_size: int) -> Any:
    def create(enable_cuda_graph: str) -> Any:
        return onnxruntime.InferenceSession(
            model.source.get_path_or_bytes(),
            create_device_session_options(threads, batch_size),
            # TF32 keeps 10 bits of mantissa, too few for the float file's tolerance.
            providers=[(CUDA_DEVICE.provider, {"use_tf32": "0", "enable_cuda_graph": enable_cuda_graph})],
            enable_fallback=0,
        )

    try:
        session = create("1")
    except Exception as error:  # ONNX Runtime's exceptions share no other base.
        if _CAPTURE_REFUSAL not in str(error):
            raise
        log.warning("Part of %s runs on the CPU, so CUDA captures no graph of it: %s", model.name, error)
        session = create("0")
    if session.get_providers()[0] != CUDA_DEVICE.provider:
        raise BackendError(
            "CUDA did not start, so the model would run on the CPU: "
            "check the driver with nvidia-smi, or choose the onnxruntime backend"
        )
    return session
