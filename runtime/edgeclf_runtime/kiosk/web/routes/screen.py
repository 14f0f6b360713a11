"""The sorting screen: its state, the live view, and frames from the browser's camera."""

from contextlib import suppress
from enum import StrEnum
from functools import lru_cache
from typing import Annotated

from fastapi import HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from edgeclf_runtime.errors import EdgeclfError, PictureError
from edgeclf_runtime.kiosk.pipeline.screen import BeltState, DisplayedItem, ScreenMode
from edgeclf_runtime.kiosk.services.kiosk import Kiosk
from edgeclf_runtime.kiosk.sources.browser import BrowserSource
from edgeclf_runtime.kiosk.sources.frames import Frame
from edgeclf_runtime.kiosk.storage import queries
from edgeclf_runtime.kiosk.storage.database import open_reader
from edgeclf_runtime.kiosk.storage.records import ASK_BIN, NONE_OF_THESE, LabelReason, get_local_day
from edgeclf_runtime.kiosk.warning_kind import WarningKind
from edgeclf_runtime.kiosk.web.bodies import (
    create_router,
    describe_binary_request,
    describe_binary_response,
    read_body,
)
from edgeclf_runtime.kiosk.web.context import ContextDependency, KioskDependency
from edgeclf_runtime.kiosk.web.routes.undo import UndoStep, describe_latest_step

MAX_FRAME_BYTES = 8 << 20
_MAX_TIMEOUT_SECONDS = 60
_CAMERA_WARNINGS = (WarningKind.FROZEN, WarningKind.COVERED, WarningKind.DARK)

router = create_router("screen")


class ScreenQuestion(StrEnum):
    SPOT_CHECK = "spot_check"
    NOT_SURE = "not_sure"
    NO_MODEL = "teach"
    ATTRIBUTE = "attribute"


class ScreenAttribute(BaseModel):
    name: str
    value: str | None
    choices: list[str]


class ScreenItem(BaseModel):
    id: str
    question: ScreenQuestion | None
    label: str | None
    bin: str | None
    tapped: bool
    choices: list[str]
    picture: bool
    attributes: list[ScreenAttribute] = Field(
        description="The attribute that is asked about, or else those that the class's bin depends on."
    )


class ScreenClass(BaseModel):
    name: str
    title: str
    key: str | None
    bin: str | None


class ScreenBin(BaseModel):
    name: str
    title: str
    colour: str | None
    text_colour: str | None
    count: int


class ScreenView(BaseModel):
    area: tuple[float, float, float, float]
    rotation: int
    crop: bool


class ScreenBelt(BaseModel):
    items: list[ScreenItem] = Field(
        description="The latest items, newest first. A tap may label any of them."
    )
    axis_degrees: int | None = Field(
        description="The axis of travel, clockwise from horizontal before rotation, once measured."
    )


class ScreenResponse(BaseModel):
    version: int
    mode: ScreenMode
    moving: bool
    trouble: str | None
    item: ScreenItem | None = Field(description='What a tap labels. Its bin shows only in the mode "item".')
    classes: list[ScreenClass]
    bins: list[ScreenBin]
    warnings: list[str]
    view: ScreenView
    belt: ScreenBelt | None = Field(description="Null in table mode.")
    passing: bool = Field(description="Whether objects pass the table without stopping.")
    browser_camera: bool
    whole_pictures: bool = Field(description="Whether each image is one item, as from a directory.")
    undo: UndoStep | None = Field(description="The latest tap that can be undone.")


@router.get("/api/screen")
async def get_screen(
    context: ContextDependency,
    after: Annotated[int | None, Query(ge=0)] = None,
    timeout: Annotated[int, Query(ge=0, le=_MAX_TIMEOUT_SECONDS)] = 1,
) -> ScreenResponse:
    """Long poll: wait up to `timeout` seconds while `version` equals `after`."""
    await context.change_waiter.wait_for_change(after, timeout)
    return await run_in_threadpool(_describe_screen, context.kiosk)


@router.get(
    "/api/frame",
    response_class=Response,
    responses={
        **describe_binary_response("image/jpeg"),
        204: {"description": "There is no frame."},
        304: {"description": "The frame is the one in If-None-Match."},
    },
)
def get_frame(request: Request, kiosk: KioskDependency) -> Response:
    """The camera's latest frame."""
    frame = kiosk.table.latest_frame
    if frame is not None and kiosk.table.failure_reason is None:
        etag = f'"{frame.connection_id}-{frame.seconds}"'
        if request.headers.get("if-none-match") == etag:
            return Response(status_code=304)
        with suppress(PictureError):
            return Response(_encode_frame(frame), media_type="image/jpeg", headers={"ETag": etag})
    return Response(status_code=204)


@router.post("/api/frame", status_code=204, openapi_extra=describe_binary_request("image/jpeg"))
async def push_frame(request: Request, kiosk: KioskDependency) -> None:
    """Send a frame of up to 8 MB, with `--source browser`."""
    source = kiosk.table.source
    if not isinstance(source, BrowserSource):
        raise HTTPException(409, "this kiosk was not started with --source browser")
    source.push_frame(await read_body(request, MAX_FRAME_BYTES))


