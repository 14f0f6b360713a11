"""Reading and changing the settings and the bins."""

from dataclasses import asdict, replace
from typing import Any

from pydantic import BaseModel, Field

from edgeclf_runtime.kiosk.services.settings import compute_revision
from edgeclf_runtime.kiosk.settings.bins import parse_bins, serialize_bins
from edgeclf_runtime.kiosk.settings.colours import generate_colours
from edgeclf_runtime.kiosk.settings.editing import BinEdit, edit_bins, retain_unlisted_classes
from edgeclf_runtime.kiosk.settings.layout import Layout
from edgeclf_runtime.kiosk.settings.schema import SettingsFields
from edgeclf_runtime.kiosk.web.bodies import create_router
from edgeclf_runtime.kiosk.web.context import KioskDependency
from edgeclf_runtime.kiosk.web.revisions import Revision, apply_edit
from edgeclf_runtime.kiosk.web.routes.classes import ClassSummary, describe_classes

_SPARE_COLOUR_COUNT = 30

router = create_router("settings")


class BinSummary(BaseModel):
    id: int
    name: str
    title: str
    colour: str
    text_colour: str
    classes: list[str]
    attributes: dict[str, str]


class LayoutResponse(BaseModel):
    revision: str
    settings: SettingsFields
    classes: list[ClassSummary]
    bins: list[BinSummary] = Field(description="With the default bins, which `settings` omits.")
    attributes: dict[str, list[str]]
    spare_colours: list[str] = Field(description="For new bins.")


class BinsRequest(BaseModel):
    bins: list[BinEdit]


def _describe_settings(layout: Layout) -> SettingsFields:
    settings = layout.settings
    colour_by_name = {bin_.name: bin_.colour for bin_ in layout.bins}
    bins = serialize_bins([replace(bin_, colour=colour_by_name[bin_.name]) for bin_ in settings.bins])
    return SettingsFields.model_validate(
        {
            **asdict(settings.view),
            "mode": settings.mode,
            "bins": bins,
            "titles": settings.titles,
            "spot_checks": settings.spot_check_probability,
            "pictures_mb": settings.image_cap_mb,
        }
    )


@router.get("/api/settings")
def get_settings(kiosk: KioskDependency) -> SettingsFields:
    return _describe_settings(kiosk.settings.get_layout())


@router.patch("/api/settings")
def change_settings(
    body: SettingsFields, kiosk: KioskDependency, revision: Revision = None
) -> SettingsFields:
    """Keys that are left out keep their values."""

    def get_changes(layout: Layout) -> dict[str, Any]:
        changes = body.model_dump(mode="json", exclude_unset=True, exclude_none=True)
        if "bins" in changes:
            bins = retain_unlisted_classes(layout, parse_bins(body.bins), layout.assignments)
            changes["bins"] = serialize_bins(bins)
        return changes

    apply_edit(kiosk, get_changes, revision)
    return get_settings(kiosk)


@router.get("/api/layout")
def get_layout(kiosk: KioskDependency) -> LayoutResponse:
    """One consistent snapshot of everything that Setup edits."""
    layout = kiosk.settings.get_layout()
    return LayoutResponse(
        revision=compute_revision(layout),
        settings=_describe_settings(layout),
        classes=describe_classes(kiosk, layout),
        bins=[
            BinSummary.model_validate(asdict(bin_) | {"attributes": dict(bin_.attributes)})
            for bin_ in layout.bins
        ],
        attributes=kiosk.settings.list_attribute_values(),
        spare_colours=generate_colours(_SPARE_COLOUR_COUNT, (bin_.colour for bin_ in layout.bins)),
    )


@router.put("/api/bins", status_code=204)
def replace_bins(body: BinsRequest, kiosk: KioskDependency, revision: Revision = None) -> None:
    """A bin that keeps its `id` keeps its colour and its counts."""
    apply_edit(kiosk, lambda layout: edit_bins(layout, body.bins), revision)
