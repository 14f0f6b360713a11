"""Items as the API and the CSV downloads give them."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime
from itertools import islice
from typing import TypedDict

from fastapi.responses import StreamingResponse

from edgeclf_runtime.kiosk.services.history import UNKNOWN_CLASS_TITLE
from edgeclf_runtime.kiosk.services.kiosk import Kiosk
from edgeclf_runtime.kiosk.storage import paging, records
from edgeclf_runtime.kiosk.storage.records import ItemEvent, LabelReason, Split
from edgeclf_runtime.kiosk.storage.totals import DayRange
from edgeclf_runtime.text import format_csv_row

_EAGER_CHUNK_COUNT = 4  # More than a list of one page has, so that it never queues behind a download.
# One thread for all long downloads, since each busy thread competes with the sorting loop for the GIL.
_download_executor = ThreadPoolExecutor(1, "download")


class ItemTitles(TypedDict):
    """What the pages display. `final_label` is a person's label, or else a sure prediction."""

    label: str | None
    human_label: str | None
    final_label: str
    bin: str


class Item(ItemEvent):
    """`human_label` is null for an unlabelled item, and empty for "none of these".

    `current_label` and `current_bin` are `label` and `sorted_into` after any renames and merges.
    """

    day: str
    human_label: str | None
    reason: LabelReason | None
    sorted_into: str
    split: Split
    picture: str | None
    human_attributes: dict[str, str]
    kiosk: str
    local_time: str
    current_label: str | None
    current_bin: str
    correct: bool | None
    titles: ItemTitles


def _convert_to_local_time(time: str) -> str:
    try:
        return datetime.fromisoformat(time).astimezone().isoformat(timespec="seconds")
    except ValueError, OverflowError, OSError:  # A restore does not validate `time`.
        return time


def serialize_item(item: records.Item, kiosk: Kiosk) -> Item:
    layout = kiosk.settings.get_layout()
    state = item.label_state
    label = item.prediction.label and layout.registry.resolve(item.prediction.label)
    human_label = state.human_label and layout.registry.resolve(state.human_label)
    label_title = None if label is None else layout.get_class_title(label)
    human_title = None if human_label is None else layout.get_class_title(human_label)
    sure_title = label_title if item.prediction.sure else None
    return {
        **item.to_event(),
        "day": item.day,
        "human_label": human_label,
        "reason": state.reason,
        "sorted_into": state.sorted_into,
        "split": item.split,
        "picture": f"/api/items/{item.id}/picture" if item.image_bytes else None,
        "human_attributes": dict(state.attribute_labels),
        "kiosk": kiosk.name,
        "local_time": _convert_to_local_time(item.time),
        "current_label": label,
        "current_bin": layout.resolve_bin(state.sorted_into),
        "correct": None if label is None or human_label is None else label == human_label,
        "titles": {
            "label": label_title,
            "human_label": human_title,
            "final_label": human_title or sure_title or UNKNOWN_CLASS_TITLE,
            "bin": layout.get_bin_title(state.sorted_into),
        },
    }


def stream_chunks(
    chunks: Iterator[bytes], media_type: str, headers: Mapping[str, str] | None = None
) -> StreamingResponse:
    """The first chunks are read now, so that a database error still gets an error status."""
    first_chunks = list(islice(chunks, _EAGER_CHUNK_COUNT))

    async def iterate_chunks() -> AsyncIterator[bytes]:
        yield b"".join(first_chunks)
        if len(first_chunks) == _EAGER_CHUNK_COUNT:
            loop = asyncio.get_running_loop()
            while chunk := await loop.run_in_executor(_download_executor, next, chunks, b""):
                yield chunk

    return StreamingResponse(iterate_chunks(), headers=headers, media_type=media_type)


def stream_csv(
    kiosk: Kiosk,
    days: DayRange,
    name: str,
    header: Sequence[str],
    get_cells: Callable[[Item], Iterable[object]],
) -> StreamingResponse:
    """Oldest first."""

    def generate_chunks() -> Iterator[bytes]:
        yield format_csv_row(header).encode(
            "utf-8-sig"
        )  # Without the byte order mark, Excel misreads accents.
        for page in paging.iterate_oldest_pages(kiosk.directory, days):
            yield "".join(format_csv_row(get_cells(serialize_item(item, kiosk))) for item in page).encode()

    bounds = dict.fromkeys(str(day) for day in (days.first, days.last) if date.min < day < date.max)
    file_name = f"{name}-{'-to-'.join(bounds) or 'all'}.csv"
    headers = {"Content-Disposition": f'attachment; filename="{file_name}"'}
    return stream_chunks(generate_chunks(), "text/csv", headers)
