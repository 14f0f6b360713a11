"""Reading items, as JSON, CSV and images."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated

from fastapi import HTTPException, Path, Query, Response
from pydantic import TypeAdapter

from edgeclf_runtime.kiosk.storage import image_files, paging, queries
from edgeclf_runtime.kiosk.storage.backup_schema import HistoryEntry, serialize_history
from edgeclf_runtime.kiosk.storage.database import open_reader
from edgeclf_runtime.kiosk.storage.queries import ItemView
from edgeclf_runtime.kiosk.storage.records import NONE_OF_THESE
from edgeclf_runtime.kiosk.web.bodies import create_router, describe_binary_response
from edgeclf_runtime.kiosk.web.context import KioskDependency
from edgeclf_runtime.kiosk.web.days import DayRangeDependency
from edgeclf_runtime.kiosk.web.exports import Item as Item
from edgeclf_runtime.kiosk.web.exports import serialize_item as serialize_item
from edgeclf_runtime.kiosk.web.exports import stream_chunks, stream_csv

MAX_LIMIT = 100_000
_MAX_SEQ = 2**63 - 1
_CSV_COLUMNS = (
    *("id", "time", "day", "label", "confidence", "sure", "bin", "asked"),
    *("human_label", "reason", "sorted_into", "split", "model"),
)
_CSV_ATTRIBUTE_FIELDS = ("label", "confidence", "sure", "human_label")
_PAGE_SCHEMA = TypeAdapter(list[Item])

router = create_router("items")

ItemId = Annotated[str, Path(alias="id")]


class ItemWithHistory(Item):
    history: list[HistoryEntry]


@router.get("/api/items", response_model=list[Item])
def list_items(
    kiosk: KioskDependency,
    days: DayRangeDependency,
    limit: Annotated[int, Query(ge=0, le=MAX_LIMIT)] = 100,
    before: Annotated[int | None, Query(ge=0, le=_MAX_SEQ, description="Only a smaller `seq`.")] = None,
    view: ItemView = ItemView.ALL,
    human_label: str | None = None,
) -> Response:
    """Newest first. The views other than `all` hold only unlabelled items that have an image."""
    labels = None if human_label is None else kiosk.store.registry.list_aliases(human_label)

    def generate_chunks() -> Iterator[bytes]:
        yield b"["
        separator = b""
        for page in paging.iterate_newest_pages(kiosk.directory, days, limit, before, view, labels):
            array = _PAGE_SCHEMA.dump_json([serialize_item(item, kiosk) for item in page])
            yield separator + array[1:-1]
            separator = b","
        yield b"]"

    return stream_chunks(generate_chunks(), "application/json")


@router.get("/api/items.csv", response_class=Response, responses=describe_binary_response("text/csv"))
def download_items(kiosk: KioskDependency, days: DayRangeDependency) -> Response:
    """The stored records, oldest first. `/api/history.csv` has them as History displays them."""
    names = paging.list_attribute_names(kiosk.directory, days)
    attribute_columns = [f"{name}.{field}" for name in names for field in _CSV_ATTRIBUTE_FIELDS]
    header = (*_CSV_COLUMNS, *attribute_columns, "kiosk")
    return stream_csv(kiosk, days, "items", header, lambda item: _list_csv_cells(item, names))


@router.get("/api/items/{id}")
def get_item(item_id: ItemId, kiosk: KioskDependency) -> ItemWithHistory:
    with open_reader(kiosk.directory) as db:
        item = queries.get_item(db, item_id)
        history = queries.get_history(db, item)
    return {**serialize_item(item, kiosk), "history": serialize_history(history)}


@router.get(
    "/api/items/{id}/picture", response_class=Response, responses=describe_binary_response("image/jpeg")
)
def get_item_image(item_id: ItemId, kiosk: KioskDependency) -> Response:
    with open_reader(kiosk.directory) as db:
        item = queries.get_item(db, item_id)
    if item.label_state.deleted or not image_files.is_complete(kiosk.directory, item):
        raise HTTPException(404, "this item has no image")
    return Response(kiosk.directory.get_image_path(item.id).read_bytes(), media_type="image/jpeg")


def _list_csv_cells(item: Item, attribute_names: Sequence[str]) -> list[object]:
    fields: Mapping[str, object] = {**item, "human_label": _format_human_label(item["human_label"])}
    cells = [fields[column] for column in _CSV_COLUMNS]
    for name in attribute_names:
        attribute = dict(item["attributes"].get(name, {}))
        attribute["human_label"] = _format_human_label(item["human_attributes"].get(name))
        cells += [attribute.get(field) for field in _CSV_ATTRIBUTE_FIELDS]
    return [*cells, item["kiosk"]]


def _format_human_label(label: object) -> object:
    return "(none of these)" if label == NONE_OF_THESE else label
