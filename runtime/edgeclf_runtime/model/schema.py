"""The stored form of a model's metadata. These field names are the file format: never rename one."""

from typing import Any, Literal

from pydantic import BaseModel, Field, PositiveInt, field_validator

from edgeclf_runtime.images.resizing import Interpolation, ResizeMode
from edgeclf_runtime.validation import Labels, VersionedDocument

type Precision = Literal["float32", "int8"]


class PreprocessingDocument(BaseModel, extra="forbid", strict=True):
    height: int
    width: int
    channels: int
    resize: ResizeMode = "squash"
    crop_ratio: float = 1.0
    interpolation: Interpolation = "bilinear"


class ThresholdsDocument(BaseModel, extra="forbid", strict=True):
    confidence: float = 0.9
    familiarity: float | None = None
    binary: float | None = None
    positive_index: Literal[0, 1] = 1


class SelfCheckDocument(BaseModel, extra="forbid", strict=True):
    logits: list[list[float]]
    tolerance: float


class _CoverageDocument(BaseModel, strict=True):
    """The fields of the parity result that the runtime reads. The others belong to the exporter."""

    backends: list[str] = []
    excluded_backends: dict[str, str] = {}
    processor_family: str | None = None


class AttributeDocument(BaseModel, extra="forbid", strict=True):
    labels: Labels
    threshold: float


class EncoderDocument(BaseModel, extra="forbid", strict=True):
    id: str
    embedding_size: PositiveInt
    text_encoder_id: str | None


class MetadataDocument(VersionedDocument, extra="forbid", strict=True):
    labels: Labels
    preprocessing: PreprocessingDocument
    precision: Precision = "float32"
    thresholds: ThresholdsDocument
    self_check: SelfCheckDocument
    parity: dict[str, Any] | None = None
    architecture: str = ""
    label_source: Literal["human", "model-labelled", "mixed", "descriptions"] = "human"
    # Format 2 added these.
    encoder: EncoderDocument | None = None
    attributes: dict[str, AttributeDocument] = Field(default_factory=dict)
    orientations: list[str] = Field(default_factory=list)
    any_angle: bool = False

    @field_validator("parity")
    @classmethod
    def _check_coverage(cls, parity: dict[str, Any] | None) -> dict[str, Any] | None:
        _CoverageDocument.model_validate(parity or {})
        return parity