@router.post("/api/empty", status_code=204)
async def mark_table_empty(kiosk: KioskDependency) -> None:
    """Take the current frame as the empty table."""
    kiosk.table.mark_empty()
    kiosk.changes.notify()


@lru_cache(maxsize=1)  # Once for all viewers.
def _encode_frame(frame: Frame) -> bytes:
    return frame.get_jpeg()


def _describe_screen(kiosk: Kiosk) -> ScreenResponse:
    version = kiosk.changes.version  # Read first, so that a concurrent change causes another poll.
    settings = kiosk.settings.current
    layout = kiosk.settings.get_layout()
    undo_step = None
    count_by_bin: dict[str, int] = {}
    with suppress(EdgeclfError), open_reader(kiosk.directory) as db:  # The screen works without the counts.
        count_by_bin = layout.count_by_bin(queries.count_items_by_bin(db, get_local_day()))
        undo_step = describe_latest_step(db, kiosk, is_screen=True)
    bin_by_name = {bin_.name: bin_ for bin_ in layout.bins}
    status = kiosk.status.get_snapshot()
    camera_warning = next(filter(None, map(status.warnings.get, _CAMERA_WARNINGS)), None)
    displayed = status.screen.displayed
    frame = kiosk.table.latest_frame
    return ScreenResponse(
        version=version,
        mode=status.screen.mode,
        moving=status.screen.moving,
        trouble=status.failure_reason or camera_warning,
        item=_describe_item(displayed, kiosk) if displayed else None,
        classes=[
            ScreenClass(
                name=name, title=entry.title, key=entry.key, bin=entry.bin.name if entry.bin else None
            )
            for name, entry in layout.classes.items()
        ],
        bins=[
            ScreenBin(
                name=name,
                title=layout.get_bin_title(name),
                colour=bin_by_name[name].colour if name in bin_by_name else None,
                text_colour=bin_by_name[name].text_colour if name in bin_by_name else None,
                count=count_by_bin.get(name, 0),
            )
            for name in dict.fromkeys((*bin_by_name, *count_by_bin))
        ],
        warnings=list(status.warnings.values()),
        view=ScreenView(area=settings.view.area, rotation=settings.view.rotation, crop=settings.view.crop),
        belt=_describe_belt(status.screen.belt, kiosk) if status.screen.belt else None,
        passing=WarningKind.PASSING in status.warnings,
        browser_camera=isinstance(kiosk.table.source, BrowserSource),
        whole_pictures=frame is not None and frame.is_item,
        undo=undo_step,
    )


def _describe_belt(belt: BeltState, kiosk: Kiosk) -> ScreenBelt:
    items = [_describe_item(displayed, kiosk) for displayed in belt.items]
    return ScreenBelt(items=items, axis_degrees=belt.axis_degrees)


def _describe_item(displayed: DisplayedItem, kiosk: Kiosk) -> ScreenItem:
    registry = kiosk.store.registry
    layout = kiosk.settings.get_layout()
    item = displayed.item
    prediction = item.prediction
    state = item.label_state
    is_tapped = state.human_label is not None and (state.reason != LabelReason.REVIEW or state.answered)
    question = None
    label = None
    if is_tapped:
        label = state.human_label
    elif prediction.asked is None:
        label = prediction.label
    elif prediction.model is None:
        question = ScreenQuestion.NO_MODEL
    else:
        question = ScreenQuestion(prediction.asked)
    label = label and registry.resolve(label)
    bin_router = kiosk.settings.create_router()
    known_values = item.get_known_attributes()
    attribute_names = [name for rule in bin_router.list_rules(label or "") for name, _ in rule.attributes]
    choices = list(dict.fromkeys(map(registry.resolve, displayed.choices))) if question else []
    if label and state.sorted_into == ASK_BIN:
        pending_attribute = bin_router.find_route(label, known_values).pending_attribute
        if pending_attribute is not None:
            question = ScreenQuestion.ATTRIBUTE
            attribute_names = [pending_attribute]
    return ScreenItem(
        id=item.id,
        question=question,
        label=label,
        bin=None if question or state.sorted_into == ASK_BIN else layout.resolve_bin(state.sorted_into),
        tapped=is_tapped,
        choices=choices,
        picture=item.image_bytes > 0,
        attributes=[
            ScreenAttribute(
                name=name,
                value=known_values[name][0] if name in known_values else None,
                choices=_list_attribute_choices(name, kiosk),
            )
            for name in dict.fromkeys(attribute_names)
        ],
    )


def _list_attribute_choices(name: str, kiosk: Kiosk) -> list[str]:
    values = kiosk.settings.list_attribute_values()[name]
    # The bins alone may not name every value.
    return values if name in kiosk.settings.get_model_attributes() else [*values, NONE_OF_THESE]
