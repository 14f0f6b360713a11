"""Backup, restore, and reverting the setup that a restore replaced."""

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from edgeclf_runtime.errors import InputError
from edgeclf_runtime.kiosk.services import restore, setups
from edgeclf_runtime.kiosk.services.restore import RestoreResult, SetupChoice
from edgeclf_runtime.kiosk.storage.records import get_local_day
from edgeclf_runtime.kiosk.web.bodies import (
    create_router,
    describe_binary_request,
    describe_binary_response,
    save_upload,
)
from edgeclf_runtime.kiosk.web.context import ContextDependency, KioskDependency

MAX_BACKUP_BYTES = 64 << 30

router = create_router("backup")


class SetupStatus(BaseModel):
    is_set_up: bool
    has_previous: bool


@router.get("/api/backup", response_class=Response, responses=describe_binary_response("application/zip"))
async def download_backup(kiosk: KioskDependency) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="kiosk-backup-{get_local_day()}.zip"'}
    return StreamingResponse(kiosk.backups.stream_backup(), headers=headers, media_type="application/zip")


@router.post("/api/restore", openapi_extra=describe_binary_request("application/zip"))
async def restore_backup(
    request: Request, context: ContextDependency, setup: SetupChoice | None = None
) -> RestoreResult:
    """Merge a backup's items and labels. By default, only a blank kiosk also takes its setup."""
    if len(request.query_params.getlist("setup")) > 1:
        raise InputError("setup must be given at most once")
    async with save_upload(request, context.kiosk.directory, MAX_BACKUP_BYTES) as path, context.setup_lock:
        return await run_in_threadpool(restore.restore_backup, context.kiosk, path, setup)


@router.get("/api/setup")
def get_setup_status(kiosk: KioskDependency) -> SetupStatus:
    return SetupStatus(is_set_up=setups.is_set_up(kiosk), has_previous=setups.has_previous_setup(kiosk))


@router.post("/api/setup/revert", status_code=204)
async def revert_setup(context: ContextDependency) -> None:
    """Return to the settings, classes and model that the last restore replaced."""
    async with context.setup_lock:
        await run_in_threadpool(setups.revert_setup, context.kiosk)
