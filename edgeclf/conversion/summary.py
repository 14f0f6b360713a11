"""An export's result: its table of sizes, accuracies and latencies, and its notes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from edgeclf.conversion.staging import VerifiedFile
from edgeclf.data.loading import LoadedData
from edgeclf.reports.content import ExportRow
from edgeclf_export.parity import ParityReference, ParityResult, ParityVerdict, QuantizationMethod
from edgeclf_runtime.backends import open_backend
from edgeclf_runtime.backends.auto import measure_latencies
from edgeclf_runtime.errors import GateError
from edgeclf_runtime.images.decoding import Pixels
from edgeclf_runtime.machine import get_processor_name
from edgeclf_runtime.model.prediction import select_class_indices

if TYPE_CHECKING:  # The search imports torch.
    from edgeclf_export.quantization.search import QuantizationResult, SearchStep

_TIMING_ROUND_COUNT = 6
_METHOD_DESCRIPTIONS: dict[QuantizationMethod | None, str] = {
    None: "The int8 file",
    "static": "The static int8 file",
    "mixed": "The mixed int8 file, whose most sensitive layers compute in float,",
    "weight-only": "The weight-only int8 file, which computes in float,",
}


@dataclass(frozen=True)
class ExportResult:
    """`verdict`, `agreement` and `accuracy_drop` are the int8 file's if one was requested."""

    run: Path
    files: tuple[Path, ...]
    recommended: Path
    verdict: ParityVerdict
    agreement: float
    accuracy_drop: float | None
    parity: ParityResult
    table: tuple[ExportRow, ...]
    steps: tuple[SearchStep, ...]
    int8_share: float | None
    export_seconds: float
    notes: tuple[str, ...]
    report: Path | None
    """None for a run that has no data."""
    budget_violations: tuple[str, ...] = ()
    """How the recommended file misses the budget that the run was trained for."""


class ExportRefusedError(GateError):
    """The int8 file did not pass. The float file is written, and `export` is the result."""

    def __init__(self, message: str, export: ExportResult) -> None:
        super().__init__(message)
        self.export = export


def time_models(
    run_source: Callable[[Pixels], object], files: Sequence[VerifiedFile], data: LoadedData
) -> tuple[float, dict[VerifiedFile, float]]:
    """Return the seconds for one image on one thread: the source's, and each file's."""
    runners = [run_source, *(open_backend("onnxruntime", file.model, 1).run for file in files)]
    source_seconds, *file_seconds = measure_latencies(runners, np.array(data.pixels[:1]), _TIMING_ROUND_COUNT)
    return source_seconds, dict(zip(files, file_seconds, strict=True))


def build_source_row(
    name: str, reference: ParityReference, seconds: float, precision: str = "float32"
) -> ExportRow:
    predicted = select_class_indices(reference.probabilities, reference.binary_threshold)
    is_correct = (predicted == reference.true_classes)[reference.true_classes >= 0]
    accuracy = float(is_correct.mean()) if len(is_correct) else None
    return ExportRow(name, precision, None, accuracy, None, 1000 * seconds)


def build_file_row(file: VerifiedFile, seconds: float, is_recommended: bool) -> ExportRow:
    return ExportRow(
        file.model.name,
        file.model.info.precision,
        len(file.model.content),
        file.parity.accuracy,
        file.parity.agreement,
        1000 * seconds,
        file.parity.verdict,
        is_recommended,
        file.parity.quantization,
    )


def build_notes(
    parity: ParityResult,
    quantization: QuantizationResult | None,
    kept_parity: ParityResult | None,
    precision: str,
) -> tuple[str, ...]:
    """`parity` and `precision` are the requested file's. `kept_parity` is a kept previous int8 file's."""
    notes = [
        "Latency is the model alone, on ONNX Runtime's CPU provider with one thread, "
        f"on {get_processor_name()}."
    ]
    if quantization and quantization.method != "weight-only":
        kept_steps = "; ".join(step.name for step in quantization.steps if step.kept)
        notes.append(
            f"int8 used {kept_steps}. It does {quantization.int8_fraction:.0%} of the multiply-adds in int8."
        )
    elif quantization and any("weight-only" not in step.name for step in quantization.steps):
        agreement = max(step.agreement for step in quantization.steps if "weight-only" not in step.name)
        notes.append(
            f"Computing in int8 was expected to agree on only {agreement:.1%}, too near or under the limits. "
            "Looser limits (--min-agreement, --max-accuracy-drop) or more --budget may give a faster file."
        )
    notes.append(f"{precision}: {parity.describe()}")
    if kept_parity:
        notes.append(f"The previous int8 file is kept: {kept_parity.describe()}")
    final_parity = kept_parity or parity
    if final_parity.verdict != "fail":
        notes.append(f"The verdict covers {' and '.join(final_parity.backends)}.")
    for backend, reason in final_parity.excluded_backends.items():
        notes.append(f"auto will not pick {backend}: {reason}.")
    return tuple(notes)


def describe_int8_cost(
    method: QuantizationMethod | None, size_ratio: float, time_ratio: float, is_too_slow: bool
) -> str:
    """The ratios are to the float file."""
    text = f"{_METHOD_DESCRIPTIONS[method]} is {size_ratio:.0%} of the float file's size, "
    text += f"and took {time_ratio:.2f} times as long as float on this machine"
    return f"{text}, so float is recommended." if is_too_slow else f"{text}."
