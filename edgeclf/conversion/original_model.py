"""A model as `import` reads it, whatever its file format."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import onnx

from edgeclf.conversion.input_format import InputFormat
from edgeclf.conversion.scorers import Scorer
from edgeclf.options.conversion import ImportOptions
from edgeclf_runtime.model.input_transform import InputTransform

type ScorerFactory = Callable[[InputTransform], Scorer]


@dataclass(frozen=True)
class UnconvertedModel:
    """The file's own graph, if `import` rewrote it."""

    create_scorer: ScorerFactory
    tolerance: float
    """The largest accepted difference, as a fraction of the largest score."""


@dataclass(frozen=True)
class OriginalModel:
    name: str
    proto: onnx.ModelProto
    """A float32 graph with one input, one output and standard operators."""
    input_format: InputFormat
    create_scorer: ScorerFactory
    labels: tuple[str, ...]
    options: ImportOptions
    """The caller's options, with the model's own preprocessing where they leave it unstated."""
    architecture: str = "imported"
    torch_files: Mapping[str, bytes] = field(default_factory=dict)
    """What the run stores to load the torch model again, by file name."""
    unconverted: UnconvertedModel | None = None
