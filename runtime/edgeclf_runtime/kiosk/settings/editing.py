"""Converts edits of a `Layout` into changes of the settings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from edgeclf_runtime.errors import InputError
from edgeclf_runtime.kiosk.settings.assignments import Assignments, BinRecord, Key
from edgeclf_runtime.kiosk.settings.bins import Bin, serialize_bins
from edgeclf_runtime.kiosk.settings.colours import find_similar_colour, parse_colour
from edgeclf_runtime.kiosk.settings.layout import BinLayout, Layout, is_named_after_class
from edgeclf_runtime.kiosk.settings.schema import ASSIGNMENTS_KEY
from edgeclf_runtime.kiosk.settings.titles import get_default_title
from edgeclf_runtime.kiosk.storage.class_registry import validate_name


class BinEdit(BaseModel):
    model_config = ConfigDict(extra="forbid")

    id: int | None = Field(default=None, description="Null for a new bin.")
    title: str = Field(description="A changed title becomes the bin's name.")
    colour: str | None = Field(default=None, description="Null keeps the colour, or assigns one.")
    classes: list[str] = []
    attributes: dict[str, str] = {}


def edit_bins(layout: Layout, edits: Sequence[BinEdit]) -> dict[str, Any]:
    """`edits` replace all the bins."""
    existing_by_id = {bin_.id: bin_ for bin_ in layout.bins}
    record_by_id = {record.id: record for record in layout.assignments.bins}
    bins = []
    for edit in edits:
        existing = None
        if edit.id is not None:
            existing = existing_by_id.pop(edit.id, None)
            if existing is None:
                raise InputError(f"bin id {edit.id} is unknown or repeated: use null for a new bin")
        bin_ = _convert_edit(layout, edit, existing)
        bins.append(bin_)
        if existing:
            record_by_id[existing.id] = record_by_id[existing.id].with_name(bin_.name)
    _check_distinct(layout, edits, bins)
    # Removed here, since `update_assignments` would take a new bin with the same classes for a rename.
    removed_records = [record_by_id.pop(bin_id) for bin_id in existing_by_id]
    assignments = layout.assignments.model_copy(
        update={
            "bins": tuple(record_by_id.values()),
            "removed_bins": (*removed_records, *layout.assignments.removed_bins),
        }
    )
    if _are_default_bins(layout, bins):
        assignments = _store_colours(assignments, bins)
        bins = [bin_ for bin_ in bins if bin_.attributes]
    return {
        "bins": serialize_bins(retain_unlisted_classes(layout, bins, assignments)),
        ASSIGNMENTS_KEY: assignments.model_dump(mode="json"),
    }


def _convert_edit(layout: Layout, edit: BinEdit, existing: BinLayout | None) -> Bin:
    title = validate_name(edit.title, "bin")
    colour = existing.colour if existing else None
    if edit.colour:
        colour = parse_colour(edit.colour, title)
    bin_ = Bin(title, tuple(edit.classes), colour, tuple(sorted(edit.attributes.items())))
    if existing and edit.attributes:
        bin_ = replace(bin_, classes=_list_rule_classes(layout, existing.name, edit.classes))
    if existing is None or title != existing.title:
        return bin_
    # Programs receive the name, so it stays for as long as it yields this title.
    unrenamed_bin = replace(bin_, name=existing.name)
    return unrenamed_bin if is_named_after_class(unrenamed_bin, layout.registry) else bin_


def _list_rule_classes(layout: Layout, rule_name: str, classes: Sequence[str]) -> tuple[str, ...]:
    """Prefer the rule's stored names, so that it still applies to a merged class after a separation."""
    resolve = layout.registry.resolve
    stored_names = [name for bin_ in layout.settings.bins if bin_.name == rule_name for name in bin_.classes]
    stored_classes = set(map(resolve, stored_names))
    retained_names = [name for name in stored_names if resolve(name) in classes]
    return (*retained_names, *(name for name in classes if name not in stored_classes))


def _check_distinct(layout: Layout, edits: Sequence[BinEdit], bins: Sequence[Bin]) -> None:
    index_by_name: dict[str, int] = {}
    colour_by_id: dict[int | None, str] = {bin_.id: bin_.colour for bin_ in layout.bins}
    for index, (edit, bin_) in enumerate(zip(edits, bins, strict=True)):
        for name in (edit.title.strip(), bin_.name):
            if index_by_name.setdefault(name.casefold(), index) != index:
                raise InputError(f'two bins are named "{name}": rename one, or move the classes into one')
        if bin_.colour and bin_.colour != colour_by_id.get(edit.id):
            title_by_colour = {
                other.colour: other_edit.title
                for other_edit, other in zip(edits, bins, strict=True)
                if other.colour and other is not bin_
            }
            if similar_colour := find_similar_colour(bin_.colour, list(title_by_colour)):
                owner = title_by_colour.get(similar_colour, "Not sure")
                raise InputError(
                    f'the colour of "{edit.title}" is too close to that of "{owner}": pick another'
                )


