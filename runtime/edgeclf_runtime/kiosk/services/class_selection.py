"""Selects the classes that a shop sorts.

The model keeps the others, so that such an item is not sure. Without them it would be sure of a wrong class.
"""

from collections.abc import Mapping

from edgeclf_runtime.errors import InputError
from edgeclf_runtime.kiosk.settings.titles import get_default_title
from edgeclf_runtime.kiosk.storage.class_registry import ClassRegistry


def select_classes(
    registry: ClassRegistry,
    selected_by_name: Mapping[str, bool],
    active_labels: tuple[str, ...],
    requested_labels: tuple[str, ...],
) -> ClassRegistry:
    """A class that only the requested model has is registered, so that it can have a bin meanwhile."""
    known_names = set(registry.list_classes((*active_labels, *requested_labels), include_hidden=True))
    for name, is_selected in selected_by_name.items():
        if name not in known_names:
            raise InputError(f'there is no class "{name[:100]}": reload the page')
        if name not in active_labels:
            registry = registry.include_classes([name])
        registry = registry.set_hidden(name, not is_selected)
    if not all(selected_by_name.values()) and not registry.list_classes(active_labels):
        raise InputError("at least one class must stay ticked")
    return registry


def merge_equivalent_classes(
    registry: ClassRegistry, active_labels: tuple[str, ...], new_labels: tuple[str, ...]
) -> ClassRegistry:
    """Merge a new model's "bag" into a shop's own "Bags", since neither of two such classes is ever sure."""
    name_by_folded = {name.casefold(): name for name in registry.list_classes(active_labels)}
    for label in new_labels:
        existing_name = name_by_folded.get(label) or name_by_folded.get(get_default_title(label).casefold())
        if existing_name and label not in registry.entries and label not in active_labels:
            registry = registry.merge_class(label, existing_name, (*active_labels, label))
    return registry
