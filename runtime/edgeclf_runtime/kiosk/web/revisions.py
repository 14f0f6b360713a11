"""Conditional changes of the setup, by which a stale page cannot undo a newer change."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

from fastapi import HTTPException, Query

from edgeclf_runtime.kiosk.services.kiosk import Kiosk
from edgeclf_runtime.kiosk.services.settings import StaleRevisionError
from edgeclf_runtime.kiosk.settings.layout import Layout

Revision = Annotated[str | None, Query(description="From `/api/layout`. The reply is 409 if it is stale.")]


def apply_edit(kiosk: Kiosk, edit: Callable[[Layout], Mapping[str, Any]], revision: str | None) -> None:
    try:
        kiosk.settings.apply_edit(edit, revision)
    except StaleRevisionError as error:
        raise HTTPException(409, str(error)) from error
