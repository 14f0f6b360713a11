"""The inference backends. Each library is imported only when its backend is opened."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Literal

from edgeclf_runtime.errors import BackendError, EdgeclfError, InputError, ModelError
from edgeclf_runtime.extras import has_extra, require_extra

if TYPE_CHECKING:
    from edgeclf_runtime.backends.base import Backend
    from edgeclf_runtime.model.file import ModelFile

type BackendName = Literal["onnxruntime", "openvino", "cuda"]

BACKENDS: tuple[BackendName, ...] = ("onnxruntime", "openvino", "cuda")
_MAX_LIBRARY_MESSAGE_LENGTH = 400


def list_installed_backends(precision: str) -> list[str]:
    """The installed backends that suit a file of `precision`. CUDA takes an int8 file only when named."""
    names = []
    if has_extra("cpu"):
        names.append("onnxruntime")
    if has_extra("openvino"):
        names.append("openvino")
    if precision == "float32" and find_spec("onnxruntime"):
        import onnxruntime

        if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
            names.append("cuda")
    return names


def open_backend(name: str, model: ModelFile, threads: int) -> Backend:
    """Load `model` on the backend `name`, without its self-check."""
    if name not in BACKENDS:
        raise InputError(f'no backend "{name}": choose from auto, {", ".join(BACKENDS)}')
    require_extra("openvino" if name == "openvino" else "cpu", f"the {name} backend")
    try:
        return _create_backend(name, model, threads)
    except EdgeclfError:
        raise
    except Exception as error:  # The libraries' exceptions share no other base.
        error_type = ModelError if name == "onnxruntime" else BackendError
        message = " ".join(str(error).split())[:_MAX_LIBRARY_MESSAGE_LENGTH]
        raise error_type(f"{name} cannot load {model.name}: {message}") from error


def _create_backend(name: BackendName, model: ModelFile, threads: int) -> Backend:
    match name:
        case "onnxruntime":
            from edgeclf_runtime.backends.onnx_runtime import OnnxRuntime

            return OnnxRuntime(model.source.get_path_or_bytes(), threads)
        case "cuda":
            from edgeclf_runtime.backends.cuda import Cuda

            return Cuda(model, threads)
        case "openvino":
            from edgeclf_runtime.backends.open_vino import OpenVino

            return OpenVino(model.content, threads)
