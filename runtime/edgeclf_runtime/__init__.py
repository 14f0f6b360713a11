"""The torch-free runtime: the model file, preprocessing, backends and the kiosk."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from edgeclf_runtime.kiosk.streaming import StreamedItem, stream_items

__all__ = ["StreamedItem", "__version__", "stream_items"]

# These libraries send telemetry unless it is disabled before their first import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

__version__ = "0.1.0"

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        # Loaded on first use, since it needs the kiosk's extra.
        if name not in ("StreamedItem", "stream_items"):
            raise AttributeError(f"module 'edgeclf_runtime' has no attribute {name!r}")
        return getattr(import_module("edgeclf_runtime.kiosk.streaming"), name)
