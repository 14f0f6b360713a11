"""The file that `bench --out` writes and `bench --baseline` reads. The field names are its keys."""

import json
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from edgeclf.benchmark.results import BenchmarkResult

type _PositiveNumber = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class _Document(BaseModel):
    model_config = ConfigDict(frozen=True, from_attributes=True)


class _Frames(_Document):
    description: str
    fingerprint: str


class _Processor(_Document):
    processor: str
    features: tuple[str, ...]


class _Machine(_Processor):
    cores: int
    system: str
    versions: dict[str, str]


class BaselineCase(_Document):
    backend: str
    precision: str
    threads: int
    p50_ms: _PositiveNumber
    peak_memory_mb: _PositiveNumber


class _Case(BaselineCase):
    frames: int
    p95_ms: float
    p99_ms: float
    per_second: float
    decode_ms: float
    resize_ms: float
    model_ms: float
    rest_ms: float
    load_seconds: float
    size_bytes: int | None


class BaselineDocument(_Document):
    """The keys that the gate reads. The others are ignored."""

    format_version: int
    pictures: _Frames
    machine: _Processor
    results: tuple[BaselineCase, ...]


class _Budget(_Document):
    file: str
    size_mb: float
    latency_ms: float | None
    case: str | None
    max_size_mb: float | None
    max_latency_ms: float | None
    violations: tuple[str, ...]


class _ResultDocument(BaselineDocument):
    model: str
    machine: _Machine
    results: tuple[_Case, ...]
    failures: tuple[str, ...]
    regressions: tuple[str, ...]
    budget: _Budget | None


def serialize_result(result: BenchmarkResult) -> bytes:
    return json.dumps(_ResultDocument.model_validate(result).model_dump(), indent=1).encode() + b"\n"
