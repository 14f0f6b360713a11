"""The classes and bins as the pages display them, with their titles, keys and colours."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from edgeclf_runtime.kiosk.settings.assignments import KEYS, Key, update_assignments
from edgeclf_runtime.kiosk.settings.bins import Bin, map_classes_to_bins
from edgeclf_runtime.kiosk.settings.colours import select_text_colour
from edgeclf_runtime.kiosk.settings.schema import Settings
from edgeclf_runtime.kiosk.settings.titles import disambiguate_titles, get_default_title
from edgeclf_runtime.kiosk.storage.class_registry import ClassRegistry
from edgeclf_runtime.kiosk.storage.records import ASK_BIN, NONE_OF_THESE


@dataclass(frozen=True)
class BinLayout:
    id: int
    name: str
    title: str
    colour: str
    text_colour: str
    classes: tuple[str, ...]
    """Current names. Only a rule lists hidden classes, since with none it would take every class."""
    attributes: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class ClassLayout:
    name: str
    title: str
    key: Key | None
    bin: BinLayout | None


def is_named_after_class(bin_: Bin, registry: ClassRegistry) -> bool:
    """Such a bin displays the title of its one class."""
    return not bin_.attributes and set(map(registry.resolve, bin_.classes)) <= {registry.resolve(bin_.name)}


class Layout:
    """An immutable view of its three arguments. `assignments` must be stored for the next one to match."""

    def __init__(self, settings: Settings, registry: ClassRegistry, model_labels: Sequence[str]) -> None:
        self.settings = settings
        self.registry = registry
        self.model_labels = model_labels
        self._custom_titles = {
            registry.resolve_renames(name): title for name, title in settings.titles.items()
        }
        class_names = registry.list_classes(model_labels)
        self._title_by_class = disambiguate_titles(
            {name: get_default_title(name) for name in class_names}, self._custom_titles
        )
        all_bins_by_class = map_classes_to_bins(settings.bins, registry, model_labels)
        bin_by_class = {name: all_bins_by_class[name] for name in class_names}
        bins = list({bin_.name: bin_ for bin_ in (*settings.bins, *bin_by_class.values()) if bin_}.values())
        self.assignments = update_assignments(settings.assignments, bins, class_names, registry)
        self.bins = self._describe_bins(bins, bin_by_class)
        self._bin_by_name = {bin_.name: bin_ for bin_ in self.bins}
        self.classes = self._describe_classes(bin_by_class)
        records = [*reversed(self.assignments.removed_bins), *self.assignments.bins]
        self._current_bin_names = {
            name: record.name for record in records for name in record.earlier_names
        } | {name: name for name in self._bin_by_name}

    def _describe_bins(
        self, bins: Sequence[Bin], bin_by_class: Mapping[str, Bin | None]
    ) -> tuple[BinLayout, ...]:
        titles = disambiguate_titles(
            {
                bin_.name: self.get_own_title(self.registry.resolve_renames(bin_.name))
                if is_named_after_class(bin_, self.registry)
                else bin_.name
                for bin_ in bins
            },
            {},
        )

        def list_members(bin_: Bin) -> tuple[str, ...]:
            names = dict.fromkeys(map(self.registry.resolve, bin_.classes))
            return tuple(name for name in names if bin_.attributes or bin_by_class.get(name) == bin_)

        return tuple(
            BinLayout(
                id=record.id,
                name=bin_.name,
                title=titles[bin_.name],
                colour=record.colour,
                text_colour=select_text_colour(record.colour),
                classes=list_members(bin_),
                attributes=bin_.attributes,
            )
            for bin_, record in zip(bins, self.assignments.bins, strict=True)
        )

    def _describe_classes(self, bin_by_class: Mapping[str, Bin | None]) -> dict[str, ClassLayout]:
        """In key order and then by title, so that a new class does not move the first buttons."""
        key_by_class = {
            self.registry.resolve_renames(name): key for name, key in self.assignments.keys.items()
        }
        classes = [
            ClassLayout(
                name,
                self._title_by_class[name],
                key_by_class.get(name),
                self._bin_by_name[bin_.name] if bin_ else None,
            )
            for name, bin_ in bin_by_class.items()
        ]
        classes.sort(
            key=lambda entry: (KEYS.index(entry.key) if entry.key else len(KEYS), entry.title.casefold())
        )
        return {entry.name: entry for entry in classes}

    def get_own_title(self, name: str) -> str:
        """The title of the class `name` itself, even if that was merged into another."""
        return self._title_by_class.get(name) or self._custom_titles.get(name) or get_default_title(name)

    def get_class_title(self, name: str) -> str:
        """`name` may be an earlier name, or a class of an earlier model."""
        return "None of these" if name == NONE_OF_THESE else self.get_own_title(self.registry.resolve(name))

    def resolve_bin(self, name: str) -> str:
        """The current name of a stored bin name."""
        name = self._current_bin_names.get(name, name)
        if name in self._bin_by_name or name == ASK_BIN:
            return name
        class_name = self.registry.resolve(name)  # The default bin of a merged class follows the merge.
        return self._current_bin_names.get(class_name, class_name)

    def get_bin_title(self, name: str) -> str:
        if name == ASK_BIN:
            return "Ask"
        name = self.resolve_bin(name)
        if name in self._bin_by_name:
            return self._bin_by_name[name].title
        return self._title_by_class.get(name, name)

    def count_by_bin(self, count_by_stored_name: Mapping[str, int]) -> Counter[str]:
        counts: Counter[str] = Counter()
        for name, item_count in count_by_stored_name.items():
            counts[self.resolve_bin(name)] += item_count
        return counts
