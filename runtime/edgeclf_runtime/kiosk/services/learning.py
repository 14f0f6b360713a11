"""Retrains the active model's heads, on request or while the table is idle, and adds typed classes."""

import logging
import os
import threading
import time
from collections.abc import Mapping

from edgeclf_runtime.errors import EdgeclfError
from edgeclf_runtime.kiosk.deployment.actions import DeploymentResult
from edgeclf_runtime.kiosk.deployment.active_model import LoadedModel
from edgeclf_runtime.kiosk.deployment.gate import format_names
from edgeclf_runtime.kiosk.deployment.model_store import BUILT_IN_MODEL
from edgeclf_runtime.kiosk.learning.new_classes import (
    add_text_classes,
    build_description_table,
    has_text_scale,
)
from edgeclf_runtime.kiosk.learning.reembedding import embed_stored_crops
from edgeclf_runtime.kiosk.learning.retraining import count_missing_labels
from edgeclf_runtime.kiosk.learning.worker import run_retraining
from edgeclf_runtime.kiosk.services.models import ModelService
from edgeclf_runtime.kiosk.storage import embeddings, queries
from edgeclf_runtime.kiosk.storage.class_registry import validate_name
from edgeclf_runtime.kiosk.storage.database import open_reader
from edgeclf_runtime.kiosk.storage.store import Store
from edgeclf_runtime.loading import GENERAL_MODEL
from edgeclf_runtime.zero_shot.checkpoint import DIRECTORY_VARIABLE, WEIGHTS, create_cache_directory
from edgeclf_runtime.zero_shot.general import build_text_heads

log = logging.getLogger(__name__)

MIN_NEW_LABEL_COUNT = 25
RETRAINING_IDLE_SECONDS = 30
_EMBEDDING_IDLE_SECONDS = 3
_EMBEDDING_RESCAN_SECONDS = 600  # A restore may add items with no embedding.
NO_EMBEDDING_REASON = (
    "This kiosk has no model that it can retrain. Choose garments or general on Setup, "
    "or export its model again with this version of edgeclf"
)


def _has_checkpoint() -> bool:
    """A kiosk that was given `general` from another computer has no text encoder."""
    if os.environ.get(DIRECTORY_VARIABLE):
        return True
    return (create_cache_directory("checkpoint") / WEIGHTS.name).exists()


