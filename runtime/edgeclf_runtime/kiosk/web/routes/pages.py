"""The HTML pages, signing in, and the OpenAPI document."""

from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.responses import FileResponse, RedirectResponse
from pydantic import BaseModel

from edgeclf_runtime.kiosk.web.access import is_loopback_connection
from edgeclf_runtime.kiosk.web.bodies import create_router
from edgeclf_runtime.kiosk.web.context import ContextDependency
from edgeclf_runtime.kiosk.web.guard import PAGE_BY_PATH, STATIC_DIRECTORY, create_throttled_response
from edgeclf_runtime.kiosk.web.permissions import Role
from edgeclf_runtime.kiosk.web.throttle import CheckResult

router = create_router("access")


class LoginRequest(BaseModel):
    token: str


@router.post("/api/login", status_code=204, openapi_extra={"security": []})
async def sign_in(request: Request, body: LoginRequest, context: ContextDependency) -> Response:
    """Exchange the token for a cookie."""
    response = Response(status_code=204)
    token = context.access.token
    if token is None:
        if is_loopback_connection(request):
            return response
        raise HTTPException(403, "this kiosk has no token: join it with a code")
    result = await token.check_secret(request, body.token)
    if result == CheckResult.THROTTLED:
        return create_throttled_response()
    if result == CheckResult.REJECTED:
        raise HTTPException(403, "wrong token")
    return token.attach_cookie(response)


@router.get("/openapi.json")
def get_openapi_document(request: Request) -> dict[str, Any]:
    document = request.app.openapi()
    # `GuardMiddleware` checks the token, so FastAPI does not know of it.
    components = {
        **document["components"],
        "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
    }
    return {**document, "components": components, "security": [{"token": []}, {}]}


async def get_page(request: Request, context: ContextDependency) -> Response:
    is_manager = request.state.client.role == Role.MANAGER
    if request.scope["path"] == "/" and is_manager and context.kiosk.guide.is_pending:
        return RedirectResponse("/guide", 303)
    return FileResponse(STATIC_DIRECTORY / f"{PAGE_BY_PATH[request.scope['path']]}.html")


for path in PAGE_BY_PATH:
    router.add_api_route(path, get_page, include_in_schema=False)
