"""The undo histories of the screen and of the manager."""

from pydantic import BaseModel, Field

from edgeclf_runtime.kiosk.services.kiosk import Kiosk
from edgeclf_runtime.kiosk.services.undo import UndoResult
from edgeclf_runtime.kiosk.storage.database import Connection, open_reader
from edgeclf_runtime.kiosk.storage.records import Item
from edgeclf_runtime.kiosk.web.bodies import create_router
from edgeclf_runtime.kiosk.web.context import KioskDependency

router = create_router("labels")


class UndoStep(BaseModel):
    action: str
    description: str
    picture: str | None = Field(description="The image of one of its items.")


class UndoRequest(BaseModel):
    action: str


class UndoResponse(BaseModel):
    items: int
    skipped: int = Field(description="The number of items that were changed since, and stay as they are.")
    description: str


@router.get("/api/undo/latest")
def get_latest_step(kiosk: KioskDependency) -> UndoStep | None:
    """The latest review, deletion or change of classes that can be undone."""
    with open_reader(kiosk.directory) as db:
        return describe_latest_step(db, kiosk, is_screen=False)


@router.post("/api/undo")
def undo_action(body: UndoRequest, kiosk: KioskDependency) -> UndoResponse:
    """Revert a change of classes, or an action on the items where it is the latest."""
    return _serialize_result(kiosk.undo.undo_action(body.action))


@router.post("/api/screen/undo")
def undo_tap(body: UndoRequest, kiosk: KioskDependency) -> UndoResponse:
    """Revert a tap on the screen, and no other kind of action."""
    return _serialize_result(kiosk.undo.undo_action(body.action, is_screen=True))


def _serialize_result(result: UndoResult) -> UndoResponse:
    return UndoResponse(items=result.item_count, skipped=result.skipped_count, description=result.description)


def describe_latest_step(db: Connection, kiosk: Kiosk, *, is_screen: bool) -> UndoStep | None:
    step = kiosk.undo.find_latest_step(db, is_screen=is_screen)
    if step is None:
        return None
    image_url = get_image_url(step.item) if step.item else None
    return UndoStep(action=step.action, description=step.description, picture=image_url)


def get_image_url(item: Item) -> str | None:
    collection = "deleted" if item.label_state.deleted else "items"
    return f"/api/{collection}/{item.id}/picture" if item.image_bytes else None
