"""A kiosk's data directory, or its backup, as a data set."""

import logging
from dataclasses import dataclass

from edgeclf.data.dataset import Dataset, ImageSource, Sample, get_natural_sort_key
from edgeclf.data.readers.base import Reader, ReadRequest
from edgeclf_runtime.errors import InputError
from edgeclf_runtime.kiosk.storage.training_data import KioskItem, is_kiosk_data, read_kiosk_data

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _BackupImage:
    item: KioskItem

    @property
    def name(self) -> str:
        return self.item.id

    def read(self) -> bytes:
        return self.item.read_image()


def build_sample(item: KioskItem) -> Sample:
    return Sample(f"item {item.id}", item.label, item.split, attributes=item.attributes)


def get_image_source(item: KioskItem) -> ImageSource:
    return item.path or _BackupImage(item)


def _read_kiosk_items(request: ReadRequest) -> Dataset:
    """Each item keeps the split that it was stored with. An unreviewed item has no label."""
    spec = request.spec
    data = read_kiosk_data(request.path)
    items = [item for item in data.items if request.keep_unlabelled or item.label is not None]
    if not data.items:
        raise InputError(f"the kiosk data in {spec.source} has no images yet: sort some items first")
    if not items:
        raise InputError(
            f"nobody has labelled an item in {spec.source}: label some on the kiosk's review page, "
            "or describe the classes and use `edgeclf train` with --classes FILE"
        )
    unlabelled_count = len(data.items) - len(items)
    if unlabelled_count:
        log.info("Items that nobody labelled, and so left out: %s.", f"{unlabelled_count:,}")
    samples = list(map(build_sample, items))
    sources = list(map(get_image_source, items))
    labels = sorted({*data.classes, *(item.label for item in items if item.label)}, key=get_natural_sort_key)
    return Dataset(spec, samples, sources, tuple(labels), drop_small_classes=True, class_renames=data.renamed)


def _is_kiosk_source(request: ReadRequest) -> bool:
    if request.is_tree:
        return is_kiosk_data(request.tree.root)  # Opening the tree refuses a damaged zip.
    return is_kiosk_data(request.path)


READER = Reader(
    description="a kiosk's data directory or backup",
    matches=_is_kiosk_source,
    read=_read_kiosk_items,
)
