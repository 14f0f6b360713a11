"""The options of `bench`, and the size and latency budget."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from annotated_types import Interval
from typer import Option

from edgeclf.options.common import ClassesOption, ModelArgument, PathArgument
from edgeclf.options.data import DataOptions

_Limit = Annotated[float, Interval(gt=0, lt=1e9)]


@dataclass(frozen=True, kw_only=True)
class BudgetOptions:
    """Limits on the recommended file."""

    max_size_mb: Annotated[
        _Limit | None, Option(metavar="X", help="The recommended file's limit, in millions of bytes.")
    ] = None
    max_latency_ms: Annotated[
        _Limit | None, Option(metavar="Y", help="The recommended file's limit on p50, from image to label.")
    ] = None

    @property
    def has_budget(self) -> bool:
        return self.max_size_mb is not None or self.max_latency_ms is not None

    def format_budget(self) -> str:
        limits = {"--max-size-mb": self.max_size_mb, "--max-latency-ms": self.max_latency_ms}
        return " ".join(f"{flag} {limit:g}" for flag, limit in limits.items() if limit is not None)


@dataclass(frozen=True, kw_only=True)
class BenchmarkOptions(BudgetOptions, DataOptions):
    model: ModelArgument = field(kw_only=False)
    data: Annotated[
        PathArgument | None,
        Option(metavar="DATA", help="A data set, a directory or one image. By default, a generated JPEG."),
    ] = None
    classes: ClassesOption = None
    backends: Annotated[
        tuple[Literal["onnxruntime", "openvino", "cuda", "torch"], ...],
        Option(
            "--backend",
            metavar="NAME,...",
            case_sensitive=False,
            help="Any of onnxruntime, openvino, cuda and torch. By default, all that are installed.",
        ),
    ] = ()
    threads: Annotated[
        tuple[Annotated[int, Interval(ge=1, le=256)], ...],
        Option(metavar="N,...", help="By default 1, 2 and 4, up to the core count."),
    ] = ()
    seconds: Annotated[
        float, Interval(gt=0, le=3600), Option(metavar="N", help="The time that all cases share.")
    ] = 6
    out: Annotated[Path | None, Option(metavar="FILE", help="Also write the JSON, as a baseline.")] = None
    report: Annotated[Path | None, Option(metavar="FILE", help="Also write an HTML report.")] = None
    baseline: Annotated[Path | None, Option(metavar="FILE", help="Exit 3 on a regression from it.")] = None
    tolerance: Annotated[
        float,
        Interval(ge=0, le=1),
        Option(metavar="FRACTION", help="How far p50 and peak memory may rise above the baseline."),
    ] = 0.2
