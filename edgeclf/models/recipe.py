"""A recipe: the layers and settings that the training loop follows."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from edgeclf_runtime.errors import InputError
from edgeclf_runtime.images.preprocessing import MAX_SIDE
from edgeclf_runtime.toml_file import read_toml

_BUILT_IN_DIRECTORY = Path(__file__).with_name("recipes")
_SPELLINGS = {"optimizer": "optimiser", "gray": "grey", "color": "colour", "normalize": "standardise"}
_FREE_TEXT_SETTINGS = ("description", "backbone")

_UnitCount = Annotated[int, Field(gt=0, le=65536)]
_Fraction = Annotated[float, Field(ge=0, lt=1)]


class _SettingsModel(BaseModel):
    """Field names are the keys of recipe files and of `run.json`: never rename one."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _normalize_spellings(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        normalized = {}
        for key, value in fields.items():
            name = _normalize_keyword(key).replace("-", "_")
            if name in normalized:
                raise ValueError(f"{name} is given twice")
            is_keyword = isinstance(value, str) and name not in _FREE_TEXT_SETTINGS
            normalized[name] = _normalize_keyword(value) if is_keyword else value
        return normalized


def _normalize_keyword(text: str) -> str:
    keyword = text.strip().lower()
    return _SPELLINGS.get(keyword, keyword)


class Layer(_SettingsModel):
    """One hidden layer. Convolutions and dense layers are followed by ReLU."""

    kind: Literal["conv", "residual", "pool", "global_pool", "dense", "dropout", "channel_dropout"]
    units: _UnitCount | None = None
    kernel: Annotated[int, Field(gt=0, le=15)] = 3
    stride: Annotated[int, Field(gt=0, le=8)] = 1
    padding: Annotated[int, Field(ge=0, le=7)] | None = None
    batch_norm: bool = False
    rate: _Fraction = 0.5

    @model_validator(mode="after")
    def _check_units(self) -> Self:
        if self.kind in ("conv", "dense") and self.units is None:
            raise ValueError(f"a {self.kind} layer needs units")
        return self


class Recipe(_SettingsModel):
    description: str = ""

    size: Annotated[int, Field(gt=0, le=MAX_SIDE)] | None = None
    channels: Literal["auto", "grey", "colour"] = "auto"
    pixels: Literal["raw", "unit", "standardise"] = "unit"

    layers: Annotated[tuple[Layer, ...], Field(max_length=200)] = ()
    backbone: str | None = None
    pooled_features: bool = Field(default=False, exclude_if=lambda is_set: not is_set)
    freeze_early: bool = False
    initial_weights: Literal["torch", "glorot"] = "torch"
    one_logit: bool = False
    average_mirror: bool = False
    find_upright: bool = False

    optimiser: Literal["adam", "adamw", "sgd", "rmsprop", "muon"] = "adam"
    learning_rate: Annotated[float, Field(gt=0)] = 1e-3
    momentum: _Fraction = 0
    decay: _Fraction = 0.99
    weight_decay: Annotated[float, Field(ge=0)] = 0
    schedule: Literal["constant", "one-cycle"] = "constant"
    batch_size: Annotated[int, Field(gt=1, le=65536)] = 64
    epochs: Annotated[int, Field(ge=0, le=100_000)] = 10
    min_steps: Annotated[int, Field(ge=0)] = 0
    max_steps: Annotated[int, Field(gt=0)] | None = None
    patience: Annotated[int, Field(gt=0)] | None = None
    label_smoothing: _Fraction = 0
    balance_classes: bool = False
    mixed_precision: bool = False

    augment: Literal["none", "shift", "strong", "photo", "rotate", "table"] = "none"
    negative_fraction: _Fraction = 0
    mirror: bool | None = None
    mixup: _Fraction = 0
    small_start: _Fraction = 0
    teacher: Literal["none", "dinov2", "siglip"] = "none"

    @model_validator(mode="after")
    def _check_body(self) -> Self:
        if self.backbone and self.layers:
            raise ValueError("give layers or a backbone, not both")
        if not self.backbone and self.epochs == 0:
            raise ValueError("only a pretrained backbone can train for 0 epochs")
        return self

    @model_validator(mode="after")
    def _check_small_start(self) -> Self:
        if self.small_start and self.augment in ("photo", "rotate") and not self.backbone:
            flattening_kinds = [layer.kind for layer in self.layers if layer.kind in ("dense", "global_pool")]
            if flattening_kinds[:1] != ["global_pool"]:
                raise ValueError(
                    "small_start varies the input size: add a global_pool before any dense layer"
                )
        return self

    def apply_overrides(self, **overrides: object) -> Recipe:
        """Return a validated copy with `overrides`, ignoring those that are None."""
        settings = {name: value for name, value in overrides.items() if value is not None}
        return _validate_recipe(self.model_dump() | settings, "option")


def list_built_in_recipes() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN_DIRECTORY.glob("*.toml"))


def read_recipe(name: str) -> Recipe:
    """Read a built-in recipe by name, or a TOML file."""
    built_in_names = list_built_in_recipes()
    path = _BUILT_IN_DIRECTORY / f"{name.lower()}.toml" if name.lower() in built_in_names else Path(name)
    if not path.is_file():
        raise InputError(f'no recipe "{name}": give a TOML file or one of {", ".join(built_in_names)}')
    recipe = _validate_recipe(read_toml(path), f"{path}:")
    if not recipe.model_fields_set & {"layers", "backbone"}:
        raise InputError(f"{path} has neither layers nor a backbone")
    return recipe


def _validate_recipe(fields: Mapping[str, object], error_prefix: str) -> Recipe:
    try:
        return Recipe.model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        location = " ".join(str(part + 1) if isinstance(part, int) else part for part in problem["loc"])
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            message = "no such setting"
        if location:
            message = f"{location}: {message}"
        raise InputError(f"{error_prefix} {message}") from error
