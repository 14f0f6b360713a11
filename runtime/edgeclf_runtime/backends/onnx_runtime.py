"""ONNX Runtime, on the CPU."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from edgeclf_runtime.backends.base import Outputs, run_each_image
from edgeclf_runtime.backends.self_check import generate_batch_probe
from edgeclf_runtime.images.decoding import Pixels
from edgeclf_runtime.memory import is_memory_releasable, release_free_memory

_FATAL_LOG_LEVEL = 4


def create_session_options(threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = _FATAL_LOG_LEVEL  # Errors are raised as exceptions.
    # A memory pattern is allocated in addition to the first run's buffers, and saves no measurable time.
    options.enable_mem_pattern = False
    options.enable_cpu_mem_arena = not is_memory_releasable()
    # Spinning between runs would occupy whole cores in an idle daemon.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # By default it also accepts the ORT format, which `check_self_contained` cannot parse.
    options.add_session_config_entry("session.load_model_format", "ONNX")
    return options


class OnnxRuntime:
    name = "onnxruntime"

    def __init__(self, content: bytes | Path, threads: int) -> None:
        self.session = onnxruntime.InferenceSession(
            content, create_session_options(threads), providers=["CPUExecutionProvider"], enable_fallback=0
        )
        release_free_memory()
        self._input_name = self.session.get_inputs()[0].name
        self._output_names = [output.name for output in self.session.get_outputs()]

    def run(self, batch: Pixels) -> Outputs:
        if len(batch) == 1 or self._is_batch_invariant:
            return self._run_session(batch)
        return run_each_image(self._run_session, batch)

    def _run_session(self, batch: Pixels) -> Outputs:
        arrays = self.session.run(self._output_names, {self._input_name: batch})
        return dict(zip(self._output_names, arrays, strict=True))

    @cached_property
    def _is_batch_invariant(self) -> bool:
        """Whether a batch gives the same bits as its images one by one.

        It does not with dynamic quantization over the batch, or a batch size that is fixed in the graph.
        """
        probe = generate_batch_probe(tuple(self.session.get_inputs()[0].shape[1:]))
        expected = run_each_image(self._run_session, probe)
        try:
            outputs = self._run_session(probe)
        except Exception:  # ONNX Runtime's exceptions share no other base.
            return False
        return all(np.array_equal(outputs[name], expected[name]) for name in expected)
