"""The setup guide's step, the choice between the standard models, and the classes that are ticked."""

from pydantic import BaseModel, Field

from edgeclf_runtime.kiosk.services.class_selection import select_classes
from edgeclf_runtime.kiosk.services.guide import GuideStep
from edgeclf_runtime.kiosk.services.model_choice import RequestPhase, StandardModel
from edgeclf_runtime.kiosk.web.bodies import create_router
from edgeclf_runtime.kiosk.web.context import KioskDependency
from edgeclf_runtime.zero_shot.checkpoint import DOWNLOAD_BYTES, count_missing_bytes

router = create_router("guide")


class GuideState(BaseModel):
    step: GuideStep | None = Field(
        description="Null once it is finished or skipped. Until then `/` opens it."
    )


class ModelChoice(BaseModel):
    model: StandardModel


class ModelRequestStatus(ModelChoice):
    phase: RequestPhase
    error: str | None


class ModelChoiceStatus(BaseModel):
    active: StandardModel | None = Field(description="Null for no model, and for a shop's own.")
    request: ModelRequestStatus | None
    download_bytes: int = Field(description="The size of the whole download for `general`.")
    missing_bytes: int


class SelectableClass(BaseModel):
    name: str
    title: str
    selected: bool


class ClassSelectionChange(BaseModel):
    selected: dict[str, bool] = Field(description="By class name. Other classes keep their state.")


@router.get("/api/guide")
async def get_guide(kiosk: KioskDependency) -> GuideState:
    return GuideState(step=kiosk.guide.step)


@router.put("/api/guide", status_code=204)
def save_guide_step(body: GuideState, kiosk: KioskDependency) -> None:
    kiosk.guide.save_step(body.step)


@router.get("/api/model/choice")
def get_model_choice(kiosk: KioskDependency) -> ModelChoiceStatus:
    request = kiosk.model_choice.request
    request_status = None
    if request is not None:
        request_status = ModelRequestStatus(
            model=request.model, phase=request.get_phase(), error=request.error
        )
    return ModelChoiceStatus(
        active=kiosk.model_choice.get_active_model(),
        request=request_status,
        download_bytes=DOWNLOAD_BYTES,
        missing_bytes=count_missing_bytes(),
    )


@router.put("/api/model/choice", status_code=202)
def choose_model(body: ModelChoice, kiosk: KioskDependency) -> ModelChoiceStatus:
    """Download the model if necessary, and deploy it with no gate. This continues after a restart."""
    kiosk.model_choice.request_model(body.model)
    return get_model_choice(kiosk)


@router.delete("/api/model/choice")
def cancel_model_choice(kiosk: KioskDependency) -> ModelChoiceStatus:
    kiosk.model_choice.cancel_request()
    return get_model_choice(kiosk)


@router.get("/api/class-selection")
def get_class_selection(kiosk: KioskDependency) -> list[SelectableClass]:
    """Includes a requested model's classes. One that is not selected is never offered or predicted."""
    registry = kiosk.store.registry
    layout = kiosk.settings.get_layout()
    labels = (*kiosk.models.loaded.labels, *kiosk.model_choice.list_requested_labels())
    classes = (
        SelectableClass(name=name, title=layout.get_class_title(name), selected=not registry.is_hidden(name))
        for name in registry.list_classes(labels, include_hidden=True)
    )
    return sorted(classes, key=lambda entry: entry.title.casefold())


@router.patch("/api/class-selection")
def change_class_selection(body: ClassSelectionChange, kiosk: KioskDependency) -> list[SelectableClass]:
    active_labels = kiosk.models.loaded.labels
    requested_labels = kiosk.model_choice.list_requested_labels()
    kiosk.settings.get_layout()  # Stores the colours and keys that must outlast the change.
    kiosk.store.change_classes(
        lambda registry: select_classes(registry, body.selected, active_labels, requested_labels)
    )
    kiosk.changes.notify()
    return get_class_selection(kiosk)
