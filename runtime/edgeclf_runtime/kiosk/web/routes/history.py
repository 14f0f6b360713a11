"""The History page's totals, accuracy and download."""

from collections.abc import Callable

from fastapi import Response

from edgeclf_runtime.kiosk.services.history import (
    AccuracyTrend,
    Totals,
    compute_accuracy_trend,
    compute_totals,
)
from edgeclf_runtime.kiosk.storage.records import LabelReason
from edgeclf_runtime.kiosk.web.bodies import create_router, describe_binary_response
from edgeclf_runtime.kiosk.web.context import KioskDependency
from edgeclf_runtime.kiosk.web.days import DayRangeDependency
from edgeclf_runtime.kiosk.web.exports import Item, stream_csv

_TEXT_BY_FLAG = {True: "yes", False: "no", None: None}
_TEXT_BY_REASON = {
    LabelReason.SPOT_CHECK: "spot check",
    LabelReason.NOT_SURE: "asked",
    LabelReason.CORRECTION: "correction",
    LabelReason.REVIEW: "review",
    None: None,
}

router = create_router("history")


def _format_attributes(item: Item) -> str:
    """A person's label, or else the prediction, with a question mark if that is not sure."""
    values = {
        name: attribute["label"] + ("" if attribute["sure"] else "?")
        for name, attribute in item["attributes"].items()
    }
    values |= item["human_attributes"]
    return "; ".join(f"{name}: {value or 'None of these'}" for name, value in sorted(values.items()))


# The same for every model, so that the files of several kiosks concatenate.
_COLUMNS: dict[str, Callable[[Item], object]] = {
    "Kiosk": lambda item: item["kiosk"],
    "Date": lambda item: item["day"],
    "Time": lambda item: item["local_time"][11:19],
    "Bin": lambda item: item["titles"]["bin"],
    "Class": lambda item: item["titles"]["final_label"],
    "Attributes": _format_attributes,
    "Model's prediction": lambda item: item["titles"]["label"],
    "Confidence (%)": lambda item: item["confidence"] and int(100 * item["confidence"] + 0.5),
    "Model was sure": lambda item: None if item["label"] is None else _TEXT_BY_FLAG[item["sure"]],
    "Person's label": lambda item: item["titles"]["human_label"],
    "Reason for label": lambda item: _TEXT_BY_REASON[item["reason"]],
    "Model was correct": lambda item: _TEXT_BY_FLAG[item["correct"]],
    "Timestamp": lambda item: item["local_time"],
    "Item id": lambda item: item["id"],
}


@router.get("/api/totals")
def get_totals(kiosk: KioskDependency, days: DayRangeDependency) -> Totals:
    """The number of items by bin, by class and by period."""
    return compute_totals(kiosk, days)


@router.get("/api/accuracy")
def get_accuracy(kiosk: KioskDependency) -> AccuracyTrend:
    return compute_accuracy_trend(kiosk)


@router.get("/api/history.csv", response_class=Response, responses=describe_binary_response("text/csv"))
def download_history(kiosk: KioskDependency, days: DayRangeDependency) -> Response:
    """The items as History displays them, with titles and local times."""
    getters = _COLUMNS.values()
    return stream_csv(kiosk, days, "history", list(_COLUMNS), lambda item: [get(item) for get in getters])
