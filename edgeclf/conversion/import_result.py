"""What `import` returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from edgeclf.runs.run import Run
from edgeclf_runtime.images.preprocessing import Preprocessing


@dataclass(frozen=True)
class ImportResult:
    """Usable as the run's path. Against model-given labels there are agreements, and no accuracies."""

    run: Path
    labels: tuple[str, ...]
    preprocessing: Preprocessing
    reference: str
    """What exports are compared with: "torch", or "original" for an ONNX file."""
    validation_accuracy: float | None = None
    test_accuracy: float | None = None
    validation_agreement: float | None = None
    test_agreement: float | None = None

    @classmethod
    def from_run(cls, run: Run) -> Self:
        results = run.require_finished()
        reference = "torch" if run.has_torch_source else "original"
        measure = "agreement" if results.model_labelled else "accuracy"
        scores = {f"validation_{measure}": results.validation, f"test_{measure}": results.test}
        return cls(run.path, run.metadata.labels, run.metadata.preprocessing, reference, **scores)

    def __fspath__(self) -> str:
        return str(self.run)
