"""A kiosk's images and labels as training sees them, from its data directory or from a backup.

Nothing is changed, the daemon may be running, and the `kiosk` extra is not needed. The deploy gate uses
the "test" split, so training must neither fit nor select on them.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path

from edgeclf_runtime.images.decoding import read_image_file
from edgeclf_runtime.kiosk.storage import image_files, queries
from edgeclf_runtime.kiosk.storage.backup import BackupReader, is_backup
from edgeclf_runtime.kiosk.storage.class_registry import ClassRegistry
from edgeclf_runtime.kiosk.storage.class_storage import read_registry
from edgeclf_runtime.kiosk.storage.database import open_reader
from edgeclf_runtime.kiosk.storage.directory import DataDirectory
from edgeclf_runtime.kiosk.storage.erasure import read_erasure_log
from edgeclf_runtime.kiosk.storage.kiosk_name import read_kiosk_name
from edgeclf_runtime.kiosk.storage.records import NONE_OF_THESE, Item, ItemRecord, Split


@dataclass(frozen=True)
class KioskItem:
    id: str
    label: str | None
    """A person's label, under the class's current name. None if the item is unlabelled."""
    split: Split
    read_image: Callable[[], bytes] = field(repr=False, compare=False)
    """The JPEG, from any thread. Raises `PictureError` if the disk cap has since removed it."""
    path: Path | None = None
    """The JPEG's file, in a data directory."""
    attributes: Mapping[str, str] = field(default_factory=dict)
    """People's labels, by attribute name."""


@dataclass(frozen=True)
class KioskData:
    items: tuple[KioskItem, ...]
    """Oldest first. Deleted items, "none of these" and items without an image are left out."""
    classes: tuple[str, ...]
    renamed: dict[str, str]
    """Each earlier name of a renamed or merged class, and its current one."""


@dataclass(frozen=True)
class KioskSource:
    """A data directory or a backup. The iterators are valid only inside `open_kiosk_source`."""

    name: str | None
    registry: ClassRegistry
    iterate_items: Callable[[], Iterator[Item]]
    """At least every item that has an image."""
    iterate_records: Callable[[], Iterator[ItemRecord]]
    """Every item, including the deleted."""
    has_image: Callable[[Item], bool]
    read_image: Callable[[str], bytes]
    directory: DataDirectory | None = None

    def read_erasures(self) -> dict[str, str]:
        """The delete action of each erased image, by item id. It may predate the database."""
        return read_erasure_log(self.directory) if self.directory else {}

    def build_item(self, item: Item, label: str | None) -> KioskItem:
        attributes = item.label_state.attribute_labels
        return KioskItem(
            item.id,
            label,
            item.split,
            partial(self.read_image, item.id),
            self.directory.get_image_path(item.id) if self.directory else None,
            {name: value for name, value in attributes.items() if value != NONE_OF_THESE},
        )


def is_kiosk_data(path: Path) -> bool:
    return DataDirectory(path).database.is_file() or is_backup(path)


def is_trainable(item: Item) -> bool:
    return not item.label_state.deleted and item.label_state.human_label != NONE_OF_THESE


@contextmanager
def open_kiosk_source(path: Path) -> Iterator[KioskSource]:
    directory = DataDirectory(path)
    if not directory.database.is_file():
        backup = BackupReader(path)
        yield KioskSource(
            backup.kiosk_name,
            backup.registry,
            lambda: (record.item for record in backup.iterate_records()),
            backup.iterate_records,
            backup.has_image,
            backup.read_image,
        )
        return
    with open_reader(directory) as db:

        def iterate_records() -> Iterator[ItemRecord]:
            for item in chain(queries.iterate_items(db), queries.iterate_deleted_items(db)):
                yield ItemRecord(item, queries.get_history(db, item))

        yield KioskSource(
            read_kiosk_name(directory),
            read_registry(db),
            partial(queries.iterate_items_with_images, db),
            iterate_records,
            partial(image_files.is_complete, directory),
            lambda item_id: read_image_file(directory.get_image_path(item_id)),
            directory,
        )


def read_kiosk_data(path: Path) -> KioskData:
    with open_kiosk_source(path) as source:
        registry = source.registry
        items = []
        for item in source.iterate_items():
            if is_trainable(item) and source.has_image(item):
                label = item.label_state.human_label
                items.append(source.build_item(item, label and registry.resolve(label)))
    renamed = {name: registry.resolve(name) for name, entry in registry.entries.items() if entry.successor}
    return KioskData(tuple(items), tuple(registry.list_classes()), renamed)
