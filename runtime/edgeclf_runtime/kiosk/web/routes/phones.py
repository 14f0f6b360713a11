"""Network access, pairing codes, and the phones that have joined."""

from typing import Annotated

from fastapi import HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field, StrictBool, StringConstraints

from edgeclf_runtime.kiosk.web.access import Credential
from edgeclf_runtime.kiosk.web.bodies import create_router
from edgeclf_runtime.kiosk.web.context import ClientDependency, ContextDependency

router = create_router("phones")


class PhoneEntry(BaseModel):
    id: str
    name: str
    joined: str


class PhonesStatus(BaseModel):
    network_access: bool
    is_fixed: bool = Field(description="Whether `--host` keeps network access on.")
    urls: list[str]
    error: str | None
    has_code: bool = Field(description="Whether a pairing code is waiting for a phone.")
    phones: list[PhoneEntry]


class NetworkRequest(BaseModel):
    enabled: StrictBool


class PairingAddress(BaseModel):
    url: str
    qr_code: str = Field(description="A data URL of an SVG image.")


class PairingResponse(BaseModel):
    code: str
    addresses: list[PairingAddress]


class JoinRequest(BaseModel):
    code: str
    name: Annotated[str, StringConstraints(strip_whitespace=True, max_length=40)] = ""


@router.get("/api/phones")
def get_phones_status(context: ContextDependency) -> PhonesStatus:
    service = context.access.phones
    return PhonesStatus(
        network_access=service.has_network_access or context.network.is_fixed,
        is_fixed=context.network.is_fixed,
        urls=context.network.list_urls(),
        error=context.network.failure_reason,
        has_code=service.get_code() is not None,
        phones=[PhoneEntry.model_validate(phone) for phone in service.phones],
    )


@router.post("/api/network", status_code=204)
async def set_network_access(request: Request, body: NetworkRequest, context: ContextDependency) -> None:
    """Also listen on this computer's private IPv4 addresses, or stop doing so."""
    if context.network.is_fixed:
        raise HTTPException(409, "network access is set by --host: restart the kiosk without that option")
    await run_in_threadpool(context.access.phones.set_network_access, body.enabled)
    await context.network.update_listeners(request.app)


@router.post("/api/phones/code")
def create_pairing_code(context: ContextDependency, client: ClientDependency) -> PairingResponse:
    """A code that admits one phone within 5 minutes."""
    import segno

    if client.credential == Credential.PHONE_COOKIE and not context.access.pin.is_set:
        raise HTTPException(403, "Add a phone on the kiosk itself.")
    urls = context.network.list_urls()
    if not urls:
        raise HTTPException(409, "Network access is off, or this computer is not on a local network.")
    code = context.access.phones.create_code()
    addresses = []
    for url in urls:
        qr_code = segno.make_qr(f"{url}/login#{code}")  # A fragment is not sent, so no proxy logs it.
        addresses.append(PairingAddress(url=url, qr_code=qr_code.svg_data_uri(light="#fff", omitsize=True)))
    return PairingResponse(code=code, addresses=addresses)


@router.delete("/api/phones/code", status_code=204)
def cancel_pairing_code(context: ContextDependency) -> None:
    context.access.phones.cancel_code()


@router.delete("/api/phones/{phone_id}", status_code=204)
def sign_out_phone(phone_id: str, context: ContextDependency) -> None:
    context.access.phones.remove_phone(phone_id)
    context.kiosk.changes.notify()  # Ends the phone's long poll, so that its next request is refused.


@router.post("/api/join", status_code=204, openapi_extra={"security": []})
def join_kiosk(body: JoinRequest, response: Response, context: ContextDependency) -> None:
    """Exchange a pairing code for a cookie."""
    secret = context.access.phones.add_phone(body.code, body.name or "Phone")
    context.access.attach_phone_cookie(response, secret)
