"""Changes to `general` or `garments` in the background. A request is stored until it is done or cancelled."""

import logging
import math
import threading
import time
from dataclasses import dataclass
from enum import StrEnum
from functools import cache

from pydantic import TypeAdapter

from edgeclf_runtime.errors import EdgeclfError
from edgeclf_runtime.files import write_json
from edgeclf_runtime.kiosk.deployment.general_worker import prepare_general_model
from edgeclf_runtime.kiosk.deployment.model_store import BUILT_IN_MODEL
from edgeclf_runtime.kiosk.services.class_selection import merge_equivalent_classes
from edgeclf_runtime.kiosk.services.learning import LearningService
from edgeclf_runtime.kiosk.services.models import ModelService
from edgeclf_runtime.kiosk.storage.store import Store
from edgeclf_runtime.kiosk.validation import VersionedDocument, parse_versioned_json
from edgeclf_runtime.loading import GENERAL_MODEL, read_model
from edgeclf_runtime.model.classes_file import read_classes
from edgeclf_runtime.model.file import ModelFile
from edgeclf_runtime.zero_shot.checkpoint import count_missing_bytes
from edgeclf_runtime.zero_shot.download import DownloadError
from edgeclf_runtime.zero_shot.text_heads import DEFAULT_CLASSES_PATH

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_DOWNLOAD_RETRY_SECONDS = 60


class StandardModel(StrEnum):
    GARMENTS = BUILT_IN_MODEL
    GENERAL = GENERAL_MODEL


class RequestPhase(StrEnum):
    DOWNLOADING = "downloading"
    PREPARING = "preparing"
    OFFLINE = "offline"
    FAILED = "failed"


class _RequestFile(VersionedDocument):
    model: StandardModel
    error: str | None


_FILE_SCHEMA = TypeAdapter(_RequestFile)


@dataclass
class ModelRequest:
    model: StandardModel
    error: str | None = None
    next_attempt_time: float = 0.0
    """Infinite after an error that waiting cannot fix."""

    def get_phase(self) -> RequestPhase:
        if self.error is not None:
            return RequestPhase.FAILED if self.next_attempt_time == math.inf else RequestPhase.OFFLINE
        is_downloading = self.model == StandardModel.GENERAL and count_missing_bytes() > 0
        return RequestPhase.DOWNLOADING if is_downloading else RequestPhase.PREPARING


@cache
def _read_labels(model: StandardModel) -> tuple[str, ...]:
    if model == StandardModel.GARMENTS:
        return read_model(BUILT_IN_MODEL).info.labels
    return tuple(read_classes(DEFAULT_CLASSES_PATH))


class ModelChoiceService:
    def __init__(
        self, store: Store, models: ModelService, learning: LearningService, stop_event: threading.Event
    ) -> None:
        self._store = store
        self._models = models
        self._learning = learning
        self._stop_event = stop_event
        self._path = store.directory.model_request
        self._lock = threading.Lock()
        self.request = self._read_request()

    def _read_request(self) -> ModelRequest | None:
        try:
            document = parse_versioned_json(self._path.read_bytes(), _FILE_SCHEMA, FORMAT_VERSION, self._path)
        except FileNotFoundError:
            return None
        except ValueError as error:
            log.warning("%s is damaged (%s): choose the model again", self._path, error)
            return None
        return ModelRequest(document["model"], document["error"], math.inf if document["error"] else 0.0)

    def _write_request(self, model: StandardModel, error: str | None = None) -> None:
        write_json(self._path, _RequestFile(format_version=FORMAT_VERSION, model=model, error=error))

    def get_active_model(self) -> StandardModel | None:
        """None for no model, and for a shop's own."""
        name = self._models.loaded.deployment.name
        return StandardModel(name) if name in StandardModel else None

    def list_requested_labels(self) -> tuple[str, ...]:
        """The classes of a model that is requested and not yet deployed."""
        request = self.request
        return _read_labels(request.model) if request else ()

    def _merge_equivalent_classes(self, model: StandardModel) -> None:
        active_labels = self._models.loaded.labels
        self._store.change_classes(
            lambda registry: merge_equivalent_classes(registry, active_labels, _read_labels(model))
        )

    def request_model(self, model: StandardModel) -> None:
        """Replaces any other request, and retries a failed one."""
        with self._lock:
            if self.request is None or self.request.model != model or self.request.error is not None:
                self._merge_equivalent_classes(model)
                self._write_request(model)
                self.request = ModelRequest(model)

    def cancel_request(self) -> None:
        """A partial download is kept."""
        with self._lock:
            self._remove_request()

    def _remove_request(self) -> None:
        self._path.unlink(missing_ok=True)
        self.request = None

    def run_request(self) -> None:
        """Blocks until the request, if one is due, has succeeded, failed or been cancelled."""
        request = self.request
        if request is None or time.monotonic() < request.next_attempt_time:
            return

        def is_cancelled() -> bool:
            return self.request is not request or self._stop_event.is_set()

        request.error = None
        try:
            model = None
            if request.model == self.get_active_model():
                pass  # A restart may have come before the typed classes were added.
            elif request.model == StandardModel.GARMENTS:
                model = read_model(BUILT_IN_MODEL)
            elif path := prepare_general_model(self._store.directory, is_cancelled):
                model = ModelFile.read(path)
            with self._lock:
                if is_cancelled():
                    return
                if model is not None:
                    self._merge_equivalent_classes(request.model)
                    self._models.switch_model(model, request.model.value)
            self._add_typed_classes()
        except (EdgeclfError, OSError) as error:
            self._record_failure(request, error)
            return
        with self._lock:
            if not is_cancelled():
                self._remove_request()

    def _add_typed_classes(self) -> None:
        attempted_names: set[str] = set()
        # More may be typed while the text encoder runs.
        while names := sorted(self._learning.count_missing_labels().keys() - attempted_names):
            attempted_names.update(names)
            self._learning.add_described_classes({name: name for name in names})

    def _record_failure(self, request: ModelRequest, error: Exception) -> None:
        log.warning("Cannot change the model to %s: %s", request.model, error)
        is_transient = isinstance(error, DownloadError)
        request.next_attempt_time = time.monotonic() + _DOWNLOAD_RETRY_SECONDS if is_transient else math.inf
        request.error = str(error)
        with self._lock:
            if self.request is request and not is_transient:  # So that a restart does not repeat it.
                self._write_request(request.model, request.error)
