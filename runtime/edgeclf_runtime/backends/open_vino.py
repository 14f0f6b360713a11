"""OpenVINO on the CPU."""

import queue
from typing import Any

import openvino

from edgeclf_runtime.backends.base import Outputs, run_each_image
from edgeclf_runtime.errors import BackendError
from edgeclf_runtime.images.decoding import Pixels


class OpenVino:
    name = "openvino"

    def __init__(self, content: bytes, threads: int) -> None:
        core = openvino.Core()
        self._model = core.read_model(content)
        shape = self._model.input().get_partial_shape()
        self._model.reshape([1, *(shape[axis].get_length() for axis in (1, 2, 3))])  # Static is faster.
        self._output_names = [output.get_names() for output in self._model.outputs]
        self._model.add_outputs(_find_residual_branches(self._model))
        self._core = core
        self._threads = threads
        self._idle_requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._idle_requests.put(self._create_request())

    def _create_request(self) -> Any:
        # Requests on one compiled model queue for its one stream, so each concurrent caller gets its own.
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": self._threads,
            "INFERENCE_PRECISION_HINT": "f32",  # The default is bf16 or f16.
            "ENABLE_CPU_PINNING": False,
        }
        compiled_model = self._core.compile_model(self._model, "CPU", settings)
        precision = compiled_model.get_property("INFERENCE_PRECISION_HINT")
        if precision != openvino.Type.f32:
            raise BackendError(f"OpenVINO would compute in {precision}: choose the onnxruntime backend")
        request = compiled_model.create_infer_request()
        return request, request.get_input_tensor().data

    def run(self, batch: Pixels) -> Outputs:
        if len(batch) > 1:
            return run_each_image(self.run, batch)
        try:
            request, input_buffer = self._idle_requests.get_nowait()
        except queue.Empty:
            request, input_buffer = self._create_request()
        input_buffer[...] = batch
        shared_outputs = request.infer(share_outputs=True).to_tuple()
        # An output has several names if OpenVINO merged tensors. The residual branches come last.
        outputs = {
            name: array.copy()
            for names, array in zip(self._output_names, shared_outputs, strict=False)
            for name in names
        }
        self._idle_requests.put((request, input_buffer))
        return outputs


def _find_residual_branches(model: Any) -> list[str]:
    """The names of the quantized tensors whose only consumer is an Add.

    OpenVINO fuses such an Add into the convolution before it, and then skips the rounding between the two,
    which changes predictions. It does not fuse across a model output.
    """
    outputs = [output for operation in model.get_ops() for output in operation.outputs()]
    tensor_names = {name for output in outputs for name in output.get_names()}
    quantized_names = {
        name.removesuffix("/dq") + "/q"
        for output in outputs
        if [target.get_node().get_type_name() for target in output.get_target_inputs()] == ["Add"]
        for name in output.get_names()
        if name.endswith("/dq")
    }
    return sorted(quantized_names & tensor_names)
