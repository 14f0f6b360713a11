"""The query parameters that select days."""

from datetime import date, timedelta
from typing import Annotated

from fastapi import Depends, Query
from pydantic import BeforeValidator

from edgeclf_runtime.errors import InputError
from edgeclf_runtime.kiosk.storage.records import get_local_day
from edgeclf_runtime.kiosk.storage.totals import DayRange

_MAX_DAY_COUNT = 36_600


def _parse_day(text: str | None) -> date | None:
    try:
        return date.fromisoformat(text) if text else None
    except ValueError:
        raise ValueError(f'expected a date such as 2027-01-31, not "{text!s:.20}"') from None


_Day = Annotated[date | None, BeforeValidator(_parse_day), Query(description="In the kiosk's time zone.")]


async def _get_day_range(
    day: _Day = None,
    first_day: _Day = None,
    last_day: _Day = None,
    days: Annotated[int | None, Query(ge=1, le=_MAX_DAY_COUNT, description="This many, up to today.")] = None,
) -> DayRange:
    if sum(map(bool, (day, days, first_day or last_day))) > 1:
        raise InputError("give only one of day, days, and first_day with last_day")
    if days:
        today = date.fromisoformat(get_local_day())
        return DayRange(today - timedelta(days - 1), today)
    day_range = DayRange(day or first_day or date.min, day or last_day or date.max)
    if day_range.first > day_range.last:
        raise InputError(f"first_day {first_day} is after last_day {last_day}: swap them")
    return day_range


DayRangeDependency = Annotated[DayRange, Depends(_get_day_range)]
