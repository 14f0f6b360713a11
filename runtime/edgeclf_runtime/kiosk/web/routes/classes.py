"""Listing and changing classes."""

from pydantic import BaseModel, ConfigDict, Field

from edgeclf_runtime.kiosk.services.classes import ClassChange
from edgeclf_runtime.kiosk.services.kiosk import Kiosk
from edgeclf_runtime.kiosk.settings.assignments import Key
from edgeclf_runtime.kiosk.settings.editing import edit_classes
from edgeclf_runtime.kiosk.settings.layout import Layout
from edgeclf_runtime.kiosk.storage import queries
from edgeclf_runtime.kiosk.storage.database import open_reader
from edgeclf_runtime.kiosk.web.bodies import create_router
from edgeclf_runtime.kiosk.web.context import KioskDependency
from edgeclf_runtime.kiosk.web.revisions import Revision, apply_edit

router = create_router("classes")


class ClassAlias(BaseModel):
    name: str
    title: str
    merged: bool


class ClassSummary(BaseModel):
    name: str
    title: str
    key: Key | None
    bin: str | None
    labelled: int
    in_model: bool
    earlier: list[ClassAlias]


class ClassChangeRequest(BaseModel):
    change: ClassChange
    name: str
    to: str | None = None


class ClassEdits(BaseModel):
    """By class name."""

    model_config = ConfigDict(extra="forbid")

    titles: dict[str, str] = Field(default={}, description="An empty title restores the default.")
    keys: dict[str, Key | None] = Field(default={}, description="A key that is in use is swapped.")


class NewClassRequest(BaseModel):
    name: str


class NewClassResponse(BaseModel):
    message: str


@router.get("/api/classes")
def list_classes(kiosk: KioskDependency) -> list[ClassSummary]:
    return describe_classes(kiosk, kiosk.settings.get_layout())


def describe_classes(kiosk: Kiosk, layout: Layout) -> list[ClassSummary]:
    registry = layout.registry
    with open_reader(kiosk.directory) as db:
        label_counts = queries.count_labels_by_class(db, registry)
    model_classes = set(map(registry.resolve, layout.model_labels))
    aliases_by_class: dict[str, list[ClassAlias]] = {}
    for entry in registry.entries.values():
        if entry.successor:
            aliases = aliases_by_class.setdefault(registry.resolve(entry.name), [])
            aliases.append(
                ClassAlias(name=entry.name, title=layout.get_own_title(entry.name), merged=entry.merged)
            )
    classes = [layout.classes[name] for name in registry.list_classes(layout.model_labels)]
    return [
        ClassSummary(
            name=entry.name,
            title=entry.title,
            key=entry.key,
            bin=entry.bin.name if entry.bin else None,
            labelled=label_counts.get(entry.name, 0),
            in_model=entry.name in model_classes,
            earlier=aliases_by_class.get(entry.name, []),
        )
        for entry in classes
    ]


@router.patch("/api/classes", status_code=204)
def change_titles_and_keys(body: ClassEdits, kiosk: KioskDependency, revision: Revision = None) -> None:
    apply_edit(kiosk, lambda layout: edit_classes(layout, body.titles, body.keys), revision)


@router.get("/api/attributes")
def list_attributes(kiosk: KioskDependency) -> dict[str, list[str]]:
    """The values of each attribute that the model predicts or a bin requires."""
    return kiosk.settings.list_attribute_values()


@router.post("/api/classes", status_code=204)
def change_class(body: ClassChangeRequest, kiosk: KioskDependency) -> None:
    """A rename and a merge need `to`."""
    if body.change == ClassChange.SEPARATE:
        kiosk.classes.assign_bin_before_separation(body.name)
    kiosk.undo.apply_class_change(body.change, body.name, body.to)
    if body.change == ClassChange.ADD:
        kiosk.learning.add_class(body.name)


@router.post("/api/classes/add")
def add_class(body: NewClassRequest, kiosk: KioskDependency) -> NewClassResponse:
    """Add a class, and say whether the model knows it or how many labels it needs."""
    kiosk.undo.apply_class_change(ClassChange.ADD, body.name, None)
    return NewClassResponse(message=kiosk.learning.add_class(body.name))
