"""Labels, deletes and brings back items, and keeps the screen in step."""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from edgeclf_runtime.errors import InputError
from edgeclf_runtime.kiosk.pipeline.screen import Screen
from edgeclf_runtime.kiosk.services.changes import ChangeNotifier
from edgeclf_runtime.kiosk.services.corrections import queue_corrections
from edgeclf_runtime.kiosk.services.settings import SettingsService
from edgeclf_runtime.kiosk.storage import label_history, queries, undo_steps
from edgeclf_runtime.kiosk.storage.class_registry import validate_name
from edgeclf_runtime.kiosk.storage.database import Connection
from edgeclf_runtime.kiosk.storage.label_history import AttributesById, BulkResult, ExpectedLabels
from edgeclf_runtime.kiosk.storage.records import NONE_OF_THESE, Item
from edgeclf_runtime.kiosk.storage.store import StorageError, Store
from edgeclf_runtime.kiosk.storage.undo_steps import StepKind, UndoStep
from edgeclf_runtime.kiosk.warning_kind import WarningKind


class LabelService:
    def __init__(
        self, store: Store, screen: Screen, settings: SettingsService, changes: ChangeNotifier
    ) -> None:
        self._store = store
        self._screen = screen
        self._settings = settings
        self._changes = changes

    def record_tap(self, item_id: str, label: str) -> str:
        """Return the action's id."""
        self._check_writable()
        class_name = self._resolve_labels({label})[label]
        router = self._settings.create_router()
        layout = self._settings.get_layout()
        with (
            self._store.open_transaction() as db,
            queue_corrections(db, self._store.outbox, layout, [item_id], StepKind.TAP),
        ):
            item = queries.get_item(db, item_id)
            route = router.find_route(class_name, item.get_known_attributes())
            action = label_history.record_tap(db, item_id, class_name, route.bin_name)
            _add_tap_step(db, item, action)
        self._show_tap(item_id)
        return action

    def record_attribute_tap(self, item_id: str, attribute_labels: Mapping[str, str]) -> str:
        """Return the action's id."""
        self._check_writable()
        self._check_attribute_labels([attribute_labels])
        router = self._settings.create_router()
        layout = self._settings.get_layout()
        with (
            self._store.open_transaction() as db,
            queue_corrections(db, self._store.outbox, layout, [item_id], StepKind.TAP),
        ):
            item = queries.get_item(db, item_id)
            label = item.label_state.human_label
            if label is None and item.prediction.asked is None:
                label = item.prediction.label
            values = item.get_known_attributes() | {
                name: (value,) for name, value in attribute_labels.items()
            }
            route = router.find_route(self._store.registry.resolve(label or NONE_OF_THESE), values)
            action = label_history.record_attribute_tap(db, item_id, attribute_labels, route.bin_name)
            _add_tap_step(db, item, action)
        self._show_tap(item_id)
        return action

    def _show_tap(self, item_id: str) -> None:
        self._screen.record_tap(item_id, time.monotonic())
        self.refresh_screen()

    def review_items(
        self,
        label_by_id: dict[str, str],
        expected: ExpectedLabels | None,
        attributes_by_id: AttributesById | None = None,
        action: str | None = None,
    ) -> BulkResult:
        attributes_by_id = attributes_by_id or {}
        self._check_attribute_labels(attributes_by_id.values())
        class_by_label = self._resolve_labels(set(label_by_id.values()))

        def find_stale_ids(db: Connection, item_ids: list[str]) -> set[str]:
            return set(label_history.find_stale_ids(db, item_ids, expected, self._store.registry))

        def label_items(db: Connection, item_ids: list[str], action: str) -> None:
            labels = {
                item_id: class_by_label[label_by_id[item_id]]
                for item_id in item_ids
                if item_id in label_by_id
            }
            attributes = {item_id: attributes_by_id.get(item_id, {}) for item_id in item_ids}
            label_history.review_items(db, labels, attributes, action)

        item_ids = list({**label_by_id, **attributes_by_id})
        return self._apply_bulk_action(StepKind.REVIEW, action, item_ids, find_stale_ids, label_items)

    def delete_items(
        self, item_ids: list[str], expected: ExpectedLabels | None, action: str | None = None
    ) -> BulkResult:
        def find_stale_ids(db: Connection, item_ids: list[str]) -> set[str]:
            stale_ids = label_history.find_stale_ids(db, item_ids, expected, self._store.registry)
            return label_history.find_deleted_ids(db, item_ids).union(stale_ids)

        return self._apply_bulk_action(
            StepKind.DELETE, action, item_ids, find_stale_ids, label_history.delete_items
        )

    def undelete_items(self, item_ids: list[str], action: str | None = None) -> BulkResult:
        def find_stale_ids(db: Connection, item_ids: list[str]) -> set[str]:
            return set(item_ids) - label_history.find_deleted_ids(db, item_ids)

        return self._apply_bulk_action(
            StepKind.UNDELETE, action, item_ids, find_stale_ids, label_history.undelete_items
        )

    def _apply_bulk_action(
        self,
        kind: StepKind,
        action: str | None,
        item_ids: list[str],
        find_stale_ids: Callable[[Connection, list[str]], set[str]],
        change_items: Callable[[Connection, list[str], str], object],
    ) -> BulkResult:
        """Calls with the same `action` are one undo step, and change each item at most once."""
        action = action or label_history.create_action_id()
        layout = self._settings.get_layout()
        with self._store.open_transaction() as db:
            applied_ids = label_history.find_applied_ids(db, action, item_ids)
            stale_ids = find_stale_ids(db, item_ids) - applied_ids
            new_ids = [
                item_id for item_id in item_ids if item_id not in stale_ids and item_id not in applied_ids
            ]
            if new_ids:
                with queue_corrections(db, self._store.outbox, layout, new_ids, kind):
                    change_items(db, new_ids, action)
                undo_steps.add_step(db, UndoStep(action, kind))
        self.refresh_screen()
        skipped_ids = [item_id for item_id in dict.fromkeys(item_ids) if item_id in stale_ids]
        return BulkResult(action if new_ids or applied_ids else None, skipped_ids)

    def _check_writable(self) -> None:
        if WarningKind.UNSAVED in self._store.warnings:
            raise StorageError("the label is not saved, because the disk is full or failing")

    def _check_attribute_labels(self, label_sets: Iterable[Mapping[str, str]]) -> None:
        values_by_name = self._settings.list_attribute_values()
        for attribute_labels in label_sets:
            for name, value in attribute_labels.items():
                if name not in values_by_name:
                    raise InputError(f'there is no attribute "{name:.100}": the model and the bins have none')
                if value != NONE_OF_THESE and value not in values_by_name[name]:
                    values = ", ".join(values_by_name[name][:30])
                    raise InputError(f'"{value:.100}" is not a value of "{name}": the values are {values}')

    def _resolve_labels(self, labels: set[str]) -> dict[str, str]:
        """Map each label to its class's current name, since a page may predate a rename."""
        resolve = self._store.registry.resolve
        class_by_label = {label: resolve(label and validate_name(label)) for label in labels}
        unknown_classes = set(class_by_label.values()) - {NONE_OF_THESE, *self._settings.get_bin_by_class()}
        if unknown_classes:
            raise InputError(f'there is no class "{unknown_classes.pop()}": add it on the review page')
        self._store.change_classes(lambda registry: registry.include_classes(class_by_label.values()))
        return class_by_label

    def refresh_screen(self) -> None:
        item_id = self._screen.item_id
        if item_id is not None:
            with self._store.open_transaction() as db, suppress(queries.ItemNotFoundError):
                self._screen.update_item(queries.get_item(db, item_id))
        self._changes.notify()


def _add_tap_step(db: Connection, item_before: Item, action: str) -> None:
    # A tap that changed nothing returns the action in force, which may be a manager's.
    if action != item_before.action:
        undo_steps.add_step(db, UndoStep(action, StepKind.TAP))
