"""A run's settings and results, with one subclass for each kind of run. `schema.py` stores them."""

from dataclasses import dataclass, field
from typing import Literal

from edgeclf.data.dataset import DataSpec, OriginKind
from edgeclf.models.recipe import Recipe
from edgeclf.runs.budget import RunBudget
from edgeclf_runtime.images.preprocessing import Preprocessing
from edgeclf_runtime.model.file import Thresholds
from edgeclf_runtime.model.input_transform import InputTransform

type RunStatus = Literal["unfinished", "interrupted", "finished"]


@dataclass(frozen=True)
class EpochMetrics:
    epoch: int
    train_loss: float
    train_accuracy: float
    validation_loss: float
    validation_accuracy: float
    score: float
    """What selects the best epoch: the mean of validation accuracy and mean recall."""


@dataclass(frozen=True)
class AttributeResults:
    """The field names are public. An accuracy is None if no image of that split has a value."""

    validation_accuracy: float | None
    test_accuracy: float | None


@dataclass(frozen=True)
class SourceResults:
    """Of one pooled kiosk or data set. The field names are public.

    Only people's labels are scored, and an accuracy is None if its split has none.
    """

    kind: OriginKind
    train_count: int
    validation_count: int
    test_count: int
    validation_accuracy: float | None
    test_accuracy: float | None


@dataclass(frozen=True)
class RunResults:
    """If `model_labelled`, `validation` and `test` are agreement with pseudo-labels, not accuracy.

    They are None for a run that has no data.
    """

    parameters: int
    train_seconds: float
    validation: float | None
    test: float | None
    model_labelled: bool = False
    folds: tuple[float, ...] = ()
    attributes: dict[str, AttributeResults] = field(default_factory=dict)
    sources: dict[str, SourceResults] = field(default_factory=dict)
    """Empty unless the data is pooled."""


@dataclass(frozen=True, kw_only=True)
class RunMetadata:
    """What every kind of run records. Only the subclasses can be saved."""

    status: RunStatus
    architecture: str
    data: tuple[DataSpec, ...]
    """The run's own data, then that of its ancestors. Only a frozen run may have none."""
    labels: tuple[str, ...]
    attributes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The values of each attribute that has a head."""
    descriptions: dict[str, str] | None = None
    """The classes file's text by class name. A trained run that has it was labelled by a teacher."""
    attribute_descriptions: dict[str, dict[str, str]] = field(default_factory=dict)
    preprocessing: Preprocessing
    input_transform: InputTransform = field(default_factory=InputTransform)
    seed: int = 0
    no_pictures: bool = False
    sure_accuracy: float = 0.97
    thresholds: Thresholds = field(default_factory=Thresholds)
    attribute_thresholds: dict[str, float] = field(default_factory=dict)
    results: RunResults | None = None
    budget: RunBudget | None = None
    notes: tuple[str, ...] = ()
    updated: str = ""
    """An ISO 8601 timestamp in UTC."""


@dataclass(frozen=True, kw_only=True)
class TrainedRunMetadata(RunMetadata):
    """A run that `train` made. Its source model is `weights.safetensors`."""

    recipe: Recipe
    masks: str | None = None
    negatives: str | None = None
    """The absolute paths that `--masks` and `--negatives` gave."""
    history: tuple[EpochMetrics, ...] = ()


@dataclass(frozen=True, kw_only=True)
class FrozenRunMetadata(RunMetadata):
    """A run of heads on another model's encoder. Its source model is `encoder.onnx` with `fitted.heads`."""


@dataclass(frozen=True, kw_only=True)
class ImportedRunMetadata(RunMetadata):
    """A run that `import` made. Its files are built from `original.onnx`, which by default outputs logits.

    The reference is that file, `original.pt2`, or `original.safetensors` of the timm `architecture`.
    """

    gives_probabilities: bool = False
    independent_scores: bool = False
    """Whether each class's score is from 0 to 1, with no constraint on their sum."""
