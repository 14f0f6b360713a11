"""Each kiosk's model history, and the version to which a rollback takes it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from edgeclf.fleet.targets import Target
from edgeclf_runtime.errors import InputError, ModelError
from edgeclf_runtime.kiosk.deployment.model_store import BUILT_IN_MODEL, Deployment
from edgeclf_runtime.kiosk.deployment.remote import RemoteKiosk
from edgeclf_runtime.loading import GENERAL_MODEL, is_general, read_model

ID_PREFIX_LENGTH = 8


@dataclass(frozen=True)
class Version:
    id: str
    name: str
    model_key: str
    """Equal for versions of one model file. Retrained heads are a shop's own, and do not change it."""
    number: int
    """1 for the model as it was deployed, and 1 more for each retraining."""


type History = Sequence[Version]
"""The active version, then those that successive rollbacks give."""


def read_history(target: Target) -> History:
    if isinstance(target, RemoteKiosk):
        entries = [(entry.id, entry.name, entry.description is not None) for entry in target.list_versions()]
    else:
        target.check_initialized()
        deployments = Deployment.read(target).list_history()
        entries = [(entry.model_id, entry.name, entry.heads is not None) for entry in deployments]
    history: list[Version] = []
    for version_id, name, is_retrained in reversed(entries):
        if is_retrained and history:
            history.append(Version(version_id, name, history[-1].model_key, history[-1].number + 1))
        else:
            # The built-in model has no hash until it is retrained or deployed by name.
            is_built_in = name.removesuffix(".onnx") == BUILT_IN_MODEL
            history.append(Version(version_id, name, BUILT_IN_MODEL if is_built_in else version_id, 1))
    if not history:
        raise InputError("this kiosk has no model yet")
    return history[::-1]


def are_on_one_model(versions: Sequence[Version]) -> bool:
    """Each kiosk runs `general` at its own image size, and so from its own file."""
    names = {version.name for version in versions}
    return len({version.model_key for version in versions}) <= 1 or names == {GENERAL_MODEL}


def select_common_versions(histories: Sequence[History]) -> list[Version]:
    """The newest model that all have had. If all run it, the one before, so a repeat finishes a rollback."""
    keys = list(dict.fromkeys(version.model_key for version in histories[0]))
    if are_on_one_model([history[0] for history in histories]):
        keys.pop(0)
    for key in keys:
        versions = [
            next((entry for entry in history if entry.model_key == key), None) for history in histories
        ]
        if all(versions):
            return list(filter(None, versions))
    raise InputError("these kiosks have no earlier model in common: give --to MODEL, or deploy one to all")


@dataclass(frozen=True)
class ModelQuery:
    """The value of `--to`: a model file or run, or a name or id that `status` shows."""

    text: str
    file_hash: str | None = None

    @classmethod
    def parse(cls, text: str) -> ModelQuery:
        if not is_general(text) and text != BUILT_IN_MODEL:
            with suppress(InputError, ModelError):  # The file need not be on this computer.
                return cls(text, read_model(text).hash)
        return cls(text)

    def select_version(self, history: History) -> Version:
        """The newest version of that model, or the one version with that id."""
        # A file at hand is matched by content alone, since other models may have had its name.
        if self.file_hash:
            matches = [version for version in history if version.model_key == self.file_hash]
        else:
            matches = [version for version in history if self._matches_text(version)]
        if not matches:
            known = ", ".join(dict.fromkeys(describe_model(version) for version in history))
            raise InputError(
                f'it has no model "{self.text:.80}" to go back to, only {known}: use `edgeclf deploy --force`'
            )
        candidates = {version.model_key: describe_model(version) for version in matches}
        if len(candidates) > 1 and self.text != GENERAL_MODEL:
            raise InputError(f"--to fits {' and '.join(candidates.values())}: give the id, or the file")
        return matches[0]

    def _matches_text(self, version: Version) -> bool:
        if len(self.text) >= ID_PREFIX_LENGTH and version.id.startswith(self.text):
            return True
        return self.text in (version.name, version.name.removesuffix(".onnx"), version.name.partition("/")[0])


def describe_model(version: Version) -> str:
    is_named_by_key = version.model_key in (BUILT_IN_MODEL, version.name)
    return version.name if is_named_by_key else f"{version.name} ({version.model_key[:ID_PREFIX_LENGTH]})"
