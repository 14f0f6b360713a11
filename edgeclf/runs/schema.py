"""The stored form of a run's JSON files. Field names here are file keys: never rename one."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag, TypeAdapter, ValidationError

from edgeclf.data.dataset import DataSpec, Origin, OriginKind, Sample, Split
from edgeclf.models.recipe import Recipe
from edgeclf.runs.budget import CandidateResult, CandidateStatus, RunBudget
from edgeclf.runs.metadata import (
    AttributeResults,
    EpochMetrics,
    FrozenRunMetadata,
    ImportedRunMetadata,
    RunMetadata,
    RunResults,
    RunStatus,
    SourceResults,
    TrainedRunMetadata,
)
from edgeclf_runtime.errors import EdgeclfError, InputError
from edgeclf_runtime.images.preprocessing import Preprocessing
from edgeclf_runtime.model.file import Thresholds
from edgeclf_runtime.model.input_transform import InputTransform, Layout
from edgeclf_runtime.validation import check_format_version

FORMAT_VERSION = 1


class Document(BaseModel):
    """Converts to and from a dataclass by keyword, so a renamed attribute raises and never changes a file."""

    model_config = ConfigDict(frozen=True, extra="forbid", from_attributes=True, defer_build=True)


class _DataSpecDocument(Document):
    source: str
    test: str | None
    images: str | None
    file_column: str | None
    label_column: str | None
    split_column: str | None
    group_column: str | None
    group_pattern: str | None
    attribute_columns: tuple[str, ...] | None = None
    members: tuple[_DataSpecDocument, ...] | None = Field(default=None, exclude_if=lambda specs: not specs)

    def to_spec(self) -> DataSpec:
        fields = dict(self)
        fields["members"] = tuple(member.to_spec() for member in self.members) if self.members else None
        return DataSpec(**fields)


class _PreprocessingDocument(Document):
    height: int
    width: int
    channels: int
    resize: str
    crop_ratio: float = 1.0
    interpolation: str = Field(default="bilinear", exclude_if=lambda name: name == "bilinear")


class _NormalizationDocument(Document):
    mean: Annotated[tuple[float, ...], Field(min_length=1)]
    deviation: Annotated[tuple[float, ...], Field(min_length=1)]


class _InputTransformDocument(_NormalizationDocument):
    layout: Layout
    shape: tuple[int, ...] | None
    blue_first: bool


class _ThresholdsDocument(Document):
    confidence: float
    familiarity: float | None
    binary: float | None
    positive_index: Literal[0, 1] = Field(default=1, exclude_if=lambda index: index == 1)


class _AttributeResultsDocument(Document):
    validation_accuracy: float | None
    test_accuracy: float | None


class _SourceResultsDocument(Document):
    kind: OriginKind
    train_count: int
    validation_count: int
    test_count: int
    validation_accuracy: float | None
    test_accuracy: float | None


class _ResultsDocument(Document):
    parameters: int
    train_seconds: float
    validation: float | None
    test: float | None
    model_labelled: bool
    folds: tuple[float, ...]
    attributes: dict[str, _AttributeResultsDocument] = Field(default={}, exclude_if=lambda scores: not scores)
    sources: dict[str, _SourceResultsDocument] = Field(default={}, exclude_if=lambda scores: not scores)

    def to_results(self) -> RunResults:
        attributes = {name: AttributeResults(**dict(scores)) for name, scores in self.attributes.items()}
        fields = dict(self)
        fields["attributes"] = attributes
        fields["sources"] = {name: SourceResults(**dict(scores)) for name, scores in self.sources.items()}
        return RunResults(**fields)


class _CandidateDocument(Document):
    model: str
    width: int
    height: int
    probe_accuracy: float | None
    size_mb: float
    latency_ms: float | None
    status: CandidateStatus


class _BudgetDocument(Document):
    max_size_mb: float | None
    max_latency_ms: float | None
    candidates: tuple[_CandidateDocument, ...]

    def to_budget(self) -> RunBudget:
        candidates = tuple(CandidateResult(**dict(candidate)) for candidate in self.candidates)
        return RunBudget(self.max_size_mb, self.max_latency_ms, candidates)


class EpochDocument(Document):
    epoch: int
    train_loss: float
    train_accuracy: float
    validation_loss: float
    validation_accuracy: float
    score: float

    def to_metrics(self) -> EpochMetrics:
        return EpochMetrics(**dict(self))


class _RunDocument(Document):
    """`run.json`. Format 1 writes every key for every kind of run."""

    format_version: int = FORMAT_VERSION
    status: RunStatus
    architecture: str
    data: Annotated[tuple[_DataSpecDocument, ...], Field(min_length=1)]
    labels: tuple[str, ...]
    preprocessing: _PreprocessingDocument
    feed: _NormalizationDocument
    seed: int
    descriptions: dict[str, str] | None = None
    attributes: dict[str, tuple[str, ...]] = {}
    attribute_descriptions: dict[str, dict[str, str]] = {}
    attribute_thresholds: dict[str, float] = {}
    gives_probabilities: bool = False
    independent_scores: bool = False
    no_pictures: bool
    sure_accuracy: float
    thresholds: _ThresholdsDocument
    history: tuple[EpochDocument, ...] = ()
    results: _ResultsDocument | None
    budget: _BudgetDocument | None = Field(default=None, exclude_if=lambda budget: budget is None)
    notes: tuple[str, ...]
    updated: str

    @classmethod
    def from_metadata(cls, metadata: RunMetadata) -> Self:
        fields = dict(vars(metadata))
        fields["feed"] = fields.pop("input_transform")
        return cls.model_validate(fields)

    def _get_common_fields(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "architecture": self.architecture,
            "data": tuple(spec.to_spec() for spec in self.data),
            "labels": self.labels,
            "descriptions": self.descriptions,
            "attributes": self.attributes,
            "attribute_descriptions": self.attribute_descriptions,
            "attribute_thresholds": self.attribute_thresholds,
            "preprocessing": Preprocessing(**dict(self.preprocessing)),
            "input_transform": InputTransform(**dict(self.feed)),
            "seed": self.seed,
            "no_pictures": self.no_pictures,
            "sure_accuracy": self.sure_accuracy,
            "thresholds": Thresholds(**dict(self.thresholds)),
            "results": self.results.to_results() if self.results else None,
            "budget": self.budget.to_budget() if self.budget else None,
            "notes": self.notes,
            "updated": self.updated,
        }


class _TrainedRunDocument(_RunDocument):
    kind: Literal["trained"] = "trained"
    recipe: Recipe
    masks: str | None = None
    negatives: str | None = None

    def to_metadata(self) -> TrainedRunMetadata:
        return TrainedRunMetadata(
            **self._get_common_fields(),
            recipe=self.recipe,
            masks=self.masks,
            negatives=self.negatives,
            history=tuple(epoch.to_metrics() for epoch in self.history),
        )


class _FrozenRunDocument(_RunDocument):
    kind: Literal["frozen"] = "frozen"
    data: tuple[_DataSpecDocument, ...]
    recipe: None = None

    def to_metadata(self) -> FrozenRunMetadata:
        return FrozenRunMetadata(**self._get_common_fields())


class _ImportedRunDocument(_RunDocument):
    kind: Literal["imported"] = "imported"
    feed: _InputTransformDocument
    recipe: None = None

    def to_metadata(self) -> ImportedRunMetadata:
        return ImportedRunMetadata(
            **self._get_common_fields(),
            gives_probabilities=self.gives_probabilities,
            independent_scores=self.independent_scores,
        )


def _get_run_kind(fields: dict[str, Any]) -> str:
    """A file with no `kind` key is of a trained run if it has a recipe."""
    return str(fields.get("kind", "imported" if fields.get("recipe") is None else "trained"))


type _AnyRunDocument = Annotated[
    Annotated[_TrainedRunDocument, Tag("trained")]
    | Annotated[_FrozenRunDocument, Tag("frozen")]
    | Annotated[_ImportedRunDocument, Tag("imported")],
    Discriminator(_get_run_kind),
]
_RUN_ADAPTER = TypeAdapter[_AnyRunDocument](_AnyRunDocument, config=ConfigDict(defer_build=True))
_DOCUMENT_BY_METADATA_TYPE: dict[type[RunMetadata], type[_RunDocument]] = {
    TrainedRunMetadata: _TrainedRunDocument,
    FrozenRunMetadata: _FrozenRunDocument,
    ImportedRunMetadata: _ImportedRunDocument,
}


class _VersionDocument(BaseModel):
    format_version: int


class _ImagesDocument(Document):
    """`pictures.json`: one list for each column, with an entry for each image."""

    hash: list[str]
    name: list[str]
    label: list[str | None]
    split: list[Split | None]
    group: list[str | None]
    model_labelled: list[bool]
    attributes: list[dict[str, str]] | None = None
    origin: list[Origin | None] | None = None
    """Written only for pooled data."""


class _InheritedHashesDocument(Document):
    """`inherited.json`: content hashes of images that only the run's ancestors trained on."""

    train: list[str]


