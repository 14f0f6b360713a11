"""Adds, renames, merges and removes classes."""

from enum import StrEnum
from typing import Any

from edgeclf_runtime.errors import InputError
from edgeclf_runtime.kiosk.deployment.active_model import ActiveModel
from edgeclf_runtime.kiosk.services.changes import ChangeNotifier
from edgeclf_runtime.kiosk.services.settings import SettingsService
from edgeclf_runtime.kiosk.settings.bins import serialize_bins
from edgeclf_runtime.kiosk.settings.editing import retain_unlisted_classes
from edgeclf_runtime.kiosk.settings.layout import Layout
from edgeclf_runtime.kiosk.storage import queries
from edgeclf_runtime.kiosk.storage.class_registry import ClassRegistry, validate_name
from edgeclf_runtime.kiosk.storage.store import Store


class ClassChange(StrEnum):
    ADD = "add"
    RENAME = "rename"
    MERGE = "merge"
    SEPARATE = "separate"
    REMOVE = "remove"


def _check_title_available(layout: Layout, new_name: str, owner: str) -> None:
    for entry in layout.classes.values():
        if entry.name != owner and entry.title.casefold() == new_name.casefold():
            raise InputError(f'there is already a class "{entry.title}": merge into it, or pick another name')


class ClassService:
    def __init__(
        self, store: Store, model: ActiveModel, settings: SettingsService, changes: ChangeNotifier
    ) -> None:
        self._store = store
        self._model = model
        self._settings = settings
        self._changes = changes

    def apply_change(self, change: ClassChange, name: str, target_name: str | None) -> None:
        """Only a rename and a merge use `target_name`."""
        name = validate_name(name)
        model_labels = self._model.loaded.labels

        def change_registry(registry: ClassRegistry) -> ClassRegistry:
            match change:
                case ClassChange.ADD:
                    return registry.add_class(name, model_labels)
                case ClassChange.RENAME:
                    return registry.rename_class(name, validate_name(target_name), model_labels)
                case ClassChange.MERGE:
                    return registry.merge_class(name, validate_name(target_name), model_labels)
                case ClassChange.SEPARATE:
                    return registry.separate_class(name)
                case ClassChange.REMOVE:
                    self._check_unused(registry, name)
                    return registry.remove_class(name)

        layout = self._settings.get_layout()  # Also stores the colours and keys that must outlast the change.
        if change == ClassChange.ADD:
            _check_title_available(layout, name, name)
        elif change == ClassChange.RENAME:
            _check_title_available(layout, validate_name(target_name), name)
        self._store.change_classes(change_registry)
        self._changes.notify()

    def assign_bin_before_separation(self, name: str) -> None:
        """If no bin lists the merged class `name`, add it to the bin of the class that it was merged into.

        Bins that an earlier version saved during the merge do not list it.
        """

        def get_changes(layout: Layout) -> dict[str, Any]:
            bins = retain_unlisted_classes(layout, layout.settings.bins, layout.assignments)
            return {} if tuple(bins) == layout.settings.bins else {"bins": serialize_bins(bins)}

        if self._store.registry.was_merged(name):
            self._settings.apply_edit(get_changes)

    def _check_unused(self, registry: ClassRegistry, name: str) -> None:
        aliases = set(registry.list_aliases(name))
        with self._store.open_transaction() as db:
            is_labelled = name in queries.count_labels_by_class(db, registry)
        is_in_model = not aliases.isdisjoint(self._model.loaded.labels)
        if is_labelled or is_in_model or registry.resolve(name) != name:
            raise InputError(f'"{name}" is used by labels or the model: merge it into another instead')
        for bin_ in self._settings.current.bins:
            if aliases.intersection(bin_.classes):
                raise InputError(f'"{name}" is in the bin "{bin_.name}": take it out of that on Setup first')
