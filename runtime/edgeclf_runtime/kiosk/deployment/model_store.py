"""The models in a data directory. Each file is named by its hash, and `deployment.json` orders them.

Retrained heads are small files beside their model. A change atomically writes the model or heads, then
`deployment.json`, so a power cut leaves the old or new state.
"""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import NotRequired, Self, TypedDict

from pydantic import TypeAdapter

from edgeclf_runtime.errors import InputError, ModelError
from edgeclf_runtime.extras import has_extra
from edgeclf_runtime.files import compute_content_hash, sync_directory, write_atomic, write_json
from edgeclf_runtime.kiosk.deployment.heads_version import HeadsVersion
from edgeclf_runtime.kiosk.storage.directory import DataDirectory
from edgeclf_runtime.kiosk.storage.records import get_utc_time
from edgeclf_runtime.kiosk.validation import VersionedDocument, parse_versioned_json
from edgeclf_runtime.loading import GENERAL_MODEL, read_model
from edgeclf_runtime.model.exports import BUILT_IN_DIRECTORY
from edgeclf_runtime.model.file import ModelFile

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
BUILT_IN_MODEL = "garments"
MAX_MODEL_BYTES = 100 << 20
MAX_STORED_MODELS = 5
MAX_STORED_HEADS = 20
_HEADS_SUFFIX = ".heads.json"


def get_default_backend() -> str:
    """Not "auto", which would keep two backends in memory to compare their latency."""
    return "openvino" if has_extra("openvino") and not has_extra("cpu") else "onnxruntime"


def check_model_size(size_bytes: int, name: str) -> None:
    if size_bytes > MAX_MODEL_BYTES:
        raise ModelError(f"{name} is over the limit of {MAX_MODEL_BYTES >> 20} MB for a kiosk's model")


def get_display_name(model: ModelFile) -> str:
    """A name for the screen, without the path of anyone's computer."""
    path = Path(model.name)
    return f"{path.parent.name}/{path.name}".lstrip("/") if path.name.startswith("model.") else path.name


class BaseKind(StrEnum):
    """What a kiosk runs when it has no stored model."""

    NO_MODEL = "no model"
    BUILT_IN = "built-in"


class _HeadsFields(TypedDict):
    id: str
    description: str
    time: str


class _ModelFields(TypedDict):
    hash: str
    name: str
    time: str
    heads: NotRequired[list[_HeadsFields]]


class _DeploymentFile(VersionedDocument):
    models: list[_ModelFields]
    base: BaseKind | None
    known: list[str]
    image_size: NotRequired[int | None]
    label_seq: NotRequired[int]


_FILE_SCHEMA = TypeAdapter(_DeploymentFile)


@dataclass(frozen=True)
class StoredHeads:
    id: str
    description: str
    time: str


@dataclass(frozen=True)
class StoredModel:
    hash: str
    name: str
    time: str
    heads: tuple[StoredHeads, ...] = ()
    """A stack of versions that replace the file's own heads."""

    @classmethod
    def from_fields(cls, fields: _ModelFields) -> Self:
        heads = (
            StoredHeads(entry["id"], entry["description"], entry["time"]) for entry in fields.get("heads", ())
        )
        return cls(fields["hash"], fields["name"], fields["time"], tuple(heads))

    def to_fields(self) -> _ModelFields:
        heads = [
            _HeadsFields(id=entry.id, description=entry.description, time=entry.time) for entry in self.heads
        ]
        return _ModelFields(hash=self.hash, name=self.name, time=self.time, heads=heads)

    def get_heads_file_name(self, heads: StoredHeads) -> str:
        return f"{self.hash}.{heads.id}{_HEADS_SUFFIX}"


