"""The active model, deployment and rollback."""

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel

from edgeclf_runtime import __version__
from edgeclf_runtime.kiosk.deployment.actions import DeploymentResult
from edgeclf_runtime.kiosk.deployment.image_size import select_image_size
from edgeclf_runtime.kiosk.deployment.model_store import MAX_MODEL_BYTES
from edgeclf_runtime.kiosk.deployment.remote import ImageSizeResponse
from edgeclf_runtime.kiosk.storage.class_registry import MAX_NAME_LENGTH, validate_name
from edgeclf_runtime.kiosk.web.bodies import create_router, describe_binary_request, save_upload
from edgeclf_runtime.kiosk.web.context import ContextDependency, KioskDependency

router = create_router("model")


class ModelSummary(BaseModel):
    kiosk: str
    model: str | None
    name: str
    labels: tuple[str, ...]
    backend: str | None
    precision: str | None
    previous: str | None
    general_image_size: int | None
    version: str


@router.get("/api/model")
async def get_model(kiosk: KioskDependency) -> ModelSummary:
    loaded = kiosk.models.loaded
    earlier_deployments = loaded.deployment.list_history()[1:]
    return ModelSummary(
        kiosk=kiosk.name,
        model=loaded.hash,
        name=loaded.deployment.name,
        labels=loaded.labels,
        backend=loaded.classifier.backend if loaded.classifier else None,
        precision=loaded.classifier.precision if loaded.classifier else None,
        previous=earlier_deployments[0].describe() if earlier_deployments else None,
        general_image_size=loaded.deployment.image_size,
        version=__version__,
    )


@router.post(
    "/api/deploy",
    responses={409: {"model": DeploymentResult, "description": "The gate refused the model."}},
    openapi_extra=describe_binary_request("application/octet-stream"),
)
async def deploy_model(
    request: Request,
    response: Response,
    context: ContextDependency,
    name: str = "the upload",
    force: bool = False,
) -> DeploymentResult:
    """Check, compare and deploy a model of up to 100 MB. `force` overrides the gate."""
    kiosk = context.kiosk
    name = validate_name(name[-MAX_NAME_LENGTH:], "model")
    async with save_upload(request, kiosk.directory, MAX_MODEL_BYTES) as path, context.setup_lock:
        result = await run_in_threadpool(kiosk.models.deploy_model, path, name, force)
    if not result.deployed:
        response.status_code = 409
    return result


@router.post("/api/model/image-size", openapi_extra=describe_binary_request("application/octet-stream"))
async def time_general_model(request: Request, context: ContextDependency) -> ImageSizeResponse:
    """Select this kiosk's size for `general`, once, by timing the uploaded 224 px model."""
    directory = context.kiosk.directory
    async with save_upload(request, directory, MAX_MODEL_BYTES) as path, context.setup_lock:
        return {"general_image_size": await run_in_threadpool(select_image_size, directory, lambda: path)}


@router.post("/api/rollback")
def roll_back_model(kiosk: KioskDependency, to: str | None = None) -> DeploymentResult:
    """Go back one version, or to the one whose id in `/api/learning` is `to`."""
    return kiosk.models.roll_back_model(to)