def serialize_metadata(metadata: RunMetadata) -> str:
    document = _DOCUMENT_BY_METADATA_TYPE[type(metadata)].from_metadata(metadata)
    return json.dumps(document.model_dump(), indent=1) + "\n"


def read_metadata(path: Path) -> RunMetadata:
    with convert_read_errors(path):
        fields = json.loads(path.read_bytes())
        check_format_version(_VersionDocument.model_validate(fields).format_version, FORMAT_VERSION)
        return _RUN_ADAPTER.validate_python(fields).to_metadata()


def serialize_images(hashes: Sequence[str], samples: Sequence[Sample]) -> str:
    has_attributes = any(sample.attributes for sample in samples)
    document = _ImagesDocument(
        hash=list(hashes),
        name=[sample.name for sample in samples],
        label=[sample.label for sample in samples],
        split=[sample.split for sample in samples],
        group=[sample.group for sample in samples],
        model_labelled=[sample.model_labelled for sample in samples],
        attributes=[dict(sample.attributes) for sample in samples] if has_attributes else None,
        origin=[sample.origin for sample in samples],
    )
    columns = dict(document)
    if not any(columns["origin"]):
        del columns["origin"]
    # The json module keeps the surrogate escapes of a file name that is not UTF-8. pydantic's refuses them.
    return json.dumps(columns)