@dataclass(frozen=True)
class Deployment:
    models: tuple[StoredModel, ...] = ()
    """A stack: the last is active, and a rollback pops it."""
    base: BaseKind | None = None
    """What the kiosk ran before `models[0]`."""
    known_ids: tuple[str, ...] = ()
    """Every model that was ever deployed. A service's command line may still name one of them."""
    image_size: int | None = None
    """The size at which this kiosk runs `general`, once it has been timed."""
    label_seq: int = 0
    """The last label event that retraining used. A rollback keeps it, so that it is not retrained away."""
    is_recovered: bool = False
    """Inferred from the directory, because `deployment.json` is missing or damaged. Never stored."""

    @classmethod
    def read(cls, directory: DataDirectory) -> Self:
        path = directory.deployment
        try:
            document = parse_versioned_json(path.read_bytes(), _FILE_SCHEMA, FORMAT_VERSION, path)
        except FileNotFoundError:
            # Before its first start has finished, a kiosk has a model file and no deployment.json.
            return cls._recover(directory) if directory.active_model_marker.exists() else cls()
        except ValueError as error:
            log.warning("%s is damaged (%s), so the newest model in the directory is used", path, error)
            return cls._recover(directory)
        models = tuple(map(StoredModel.from_fields, document["models"]))
        known_ids = tuple(document["known"])
        return cls(
            models, document["base"], known_ids, document.get("image_size"), document.get("label_seq", 0)
        )

    @classmethod
    def _recover(cls, directory: DataDirectory) -> Self:
        paths = _list_oldest_first(directory, "*.onnx")
        if paths:
            models = tuple(
                StoredModel(path.stem, path.name, "", _recover_heads(directory, path.stem)) for path in paths
            )
            # A service that names `general` must still start.
            known_ids = (*(model.hash for model in models), GENERAL_MODEL)
            return cls(models, None, known_ids, is_recovered=True)
        with suppress(OSError, ValueError):
            return cls(base=BaseKind(directory.active_model_marker.read_text()), is_recovered=True)
        return cls()

    def write(self, directory: DataDirectory) -> None:
        """The caller holds `directory.lock_deployment()`."""
        document = _DeploymentFile(
            format_version=FORMAT_VERSION,
            models=[model.to_fields() for model in self.models],
            base=self.base,
            known=list(self.known_ids),
            image_size=self.image_size,
            label_seq=self.label_seq,
        )
        write_json(directory.deployment, document)
        referenced_names = set(self.list_file_names())
        for pattern in ("*.onnx", f"*{_HEADS_SUFFIX}", ".*.partial"):
            for path in list(directory.models.glob(pattern)):
                if path.name not in referenced_names:
                    with suppress(OSError):
                        path.unlink()

    def list_file_names(self) -> list[str]:
        """Every file in `DataDirectory.models` that this deployment refers to."""
        names = [f"{model.hash}.onnx" for model in self.models]
        return names + [model.get_heads_file_name(heads) for model in self.models for heads in model.heads]

    @property
    def heads(self) -> StoredHeads | None:
        return self.models[-1].heads[-1] if self.models and self.models[-1].heads else None

    @property
    def model_hash(self) -> str | None:
        return self.models[-1].hash if self.models else None

    @property
    def model_id(self) -> str:
        """The id of the active heads, or else the model's hash, or else the value of `base`."""
        return self.heads.id if self.heads else self.model_hash or str(self.base)

    @property
    def time(self) -> str:
        if self.heads:
            return self.heads.time
        return self.models[-1].time if self.models else ""

    def push_model(self, model: ModelFile, name: str) -> Self:
        models = (*self.models, StoredModel(model.hash, name, get_utc_time()))
        base = self.base if len(models) <= MAX_STORED_MODELS else None
        new_ids = [model.hash, _get_stable_id(model)]
        if model.info.takes_text_heads:
            new_ids.append(GENERAL_MODEL)
        known_ids = tuple(dict.fromkeys((*self.known_ids, *new_ids)))
        return replace(self, models=models[-MAX_STORED_MODELS:], base=base, known_ids=known_ids, label_seq=0)

    def push_heads(self, heads: StoredHeads) -> Self:
        model = self.models[-1]
        model = replace(model, heads=(*model.heads, heads)[-MAX_STORED_HEADS:])
        return replace(self, models=(*self.models[:-1], model))

    def list_history(self) -> list[Self]:
        """This deployment, then those that successive rollbacks would give."""
        history = []
        for index, model in reversed(list(enumerate(self.models))):
            for count in reversed(range(len(model.heads) + 1)):
                models = (*self.models[:index], replace(model, heads=model.heads[:count]))
                history.append(replace(self, models=models))
        return [*history, replace(self, models=())] if self.base else history

    def describe(self) -> str:
        version_count = len(self.models[-1].heads) if self.models else 0
        return f"{self.name}, version {version_count + 1}" if version_count else self.name

    @property
    def name(self) -> str:
        if self.models:
            return self.models[-1].name
        return BUILT_IN_MODEL if self.base == BaseKind.BUILT_IN else BaseKind.NO_MODEL.value

    def read_model(self, directory: DataDirectory) -> ModelFile | None:
        if not self.models:
            return read_model(BUILT_IN_MODEL) if self.base == BaseKind.BUILT_IN else None
        model = ModelFile.read(get_model_path(directory, self.models[-1].hash))
        if model.hash != self.model_hash:
            raise ModelError(f"{model.name} has changed since it was deployed")
        return model

    def get_heads_path(self, directory: DataDirectory) -> Path | None:
        return directory.models / self.models[-1].get_heads_file_name(self.heads) if self.heads else None

    def read_heads(self, directory: DataDirectory, model: ModelFile | None) -> HeadsVersion | None:
        path = self.get_heads_path(directory)
        if path is None or model is None:
            return None
        try:
            content = path.read_bytes()
        except OSError as error:
            raise ModelError(f"cannot read {path}: {error.strerror}") from error
        if _compute_heads_id(model, content) != self.model_id:
            raise ModelError(f"{path} has changed since it was deployed")
        return HeadsVersion.parse(content, model)


