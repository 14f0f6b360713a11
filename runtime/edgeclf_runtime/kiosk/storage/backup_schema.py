"""The JSON in a backup: its manifest, its undo history, and one line for each item."""

import json
from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

from pydantic import TypeAdapter

from edgeclf_runtime.kiosk.storage import rows
from edgeclf_runtime.kiosk.storage.class_registry import ClassRegistry, validate_name
from edgeclf_runtime.kiosk.storage.class_storage import ClassFields, serialize_registry
from edgeclf_runtime.kiosk.storage.records import Item, ItemRecord, LabelEvent, get_utc_time
from edgeclf_runtime.kiosk.storage.undo_steps import InverseClassChange, StepKind, UndoStep
from edgeclf_runtime.kiosk.validation import VersionedDocument, parse_json, parse_versioned_json

FORMAT_VERSION = 2
"""Format 2 added attributes and retrained heads, which an older reader would drop without notice."""


class Manifest(VersionedDocument):
    classes: list[ClassFields]
    settings: dict[str, Any]
    """Validated at the restore, which skips invalid settings."""
    kiosk: NotRequired[str | None]
    """The name of the kiosk that wrote the backup. A restore does not apply it."""


class HistoryEntry(rows.EventFields):
    verdict: rows.LabelStateFields


class _ItemLine(rows.ItemFields):
    answer: rows.PredictionFields
    verdict: rows.LabelStateFields
    history: list[HistoryEntry]


class _UndoStepFields(TypedDict):
    action: str
    kind: StepKind
    class_change: InverseClassChange | None


_UNDO_SCHEMA = TypeAdapter(list[_UndoStepFields])
_MANIFEST_SCHEMA = TypeAdapter(Manifest)
_LINE_SCHEMA = TypeAdapter(_ItemLine)


def serialize_manifest(registry: ClassRegistry, settings: dict[str, Any], kiosk_name: str | None) -> str:
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        classes=serialize_registry(registry),
        settings=settings,
        kiosk=kiosk_name,
    )
    return json.dumps({**manifest, "time": get_utc_time()}, indent=1)


def parse_manifest(content: bytes, backup_name: str) -> Manifest:
    return parse_versioned_json(content, _MANIFEST_SCHEMA, FORMAT_VERSION, backup_name)


def serialize_undo_steps(steps: Sequence[UndoStep]) -> bytes:
    return _UNDO_SCHEMA.dump_json(
        [
            _UndoStepFields(action=step.action, kind=step.kind, class_change=step.class_change)
            for step in steps
        ]
    )


def parse_undo_steps(content: bytes) -> list[UndoStep]:
    entries = parse_json(content, _UNDO_SCHEMA)
    return [UndoStep(entry["action"], entry["kind"], entry["class_change"]) for entry in entries]


def serialize_history(history: Sequence[LabelEvent]) -> list[HistoryEntry]:
    entries: list[HistoryEntry] = []
    for event in history:
        state = rows.serialize_label_state(event.label_state)
        if not event.label_state.attribute_labels:
            del state["attribute_labels"]
        entries.append({**rows.serialize_event(event), "verdict": state})
    return entries


def serialize_record(item: Item, history: Sequence[LabelEvent]) -> bytes:
    fields: _ItemLine = {
        **rows.serialize_item(item),
        "answer": rows.serialize_prediction(item.prediction),
        "verdict": rows.serialize_label_state(item.label_state),
        "history": serialize_history(history),
    }
    return json.dumps(fields).encode() + b"\n"


def parse_record(line: bytes) -> ItemRecord:
    """Check types and names. The database's constraints check the ranges."""
    fields = parse_json(line, _LINE_SCHEMA)
    item = rows.parse_item({**fields, **fields["answer"], **fields["verdict"], "seq": None})
    history = [rows.parse_event({**entry, **entry["verdict"]}) for entry in fields["history"]]
    for state in (item.label_state, *(event.label_state for event in history)):
        if state.human_label and validate_name(state.human_label) != state.human_label:
            raise ValueError("human_label is not a class name")
    return ItemRecord(item, history)
