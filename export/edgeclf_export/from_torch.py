"""A torch module as a bare ONNX graph."""

import contextlib
import copy
import io
import logging
import warnings
from collections.abc import Iterator

import onnx
import onnx_ir as ir
import torch
from onnx_ir.passes.common import IdentityEliminationPass

from edgeclf_runtime.builder.editing import OPSET
from edgeclf_runtime.errors import EdgeclfError


def convert_torch_module(
    module: torch.nn.Module, input_shape: tuple[int, ...], batch_size: int | None = None
) -> ir.Model:
    """`module` is in eval mode on the CPU, and takes float32 [N, *input_shape]. It is not mutated.

    N is dynamic, unless the module takes only `batch_size` images.
    """
    # In channels-last format, pooling is exported with a Gather that only restates the memory layout.
    module = copy.deepcopy(module).to(memory_format=torch.contiguous_format)
    try:
        with _silence_exporter():
            program = torch.onnx.export(
                module,
                (torch.zeros(batch_size or 2, *input_shape),),
                dynamic_shapes=None if batch_size else ({0: torch.export.Dim.AUTO},),
                opset_version=OPSET,
                external_data=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise EdgeclfError(f"torch cannot export this module to ONNX: {cause}") from error
    assert program is not None
    return program.model


def trace_torch_module(module: torch.nn.Module, example_input: torch.Tensor) -> ir.Model:
    """For timing only: tracing is far quicker than `convert_torch_module`, but fixes any control flow."""
    content = io.BytesIO()
    try:
        with _silence_exporter():
            torch.onnx.export(
                module,
                (example_input,),
                content,  # type: ignore[arg-type]
                input_names=["inputs"],
                dynamic_axes={"inputs": [0]},
                opset_version=OPSET,
                dynamo=False,
            )
    except RuntimeError:  # The tracer supports fewer operators.
        return convert_torch_module(module, example_input.shape[1:])
    model = ir.serde.deserialize_model(onnx.load_from_string(content.getvalue()))
    return IdentityEliminationPass()(model).model  # The tracer shares equal weights through Identity nodes.


@contextlib.contextmanager
def _silence_exporter() -> Iterator[None]:
    logger = logging.getLogger("torch.onnx")
    previous_level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logger.setLevel(previous_level)
