"""What `edgeclf status` shows of each kiosk."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pydantic import BaseModel

from edgeclf.fleet.targets import map_targets
from edgeclf.fleet.versions import Version, are_on_one_model, read_history
from edgeclf_runtime.errors import EdgeclfError
from edgeclf_runtime.kiosk.deployment.remote import RemoteKiosk

# Each kiosk that is switched off costs a connection timeout, and a request costs almost nothing.
_MAX_CONCURRENT_KIOSKS = 64


class _Model(BaseModel):
    kiosk: str
    version: str | None = None


class _Health(BaseModel):
    sorting: bool
    failed_tasks: list[str]


class _Quality(BaseModel):
    warnings: dict[str, str]


class _AccuracyEstimate(BaseModel):
    accuracy: float | None = None
    spot_checks: int = 0


class _Accuracy(BaseModel):
    recent: _AccuracyEstimate | None
    overall: _AccuracyEstimate | None


class _Count(BaseModel):
    name: str
    items: int


class _Totals(BaseModel):
    items: int
    bins: list[_Count]


@dataclass(frozen=True)
class KioskStatus:
    """The field names are the keys of `--json`. A kiosk that cannot be read has only `url` and `error`."""

    url: str
    error: str | None = None
    name: str | None = None
    version: str | None = None
    model: str | None = None
    model_id: str | None = None
    model_version: int | None = None
    healthy: bool = False
    health: str = "unreachable"
    warnings: list[str] = field(default_factory=list)
    recent_accuracy: float | None = None
    recent_spot_checks: int = 0
    accuracy: float | None = None
    spot_checks: int = 0
    items: int = 0
    bins: dict[str, int] = field(default_factory=dict)
    active_version: Version | None = field(default=None, repr=False)


@dataclass(frozen=True)
class FleetStatus:
    healthy: bool
    same_model: bool
    """Among the kiosks that were read."""
    kiosks: list[KioskStatus]


def read_fleet_status(kiosks: Sequence[RemoteKiosk], day_count: int | None) -> FleetStatus:
    results = map_targets(lambda kiosk: _read_status(kiosk, day_count), kiosks, _MAX_CONCURRENT_KIOSKS)
    statuses = [
        KioskStatus(kiosk.url, str(result)) if isinstance(result, EdgeclfError) else result
        for kiosk, result in zip(kiosks, results, strict=True)
    ]
    versions = [status.active_version for status in statuses if status.active_version]
    return FleetStatus(all(status.healthy for status in statuses), are_on_one_model(versions), statuses)


def _read_status(kiosk: RemoteKiosk, day_count: int | None) -> KioskStatus:
    model = kiosk.read_document("/api/model", _Model)
    active_version = read_history(kiosk)[0]
    health = kiosk.read_document("/healthz", _Health)
    faults = [f"{task} failed" for task in health.failed_tasks]
    if not health.sorting:
        faults.insert(0, "not sorting")
    accuracy = kiosk.read_document("/api/accuracy", _Accuracy)
    recent, overall = accuracy.recent or _AccuracyEstimate(), accuracy.overall or _AccuracyEstimate()
    totals = kiosk.read_document(f"/api/totals?days={day_count}" if day_count else "/api/totals", _Totals)
    return KioskStatus(
        url=kiosk.url,
        name=model.kiosk,
        version=model.version,
        model=active_version.name,
        model_id=active_version.model_key,
        model_version=active_version.number,
        healthy=not faults,
        health=", ".join(faults) or "ok",
        warnings=list(kiosk.read_document("/api/quality", _Quality).warnings.values()),
        recent_accuracy=recent.accuracy,
        recent_spot_checks=recent.spot_checks,
        accuracy=overall.accuracy,
        spot_checks=overall.spot_checks,
        items=totals.items,
        bins={count.name: count.items for count in totals.bins},
        active_version=active_version,
    )
