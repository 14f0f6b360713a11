"""The options of `train`."""

from collections.abc import Collection
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from annotated_types import Interval
from typer import Argument, Option

from edgeclf.options.benchmark import BudgetOptions
from edgeclf.options.common import (
    NoPicturesOption,
    PathArgument,
    PositiveOption,
    RunOutputOption,
    SeedOption,
    SureAccuracyOption,
    format_flag,
)
from edgeclf.options.data import DataArgument, DataOptions
from edgeclf_runtime.errors import InputError
from edgeclf_runtime.kiosk.options import TokenOptions

DEFAULT_DATA = "fashion-mnist-sample"

_ContinuationOption = partial(Option, rich_help_panel="Continuing a run")
_RecipeOption = partial(Option, rich_help_panel="Overriding the recipe")


@dataclass(frozen=True, kw_only=True)
class RecipeOverrides:
    """Each field overrides the recipe's setting of the same name."""

    teacher: Annotated[
        Literal["none", "dinov2", "siglip"] | None, _RecipeOption(help="The large model to distil from.")
    ] = None
    epochs: Annotated[int | None, _RecipeOption(metavar="N", help="Passes over the training split.")] = None
    batch_size: Annotated[int | None, _RecipeOption(metavar="N", help="Images in a step.")] = None
    learning_rate: Annotated[
        float | None, _RecipeOption("--learning-rate", "--lr", metavar="RATE", help="The peak rate.")
    ] = None
    optimiser: Annotated[
        Literal["adam", "adamw", "sgd", "rmsprop", "muon"] | None, _RecipeOption("--optimiser", "--optimizer")
    ] = None
    patience: Annotated[
        int | None, _RecipeOption(metavar="N", help="Stop after N epochs with no gain on validation.")
    ] = None
    size: Annotated[int | None, _RecipeOption(metavar="PIXELS", help="The side of the square input.")] = None
    augment: Annotated[
        Literal["none", "shift", "strong", "photo", "rotate", "table"] | None,
        _RecipeOption(help="rotate is photo at any angle. table also composites images onto tables."),
    ] = None
    mirror: Annotated[
        bool | None, _RecipeOption(help="Whether a mirrored image keeps its class. By default, measured.")
    ] = None
    find_upright: Annotated[
        bool | None,
        _RecipeOption(
            help="For upright training images and rotated inputs. Prediction takes 4 times as long."
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class TrainOptions(BudgetOptions, DataOptions, RecipeOverrides, TokenOptions):
    data: Annotated[
        DataArgument | None,
        Argument(
            metavar="DATA",
            help="A directory, zip, table, kiosk URL or built-in name. Several are pooled. "
            f"By default, {DEFAULT_DATA}.",
        ),
    ] = field(default=None, kw_only=False)
    kiosks: Annotated[
        Path | None, Option(metavar="FILE", help="Lists running kiosks to pool, one address on each line.")
    ] = None
    model: Annotated[Literal["auto", "mlp", "cnn", "binary"], Option(help="auto selects from the data.")] = (
        "auto"
    )
    effort: Annotated[
        Literal["quick", "normal", "best"] | None,
        Option(help="By default normal, or best with --classes. A few photos get --from general instead."),
    ] = None
    recipe: Annotated[
        PathArgument | None, Option(metavar="NAME|FILE", help="A built-in recipe, or a TOML file.")
    ] = None
    classes: Annotated[
        PathArgument | None,
        Option(metavar="FILE", help="Descriptions of the classes and attributes, for general or a teacher."),
    ] = None
    masks: Annotated[
        PathArgument | None,
        Option(metavar="PATH", help="A directory or zip of masks, white on the object, for --augment table."),
    ] = None
    negatives: Annotated[
        PathArgument | None,
        Option(metavar="PATH", help="A directory or zip of images that belong to no class."),
    ] = None
    seed: SeedOption = 0
    out: RunOutputOption = None
    folds: Annotated[
        int | None, Option(metavar="K", help="Cross-validate first, and report the mean and deviation.")
    ] = None
    holdout: Annotated[
        Annotated[float, Interval(gt=0, le=0.4)] | None,
        Option(metavar="FRACTION", help="The size of each split that has to be made."),
    ] = None
    sure_accuracy: SureAccuracyOption = None
    positive: PositiveOption = None
    weights: Annotated[
        PathArgument | None, Option(metavar="DIR", help="Pretrained weights, in place of a download.")
    ] = None
    device: Annotated[
        Literal["auto", "cpu", "cuda", "mps"], Option(help="auto takes a GPU if there is one.")
    ] = "auto"
    no_pictures: NoPicturesOption = False
    resume: Annotated[
        PathArgument | None,
        _ContinuationOption(metavar="RUN", help="Continue a run. --epochs then counts additional epochs."),
    ] = None
    from_run: Annotated[
        PathArgument | None,
        _ContinuationOption(
            "--from",
            metavar="RUN|MODEL",
            help="Start from a run, keeping its data and splits. "
            "With general, garments or an .onnx file, fit heads on its frozen encoder.",
        ),
    ] = None
    backbone: Annotated[str | None, _RecipeOption(metavar="NAME", help="A pretrained timm model.")] = None
    grey: Annotated[
        bool | None, _RecipeOption("--grey/--colour", "--gray/--color", help="The input's channels.")
    ] = None

    @property
    def output_directory(self) -> Path | None:
        return None if self.out is None else Path(self.out)

    def get_recipe_overrides(self) -> dict[str, object]:
        overrides = {field.name: getattr(self, field.name) for field in fields(RecipeOverrides)}
        return overrides | {"channels": {None: None, True: "grey", False: "colour"}[self.grey]}

    def list_other_flags(self, used_fields: Collection[str]) -> list[str]:
        """The flag of each option that is set, and is not in `used_fields`."""
        return [
            format_flag(option.name)
            for option in fields(self)
            if option.name not in used_fields and getattr(self, option.name) != option.default
        ]

    def reject_unused(self, flag: str, used_fields: Collection[str]) -> None:
        """Raise `InputError` for an option that is set, and that `flag` would ignore."""
        if other_flags := self.list_other_flags(used_fields):
            raise InputError(f"{other_flags[0]} cannot go with {flag}, which determines it")
