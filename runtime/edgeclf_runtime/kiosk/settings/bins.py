"""The mapping from classes to bins."""

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag, model_validator

from edgeclf_runtime.errors import InputError
from edgeclf_runtime.kiosk.settings.colours import parse_colour
from edgeclf_runtime.kiosk.storage.class_registry import ClassRegistry, validate_name
from edgeclf_runtime.kiosk.storage.records import ASK_BIN

MAX_BINS = 200


class BinFields(BaseModel):
    model_config = ConfigDict(extra="forbid")

    classes: list[str] = []
    colour: str | None = None
    attributes: dict[str, str] = Field(
        default={},
        description="The value that each attribute must have. With no `classes`, the bin takes every class.",
        exclude_if=lambda attributes: not attributes,
    )

    @model_validator(mode="after")
    def _require_members(self) -> Self:
        if "classes" not in self.model_fields_set and not self.attributes:
            raise ValueError("a bin needs classes or attributes")
        return self

    @model_validator(mode="before")
    @classmethod
    def _normalize_keys(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return {re.sub("^color$", "colour", key.lower()): value for key, value in fields.items()}


def _get_entry_tag(entry: object) -> str:
    if isinstance(entry, str):
        return "name"
    return "table" if isinstance(entry, dict | BinFields) else "list"


type BinEntry = Annotated[
    Annotated[str, Tag("name")] | Annotated[list[str], Tag("list")] | Annotated[BinFields, Tag("table")],
    Discriminator(_get_entry_tag),
]


@dataclass(frozen=True)
class Bin:
    name: str
    classes: tuple[str, ...]
    colour: str | None = None
    """As requested. `Layout` has the colour in effect."""
    attributes: tuple[tuple[str, str], ...] = ()
    """Sorted pairs of an attribute's name and the value that an item must have."""


def _parse_attributes(attributes: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    pairs = (
        (validate_name(name, "bin's attribute"), validate_name(value, f'value of "{name}"'))
        for name, value in attributes.items()
    )
    return tuple(sorted(pairs))


def _check_disjoint(bins: Sequence[Bin]) -> None:
    name_by_condition: dict[object, str] = {}
    for bin_ in bins:
        takes_every_class = bin_.attributes and not bin_.classes
        for member in ("every class",) if takes_every_class else (f'"{name}"' for name in bin_.classes):
            first_name = name_by_condition.setdefault((member, bin_.attributes), bin_.name)
            if first_name != bin_.name:
                raise InputError(f'{member} is in two bins, "{first_name}" and "{bin_.name}": keep one')


def parse_bins(table: Mapping[str, BinEntry]) -> tuple[Bin, ...]:
    """Entries are `Bin = ["class", ...]`, `Bin = {...}` with `BinFields`, or `class = "Bin"`."""
    members: dict[str, list[str]] = {}
    colours: dict[str, str] = {}
    attributes_by_bin: dict[str, tuple[tuple[str, str], ...]] = {}
    for key, entry in table.items():
        if isinstance(entry, str):
            name = validate_name(entry, f'bin for "{key}"')
            classes = [key]
        else:
            name = validate_name(key, "bin")
            classes = entry.classes if isinstance(entry, BinFields) else entry
        if isinstance(entry, BinFields) and entry.colour is not None:
            colours[name] = parse_colour(entry.colour, name)
        attributes = _parse_attributes(entry.attributes) if isinstance(entry, BinFields) else ()
        if attributes_by_bin.setdefault(name, attributes) != attributes:
            raise InputError(f'the bin "{name}" is given twice, with different attributes: keep one')
        if name.casefold() == ASK_BIN:
            raise InputError(f'"{ASK_BIN}" cannot name a bin: a class that is in no bin shows "{ASK_BIN}"')
        members.setdefault(name, []).extend(map(validate_name, classes))
    if len(members) > MAX_BINS:
        raise InputError(f"a kiosk has at most {MAX_BINS} bins")
    bins = tuple(
        Bin(name, tuple(dict.fromkeys(classes)), colours.get(name), attributes_by_bin[name])
        for name, classes in members.items()
    )
    _check_disjoint(bins)
    return bins


def serialize_bins(bins: Sequence[Bin]) -> dict[str, Any]:
    """The inverse of `parse_bins`, as JSON."""
    return {
        bin_.name: BinFields(
            classes=list(bin_.classes), colour=bin_.colour, attributes=dict(bin_.attributes)
        ).model_dump(exclude_none=True)
        for bin_ in bins
    }


def check_bin_attributes(bins: Sequence[Bin], model_attributes: Mapping[str, Sequence[str]]) -> None:
    """Refuse a misspelling. An attribute that the model lacks is valid: the screen always asks for it."""
    for bin_ in bins:
        for name, value in bin_.attributes:
            if name not in model_attributes:
                for suggestion in difflib.get_close_matches(name.lower(), model_attributes, 1, 0.75):
                    raise InputError(f'the bin "{bin_.name}" requires "{name}": did you mean "{suggestion}"?')
            elif value not in model_attributes[name]:
                raise InputError(
                    f'the bin "{bin_.name}" requires {name} = "{value}", '
                    f"but the values are {', '.join(model_attributes[name][:30])}"
                )


def check_bins(bins: Sequence[Bin], registry: ClassRegistry, model_labels: Sequence[str]) -> None:
    classes = registry.list_classes(model_labels, include_hidden=True)
    for bin_ in bins:
        for name in bin_.classes:
            if registry.resolve(name) not in classes:
                suggestions = difflib.get_close_matches(name.lower(), classes, 1)
                advice = (
                    f'did you mean "{suggestions[0]}"?'
                    if suggestions
                    else f"the classes are {', '.join(classes[:30])}"
                )
                raise InputError(f'the bin "{bin_.name}" holds "{name}", which is not a class: {advice}')


def map_classes_to_bins(
    bins: Sequence[Bin], registry: ClassRegistry, model_labels: Sequence[str]
) -> dict[str, Bin | None]:
    """Map each class's current name to its bin that requires no attribute. With none, each is its own bin."""
    bins = [bin_ for bin_ in bins if not bin_.attributes]
    classes = registry.list_classes(model_labels, include_hidden=True)
    if not bins:
        return {name: Bin(name, (name,)) for name in classes}
    memberships = [(name, bin_) for bin_ in bins for name in bin_.classes]
    # Later entries win: a class keeps its own bin over that of a class that was merged into it.
    memberships.sort(key=lambda entry: (not registry.was_merged(entry[0]), entry[0] in classes))
    bin_by_class = {registry.resolve(name): bin_ for name, bin_ in memberships}
    return {name: bin_by_class.get(name) for name in classes}
