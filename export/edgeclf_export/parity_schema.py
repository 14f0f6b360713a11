"""The stored form of a parity result: the `parity` object in a model file's metadata and in --json."""

from typing import Any

from pydantic import BaseModel, Field, ValidationError

from edgeclf_export.parity import ParityLimits, ParityResult, ParityVerdict, QuantizationMethod
from edgeclf_runtime.errors import ModelError
from edgeclf_runtime.model.file import ModelFile


class LimitsDocument(BaseModel):
    min_agreement: float = Field(ge=0, le=1)
    max_accuracy_drop: float = Field(ge=0, lt=1)


class ParityDocument(BaseModel):
    """The keys are released. None has a default, so renaming an attribute of `ParityResult` is an error."""

    verdict: ParityVerdict
    reason: str
    pictures: str
    count: int
    agreement: float
    agreement_ci: tuple[float, float]
    accuracy: float | None
    accuracy_drop: float
    accuracy_drop_ci: tuple[float, float]
    max_difference: float
    unchecked_classes: tuple[str, ...]
    backends: tuple[str, ...]
    excluded_backends: dict[str, str]
    processor_family: str
    limits: LimitsDocument | None
    quantization: QuantizationMethod | None


class _RecordedDocument(BaseModel):
    """What a later check of the file reuses. Version 0.1 stored neither key."""

    limits: LimitsDocument | None = None
    quantization: QuantizationMethod | None = None


def serialize_parity(result: ParityResult) -> dict[str, Any]:
    return ParityDocument.model_validate(result, from_attributes=True).model_dump()


def read_recorded_limits(model: ModelFile) -> ParityLimits:
    """Return the limits that the file was judged by, or the defaults if it records none."""
    limits = _read_recorded(model).limits
    return ParityLimits(limits.min_agreement, limits.max_accuracy_drop) if limits else ParityLimits()


def read_recorded_quantization(model: ModelFile) -> QuantizationMethod | None:
    return _read_recorded(model).quantization


def _read_recorded(model: ModelFile) -> _RecordedDocument:
    try:
        return _RecordedDocument.model_validate(model.info.parity or {})
    except ValidationError as error:
        raise ModelError(f"{model.name} has a damaged parity result: export it again") from error
