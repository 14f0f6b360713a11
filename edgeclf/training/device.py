"""The device and precision of training, and the process-wide state that training changes."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch

from edgeclf.training.cuda_graph import CudaGraphRecorder, GraphRecorder
from edgeclf_runtime.errors import InputError
from edgeclf_runtime.machine import get_processor_features

_NATIVE_BF16_FEATURES = {"avx512_bf16", "amx_bf16"}
_CUBLAS_WORKSPACE_VARIABLE = "CUBLAS_WORKSPACE_CONFIG"
_DETERMINISTIC_CUBLAS_WORKSPACE = ":4096:8"


@dataclass(frozen=True)
class Device:
    name: str = "cpu"
    bf16: bool = False

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.bf16 else torch.float32

    @property
    def data_device_name(self) -> str:
        """The device that holds and augments batches. MPS lacks some of the augmentation's operators."""
        return "cuda" if self.name == "cuda" else "cpu"

    def get_free_memory_bytes(self) -> int:
        """The data device's free memory, or 0 for the CPU, which reads images in place."""
        return torch.cuda.mem_get_info()[0] if self.name == "cuda" else 0

    def create_graph_recorder(self) -> GraphRecorder | None:
        return CudaGraphRecorder() if self.name == "cuda" else None

    @contextmanager
    def use_side_stream(self) -> Iterator[None]:
        """Run the block on a new CUDA stream, since the default one cannot be captured in a graph."""
        with ExitStack() as stack:
            if self.name == "cuda":
                torch.cuda.synchronize()
                stack.callback(torch.cuda.synchronize)
                stack.enter_context(torch.cuda.stream(torch.cuda.Stream()))
            yield

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.name if self.bf16 else "cpu", torch.bfloat16, enabled=self.bf16)

    def seed_generators(self, seed: int) -> None:
        """Seed the CPU and this device. `torch.manual_seed` would also reseed every other accelerator."""
        torch.default_generator.manual_seed(seed)
        if self.name != "cpu":
            torch.get_device_module(self.name).manual_seed(seed)

    @contextmanager
    def isolate_global_state(self) -> Iterator[None]:
        """Use deterministic kernels in the block, then restore those settings and torch's generators."""
        with ExitStack() as stack:
            stack.callback(torch.set_rng_state, torch.get_rng_state())
            if self.name != "cpu":
                accelerator = torch.get_device_module(self.name)
                stack.callback(accelerator.set_rng_state, accelerator.get_rng_state())
            if self.name == "cuda":
                stack.callback(
                    setattr, torch.backends.cudnn, "deterministic", torch.backends.cudnn.deterministic
                )
                torch.backends.cudnn.deterministic = True
                if _CUBLAS_WORKSPACE_VARIABLE not in os.environ:
                    stack.callback(os.environ.pop, _CUBLAS_WORKSPACE_VARIABLE)
                    os.environ[_CUBLAS_WORKSPACE_VARIABLE] = _DETERMINISTIC_CUBLAS_WORKSPACE
            yield

    def __str__(self) -> str:
        precision = "bf16" if self.bf16 else "float32"
        if self.name == "cpu":
            return f"cpu ({precision}, {torch.get_num_threads()} threads)"
        return f"{self.name} ({precision})"


def select_device(requested_name: str, mixed_precision: bool) -> Device:
    availability = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    available_names = [name for name, is_available in availability.items() if is_available]
    name = available_names[0] if requested_name == "auto" else requested_name
    if name not in available_names:
        raise InputError(f'torch finds no "{name}" device here: choose auto or cpu')
    return Device(name, bf16=mixed_precision and _has_native_bf16(name))


def _has_native_bf16(device_name: str) -> bool:
    """Emulated bf16 is several times slower than float32."""
    if device_name == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device_name == "cpu" and not _NATIVE_BF16_FEATURES.isdisjoint(get_processor_features())
