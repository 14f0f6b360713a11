"""Train an image classifier, export it to verified int8 ONNX and run it on a Raspberry Pi."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from edgeclf_runtime import __version__
from edgeclf_runtime.errors import BackendError, EdgeclfError, GateError, InputError, ModelError, PictureError

if TYPE_CHECKING:
    from edgeclf.api import benchmark_model, evaluate, export, import_model, train, verify_model
    from edgeclf_runtime.classifier import Classifier
    from edgeclf_runtime.images.preprocessing import Preprocessing
    from edgeclf_runtime.kiosk.streaming import StreamedItem, stream_items
    from edgeclf_runtime.model.prediction import AttributePrediction, Prediction

__all__ = [
    "AttributePrediction",
    "BackendError",
    "Classifier",
    "EdgeclfError",
    "GateError",
    "InputError",
    "ModelError",
    "PictureError",
    "Prediction",
    "Preprocessing",
    "StreamedItem",
    "__version__",
    "benchmark_model",
    "evaluate",
    "export",
    "import_model",
    "stream_items",
    "train",
    "verify_model",
]

# Loaded on first use, so that `edgeclf --help` imports nothing heavy.
_MODULE_BY_NAME = {
    "AttributePrediction": "edgeclf_runtime.model.prediction",
    "Classifier": "edgeclf_runtime.classifier",
    "Prediction": "edgeclf_runtime.model.prediction",
    "Preprocessing": "edgeclf_runtime.images.preprocessing",
    "StreamedItem": "edgeclf_runtime.kiosk.streaming",
    "benchmark_model": "edgeclf.api",
    "evaluate": "edgeclf.api",
    "export": "edgeclf.api",
    "import_model": "edgeclf.api",
    "stream_items": "edgeclf_runtime.kiosk.streaming",
    "train": "edgeclf.api",
    "verify_model": "edgeclf.api",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module 'edgeclf' has no attribute {name!r}")
        return getattr(import_module(_MODULE_BY_NAME[name]), name)
