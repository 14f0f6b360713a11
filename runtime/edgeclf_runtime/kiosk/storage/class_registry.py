"""The kiosk's classes, and the mapping of earlier names to them through renames and merges."""

import re
from collections.abc import Container, Iterable
from dataclasses import dataclass, field, replace
from typing import Self

from edgeclf_runtime.errors import InputError
from edgeclf_runtime.text import normalize_class_name

MAX_NAME_LENGTH = 100
MAX_CLASSES = 2000
_CONTROL_OR_SURROGATE = re.compile(r"[\x00-\x1f\ud800-\udfff]")


def validate_name(text: object, kind: str = "class") -> str:
    name = normalize_class_name(text) if isinstance(text, str) else ""
    if not 0 < len(name) <= MAX_NAME_LENGTH or _CONTROL_OR_SURROGATE.search(name):
        raise InputError(f"a {kind} needs a name of 1 to {MAX_NAME_LENGTH} characters on one line")
    return name


@dataclass(frozen=True)
class ClassEntry:
    name: str
    successor: str | None = None
    merged: bool = False
    hidden: bool = False
    """The shop does not sort this class, though its model may predict it."""


@dataclass(frozen=True)
class ClassRegistry:
    """Immutable: each change returns a new registry. Stored labels keep their original names."""

    entries: dict[str, ClassEntry] = field(default_factory=dict)

    @classmethod
    def from_entries(cls, entries: Iterable[ClassEntry]) -> Self:
        return cls({entry.name: entry for entry in entries})

    def import_classes(
        self, labels: Iterable[str], source: ClassRegistry, reserved_names: Container[str]
    ) -> Self:
        """Add the classes of `labels`, with their renames and merges in `source`.

        A name that is in this registry or in `reserved_names` keeps its meaning here.
        """
        entries = dict(self.entries)
        for label in labels:
            name: str | None = label
            while name and name not in entries:
                if name in reserved_names:
                    entries[name] = ClassEntry(name)
                else:
                    entries[name] = source.entries.get(name, ClassEntry(name))
                name = entries[name].successor
        return type(self)(entries).include_classes(())  # Checks MAX_CLASSES.

    def resolve(self, name: str) -> str:
        """Return the current name of the class `name`."""
        for _ in range(len(self.entries) + 1):
            if (entry := self.entries.get(name)) is None or entry.successor is None:
                return name
            name = entry.successor
        raise InputError(f'the renames of the class "{name}" form a cycle')

    def resolve_renames(self, name: str) -> str:
        """As `resolve`, but stop at a merge: the result is the class that a separation would restore."""
        while (entry := self.entries.get(name)) and entry.successor and not entry.merged:
            name = entry.successor
        return name

    def get_original_name(self, name: str) -> str:
        """The first name of the class `name`, which stays valid if a rename is undone."""
        return next((alias for alias in self.entries if self.resolve_renames(alias) == name), name)

    def is_hidden(self, name: str) -> bool:
        entry = self.entries.get(self.resolve(name))
        return entry is not None and entry.hidden

    def set_hidden(self, name: str, is_hidden: bool) -> Self:
        name = self.resolve(name)
        if self.is_hidden(name) == is_hidden:
            return self
        registry = self.include_classes([name])
        return registry._replace_entries(replace(registry.entries[name], hidden=is_hidden))

    def was_merged(self, name: str) -> bool:
        """Whether the chain from `name` to the current name includes a merge."""
        entry = self.entries.get(name)
        return (
            entry is not None
            and entry.successor is not None
            and (entry.merged or self.was_merged(entry.successor))
        )

    def list_aliases(self, name: str) -> list[str]:
        """Every name under which labels of this class may be stored."""
        return [name, *(alias for alias in self.entries if alias != name and self.resolve(alias) == name)]

    def list_classes(self, model_labels: Iterable[str] = (), include_hidden: bool = False) -> list[str]:
        """In alphabetical order."""
        names = {self.resolve(name) for name in (*model_labels, *self.entries)}
        if not include_hidden:
            names -= {name for name, entry in self.entries.items() if entry.hidden}
        return sorted(names, key=lambda name: (name.casefold(), name))

    def include_classes(self, names: Iterable[str]) -> Self:
        new_entries = {name: ClassEntry(name) for name in names if name and name not in self.entries}
        if len(self.entries) + len(new_entries) > MAX_CLASSES:
            raise InputError(f"a kiosk holds at most {MAX_CLASSES} class names")
        return type(self)(self.entries | new_entries) if new_entries else self

    def _replace_entries(self, *entries: ClassEntry) -> Self:
        return type(self)(self.entries | {entry.name: entry for entry in entries})

    def _check_exists(self, name: str, model_labels: Iterable[str]) -> None:
        if name not in self.list_classes(model_labels):
            raise InputError(f'there is no class "{name}"')

    def _check_available(self, name: str, model_labels: Iterable[str], owner: str | None = None) -> None:
        for existing_name in (*model_labels, *self.entries):
            current = self.resolve(existing_name)
            if existing_name.casefold() == name.casefold() and current != owner:
                if current == existing_name:
                    raise InputError(
                        f'there is already a class "{existing_name}": merge into it, or pick another name'
                    )
                raise InputError(f'"{existing_name}" is an earlier name of "{current}": pick another name')

    def add_class(self, name: str, model_labels: Iterable[str]) -> Self:
        if self.is_hidden(name):
            return self.set_hidden(name, False)
        self._check_available(name, model_labels)
        return self.include_classes([name])

    def rename_class(self, name: str, new_name: str, model_labels: tuple[str, ...]) -> Self:
        self._check_exists(name, model_labels)
        self._check_available(new_name, model_labels, owner=name)
        return self.include_classes([name, new_name])._replace_entries(
            ClassEntry(name, new_name), ClassEntry(new_name)
        )

    def merge_class(self, name: str, target_name: str, model_labels: tuple[str, ...]) -> Self:
        self._check_exists(name, model_labels)
        self._check_exists(target_name, model_labels)
        if name == target_name:
            raise InputError(f'"{name}" cannot be merged into itself')
        return self.include_classes([name, target_name])._replace_entries(
            ClassEntry(name, target_name, merged=True)
        )

    def separate_class(self, name: str) -> Self:
        """Undo a merge. Labels given since then stay with the class that it was merged into."""
        if not self.entries.get(name, ClassEntry(name)).merged:
            raise InputError(f'"{name}" has not been merged into another class')
        return self._replace_entries(ClassEntry(name))

    def remove_class(self, name: str) -> Self:
        aliases = self.list_aliases(name)
        return self.from_entries(entry for entry in self.entries.values() if entry.name not in aliases)
