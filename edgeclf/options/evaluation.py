"""The options of `evaluate`."""

from dataclasses import dataclass, field
from typing import Annotated

from annotated_types import Interval
from typer import Argument, Option

from edgeclf.options.common import (
    BackendOption,
    ClassesOption,
    ModelArgument,
    NoPicturesOption,
    PathArgument,
    PositiveOption,
    ThreadsOption,
    ThresholdOption,
)
from edgeclf.options.data import DataOptions


@dataclass(frozen=True, kw_only=True)
class EvaluateOptions(DataOptions):
    model: ModelArgument = field(kw_only=False)
    data: Annotated[
        PathArgument | None, Argument(metavar="DATA", help="Labelled images. By default, the run's own.")
    ] = field(default=None, kw_only=False)
    classes: ClassesOption = None
    split: Annotated[
        str | None,
        Option(
            metavar="NAMES",
            help="train, validation, test or all, or several with commas. By default, test if it exists.",
        ),
    ] = None
    backend: BackendOption = "auto"
    threads: ThreadsOption = None
    threshold: ThresholdOption = None
    positive: PositiveOption = None
    min_accuracy: Annotated[
        Annotated[float, Interval(ge=0, le=1)] | None,
        Option(
            metavar="FRACTION", help="Score unseen images only. Exit 3 under this, or if any are missing."
        ),
    ] = None
    report: Annotated[PathArgument | None, Option(metavar="FILE", help="Also write an HTML report.")] = None
    no_pictures: NoPicturesOption = False
