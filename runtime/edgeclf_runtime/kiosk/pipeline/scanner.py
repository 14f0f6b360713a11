"""Finds the items in a stream of frames, on a table or a belt, for the kiosk and for `stream_items`."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

from edgeclf_runtime.classifier import Classifier
from edgeclf_runtime.kiosk.detection.belt_watcher import BeltWatcher
from edgeclf_runtime.kiosk.detection.events import BeltCapture, ItemCrossed, ItemDetected, ItemRemoved
from edgeclf_runtime.kiosk.detection.passing import MIN_PASS_COUNT
from edgeclf_runtime.kiosk.detection.sampling import Watcher
from edgeclf_runtime.kiosk.detection.view import SortingMode, TableView
from edgeclf_runtime.kiosk.detection.watcher import TableWatcher
from edgeclf_runtime.kiosk.pipeline.views import ClassifiedItem, classify_detected_item, classify_whole_image
from edgeclf_runtime.kiosk.sources.frames import Frame

log = logging.getLogger(__name__)

_PASSING_LOG_MESSAGE = (
    "Objects pass the camera without stopping, so table mode gives them no item. "
    'For a moving belt, set the mode to "belt": --mode belt, or on the Setup page'
)

type ClassifyItem = Callable[[Classifier | None], ClassifiedItem]


@dataclass(frozen=True)
class FoundItem:
    classify: ClassifyItem


class ItemScanner:
    def __init__(self, mode: SortingMode, view: TableView, *, reports_passing: bool = True) -> None:
        self.mode = mode
        self._reports_passing = reports_passing
        self.watcher = _create_watcher(mode, view)
        self._classify_by_capture: dict[BeltCapture, ClassifyItem] = {}
        self._was_passing = False
        self._has_found_item = False

    @property
    def is_passing(self) -> bool:
        """Whether objects pass a table without stopping."""
        return self._get_passing_evidence() >= MIN_PASS_COUNT

    @property
    def belt_axis_degrees(self) -> int | None:
        return self.watcher.axis_degrees if isinstance(self.watcher, BeltWatcher) else None

    def configure(self, mode: SortingMode, view: TableView) -> None:
        if mode != self.mode:
            self.mode = mode
            self.watcher = _create_watcher(mode, view)
        self.watcher.view = view

    def find_whole_item(self, frame: Frame) -> FoundItem:
        image = self.watcher.view.extract_image(frame)
        return FoundItem(partial(classify_whole_image, image=image, is_stored=True))

    def process_frame(self, frame: Frame, *, force: bool = False) -> list[FoundItem | ItemRemoved]:
        view = self.watcher.view
        if frame.is_item:
            return [self.find_whole_item(frame)]
        results: list[FoundItem | ItemRemoved] = []
        for event in self.watcher.process_frame(frame, force=force):
            match event:
                case ItemDetected():
                    results.append(
                        FoundItem(partial(classify_detected_item, view=view, frame=frame, event=event))
                    )
                case ItemCrossed():
                    results.append(FoundItem(self._get_capture_classifier(event.capture)))
                case ItemRemoved():
                    results.append(event)
        self._has_found_item |= bool(results)
        if self.is_passing and not self._was_passing:
            log.warning(_PASSING_LOG_MESSAGE)
        self._was_passing = self.is_passing
        return results

    def classify_approaching_items(self, classifier: Classifier | None) -> None:
        """Call once a frame's items have been handled, so that the next ones are ready at the line."""
        captures = self.watcher.approaching if isinstance(self.watcher, BeltWatcher) else []
        self._classify_by_capture = {capture: self._get_capture_classifier(capture) for capture in captures}
        for classify in self._classify_by_capture.values():
            classify(classifier)

    def finish_source(self) -> None:
        """A video may end after one pass, which is evidence enough if it gave no item."""
        if self._get_passing_evidence() >= 1 and not (self._has_found_item or self._was_passing):
            self._was_passing = True
            log.warning(_PASSING_LOG_MESSAGE)

    def _get_passing_evidence(self) -> float:
        if self._reports_passing and isinstance(self.watcher, TableWatcher):
            return self.watcher.passing_detector.evidence
        return 0

    def _get_capture_classifier(self, capture: BeltCapture) -> ClassifyItem:
        """The result is cached for one model, so a deployment before the crossing takes effect."""
        if capture in self._classify_by_capture:
            return self._classify_by_capture[capture]
        classify = partial(
            classify_detected_item, view=self.watcher.view, frame=capture.frame, event=capture.item
        )
        return lru_cache(maxsize=1)(classify)


def _create_watcher(mode: SortingMode, view: TableView) -> Watcher:
    return BeltWatcher(view) if mode == "belt" else TableWatcher(view)
