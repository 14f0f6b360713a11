"""Replaces a kiosk's setup (settings, classes and model) with a backup's, and reverts that.

The previous setup is a snapshot directory with the layout of a data directory, without the items.
"""

import shutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgeclf_runtime.errors import InputError, ModelError
from edgeclf_runtime.files import open_atomic, sync_directory
from edgeclf_runtime.kiosk.deployment.heads_version import MAX_HEADS_BYTES, HeadsVersion
from edgeclf_runtime.kiosk.deployment.model_store import MAX_MODEL_BYTES, Deployment, compute_model_id
from edgeclf_runtime.kiosk.deployment.trial import TrialLimits, run_trial
from edgeclf_runtime.kiosk.services.kiosk import Kiosk
from edgeclf_runtime.kiosk.settings.schema import ASSIGNMENTS_KEY, DEFAULTS, SavedSettings, Settings
from edgeclf_runtime.kiosk.storage import queries
from edgeclf_runtime.kiosk.storage.backup import HEADS_MEMBER, MODEL_MEMBER, BackupReader
from edgeclf_runtime.kiosk.storage.class_registry import ClassRegistry
from edgeclf_runtime.kiosk.storage.class_storage import load_registry, save_registry
from edgeclf_runtime.kiosk.storage.database import open_reader
from edgeclf_runtime.kiosk.storage.directory import DataDirectory
from edgeclf_runtime.model.file import ModelFile

_MODEL_NAME = "the backup's model"
_TABLE_AND_BIN_KEYS = ("bins", "titles", "area", "rotation", "crop")
_IN_PROGRESS_MARKER = ".in-progress"
"""In the snapshot until the new setup is fully applied, so that a retry does not snapshot half of it."""


def _get_snapshot_directory(kiosk: Kiosk) -> DataDirectory:
    return DataDirectory(kiosk.directory.previous_setup)


def has_previous_setup(kiosk: Kiosk) -> bool:
    return _get_snapshot_directory(kiosk).root.is_dir()


def is_set_up(kiosk: Kiosk) -> bool:
    """Whether anyone has changed a setting, renamed a class, chosen a model or labelled an item."""
    with open_reader(kiosk.directory) as db:
        label_counts = queries.count_labels_by_class(db, ClassRegistry())
    return bool(
        label_counts
        or kiosk.settings.current.bins
        or kiosk.settings.current.view != Settings.parse({}).view
        or kiosk.settings.saved.page
        or any(entry.successor for entry in kiosk.store.registry.entries.values())
        or kiosk.models.loaded.deployment.models
    )


def apply_backup_setup(
    kiosk: Kiosk, backup: BackupReader, scratch_path: Path, report_skipped: Callable[[str], None]
) -> bool:
    """Return whether the setup is now the backup's. If only its model is invalid, the active model stays."""
    defaults: dict[str, Any] = {key: DEFAULTS[key] for key in _TABLE_AND_BIN_KEYS}
    values = {**defaults, ASSIGNMENTS_KEY: {}, **backup.settings}
    try:
        settings = Settings.parse(kiosk.settings.saved.values | values)
    except InputError as error:
        report_skipped(f"the setup: {error}")
        return False
    kiosk.model_choice.cancel_request()  # It would replace the backup's model when its download ends.
    active = kiosk.models.loaded
    model = None
    version = None
    model_hash = None
    model_labels: tuple[str, ...] = ()
    if backup.has_member(MODEL_MEMBER):
        try:
            backup.extract_member(MODEL_MEMBER, MAX_MODEL_BYTES, scratch_path)
            model_labels = tuple(run_trial(scratch_path, _MODEL_NAME, [], TrialLimits()).labels)
            model = ModelFile.read(scratch_path)
            version = _read_heads(backup, model, report_skipped)
            if version is not None:
                model_labels = version.heads.classes.labels
            model_hash = compute_model_id(model, version)
        except (InputError, ModelError) as error:
            report_skipped(f"{MODEL_MEMBER}: {error}")
            model_hash = active.hash
            model_labels = active.labels
    registry = _build_registry(kiosk, backup.registry, settings, model_labels)
    snapshot = _get_snapshot_directory(kiosk)
    marker = snapshot.root / _IN_PROGRESS_MARKER
    # Assignments are ignored, because the first restore adds colours for the kiosk's own classes.
    comparable_settings = replace(settings, assignments=kiosk.settings.current.assignments)
    is_unchanged = (model_hash, comparable_settings, registry) == (
        active.hash,
        kiosk.settings.current,
        kiosk.store.registry,
    )
    if not is_unchanged and not marker.exists():
        _write_snapshot(kiosk, snapshot)
    if model_hash != active.hash:
        kiosk.models.replace_model(model, _MODEL_NAME, version)
    _replace_classes_and_settings(kiosk, registry, values)
    marker.unlink(missing_ok=True)
    return True


