"""The totals and the accuracy trend that History reports."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from itertools import batched

from pydantic import BaseModel, Field

from edgeclf_runtime.binomial import compute_exact_interval, compute_tail_probability
from edgeclf_runtime.kiosk.services.kiosk import Kiosk
from edgeclf_runtime.kiosk.storage import queries, totals
from edgeclf_runtime.kiosk.storage.database import open_reader
from edgeclf_runtime.kiosk.storage.queries import SpotCheck
from edgeclf_runtime.kiosk.storage.totals import DayRange

UNKNOWN_CLASS_TITLE = "Not sure"
RECENT_SPOT_CHECK_COUNT = 20
_DROP_WINDOWS = (RECENT_SPOT_CHECK_COUNT, 100)  # A sudden drop, and a smaller one that lasts.
_DROP_SIGNIFICANCE = 0.01
_MAX_DAYS_BY_DAY = 62
_MAX_DAYS_BY_MONTH = 5 * 366


class BinTotal(BaseModel):
    name: str
    title: str
    colour: str | None = Field(description='Null for "ask", and for a bin that was removed.')
    items: int


class ClassTotal(BaseModel):
    name: str | None = Field(description="Null for items that were not sure and have no label.")
    title: str
    items: int


class PeriodTotal(BaseModel):
    period: str = Field(description="A day, a month or a year, in ISO 8601.")
    items: int
    unsure_share: float | None


class Totals(BaseModel):
    kiosk: str
    first_day: date | None = Field(description="Null if the range is open and has no items.")
    last_day: date | None
    items: int
    bins: list[BinTotal]
    classes: list[ClassTotal]
    periods: list[PeriodTotal]


class AccuracySample(BaseModel):
    spot_checks: int
    correct: int
    accuracy: float
    first_day: str
    last_day: str


class AccuracyEstimate(AccuracySample):
    interval: tuple[float, float]


class AccuracyTrend(BaseModel):
    """Of the active model's sure predictions. The estimates are null until a spot check is answered."""

    recent: AccuracyEstimate | None = Field(description=f"The last {RECENT_SPOT_CHECK_COUNT} spot checks.")
    overall: AccuracyEstimate | None = Field(description=f"The last {queries.ACCURACY_WINDOW}.")
    has_dropped: bool = Field(description="Whether the latest have too many errors to be chance.")
    trend: list[AccuracySample] = Field(description="Consecutive groups, oldest first. The last is `recent`.")


def compute_totals(kiosk: Kiosk, days: DayRange) -> Totals:
    """Under current names, largest first."""
    layout = kiosk.settings.get_layout()
    with open_reader(kiosk.directory) as db:
        count_by_bin = layout.count_by_bin(totals.count_by_bin(db, days))
        count_by_label = totals.count_by_class(db, days)
        counts_by_day = totals.count_by_day(db, days)
    count_by_class: Counter[str | None] = Counter()
    for label, item_count in count_by_label.items():
        count_by_class[layout.registry.resolve(label)] += item_count
    if unknown_count := count_by_bin.total() - count_by_class.total():
        count_by_class[None] = unknown_count
    colour_by_bin = {bin_.name: bin_.colour for bin_ in layout.bins}
    return Totals(
        kiosk=kiosk.name,
        first_day=min(counts_by_day, default=None) if days.first == date.min else days.first,
        last_day=max(counts_by_day, default=None) if days.last == date.max else days.last,
        items=count_by_bin.total(),
        bins=[
            BinTotal(name=name, title=layout.get_bin_title(name), colour=colour_by_bin.get(name), items=count)
            for name, count in count_by_bin.most_common()
        ],
        classes=[
            ClassTotal(
                name=name,
                title=UNKNOWN_CLASS_TITLE if name is None else layout.get_class_title(name),
                items=count,
            )
            for name, count in count_by_class.most_common()
        ],
        periods=_sum_periods(counts_by_day, days),
    )


def _sum_periods(counts_by_day: Mapping[date, tuple[int, int, int]], days: DayRange) -> list[PeriodTotal]:
    """Periods without items are included, so that a chart's time axis is linear."""
    if not counts_by_day:
        return []
    if (days.last - days.first).days >= _MAX_DAYS_BY_DAY:
        days = DayRange(min(counts_by_day), max(counts_by_day))
    day_count = (days.last - days.first).days + 1
    period_format = "YYYY-MM-DD"
    step_days = 1
    if day_count > _MAX_DAYS_BY_DAY:
        period_format = "YYYY-MM" if day_count <= _MAX_DAYS_BY_MONTH else "YYYY"
        step_days = 28
    empty_days = (days.first + timedelta(offset) for offset in range(0, day_count, step_days))
    counts_by_period: dict[str, list[tuple[int, int, int]]] = {}
    for day, counts in sorted((dict.fromkeys(empty_days, (0, 0, 0)) | dict(counts_by_day)).items()):
        counts_by_period.setdefault(day.isoformat()[: len(period_format)], []).append(counts)
    periods = []
    for period, rows in counts_by_period.items():
        item_count, predicted_count, unsure_count = map(sum, zip(*rows, strict=True))
        unsure_fraction = unsure_count / predicted_count if predicted_count else None
        periods.append(PeriodTotal(period=period, items=item_count, unsure_share=unsure_fraction))
    return periods


def compute_accuracy_trend(kiosk: Kiosk) -> AccuracyTrend:
    with open_reader(kiosk.directory) as db:
        checks = queries.list_spot_checks(db, kiosk.models.loaded.hash, kiosk.store.registry)
    groups = list(batched(checks, RECENT_SPOT_CHECK_COUNT, strict=False))
    return AccuracyTrend(
        recent=_estimate_accuracy(groups[0]) if checks else None,
        overall=_estimate_accuracy(checks) if checks else None,
        has_dropped=has_accuracy_dropped([check.is_correct for check in checks]),
        trend=[_summarize_checks(group) for group in reversed(groups)],
    )


def _summarize_checks(checks: Sequence[SpotCheck]) -> AccuracySample:
    correct_count = sum(check.is_correct for check in checks)
    return AccuracySample(
        spot_checks=len(checks),
        correct=correct_count,
        accuracy=correct_count / len(checks),
        first_day=checks[-1].day,
        last_day=checks[0].day,
    )


def _estimate_accuracy(checks: Sequence[SpotCheck]) -> AccuracyEstimate:
    sample = _summarize_checks(checks)
    return AccuracyEstimate(**dict(sample), interval=compute_exact_interval(sample.correct, len(checks)))


def has_accuracy_dropped(outcomes: Sequence[bool]) -> bool:
    """Test each window of `outcomes`, newest first, against the upper bound of the earlier error rate."""
    for window in _DROP_WINDOWS:
        recent, earlier = outcomes[:window], outcomes[window:]
        if earlier:
            _, max_error_rate = compute_exact_interval(earlier.count(False), len(earlier))
            if compute_tail_probability(recent.count(False), window, max_error_rate) < _DROP_SIGNIFICANCE:
                return True
    return False
