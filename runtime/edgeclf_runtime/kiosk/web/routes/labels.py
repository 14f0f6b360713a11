"""Labelling, deleting, bringing back and erasing."""

from enum import StrEnum
from typing import Annotated, Self

from fastapi import HTTPException, Query, Response
from pydantic import BaseModel, Field, StrictBool, model_validator

from edgeclf_runtime.kiosk.services import insights
from edgeclf_runtime.kiosk.storage import image_files, label_history, queries
from edgeclf_runtime.kiosk.storage.database import open_reader
from edgeclf_runtime.kiosk.web.bodies import create_router, describe_binary_response
from edgeclf_runtime.kiosk.web.context import ClientDependency, KioskDependency
from edgeclf_runtime.kiosk.web.permissions import Role
from edgeclf_runtime.kiosk.web.routes.items import Item, ItemId, serialize_item
from edgeclf_runtime.kiosk.web.routes.undo import get_image_url

router = create_router("labels")

_AttributeLabels = Annotated[dict[str, str], Field(min_length=1)]
_MAX_SEQ = 2**63 - 1
_MAX_PAGE_SIZE = 1000


class TapRequest(BaseModel):
    label: str | None = Field(default=None, description='A class, or the empty string for "none of these".')
    attributes: _AttributeLabels | None = Field(
        default=None, description="Values by name, in place of `label`."
    )
    only_if_current: StrictBool = Field(
        default=False, description="Respond with 409 if the tap may be meant for another garment."
    )

    @model_validator(mode="after")
    def _require_one_label(self) -> Self:
        if (self.label is None) == (self.attributes is None):
            raise ValueError("give either label or attributes")
        return self


class TapResponse(BaseModel):
    action: str
    version: int = Field(description="The first `version` of `/api/screen` that includes the tap.")


class _ActionRequest(BaseModel):
    action: str | None = Field(
        default=None,
        pattern="^[0-9a-f]{32}$",
        description="A random id. Requests with the same id are one undo step, and change an item once.",
    )


class UndeleteRequest(_ActionRequest):
    ids: list[str]


class EraseRequest(BaseModel):
    ids: list[str]


class EraseResponse(BaseModel):
    erased: int = Field(description="The number of images.")


class _BulkRequest(_ActionRequest):
    expected: dict[str, str | None] | None = Field(
        default=None, description="By id, the `human_label` last read. An item that differs is skipped."
    )


class ReviewRequest(_BulkRequest):
    labels: dict[str, str] = {}
    attributes: dict[str, _AttributeLabels] = Field(default={}, description="By id, the values by name.")


class DeleteRequest(_BulkRequest):
    ids: list[str]


class ReviewView(StrEnum):
    INFORMATIVE = "informative"
    SUSPECT = "suspect"


class ReviewItem(Item):
    """The suggestion is the active model's prediction, which may be newer than `label`."""

    suggested_label: str | None
    suggested_confidence: float | None


class BulkResponse(BaseModel):
    action: str | None
    skipped: list[str]


@router.post("/api/items/{id}/label")
def record_tap(
    item_id: ItemId, body: TapRequest, kiosk: KioskDependency, client: ClientDependency
) -> TapResponse:
    """A tap on the screen: the answer to the kiosk's question, or else a correction."""
    only_if_current = body.only_if_current or client.role != Role.MANAGER
    if only_if_current and not kiosk.table.verify_tap_target(item_id):
        raise HTTPException(
            409, "Not labelled: the table changed. Wait until the item shows, then tap again."
        )
    if body.label is None:
        action = kiosk.labels.record_attribute_tap(item_id, body.attributes or {})
    else:
        action = kiosk.labels.record_tap(item_id, body.label)
    return TapResponse(action=action, version=kiosk.changes.version)


@router.get("/api/review")
def list_review_items(
    kiosk: KioskDependency,
    view: ReviewView = ReviewView.INFORMATIVE,
    limit: Annotated[int, Query(ge=0, le=insights.MAX_CANDIDATES)] = 40,
) -> list[ReviewItem]:
    """The unlabelled items that are most worth labelling, or the items whose labels look mistaken."""
    list_suggestions = (
        insights.list_suspect_labels if view == ReviewView.SUSPECT else insights.list_review_queue
    )
    return [
        {
            **serialize_item(suggestion.item, kiosk),
            "suggested_label": suggestion.label,
            "suggested_confidence": suggestion.confidence,
        }
        for suggestion in list_suggestions(kiosk, limit)
    ]


@router.post("/api/review")
def review_items(body: ReviewRequest, kiosk: KioskDependency) -> BulkResponse:
    """Label up to 500 items, by id."""
    result = kiosk.labels.review_items(body.labels, body.expected, body.attributes, body.action)
    return BulkResponse(action=result.action, skipped=result.skipped)


@router.post("/api/delete")
def delete_items(body: DeleteRequest, kiosk: KioskDependency) -> BulkResponse:
    """Delete up to 500 items."""
    result = kiosk.labels.delete_items(body.ids, body.expected, body.action)
    return BulkResponse(action=result.action, skipped=result.skipped)


@router.get("/api/deleted")
def list_deleted_items(
    kiosk: KioskDependency,
    limit: Annotated[int, Query(ge=0, le=_MAX_PAGE_SIZE)] = 100,
    before: Annotated[int, Query(ge=0, le=_MAX_SEQ, description="Only a smaller `seq`.")] = _MAX_SEQ,
) -> list[Item]:
    """Newest first. `picture` is null once the image is erased."""
    with open_reader(kiosk.directory) as db:
        items = label_history.list_deleted_items(db, limit, before)
    return [{**serialize_item(item, kiosk), "picture": get_image_url(item)} for item in items]


@router.get(
    "/api/deleted/{id}/picture", response_class=Response, responses=describe_binary_response("image/jpeg")
)
def get_deleted_image(item_id: ItemId, kiosk: KioskDependency) -> Response:
    with open_reader(kiosk.directory) as db:
        item = queries.get_item(db, item_id)
    if not image_files.is_complete(kiosk.directory, item):
        raise HTTPException(404, "this item has no image")
    return Response(kiosk.directory.get_image_path(item.id).read_bytes(), media_type="image/jpeg")


@router.post("/api/undelete")
def undelete_items(body: UndeleteRequest, kiosk: KioskDependency) -> BulkResponse:
    """Bring back up to 500 deleted items, with their labels."""
    result = kiosk.labels.undelete_items(body.ids, body.action)
    return BulkResponse(action=result.action, skipped=result.skipped)


@router.post("/api/erase")
def erase_images(body: EraseRequest, kiosk: KioskDependency) -> EraseResponse:
    """Erase the images and embeddings of deleted items now. Other ids are ignored."""
    return EraseResponse(erased=kiosk.store.erase_images_now(set(body.ids)))
