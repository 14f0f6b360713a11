"""Describes and reverts the steps of the undo history, and records changes of classes in it."""

import threading
import time
from dataclasses import dataclass

from edgeclf_runtime.errors import InputError
from edgeclf_runtime.kiosk.deployment.active_model import ActiveModel
from edgeclf_runtime.kiosk.services.classes import ClassChange, ClassService
from edgeclf_runtime.kiosk.services.corrections import queue_corrections
from edgeclf_runtime.kiosk.services.labels import LabelService
from edgeclf_runtime.kiosk.services.settings import SettingsService
from edgeclf_runtime.kiosk.storage import label_history, undo_steps
from edgeclf_runtime.kiosk.storage.class_registry import validate_name
from edgeclf_runtime.kiosk.storage.database import Connection
from edgeclf_runtime.kiosk.storage.label_history import MAX_ITEMS_PER_ACTION, NOTHING_TO_UNDO
from edgeclf_runtime.kiosk.storage.records import Item
from edgeclf_runtime.kiosk.storage.store import Store
from edgeclf_runtime.kiosk.storage.undo_steps import InverseClassChange, StepKind, UndoStep

_BATCH_INTERVAL_SECONDS = 0.002  # Lets the sorting loop take the store's lock.
_VERB_BY_KIND = {
    StepKind.REVIEW: "labelling",
    StepKind.DELETE: "deleting",
    StepKind.UNDELETE: "bringing back",
}


@dataclass(frozen=True)
class StepSummary:
    action: str
    description: str
    """A noun phrase, such as "deleting 3 items"."""
    item: Item | None = None
    """One of the items that an undo would change."""


@dataclass(frozen=True)
class UndoResult:
    description: str
    item_count: int = 0
    skipped_count: int = 0
    """The items that were left unchanged, because they had been changed since."""


class UndoService:
    def __init__(
        self,
        store: Store,
        model: ActiveModel,
        settings: SettingsService,
        labels: LabelService,
        classes: ClassService,
    ) -> None:
        self._store = store
        self._model = model
        self._settings = settings
        self._labels = labels
        self._classes = classes
        self._lock = threading.Lock()

    def find_latest_step(self, db: Connection, *, is_screen: bool) -> StepSummary | None:
        """The newest step that can still be reverted."""
        summaries = (
            self._summarize_step(db, step) for step in undo_steps.list_steps(db, is_screen=is_screen)
        )
        return next(filter(None, summaries), None)

    def _summarize_step(self, db: Connection, step: UndoStep) -> StepSummary | None:
        if inverse := step.class_change:
            # Only a rollback removes a class from the model.
            if inverse["change"] == ClassChange.REMOVE and inverse["name"] in self._model.loaded.labels:
                return None
            return StepSummary(step.action, inverse["description"])
        item = undo_steps.find_current_item(db, step.action)
        if item is None:
            return None
        if step.kind == StepKind.TAP:
            return StepSummary(step.action, self._describe_tap(db, item), item)
        item_count = undo_steps.count_current_items(db, step.action)
        noun = "item" if item_count == 1 else "items"
        return StepSummary(step.action, f"{_VERB_BY_KIND[step.kind]} {item_count:,} {noun}", item)

    def _describe_tap(self, db: Connection, item: Item) -> str:
        state = item.label_state
        previous_attributes = label_history.get_previous_state(db, item).attribute_labels
        for name, value in state.attribute_labels.items():
            if previous_attributes.get(name) != value:
                return f"“{value}”" if value else f"“no {name}”"
        return f"“{self._settings.get_layout().get_class_title(state.human_label or '')}”"

    def undo_action(self, action: str, *, is_screen: bool = False) -> UndoResult:
        """With `is_screen`, only a tap in the screen's history is reverted."""
        with self._lock:
            with self._store.open_transaction() as db:
                step = undo_steps.find_step(db, action)
                if is_screen and (step is None or step.kind != StepKind.TAP):
                    raise InputError(NOTHING_TO_UNDO)
                # A program may undo an action that is older than the history.
                summary = self._summarize_step(db, step or UndoStep(action, StepKind.REVIEW))
            if summary is None:
                raise InputError(NOTHING_TO_UNDO)
            if step and step.class_change:
                self._undo_class_change(action, step.class_change)
                return UndoResult(summary.description)
            item_count, skipped_count = self._undo_items(action)
            return UndoResult(summary.description if step else "an action", item_count, skipped_count)

    def _undo_items(self, action: str) -> tuple[int, int]:
        """Return the numbers of reverted and of skipped items."""
        item_count = 0
        layout = self._settings.get_layout()
        while True:
            with self._store.open_transaction() as db:
                item_ids = label_history.list_revertible_ids(db, action, MAX_ITEMS_PER_ACTION)
                if not item_ids:
                    undo_steps.remove_step(db, action)
                    total_count = label_history.count_action_items(db, action)
                    break
                with queue_corrections(db, self._store.outbox, layout, item_ids, "undo"):
                    item_count += label_history.undo_action(db, action, MAX_ITEMS_PER_ACTION)
            time.sleep(_BATCH_INTERVAL_SECONDS)
        self._labels.refresh_screen()
        return item_count, total_count - item_count

    def _undo_class_change(self, action: str, inverse: InverseClassChange) -> None:
        try:
            self._classes.apply_change(ClassChange(inverse["change"]), inverse["name"], inverse["to"])
        except InputError as error:
            self._remove_step(action)  # Otherwise it would block the earlier steps.
            raise InputError(f"cannot undo {inverse['description']}: {error}") from error
        self._remove_step(action)

    def _remove_step(self, action: str) -> None:
        with self._store.open_transaction() as db:
            undo_steps.remove_step(db, action)

    def apply_class_change(self, change: ClassChange, name: str, target_name: str | None) -> None:
        """`ClassService.apply_change`, as a step of the manager's history."""
        with self._lock:
            inverse = self._invert_class_change(change, validate_name(name), target_name)
            self._classes.apply_change(change, name, target_name)
            with self._store.open_transaction() as db:
                undo_steps.add_step(db, UndoStep(label_history.create_action_id(), StepKind.CLASS, inverse))

    def _invert_class_change(
        self, change: ClassChange, name: str, target_name: str | None
    ) -> InverseClassChange:
        layout = self._settings.get_layout()
        get_title = layout.get_class_title
        title = get_title(name)
        match change:
            case ClassChange.ADD:
                return _create_inverse(f"adding “{title}”", ClassChange.REMOVE, name)
            case ClassChange.REMOVE:
                return _create_inverse(f"removing “{title}”", ClassChange.ADD, name)
            case ClassChange.RENAME:
                new_name = validate_name(target_name)
                return _create_inverse(f"renaming “{name}” to “{new_name}”", change, new_name, name)
            case ClassChange.MERGE:
                description = f"merging “{title}” into “{get_title(validate_name(target_name))}”"
                return _create_inverse(description, ClassChange.SEPARATE, name)
            case ClassChange.SEPARATE:
                description = f"separating “{layout.get_own_title(name)}” from “{title}”"
                merged_name = self._store.registry.resolve(name)
                return _create_inverse(description, ClassChange.MERGE, name, merged_name)


def _create_inverse(
    description: str, change: ClassChange, name: str, target_name: str | None = None
) -> InverseClassChange:
    return {"description": description, "change": change, "name": name, "to": target_name}
