"""Kiosk directories with labelled items, for pooling."""

import time
from itertools import batched

import numpy as np
from PIL import Image

from edgeclf_runtime.kiosk.storage import label_history
from edgeclf_runtime.kiosk.storage.backup import stream_backup
from edgeclf_runtime.kiosk.storage.directory import DataDirectory
from edgeclf_runtime.kiosk.storage.kiosk_name import save_kiosk_name
from tests.support.kiosk import COLOURS, encode_jpeg, make_sure_prediction, open_store

LABELS = ("red", "green", "blue")


def render_cloth(colour, key):
    """A JPEG that is no duplicate of one with another `key`."""
    blotches = np.random.default_rng(list(repr(key).encode())).integers(-28, 29, (12, 16, 1))
    return encode_jpeg(Image.fromarray((blotches + COLOURS[colour]).astype(np.uint8)).resize((96, 72)))


def write_dataset(root, count, colours=LABELS):
    for colour in colours:
        (root / colour).mkdir(parents=True)
        for index in range(count):
            jpeg = render_cloth(colour.lower(), (root.name, colour, index))
            (root / colour / f"{index}.jpg").write_bytes(jpeg)
    return root


class Shop:
    """A kiosk's data directory, with no daemon."""

    def __init__(self, path, name=None, colours=LABELS * 7):
        self.path = path
        self.items = self.add_items(
            [(render_cloth(colour, (name, index)), colour) for index, colour in enumerate(colours)]
        )
        if name:
            save_kiosk_name(DataDirectory(path), name)

    def add_items(self, labelled_jpegs):
        with open_store(self.path) as store:
            items = [store.add_item(make_sure_prediction(label), 0, jpeg) for jpeg, label in labelled_jpegs]
        for batch in batched(items, label_history.MAX_ITEMS_PER_ACTION, strict=False):
            self.execute(label_history.review_items, {item.id: item.prediction.label for item in batch})
        return items

    def execute(self, function, *arguments):
        time.sleep(0.002)  # Event timestamps have millisecond resolution.
        with open_store(self.path) as store, store.open_transaction() as db:
            return function(db, *arguments)

    def set_label(self, item, label):
        return self.execute(label_history.review_items, {item.id: label})

    def delete_item(self, item):
        return self.execute(label_history.delete_items, [item.id])

    def merge_class(self, name, target_name):
        with open_store(self.path) as store:
            store.change_classes(lambda registry: registry.merge_class(name, target_name, LABELS))

    def rename_class(self, name, new_name):
        with open_store(self.path) as store:
            store.change_classes(lambda registry: registry.rename_class(name, new_name, (name,)))

    def read_image(self, item):
        return DataDirectory(self.path).get_image_path(item.id).read_bytes()

    def write_backup(self, path):
        path.write_bytes(b"".join(stream_backup(DataDirectory(self.path), {}, None)))
        return path
