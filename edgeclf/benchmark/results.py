"""A benchmark's results. The field names are public: they are the keys of `bench --json`."""

import platform
from dataclasses import dataclass
from importlib.metadata import distributions
from typing import Self

from edgeclf_runtime.machine import get_processor_features, get_processor_name
from edgeclf_runtime.parallel import count_usable_cores

FORMAT_VERSION = 1
_LIBRARIES = (
    "edgeclf",
    "onnxruntime",
    "onnxruntime-gpu",
    "openvino",
    "torch",
    "numpy",
    "pillow",
    "simplejpeg",
)


@dataclass(frozen=True)
class Machine:
    processor: str
    features: tuple[str, ...]
    cores: int
    system: str
    versions: dict[str, str]

    @classmethod
    def detect(cls) -> Self:
        versions = {
            name: distribution.version for name in _LIBRARIES for distribution in distributions(name=name)
        }
        return cls(
            get_processor_name(),
            tuple(get_processor_features()),
            count_usable_cores(),
            f"{platform.system()} {platform.machine()}",
            {"python": platform.python_version(), **versions},
        )


@dataclass(frozen=True)
class FrameSet:
    description: str
    fingerprint: str


@dataclass(frozen=True)
class CaseKey:
    backend: str
    precision: str
    threads: int

    @property
    def name(self) -> str:
        unit = "threads" if self.threads > 1 else "thread"
        return f"{self.backend} {self.precision} on {self.threads} {unit}"


@dataclass(frozen=True)
class CaseResult(CaseKey):
    frames: int
    p50_ms: float
    p95_ms: float
    p99_ms: float
    per_second: float
    decode_ms: float
    resize_ms: float
    model_ms: float
    rest_ms: float
    load_seconds: float
    peak_memory_mb: float
    size_bytes: int | None

    @property
    def total_stage_ms(self) -> float:
        return self.decode_ms + self.resize_ms + self.model_ms + self.rest_ms


@dataclass(frozen=True)
class BudgetResult:
    """The recommended file against the limits. The budget is met if `violations` is empty."""

    file: str
    size_mb: float
    latency_ms: float | None
    """The lowest p50 on a backend that the file's verdict covers. None if there is no such measurement."""
    case: str | None
    max_size_mb: float | None
    max_latency_ms: float | None
    violations: tuple[str, ...]


@dataclass(frozen=True)
class BenchmarkResult:
    model: str
    pictures: FrameSet
    machine: Machine
    results: tuple[CaseResult, ...]
    failures: tuple[str, ...] = ()
    regressions: tuple[str, ...] = ()
    format_version: int = FORMAT_VERSION
    budget: BudgetResult | None = None
