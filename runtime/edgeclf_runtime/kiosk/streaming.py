"""The kiosk's detection and sorting as a generator, with no server and no records."""

import os
from collections.abc import Generator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from edgeclf_runtime.classifier import Classifier
from edgeclf_runtime.errors import InputError, PictureError
from edgeclf_runtime.extras import require_extra
from edgeclf_runtime.images.decoding import Pixels
from edgeclf_runtime.kiosk.detection.view import Area, SortingMode
from edgeclf_runtime.kiosk.pipeline.classification import create_item_prediction
from edgeclf_runtime.kiosk.pipeline.scanner import FoundItem, ItemScanner
from edgeclf_runtime.kiosk.settings.bins import check_bin_attributes, check_bins
from edgeclf_runtime.kiosk.settings.routing import BinRouter
from edgeclf_runtime.kiosk.settings.schema import Settings, read_config
from edgeclf_runtime.kiosk.sources.browser import BrowserSource
from edgeclf_runtime.kiosk.sources.factory import open_source
from edgeclf_runtime.kiosk.sources.frames import Frame
from edgeclf_runtime.kiosk.storage.class_registry import ClassRegistry
from edgeclf_runtime.model.prediction import Prediction


@dataclass(frozen=True)
class StreamedItem:
    label: str
    confidence: float
    sure: bool
    bin: str
    """The name of its bin, or "ask" if it has none or the model is not sure enough to choose."""
    seconds: float
    """On the source's clock, when it came to rest on a table or crossed a belt's line."""
    file: str | None
    """Its path within a watched directory."""
    prediction: Prediction = field(repr=False, compare=False)
    image: Pixels = field(repr=False, compare=False)
    """Its crop, as RGB [height, width, 3]."""


def stream_items(
    model: str | os.PathLike[str] | Classifier,
    source: str | os.PathLike[str] | int,
    *,
    mode: SortingMode | None = None,
    bins: Mapping[str, object] | None = None,
    area: Area | None = None,
    rotation: int | None = None,
    crop: bool | None = None,
    config: str | os.PathLike[str] | None = None,
    realtime: bool = False,
    ca_file: str | os.PathLike[str] | None = None,
) -> Generator[StreamedItem]:
    """Yield each item in `source`, which is what the kiosk's `--source` takes, until it ends.

    `config` is a kiosk's settings file, and `mode`, `bins`, `area`, `rotation` and `crop` override its keys.
    The model and the settings are checked at once. The source is opened at the first iteration, and closed
    with the generator. Frames are read only during iteration, so a slow caller misses a live source's items.
    """
    require_extra("kiosk", "stream_items")
    values = read_config(Path(config)) if config is not None else {}
    overrides = {"mode": mode, "bins": bins, "area": area, "rotation": rotation, "crop": crop}
    settings = Settings.parse(values | {key: value for key, value in overrides.items() if value is not None})
    classifier = model if isinstance(model, Classifier) else Classifier.load(model)
    check_bins(settings.bins, ClassRegistry(), classifier.info.labels)
    check_bin_attributes(settings.bins, classifier.info.attributes)
    source_text = str(source) if isinstance(source, int) else os.fspath(source)
    return _generate_items(classifier, settings, source_text, realtime, Path(ca_file) if ca_file else None)


def _generate_items(
    classifier: Classifier, settings: Settings, source_text: str, realtime: bool, ca_file: Path | None
) -> Generator[StreamedItem]:
    scanner = ItemScanner(settings.mode, settings.view)
    router = BinRouter(settings.bins, ClassRegistry(), classifier.info.labels)
    with open_source(source_text, realtime, ca_file=ca_file) as source:
        if isinstance(source, BrowserSource):
            raise InputError('the source "browser" needs the kiosk\'s pages: give a camera, a URL or a video')
        while not source.has_ended:
            frame = source.read()
            if frame is None:
                if not source.status.connected:
                    scanner.watcher.reset()
                continue
            items = []
            with suppress(PictureError):
                for found in scanner.process_frame(frame):
                    if isinstance(found, FoundItem):
                        items.append(_create_item(found, frame, classifier, router))
            yield from items
            scanner.classify_approaching_items(classifier)
        scanner.finish_source()


def _create_item(found: FoundItem, frame: Frame, classifier: Classifier, router: BinRouter) -> StreamedItem:
    classified = found.classify(classifier)
    prediction, image = classified.prediction, classified.stored_crop
    assert prediction is not None and image is not None
    routed = create_item_prediction(prediction, None, classifier.info, ClassRegistry(), router, 0.0)
    return StreamedItem(
        label=prediction.label,
        confidence=prediction.confidence,
        sure=prediction.sure,
        bin=routed.bin,
        seconds=frame.seconds,
        file=frame.file,
        prediction=prediction,
        image=image,
    )