def _list_oldest_first(directory: DataDirectory, pattern: str) -> list[Path]:
    return sorted(directory.models.glob(pattern), key=lambda path: path.stat().st_mtime_ns)


def _recover_heads(directory: DataDirectory, model_hash: str) -> tuple[StoredHeads, ...]:
    paths = _list_oldest_first(directory, f"{model_hash}.*{_HEADS_SUFFIX}")
    return tuple(StoredHeads(path.name.split(".")[1], "Retrained", "") for path in paths)


def _compute_heads_id(model: ModelFile, content: bytes) -> str:
    return compute_content_hash(model.hash.encode() + content)


def compute_model_id(model: ModelFile, version: HeadsVersion | None) -> str:
    return model.hash if version is None else _compute_heads_id(model, version.content)


def store_heads(
    directory: DataDirectory,
    deployment: Deployment,
    model: ModelFile,
    version: HeadsVersion,
    description: str,
) -> Deployment:
    """Write `version` of the active `model`, and return the deployment that uses it, not yet written."""
    if not deployment.models:  # An upgrade may change the built-in model, and the heads fit only this one.
        store_model(directory, model)
        deployment = replace(deployment, base=None).push_model(model, deployment.name)
    heads = StoredHeads(compute_model_id(model, version), description, get_utc_time())
    write_atomic(directory.models / deployment.models[-1].get_heads_file_name(heads), version.content)
    return deployment.push_heads(heads)


def _get_stable_id(model: ModelFile) -> str:
    """An upgrade of edgeclf may change a built-in model, which must not stop a service that names it."""
    path = Path(model.name)
    return path.name if path.parent == BUILT_IN_DIRECTORY else model.hash


def get_model_path(directory: DataDirectory, model_hash: str) -> Path:
    return directory.models / f"{model_hash}.onnx"


def _has_hash(path: Path, model_hash: str) -> bool:
    try:
        return ModelFile.read(path).hash == model_hash
    except ModelError:
        return False


def store_model(directory: DataDirectory, model: ModelFile) -> None:
    path = get_model_path(directory, model.hash)
    if not _has_hash(path, model.hash):
        directory.models.mkdir(exist_ok=True)
        sync_directory(directory.root)
        model.write(path)
    else:
        with suppress(OSError):  # `Deployment._recover` orders the models by modification time.
            path.touch()


def select_initial_deployment(
    directory: DataDirectory,
    stored: Deployment,
    requested: ModelFile | None,
    has_classes: bool,
    has_items: bool,
    name: str | None = None,
) -> Deployment:
    """Only a directory without a model takes one from the options."""
    stored = replace(stored, is_recovered=False)  # So that the daemon stores a recovered deployment.
    if requested is None:
        if has_classes and stored.base == BaseKind.BUILT_IN and not stored.models:
            log.info("%s keeps its model, %s: --classes only adds class names", directory.root, stored.name)
        if stored.models or stored.base:
            return stored
        return replace(stored, base=BaseKind.NO_MODEL if has_classes else BaseKind.BUILT_IN)
    if _get_stable_id(requested) in stored.known_ids:
        if requested.hash != stored.model_hash:
            log.info("%s was replaced by a later deployment, which a restart never undoes", requested.name)
        return stored
    if stored.base == BaseKind.BUILT_IN and _get_stable_id(requested) != requested.hash:
        return replace(stored, known_ids=(*stored.known_ids, _get_stable_id(requested)))
    check_unused(directory, stored, requested.name, has_items)
    return replace(stored, base=None).push_model(requested, name or get_display_name(requested))


def check_unused(directory: DataDirectory, stored: Deployment, requested_name: str, has_items: bool) -> None:
    if stored.models or stored.base == BaseKind.BUILT_IN or (has_items and stored.base):
        raise InputError(
            f"{directory.root} is already in use with {stored.name}. To change that, run "
            f"`edgeclf deploy {requested_name} --data-dir {directory.root}`; to keep it, leave the model out"
        )