def revert_setup(kiosk: Kiosk) -> None:
    """Go back to the setup that the last restore replaced. Items and labels stay."""
    snapshot = _get_snapshot_directory(kiosk)
    if not has_previous_setup(kiosk):
        raise InputError("there is no previous setup: no restore has replaced it, or it was already reverted")
    previous_registry = load_registry(snapshot)
    if previous_registry is None or not (snapshot.settings.exists() and snapshot.deployment.exists()):
        raise InputError(
            f"{snapshot.root.name} in the data directory is incomplete: restore a backup instead"
        )
    saved = SavedSettings.read(snapshot).with_config(kiosk.settings.saved.config)
    deployment = Deployment.read(snapshot)
    deployment.read_model(snapshot)  # Raises before any change if the model is corrupt.
    kiosk.model_choice.cancel_request()
    with kiosk.directory.lock_deployment():
        _copy_models(deployment, snapshot, kiosk.directory)
        known_ids = tuple(dict.fromkeys((*deployment.known_ids, *Deployment.read(kiosk.directory).known_ids)))
        replace(deployment, known_ids=known_ids).write(kiosk.directory)
    kiosk.models.refresh()
    registry = _build_registry(kiosk, previous_registry, saved.parse_settings(), kiosk.models.loaded.labels)
    _replace_classes_and_settings(kiosk, registry, DEFAULTS | saved.values)
    _remove_snapshot(kiosk, snapshot)
    kiosk.changes.notify()


def _build_registry(
    kiosk: Kiosk, base: ClassRegistry, settings: Settings, model_labels: Iterable[str]
) -> ClassRegistry:
    """`base`, with the classes of the bins and of the labels that are stored in the kiosk."""
    with open_reader(kiosk.directory) as db:
        stored_labels = queries.count_labels_by_class(db, ClassRegistry())
    registry = base.include_classes(name for bin_ in settings.bins for name in bin_.classes)
    return registry.import_classes(stored_labels, kiosk.store.registry, set(model_labels))


def _replace_classes_and_settings(kiosk: Kiosk, registry: ClassRegistry, values: Mapping[str, Any]) -> None:
    kiosk.store.change_classes(lambda _: registry)
    current = DEFAULTS | kiosk.settings.saved.values
    # Bins are compared parsed: their order sets their colours, and dictionary equality ignores order.
    changes = {
        key: value
        for key, value in values.items()
        if Settings.parse(current | {key: value}) != kiosk.settings.current
    }
    kiosk.settings.apply_changes(changes)


def _read_heads(
    backup: BackupReader, model: ModelFile, report_skipped: Callable[[str], None]
) -> HeadsVersion | None:
    if not backup.has_member(HEADS_MEMBER):
        return None
    try:
        return HeadsVersion.parse(backup.read_member(HEADS_MEMBER, MAX_HEADS_BYTES), model)
    except (InputError, ModelError) as error:
        report_skipped(f"{HEADS_MEMBER}: {error}")
        return None


def _copy_models(deployment: Deployment, source: DataDirectory, destination: DataDirectory) -> None:
    destination.models.mkdir(exist_ok=True)
    for name in deployment.list_file_names():
        if (source.models / name).exists():  # A rollback skips a missing model.
            with (source.models / name).open("rb") as file, open_atomic(destination.models / name) as copy:
                shutil.copyfileobj(file, copy)


def _write_snapshot(kiosk: Kiosk, snapshot: DataDirectory) -> None:
    partial = DataDirectory(kiosk.directory.uploads / snapshot.root.name)
    shutil.rmtree(partial.root, ignore_errors=True)
    partial.root.mkdir(parents=True)
    (partial.root / _IN_PROGRESS_MARKER).touch()
    with kiosk.directory.lock_deployment():
        deployment = kiosk.models.loaded.deployment
        _copy_models(deployment, kiosk.directory, partial)
        deployment.write(partial)
    kiosk.settings.saved.write(partial)
    save_registry(partial, kiosk.store.registry)
    _remove_snapshot(kiosk, snapshot)
    partial.root.rename(snapshot.root)
    sync_directory(kiosk.directory.root)


def _remove_snapshot(kiosk: Kiosk, snapshot: DataDirectory) -> None:
    """Renamed first, so that a power cut leaves no partial snapshot. The daemon clears `uploads` at start."""
    if snapshot.root.exists():
        obsolete = kiosk.directory.uploads / "obsolete-setup"
        shutil.rmtree(obsolete, ignore_errors=True)
        kiosk.directory.uploads.mkdir(exist_ok=True)
        snapshot.root.rename(obsolete)
        shutil.rmtree(obsolete)
