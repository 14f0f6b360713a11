"""The inputs of a report. Nothing here needs the report extra."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from edgeclf.data.loading import LoadedData
from edgeclf.metrics.attributes import AttributeScore
from edgeclf.metrics.predictions import LabelledPredictions
from edgeclf.runs.metadata import EpochMetrics
from edgeclf_runtime.images.decoding import ImageInput


@dataclass(frozen=True)
class LayerSummary:
    name: str
    output_shape: tuple[int, ...]
    parameter_count: int


@dataclass(frozen=True)
class ExportRow:
    """The field names are public: they are the keys of `table` in `export --json`."""

    name: str
    precision: str
    size_bytes: int | None
    accuracy: float | None
    agreement: float | None
    latency_ms: float | None
    verdict: str = ""
    recommended: bool = False
    quantization: str | None = None


@dataclass(frozen=True)
class ReportContent:
    """Text that names a file belongs in `private_settings` or `private_warnings`.

    A report without images is meant for sharing, and omits both. Class names are always shown.
    """

    title: str
    predictions: LabelledPredictions
    data: LoadedData | None = None
    history: Sequence[EpochMetrics] = ()
    layers: Sequence[LayerSummary] = ()
    settings: Mapping[str, str] = field(default_factory=dict)
    exports: Sequence[ExportRow] = ()
    export_notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    private_settings: Mapping[str, str] = field(default_factory=dict)
    private_warnings: Sequence[str] = ()
    attributes: Mapping[str, AttributeScore] = field(default_factory=dict)


@dataclass(frozen=True)
class SuspectImage:
    """An image whose label is probably incorrect. A higher `score`, from 0 to 1, is more suspect."""

    name: str
    image: ImageInput
    label: str
    suggestion: str
    score: float
