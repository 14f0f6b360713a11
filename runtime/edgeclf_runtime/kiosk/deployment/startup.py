"""Selects and loads the model that a kiosk starts with."""

import logging
from pathlib import Path

from edgeclf_runtime.classifier import Classifier
from edgeclf_runtime.errors import InputError
from edgeclf_runtime.kiosk.deployment import model_store
from edgeclf_runtime.kiosk.deployment.active_model import ActiveModel, LoadedModel, load_deployment
from edgeclf_runtime.kiosk.deployment.image_size import LARGE_IMAGE_SIZE, select_image_size
from edgeclf_runtime.kiosk.deployment.model_store import Deployment
from edgeclf_runtime.kiosk.options import KioskOptions
from edgeclf_runtime.kiosk.settings.bins import check_bin_attributes, check_bins
from edgeclf_runtime.kiosk.settings.schema import SavedSettings
from edgeclf_runtime.kiosk.storage import queries
from edgeclf_runtime.kiosk.storage.store import Store
from edgeclf_runtime.loading import GENERAL_MODEL, is_general, read_model
from edgeclf_runtime.model.file import ModelFile

log = logging.getLogger(__name__)


def build_general_model(options: KioskOptions, store: Store) -> ModelFile | None:
    """None if the data directory has had `general`, so that a restart needs no cache and no network."""
    directory = store.directory
    stored = Deployment.read(directory)
    if GENERAL_MODEL in stored.known_ids:
        log.info("%s keeps its model, %s: `edgeclf deploy` changes it", directory.root, stored.describe())
        return None
    with store.open_transaction() as db:
        has_items = queries.has_items(db)
    model_store.check_unused(directory, stored, GENERAL_MODEL, has_items)

    def build_model(image_size: int) -> ModelFile:
        return read_model(GENERAL_MODEL, classes=options.classes, image_size=image_size)

    return build_model(select_image_size(directory, lambda: Path(build_model(LARGE_IMAGE_SIZE).name)))


def load_initial_model(
    options: KioskOptions,
    store: Store,
    saved_settings: SavedSettings,
    requested_model: ModelFile | None,
    class_names: list[str],
) -> ActiveModel:
    """The data directory changes only after the model has loaded and the bins are checked."""
    directory = store.directory
    backend = options.backend or model_store.get_default_backend()
    stored_deployment = Deployment.read(directory)
    with store.open_transaction() as db:
        has_items = queries.has_items(db)
    deployment = model_store.select_initial_deployment(
        directory,
        stored_deployment,
        requested_model,
        bool(class_names),
        has_items,
        GENERAL_MODEL if is_general(options.model or "") else None,
    )
    if requested_model is not None and requested_model.hash == deployment.model_id:
        loaded = LoadedModel(deployment, Classifier(requested_model, backend, options.threads))
    else:
        if requested_model is not None and requested_model.hash == deployment.model_hash:
            model_store.store_model(directory, requested_model)  # Repairs the file under retrained heads.
        requested_model = None
        loaded = load_deployment(directory, deployment, backend, options.threads)
    bins = saved_settings.parse_settings().bins
    try:
        check_bins(bins, store.registry.include_classes(class_names), loaded.labels)
        check_bin_attributes(bins, loaded.classifier.info.attributes if loaded.classifier else {})
    except InputError as error:
        if "bins" not in saved_settings.page:
            raise InputError(f"{options.config}: {error}") from error
    if loaded.classifier is None and options.continuous_rate:
        if not stored_deployment.list_history():
            raise InputError("--continuous needs a model, and this kiosk has only class names")
        # A restore or a rollback can remove the model, and the service must still start.
        log.warning("--continuous needs a model: until one is deployed, each item is sorted once")
    if requested_model is not None:
        model_store.store_model(directory, requested_model)  # This also repairs a truncated copy.
    if deployment != stored_deployment:
        with directory.lock_deployment():
            if Deployment.read(directory) == stored_deployment:
                deployment.write(directory)
    return ActiveModel(directory, deployment, loaded, backend, options.threads)


def describe_model(loaded: LoadedModel) -> str:
    classifier = loaded.classifier
    if classifier is None:
        return "no model: each tap labels the item on the table"
    threads = "1 thread" if classifier.threads == 1 else f"{classifier.threads} threads"
    name = loaded.deployment.describe()
    if classifier.info.takes_text_heads:
        name += f" at {classifier.info.preprocessing.width} px"
    return f"{name} ({classifier.precision}) on {classifier.backend}, {threads}"
