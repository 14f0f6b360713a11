"""Previewing and choosing the camera."""

from contextlib import suppress
from typing import Annotated

from fastapi import HTTPException, Query, Response
from pydantic import BaseModel, Field

from edgeclf_runtime.errors import PictureError
from edgeclf_runtime.kiosk.services.cameras import Camera
from edgeclf_runtime.kiosk.web.bodies import create_router, describe_binary_response
from edgeclf_runtime.kiosk.web.context import KioskDependency

_MAX_ADDRESS_LENGTH = 2000
_PREVIEW_SIDE = 320

router = create_router("cameras")


class CameraList(BaseModel):
    fixed_source: str | None = Field(description="`--source`, without its password. There is then no choice.")
    chosen: str | None = Field(description="An id in `cameras`, or null until one is chosen.")
    cameras: list[Camera]


class CameraChoice(BaseModel):
    id: str


class NetworkCameraRequest(BaseModel):
    address: str = Field(max_length=_MAX_ADDRESS_LENGTH)


@router.get("/api/cameras")
def list_cameras(kiosk: KioskDependency) -> CameraList:
    service = kiosk.cameras
    return CameraList(
        fixed_source=kiosk.table.source.name if service.is_fixed else None,
        chosen=service.active.id if service.active and service.is_chosen else None,
        cameras=service.list_cameras(),
    )


@router.post("/api/cameras/network")
def add_network_camera(body: NetworkCameraRequest, kiosk: KioskDependency) -> Camera:
    """List an rtsp, rtsps, http or https address, for as long as its preview is read."""
    return kiosk.cameras.add_network_camera(body.address.strip())


@router.get("/api/cameras/preview", response_class=Response, responses=describe_binary_response("image/jpeg"))
def get_preview(camera_id: Annotated[str, Query(alias="id")], kiosk: KioskDependency) -> Response:
    """A listed camera's newest frame, reduced. Status 503 says why there is none."""
    frame, failure_reason = kiosk.cameras.read_preview(camera_id)
    if frame is not None:
        with suppress(PictureError):
            return Response(frame.encode_thumbnail(_PREVIEW_SIDE), media_type="image/jpeg")
    raise HTTPException(503, failure_reason or "waiting for a frame")


@router.put("/api/cameras/choice")
def choose_camera(body: CameraChoice, kiosk: KioskDependency) -> CameraList:
    """Switch to a listed camera, and keep it across restarts."""
    kiosk.cameras.choose_camera(body.id)
    kiosk.changes.notify()
    return list_cameras(kiosk)