def _are_default_bins(layout: Layout, bins: Sequence[Bin]) -> bool:
    """Default bins stay out of the settings, so that a later class still gets a bin of its own."""
    contents = {(bin_.name, bin_.classes) for bin_ in bins if not bin_.attributes}
    had_default_bins = all(bin_.attributes for bin_ in layout.settings.bins)
    return had_default_bins and contents == {(name, (name,)) for name in layout.classes}


def _store_colours(assignments: Assignments, bins: Sequence[Bin]) -> Assignments:
    colour_by_name = {bin_.name: bin_.colour for bin_ in bins}
    records: list[BinRecord] = [
        record.model_copy(update={"colour": colour_by_name.get(record.name) or record.colour})
        for record in assignments.bins
    ]
    return assignments.model_copy(update={"bins": tuple(records)})


def retain_unlisted_classes(layout: Layout, bins: Sequence[Bin], assignments: Assignments) -> list[Bin]:
    """Keep a bin for each merged or hidden class, which the editor of `bins` did not see.

    That is its previous bin if that remains, or else the bin of the class that it was merged into.
    """
    registry = layout.registry
    plain_bins = {bin_.name: bin_ for bin_ in bins if not bin_.attributes}
    bin_name_by_class = {
        registry.resolve_renames(name): bin_.name for bin_ in plain_bins.values() for name in bin_.classes
    }
    previous_names = {
        registry.resolve_renames(name): record.name
        for record in assignments.bins
        if record.name in plain_bins
        for name in record.classes
    }
    for name, entry in registry.entries.items():
        target_bin_name = bin_name_by_class.get(registry.resolve(name))
        is_unlisted = entry.hidden or (entry.merged and target_bin_name is not None)
        bin_name = previous_names.get(name, target_bin_name)
        if is_unlisted and bin_name and name not in bin_name_by_class:
            plain_bins[bin_name] = replace(
                plain_bins[bin_name], classes=(*plain_bins[bin_name].classes, name)
            )
    return [plain_bins.get(bin_.name, bin_) for bin_ in bins]


def edit_classes(layout: Layout, titles: Mapping[str, str], keys: Mapping[str, Key | None]) -> dict[str, Any]:
    """An empty title restores the default. A class that takes another's key gives that class its own."""
    for name in (titles.keys() | keys.keys()) - layout.classes.keys():
        raise InputError(f'there is no class "{name:.100}"')
    changes = {}
    if titles:
        changes["titles"] = _edit_titles(layout, titles)
    if keys:
        assignments = layout.assignments.model_copy(update={"keys": _edit_keys(layout, keys)})
        changes[ASSIGNMENTS_KEY] = assignments.model_dump(mode="json")
    return changes


def _edit_titles(layout: Layout, edits: Mapping[str, str]) -> dict[str, str]:
    registry = layout.registry
    new_titles = {
        name: validate_name(title.strip() or get_default_title(name), "class title")
        for name, title in edits.items()
    }
    all_titles = {name: entry.title for name, entry in layout.classes.items()} | new_titles
    for name, title in new_titles.items():
        for other_name, other_title in all_titles.items():
            if other_name != name and other_title.casefold() == title.casefold():
                raise InputError(f'two classes would have the title "{title}": change one, or merge them')
    titles = {
        name: title
        for name, title in layout.settings.titles.items()
        if registry.resolve_renames(name) not in edits
    }
    return titles | {
        registry.get_original_name(name): new_titles[name] for name in edits if edits[name].strip()
    }


def _edit_keys(layout: Layout, edits: Mapping[str, Key | None]) -> dict[str, Key | None]:
    registry = layout.registry
    keys = {registry.resolve_renames(name): key for name, key in layout.assignments.keys.items()}
    for name, key in edits.items():
        if key is not None and list(edits.values()).count(key) > 1:
            raise InputError(f"two classes would have the key {key}: change one")
        for holder in [holder for holder in keys if key is not None and keys[holder] == key]:
            keys[holder] = keys.get(name)
        keys[name] = key
    return {registry.get_original_name(name): key for name, key in keys.items()}
