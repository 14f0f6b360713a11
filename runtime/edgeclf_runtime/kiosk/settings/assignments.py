"""The stored identity and colour of each bin and the key of each class, which outlast edits and restarts."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import count
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from edgeclf_runtime.kiosk.settings.bins import MAX_BINS, Bin
from edgeclf_runtime.kiosk.settings.colours import find_similar_colour, generate_colours
from edgeclf_runtime.kiosk.storage.class_registry import ClassRegistry

type Key = Literal["1", "2", "3", "4", "5", "6", "7", "8", "9", "0"]
KEYS: tuple[Key, ...] = ("1", "2", "3", "4", "5", "6", "7", "8", "9", "0")


class BinRecord(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: int
    name: str
    colour: Annotated[str, Field(pattern="^#[0-9a-f]{6}$")]
    classes: tuple[str, ...] = ()
    attributes: tuple[tuple[str, str], ...] = ()
    earlier_names: tuple[str, ...] = ()
    """Items keep the name that their bin had when they were sorted."""

    def with_name(self, name: str) -> BinRecord:
        names = dict.fromkeys((*self.earlier_names, self.name))
        earlier_names = tuple(earlier_name for earlier_name in names if earlier_name != name)
        return self.model_copy(update={"name": name, "earlier_names": earlier_names})


class Assignments(BaseModel):
    model_config = ConfigDict(frozen=True)

    bins: tuple[BinRecord, ...] = ()
    removed_bins: tuple[BinRecord, ...] = ()
    """Newest first. A bin that returns, as after a separation or a rollback, takes its record back."""
    keys: dict[str, Key | None] = {}
    """By a class's original name. None is a class that must have no key."""

    def get_next_bin_id(self) -> int:
        return max((record.id for record in (*self.bins, *self.removed_bins)), default=0) + 1


def update_assignments(
    previous: Assignments, bins: Sequence[Bin], classes: Sequence[str], registry: ClassRegistry
) -> Assignments:
    """Return one record for each of `bins`, in order, and keys for `classes`. This is idempotent."""
    record_by_name = _match_records(previous, bins, registry)
    matched_ids = {record.id for record in record_by_name.values()}
    removed_bins = [
        record for record in (*previous.bins, *previous.removed_bins) if record.id not in matched_ids
    ]
    reserved_colours = [record.colour for record in removed_bins if registry.was_merged(record.name)]
    colour_by_name = _assign_colours(previous, bins, record_by_name, reserved_colours)
    new_ids = count(previous.get_next_bin_id())
    records = []
    for bin_ in bins:
        colour = colour_by_name[bin_.name]
        record = record_by_name.get(bin_.name) or BinRecord(id=next(new_ids), name=bin_.name, colour=colour)
        changes = {"colour": colour, "classes": bin_.classes, "attributes": bin_.attributes}
        records.append(record.with_name(bin_.name).model_copy(update=changes))
    return Assignments(
        bins=tuple(records),
        removed_bins=tuple(removed_bins[:MAX_BINS]),
        keys=_assign_keys(previous.keys, classes, registry),
    )


def _match_records(
    previous: Assignments, bins: Sequence[Bin], registry: ClassRegistry
) -> dict[str, BinRecord]:
    """Match by name, or else detect a rename: by equal contents, or by a return to an earlier name."""
    record_by_name: dict[str, BinRecord] = {}

    def get_contents(bin_: Bin | BinRecord) -> Hashable:
        classes = frozenset(map(registry.resolve_renames, bin_.classes))
        return (classes, bin_.attributes) if classes or bin_.attributes else bin_.name

    def match_by(get_key: Callable[[Bin], Hashable], record_by_key: Mapping[Hashable, BinRecord]) -> None:
        matched_ids = {record.id for record in record_by_name.values()}
        for bin_ in bins:
            record = record_by_key.get(get_key(bin_))
            if record and record.id not in matched_ids and bin_.name not in record_by_name:
                record_by_name[bin_.name] = record
                matched_ids.add(record.id)

    records = [*reversed(previous.removed_bins), *previous.bins]  # The last of a key wins.
    match_by(lambda bin_: bin_.name, {record.name: record for record in previous.bins})
    match_by(get_contents, {get_contents(record): record for record in previous.bins})
    match_by(
        lambda bin_: bin_.name,
        {name: record for record in records for name in (*record.earlier_names, record.name)},
    )
    return record_by_name


def _assign_colours(
    previous: Assignments,
    bins: Sequence[Bin],
    record_by_name: Mapping[str, BinRecord],
    reserved_colours: Iterable[str],
) -> dict[str, str]:
    """Of two similar colours, a requested one wins over an assigned one, and an older over a newer."""
    active_ids = {record.id for record in previous.bins}
    current_colours = {
        name: record.colour for name, record in record_by_name.items() if record.id in active_ids
    }
    colour_by_name: dict[str, str] = {}
    for bin_ in sorted(bins, key=lambda bin_: bin_.colour != current_colours.get(bin_.name)):
        if bin_.colour and not find_similar_colour(bin_.colour, list(colour_by_name.values())):
            colour_by_name[bin_.name] = bin_.colour
    # Hundreds of assigned colours cannot all be `MIN_DISTANCE` apart, so they are not compared in pairs.
    changed_colours = [
        colour for name, colour in colour_by_name.items() if colour != current_colours.get(name)
    ]
    for name, colour in current_colours.items():
        if not changed_colours or not find_similar_colour(colour, changed_colours):
            colour_by_name.setdefault(name, colour)
    for name, record in record_by_name.items():
        if name not in colour_by_name and not find_similar_colour(
            record.colour, list(colour_by_name.values())
        ):
            colour_by_name[name] = record.colour
    new_names = [bin_.name for bin_ in bins if bin_.name not in colour_by_name]
    new_colours = generate_colours(len(new_names), [*colour_by_name.values(), *reserved_colours])
    return colour_by_name | dict(zip(new_names, new_colours, strict=True))


def _assign_keys(
    previous_keys: Mapping[str, Key | None], classes: Sequence[str], registry: ClassRegistry
) -> dict[str, Key | None]:
    """A merged class reserves its key, so that it has it again after a separation."""
    known_classes = set(classes)
    keys = {name: key for name, key in previous_keys.items() if registry.resolve(name) in known_classes}
    assigned_classes = set(map(registry.resolve_renames, keys))
    new_classes = [name for name in classes if name not in assigned_classes]
    free_keys = [key for key in KEYS if key not in keys.values()]
    return keys | dict(zip(map(registry.get_original_name, new_classes), free_keys, strict=False))
