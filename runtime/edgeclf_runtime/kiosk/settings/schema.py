"""The settings, from `--config` and from the Setup page. For each key, the later change wins."""

import logging
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, NotRequired, Self

from pydantic import BaseModel, ConfigDict, Field, StrictBool, TypeAdapter, ValidationError

from edgeclf_runtime.errors import InputError
from edgeclf_runtime.files import write_json
from edgeclf_runtime.kiosk.detection.view import FULL_AREA, SortingMode, TableView
from edgeclf_runtime.kiosk.settings.assignments import Assignments
from edgeclf_runtime.kiosk.settings.bins import Bin, BinEntry, parse_bins
from edgeclf_runtime.kiosk.storage.class_registry import validate_name
from edgeclf_runtime.kiosk.storage.directory import DataDirectory
from edgeclf_runtime.kiosk.validation import VersionedDocument, parse_versioned_json
from edgeclf_runtime.toml_file import read_toml

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
"""Format 2 added titles and assignments."""
ASSIGNMENTS_KEY = "assignments"

_Fraction = Annotated[float, Field(strict=True, ge=0, le=1)]


class SettingsFields(BaseModel):
    """The keys of `--config` and `/api/settings`."""

    model_config = ConfigDict(extra="forbid")

    # Each description completes the error message "KEY must be ...".
    bins: dict[str, BinEntry] = Field(
        default={},
        description=(
            'a table such as Tops = ["shirt"], or Tops = {classes = [...], colour = "red"}, '
            'where attributes = {age = "child"} is optional'
        ),
    )
    titles: dict[str, str] = Field(default={}, description='a table such as outwear = "Coats"')
    mode: Literal["table", "belt"] = Field(default="table", description='"table" or "belt"')
    area: tuple[_Fraction, _Fraction, _Fraction, _Fraction] = Field(
        default=FULL_AREA, description="four numbers from 0 to 1: [left, top, right, bottom]"
    )
    rotation: Literal[0, 90, 180, 270] = Field(default=0, description="0, 90, 180 or 270")
    crop: StrictBool = Field(default=True, description="true or false, without quotes")
    spot_checks: _Fraction = Field(default=0.05, description="a number from 0 to 1")
    pictures_mb: float = Field(
        default=2000, strict=True, ge=0, le=10**7, description="a number from 0 to 10000000"
    )


class _StoredFields(SettingsFields):
    """The keys of `SavedSettings.values`, which a backup holds."""

    assignments: Assignments = Field(default=Assignments(), description="as the kiosk wrote it")


DEFAULTS = SettingsFields().model_dump()


def _describe_error(error: ValidationError, values: Mapping[str, Any]) -> str:
    key, *path = error.errors()[0]["loc"]
    if key not in _StoredFields.model_fields:
        return f'there is no setting "{key}": the settings are {", ".join(DEFAULTS)}'
    value = values[str(key)]
    actual = (
        f"{path[0]} = {value[path[0]]!r}"
        if path and isinstance(value, dict) and path[0] in value
        else repr(value)
    )
    return f"{key} must be {_StoredFields.model_fields[str(key)].description}, not {actual:.80}"


@dataclass(frozen=True)
class Settings:
    bins: tuple[Bin, ...]
    view: TableView
    spot_check_probability: float
    image_cap_mb: float
    titles: Mapping[str, str]
    assignments: Assignments
    mode: SortingMode

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        try:
            fields = _StoredFields.model_validate(values)
        except ValidationError as error:
            raise InputError(_describe_error(error, values)) from error
        view = TableView(fields.area, fields.rotation, fields.crop)
        titles = {
            validate_name(name): validate_name(title, f'title for "{name}"')
            for name, title in fields.titles.items()
        }
        bins = parse_bins(fields.bins)
        return cls(
            bins, view, fields.spot_checks, fields.pictures_mb, titles, fields.assignments, fields.mode
        )

    @property
    def image_cap_bytes(self) -> int:
        return round(self.image_cap_mb * 10**6)


def read_config(path: Path) -> dict[str, Any]:
    document = read_toml(path, 'Texts, and names with spaces, go in "quotes"')
    try:
        values = {key.strip().lower().replace("-", "_"): value for key, value in document.items()}
        for key in ("classes", "attributes"):  # One file may serve as --classes too.
            values.pop(key, None)
        for table_name in ("bins", "titles"):
            if isinstance(table := values.get(table_name), dict):
                # "titles" and "mode" are valid bin names in earlier files.
                for name in (DEFAULTS.keys() - {"titles", "mode"}) & table.keys():
                    raise InputError(f"{name} is under [{table_name}]: move it to the top of the file")
        Settings.parse(values)
        return values
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


class _SettingsFile(VersionedDocument):
    kiosk_id: str
    config: dict[str, Any]
    page: dict[str, Any]
    assignments: NotRequired[dict[str, Any]]


_FILE_SCHEMA = TypeAdapter(_SettingsFile)


@dataclass(frozen=True)
class SavedSettings:
    """`settings.json`, separate from the database so that corruption there does not lose the bins."""

    kiosk_id: str = field(default_factory=lambda: secrets.token_hex(3))
    config: dict[str, Any] = field(default_factory=dict)
    page: dict[str, Any] = field(default_factory=dict)
    assignments: dict[str, Any] = field(default_factory=dict)
    """Apart from `page`, because the kiosk writes them when nobody has changed a setting."""

    @classmethod
    def read(cls, directory: DataDirectory) -> Self:
        try:
            path = directory.settings
            document = parse_versioned_json(path.read_bytes(), _FILE_SCHEMA, FORMAT_VERSION, path)
            saved = cls(
                document["kiosk_id"], document["config"], document["page"], document.get("assignments", {})
            )
            saved.parse_settings()
            return saved
        except FileNotFoundError:
            return cls()
        except ValueError as error:
            # Continuing with the default bins would missort garments.
            raise InputError(
                f"{directory.settings} is damaged ({error}): remove it, then set the bins and the table again"
            ) from error

    def write(self, directory: DataDirectory) -> None:
        document = _SettingsFile(
            format_version=FORMAT_VERSION,
            kiosk_id=self.kiosk_id,
            config=self.config,
            page=self.page,
            assignments=self.assignments,
        )
        write_json(directory.settings, document)

    @property
    def values(self) -> dict[str, Any]:
        return self.config | self.page | {ASSIGNMENTS_KEY: self.assignments}

    def parse_settings(self) -> Settings:
        return Settings.parse(self.values)

    def with_config(self, config: dict[str, Any]) -> Self:
        edited_keys = {key for key, value in config.items() if value != self.config.get(key)}
        page = {key: value for key, value in self.page.items() if key not in edited_keys}
        if overridden_keys := sorted(page.keys() & config.keys()):
            log.info("Changed on the page, so --config is ignored for: %s", ", ".join(overridden_keys))
        return replace(self, config=config, page=page)

    def with_page_changes(self, changes: Mapping[str, Any]) -> Self:
        page = {**self.page, **changes}
        assignments = page.pop(ASSIGNMENTS_KEY, self.assignments)
        return replace(self, page=page, assignments=assignments)