def read_images(path: Path) -> tuple[list[str], list[Sample]]:
    with convert_read_errors(path):
        columns = _ImagesDocument.model_validate(json.loads(path.read_bytes()))
        rows = zip(
            columns.hash,
            columns.name,
            columns.label,
            columns.split,
            columns.group,
            columns.model_labelled,
            columns.attributes or [{}] * len(columns.hash),
            columns.origin or [None] * len(columns.hash),
            strict=True,
        )
        samples = [
            Sample(name, label, split, group, model_labelled, attributes, origin)
            for _, name, label, split, group, model_labelled, attributes, origin in rows
        ]
        return columns.hash, samples


def serialize_inherited_hashes(hashes: set[str]) -> str:
    return _InheritedHashesDocument(train=sorted(hashes)).model_dump_json()


def read_inherited_hashes(path: Path) -> list[str]:
    with convert_read_errors(path):
        return _InheritedHashesDocument.model_validate_json(path.read_bytes()).train


@contextmanager
def convert_read_errors(path: Path, *parser_errors: type[Exception]) -> Iterator[None]:
    """Raise a one-line `InputError` that names `path`, and the invalid field if there is one."""
    read_errors: tuple[type[Exception], ...] = (OSError, ValueError, *parser_errors)
    try:
        yield
    except EdgeclfError as error:
        raise InputError(f"{path}: {error}") from error
    except ValidationError as error:
        problem = error.errors()[0]
        field = ".".join(map(str, problem["loc"])) or "top level"
        raise InputError(f"{path} is damaged ({field}: {problem['msg']})") from error
    except read_errors as error:
        raise InputError(f"{path} is missing or damaged ({error})") from error