class LearningService:
    def __init__(self, store: Store, models: ModelService, stop_event: threading.Event) -> None:
        self._store = store
        self._models = models
        self._stop_event = stop_event
        self._lock = threading.Lock()
        self._last_item_time = time.monotonic()
        self._attempted_label_seqs: dict[str | None, int] = {}
        self._embedding_scan_times: dict[str, float] = {}
        self.last_result: DeploymentResult | None = None

    def record_item(self) -> None:
        self._last_item_time = time.monotonic()

    def _is_idle(self, seconds: float) -> bool:
        return time.monotonic() - self._last_item_time >= seconds and not self._stop_event.is_set()

    def retrain_heads(self) -> DeploymentResult:
        with self._lock:
            self.last_result = self._retrain_model(self._models.loaded)
            log.info("Retraining: %s", self.last_result.reason)
            return self.last_result

    def _retrain_model(self, loaded: LoadedModel) -> DeploymentResult:
        active = loaded.get_heads_version()
        if active is None or loaded.classifier is None:
            return DeploymentResult(False, NO_EMBEDDING_REASON, loaded.hash)
        with open_reader(self._store.directory) as db:
            label_seq = embeddings.get_last_label_seq(db)
        self._attempted_label_seqs[loaded.deployment.model_hash] = label_seq
        if not embed_stored_crops(self._store, loaded.classifier, True, lambda: self._is_idle(0)):
            raise EdgeclfError("the kiosk is stopping, so the model is unchanged")
        # Any other model may have been trained on this kiosk's items before it was deployed.
        is_pretrained = loaded.deployment.name in (GENERAL_MODEL, BUILT_IN_MODEL)
        trained_before = "" if is_pretrained else loaded.deployment.models[-1].time
        result = run_retraining(self._store.directory, active, trained_before)
        if result.version is None:
            return DeploymentResult(False, result.reason, loaded.hash, result.comparison)
        deployed = self._models.deploy_heads(loaded, result.version, result.reason, label_seq)
        return DeploymentResult(deployed.deployed, deployed.reason, deployed.model, result.comparison)

    def count_new_labels(self) -> int:
        """Since the last retraining, even if that was refused or rolled back."""
        deployment = self._models.loaded.deployment
        label_seq = max(deployment.label_seq, self._attempted_label_seqs.get(deployment.model_hash, 0))
        with open_reader(self._store.directory) as db:
            is_same_database = label_seq <= embeddings.get_last_label_seq(db)
            return embeddings.count_labels_since(db, label_seq if is_same_database else 0)

    def count_missing_labels(self) -> dict[str, int]:
        """For each class that the model lacks, how many more labels it needs."""
        registry = self._store.registry
        model_classes = set(map(registry.resolve, self._models.loaded.labels))
        with open_reader(self._store.directory) as db:
            label_counts = queries.count_labels_by_class(db, registry)
        new_classes = (name for name in registry.list_classes() if name not in model_classes)
        return count_missing_labels(label_counts, new_classes)

    def run_idle_work(self) -> None:
        loaded = self._models.loaded
        if loaded.encoder_id is None or not self._is_idle(_EMBEDDING_IDLE_SECONDS):
            return
        if not self._embed_crops(loaded, labelled_only=True):
            return
        if self._is_idle(RETRAINING_IDLE_SECONDS) and self.count_new_labels() >= MIN_NEW_LABEL_COUNT:
            self.retrain_heads()
        else:
            self._embed_crops(loaded, labelled_only=False)

    def _embed_crops(self, loaded: LoadedModel, labelled_only: bool) -> bool:
        """Return whether none is left. Once every crop is embedded, remove other encoders' embeddings."""
        key = f"{loaded.hash} {labelled_only}"
        last_scan_time = self._embedding_scan_times.get(key, -_EMBEDDING_RESCAN_SECONDS * 2)
        if loaded.classifier is None or time.monotonic() - last_scan_time < _EMBEDDING_RESCAN_SECONDS:
            return True

        def can_continue() -> bool:
            return self._is_idle(_EMBEDDING_IDLE_SECONDS) and self._models.loaded is loaded

        is_complete = embed_stored_crops(self._store, loaded.classifier, labelled_only, can_continue)
        if is_complete:
            self._embedding_scan_times[key] = time.monotonic()
        while is_complete and not labelled_only and can_continue():
            with self._store.open_transaction() as db:
                if not embeddings.remove_unused_embeddings(db, [loaded.encoder_id or ""]):
                    break
        return is_complete

    def add_class(self, name: str) -> str:
        """Call after `name` is in the registry. Return a message for whoever typed it."""
        name = validate_name(name)
        self.add_described_classes({name: name})
        missing_count = self.count_missing_labels().get(name)
        if missing_count is None:
            return f"The model now knows {name}."
        if self._models.loaded.encoder_id is None:
            return f"{name} can be tapped. This kiosk's model cannot learn it by itself."
        return f"The model can learn {name} after {missing_count} more labels of it."

    def add_described_classes(self, descriptions: Mapping[str, str]) -> None:
        """Give a model with text heads these classes. This never downloads: labels can teach them too."""
        with self._lock:
            loaded = self._models.loaded
            if loaded.classifier is None or not loaded.classifier.info.takes_text_heads:
                return
            descriptions = {name: text for name, text in descriptions.items() if name not in loaded.labels}
            active = loaded.get_heads_version()
            if active is None or not descriptions or not has_text_scale(active.original):
                return
            names = list(descriptions)
            try:
                if not _has_checkpoint():
                    raise EdgeclfError("run `edgeclf predict general IMAGE` here once, to download it")
                text_heads = build_text_heads(loaded.classifier.info, build_description_table(descriptions))
                version = add_text_classes(active, text_heads, names)
                self._models.deploy_heads(loaded, version, f"Added {format_names(names)} by name")
            except EdgeclfError as error:
                log.warning("The text encoder could not add %s: %s", format_names(names), error)
