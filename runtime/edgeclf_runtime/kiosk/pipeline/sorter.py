"""The sorting loop. Each item is stored, then displayed, then published."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from edgeclf_runtime.errors import PictureError
from edgeclf_runtime.kiosk.deployment.active_model import ActiveModel
from edgeclf_runtime.kiosk.detection.events import ItemRemoved, TableState
from edgeclf_runtime.kiosk.detection.sampling import Watcher
from edgeclf_runtime.kiosk.pipeline.classification import (
    NO_MODEL_PREDICTION,
    create_item_prediction,
    encode_stored_image,
    list_top_classes,
)
from edgeclf_runtime.kiosk.pipeline.scanner import ClassifyItem, FoundItem, ItemScanner
from edgeclf_runtime.kiosk.pipeline.screen import BELT_ITEM_SECONDS, STILL_IMAGE_SECONDS, DisplayedItem
from edgeclf_runtime.kiosk.pipeline.table import Table
from edgeclf_runtime.kiosk.pipeline.views import classify_whole_image
from edgeclf_runtime.kiosk.settings.routing import BinRouter
from edgeclf_runtime.kiosk.settings.schema import Settings
from edgeclf_runtime.kiosk.sources.directory import DirectorySource
from edgeclf_runtime.kiosk.sources.frames import Frame
from edgeclf_runtime.kiosk.storage.embeddings import Embedding
from edgeclf_runtime.kiosk.storage.records import Item, Question
from edgeclf_runtime.kiosk.storage.store import Store

_READ_TIMEOUT_SECONDS = 0.1
_CONTINUOUS_GRACE_SECONDS = 2  # How long a prediction stays displayed after the next one is due.
_TIME_TOLERANCE_SECONDS = 1e-6


class Sorter:
    def __init__(
        self,
        table: Table,
        store: Store,
        model: ActiveModel,
        *,
        get_settings: Callable[[], Settings],
        continuous_rate: float | None,
        on_update: Callable[[], None],
        on_item: Callable[[Item, float], None],
    ) -> None:
        """`on_update` runs when the screen may have changed. `on_item` also gets the latency in seconds."""
        self._table = table
        self._store = store
        self._model = model
        self._get_settings = get_settings
        self._continuous_rate = continuous_rate
        self._on_update = on_update
        self._on_item = on_item
        settings = get_settings()
        self._scanner = ItemScanner(settings.mode, settings.view, reports_passing=continuous_rate is None)
        self._next_prediction_seconds = 0.0
        self._was_connected = False
        self._previous_frame_time = 0.0

    @property
    def _watcher(self) -> Watcher:
        return self._scanner.watcher

    @property
    def _is_belt(self) -> bool:
        is_tracking = self._continuous_rate is None and not isinstance(self._table.source, DirectorySource)
        return self._scanner.mode == "belt" and is_tracking

    def run_step(self) -> None:
        """Process one frame, or wait up to `_READ_TIMEOUT_SECONDS` for one."""
        table = self._table
        frame = table.source.read(_READ_TIMEOUT_SECONDS)
        read_end_time = time.monotonic()
        settings = self._get_settings()
        self._scanner.configure(settings.mode, settings.view)
        table.screen.observe_belt(self._is_belt, self._scanner.belt_axis_degrees)
        if table.empty_request.is_set():
            table.empty_request.clear()
            self._watcher.mark_empty()
        if frame is not None:
            self._was_connected = True
            with suppress(PictureError):
                self._process_frame(frame)
        elif self._was_connected and not table.source.status.connected:
            self._was_connected = False
            self._watcher.reset()
            table.latest_frame = None
            table.screen.mark_unverified()
        if table.source.has_ended:
            self._scanner.finish_source()
        table.is_passing = self._scanner.is_passing
        table.last_step_time = time.monotonic()
        self._on_update()
        self._advance_watermark(frame, read_end_time)

    def _advance_watermark(self, frame: Frame | None, read_end_time: float) -> None:
        table = self._table
        if isinstance(table.source, DirectorySource):
            table.watermark.advance(table.source.drained_time)
            if table.watermark.has_waiters:
                table.source.request_scan()
        elif frame is not None:
            if self._watcher.has_sampled(frame):
                # `frame` may have been buffered, but it arrived after the previous one was read.
                table.watermark.advance(self._previous_frame_time)
            self._previous_frame_time = read_end_time

    def _process_frame(self, frame: Frame) -> None:
        table = self._table
        if table.latest_frame is not None and table.latest_frame.connection_id != frame.connection_id:
            table.screen.mark_unverified()
        table.latest_frame = frame
        if frame.is_item:
            self._sort_item(frame, self._scanner.find_whole_item(frame).classify, STILL_IMAGE_SECONDS)
            return
        events = self._scanner.process_frame(frame, force=table.watermark.has_waiters)
        table.update_health(self._watcher.health)
        # With no model, fixed-rate items would have neither a prediction nor an image.
        if self._continuous_rate is not None and self._model.loaded.classifier is not None:
            if not table.health.frozen:
                self._sort_if_due(frame, 1 / self._continuous_rate)
        else:
            self._handle_events(frame, events)

    def _sort_if_due(self, frame: Frame, interval_seconds: float) -> None:
        if frame.seconds >= self._next_prediction_seconds - _TIME_TOLERANCE_SECONDS:
            if frame.seconds >= self._next_prediction_seconds + interval_seconds:
                self._next_prediction_seconds = frame.seconds
            self._next_prediction_seconds += interval_seconds
            image = self._watcher.view.extract_image(frame)
            classify_item = partial(classify_whole_image, image=image, is_stored=False)
            self._sort_item(frame, classify_item, interval_seconds + _CONTINUOUS_GRACE_SECONDS)
        if self._watcher.state == TableState.MOVING:
            self._table.screen.block_taps()

    def _handle_events(self, frame: Frame, events: Sequence[FoundItem | ItemRemoved]) -> None:
        for event in events:
            if isinstance(event, FoundItem):
                self._sort_item(frame, event.classify, BELT_ITEM_SECONDS if self._is_belt else math.inf)
            else:
                self._table.screen.mark_removed(time.monotonic())
        if self._is_belt:
            self._scanner.classify_approaching_items(self._model.loaded.classifier)
        else:
            self._table.screen.observe_table(self._watcher.state, time.monotonic())

    def _sort_item(
        self,
        frame: Frame,
        classify_item: ClassifyItem,
        display_seconds: float = math.inf,
    ) -> None:
        start_time = time.monotonic()
        model = self._model.loaded
        classified = classify_item(model.classifier)
        prediction = classified.prediction
        stored_crop = classified.stored_crop
        item_prediction = NO_MODEL_PREDICTION
        choices: tuple[str, ...] = ()
        embedding = None
        if model.classifier is not None and prediction is not None:
            info = model.classifier.info
            registry = self._store.registry
            settings = self._get_settings()
            router = BinRouter(settings.bins, registry, info.labels)
            # On a belt, a spot check would hide the bin until the item had gone.
            can_spot_check = stored_crop is not None and not self._is_belt
            spot_check_probability = settings.spot_check_probability if can_spot_check else 0.0
            item_prediction = create_item_prediction(
                prediction, model.hash, info, registry, router, spot_check_probability
            )
            if item_prediction.asked == Question.NOT_SURE:
                choices = list_top_classes(prediction, registry)
            if info.encoder_id is not None and prediction.embedding is not None:
                embedding = Embedding(info.encoder_id, prediction.embedding)
        jpeg = None if stored_crop is None else encode_stored_image(stored_crop)
        item = self._store.add_item(
            item_prediction, round(frame.seconds, 3), jpeg, frame.key, embedding, file=frame.file
        )
        self._table.screen.show_item(DisplayedItem(item, choices), time.monotonic(), display_seconds)
        self._on_update()
        self._on_item(item, time.monotonic() - start_time)
