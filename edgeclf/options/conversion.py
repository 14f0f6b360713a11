"""The options of `import`, `export` and `verify`."""

from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from typing import Annotated, Literal

from annotated_types import Ge
from typer import Argument, BadParameter, Option

from edgeclf.options.common import (
    NoPicturesOption,
    PathArgument,
    PositiveOption,
    RunOutputOption,
    SeedOption,
    SureAccuracyOption,
    ThresholdOption,
)
from edgeclf.options.data import DataOptions
from edgeclf_runtime.errors import InputError

RunArgument = Annotated[
    PathArgument | None, Argument(metavar="RUN", help="By default, the last finished run under ./runs.")
]


def _parse_fraction(text: str) -> float:
    try:
        return float(Fraction(text))
    except ValueError, ZeroDivisionError:
        raise BadParameter(f'"{text}" is not a number such as 0.5 or 1/255') from None


_ParityOption = partial(Option, rich_help_panel="Parity")
_InputOption = partial(Option, rich_help_panel="The model's input is (pixel * scale - mean) / std")
_ResizeOption = partial(Option, rich_help_panel="Resizing an image to the input")


@dataclass(frozen=True, kw_only=True)
class RunDataOptions(DataOptions):
    data: Annotated[
        PathArgument | None,
        Option(metavar="DATA", help="Labelled images: those to import with, or where a run's have moved to."),
    ] = None


@dataclass(frozen=True, kw_only=True)
class ParityOptions(RunDataOptions):
    parity_data: Annotated[
        PathArgument | None,
        _ParityOption(metavar="DIR", help="Unlabelled images that add to the agreement count."),
    ] = None
    min_agreement: Annotated[
        float | None,
        _ParityOption(metavar="FRACTION", help="For int8. By default, what the file records, or 0.98."),
    ] = None
    max_accuracy_drop: Annotated[
        float | None,
        _ParityOption(metavar="FRACTION", help="For int8. By default, what the file records, or 0.01."),
    ] = None
    require_pass: Annotated[
        bool, _ParityOption("--require-pass", help="Exit 3 on an inconclusive verdict too.")
    ] = False


@dataclass(frozen=True, kw_only=True)
class VerifyOptions(ParityOptions):
    backend: Annotated[
        Literal["onnxruntime", "openvino", "cuda"] | None,
        Option(help="By default, every backend that is installed."),
    ] = None


@dataclass(frozen=True, kw_only=True)
class ExportOptions(ParityOptions):
    quantize: Annotated[
        bool, Option("--quantize", "--quantise", help="Also write model.int8.onnx, unless it fails parity.")
    ] = False
    budget: Annotated[
        float, Ge(0), Option(metavar="SECONDS", help="The int8 search's work, in seconds of a nominal core.")
    ] = 120
    threshold: ThresholdOption = None
    positive: PositiveOption = None
    sure_accuracy: SureAccuracyOption = None
    no_pictures: NoPicturesOption = False

    def __post_init__(self) -> None:
        if self.require_pass and not self.quantize:
            raise InputError("--require-pass judges the int8 file: add --quantize")


@dataclass(frozen=True, kw_only=True)
class ImportOptions(RunDataOptions):
    labels: Annotated[
        PathArgument | tuple[str, ...] | None,
        Option(metavar="FILE", help="The classes in output order. By default, the model's metadata."),
    ] = None
    positive: PositiveOption = None
    out: RunOutputOption = None
    seed: SeedOption = 0
    force: Annotated[
        bool, Option("--force", help="Keep a stated preprocessing that scores clearly worse than another.")
    ] = False
    no_pictures: NoPicturesOption = False
    scale: Annotated[
        float | None,
        _InputOption(metavar="X", parser=_parse_fraction, help="By default the model's own, or 1/255."),
    ] = None
    mean: Annotated[
        tuple[float, ...],
        _InputOption(
            metavar="X...",
            parser=_parse_fraction,
            help="One, or one a channel. By default timm's, or 0.",
        ),
    ] = ()
    std: Annotated[
        tuple[float, ...],
        _InputOption(
            metavar="X...",
            parser=_parse_fraction,
            help="One, or one a channel. By default timm's, or 1.",
        ),
    ] = ()
    bgr: Annotated[
        bool | None,
        _InputOption("--bgr/--rgb", help="The channel order. By default the model's own, or RGB."),
    ] = None
    size: Annotated[
        int | None, _InputOption(metavar="PIXELS", help="The input's side, if the file leaves it open.")
    ] = None
    layout: Annotated[
        Literal["channels-first", "channels-last"] | None,
        _InputOption(help="If the input's shape is ambiguous."),
    ] = None
    resize: Annotated[
        Literal["squash", "crop", "pad"] | None,
        _ResizeOption(help="As in training. By default timm's, or selected on the data."),
    ] = None
    crop_ratio: Annotated[
        float | None,
        _ResizeOption(metavar="X", parser=_parse_fraction, help="The fraction of the shorter side to keep."),
    ] = None
    interpolation: Annotated[
        Literal["bilinear", "bicubic"] | None, _ResizeOption(help="By default timm's, or bilinear.")
    ] = None


@dataclass(frozen=True, kw_only=True)
class ImportArguments(ImportOptions):
    file: Annotated[
        PathArgument,
        Argument(metavar="FILE", help="An .onnx file, a .pt2 program, or weights with --arch. Needs --data."),
    ] = field(kw_only=False)
    arch: Annotated[
        str | None, Option(metavar="TIMM_NAME", help="The architecture of a safetensors file or state dict.")
    ] = None
