"""The manager's PIN: locking, unlocking, changing and recovering."""

from fastapi import HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from edgeclf_runtime.kiosk.services.pin import GuessOrigin, validate_pin
from edgeclf_runtime.kiosk.web.access import AccessControl, Client, Credential, is_loopback_connection
from edgeclf_runtime.kiosk.web.bodies import create_router
from edgeclf_runtime.kiosk.web.context import ClientDependency, ContextDependency
from edgeclf_runtime.kiosk.web.permissions import Role

router = create_router("access")


class AccessStatus(BaseModel):
    has_pin: bool
    is_manager: bool


class PinRequest(BaseModel):
    pin: str


class PinRemovalRequest(BaseModel):
    current_pin: str = Field(default="", description="Not needed with the bearer token.")


class PinChangeRequest(PinRequest, PinRemovalRequest):
    pass


class RecoveryRequest(PinRequest):
    recovery_code: str


class PinChangeResponse(BaseModel):
    recovery_code: str = Field(description="Replaces a forgotten PIN. It cannot be read again.")


def _get_origin(request: Request) -> GuessOrigin:
    return GuessOrigin.LOCAL if is_loopback_connection(request) else GuessOrigin.NETWORK


async def _verify_current_pin(request: Request, access: AccessControl, client: Client, pin: str) -> None:
    """An unlocked page may be unattended, so a session is not enough to change the PIN."""
    if access.pin.is_set:
        if client.credential != Credential.BEARER_TOKEN:
            await run_in_threadpool(access.pin.verify_pin, pin, _get_origin(request))
    elif client.credential == Credential.PHONE_COOKIE:
        raise HTTPException(403, "Set the first PIN on the kiosk itself.")


async def _replace_pin(access: AccessControl, pin: str, response: Response) -> PinChangeResponse:
    recovery_code = await run_in_threadpool(access.pin.set_pin, pin)
    access.sessions.close_all_sessions()
    access.attach_new_session(response)
    return PinChangeResponse(recovery_code=recovery_code)


@router.get("/api/access")
async def get_access_status(context: ContextDependency, client: ClientDependency) -> AccessStatus:
    return AccessStatus(has_pin=context.access.pin.is_set, is_manager=client.role == Role.MANAGER)


@router.post("/api/unlock", status_code=204)
async def unlock_browser(
    request: Request, body: PinRequest, response: Response, context: ContextDependency
) -> None:
    """Exchange the PIN for a cookie, which expires after 5 minutes without `/api/activity`."""
    await run_in_threadpool(context.access.pin.verify_pin, body.pin, _get_origin(request))
    context.access.sessions.close_session(context.access.get_session_id(request))
    context.access.attach_new_session(response)


@router.post("/api/activity", status_code=204)
async def record_activity(request: Request, context: ContextDependency) -> None:
    """Report a touch or a key. Other requests do not delay the lock, because pages poll."""
    context.access.sessions.record_activity(context.access.get_session_id(request))


@router.post("/api/lock", status_code=204)
async def lock_browser(request: Request, context: ContextDependency) -> None:
    context.access.sessions.close_session(context.access.get_session_id(request))


@router.post("/api/pin")
async def set_pin(
    request: Request,
    body: PinChangeRequest,
    response: Response,
    context: ContextDependency,
    client: ClientDependency,
) -> PinChangeResponse:
    """Set or change the PIN, and lock every other browser."""
    validate_pin(body.pin)
    await _verify_current_pin(request, context.access, client, body.current_pin)
    return await _replace_pin(context.access, body.pin, response)


@router.post("/api/pin/remove", status_code=204)
async def remove_pin(
    request: Request, body: PinRemovalRequest, context: ContextDependency, client: ClientDependency
) -> None:
    await _verify_current_pin(request, context.access, client, body.current_pin)
    await run_in_threadpool(context.access.pin.remove_pin)


@router.post("/api/pin/recover")
async def recover_pin(
    request: Request, body: RecoveryRequest, response: Response, context: ContextDependency
) -> PinChangeResponse:
    """Replace a forgotten PIN. The recovery code works once."""
    validate_pin(body.pin)
    code = "".join(body.recovery_code.split())
    await run_in_threadpool(context.access.pin.verify_recovery_code, code, _get_origin(request))
    return await _replace_pin(context.access, body.pin, response)
