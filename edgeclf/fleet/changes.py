"""Deploys and rolls back on one kiosk or several, with a result for each."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from edgeclf.fleet.targets import Target, map_targets
from edgeclf.fleet.versions import (
    History,
    ModelQuery,
    Version,
    are_on_one_model,
    describe_model,
    read_history,
    select_common_versions,
)
from edgeclf.options.common import PathArgument
from edgeclf_runtime.errors import EdgeclfError, GateError, InputError
from edgeclf_runtime.kiosk.deployment import actions
from edgeclf_runtime.kiosk.deployment.actions import DeploymentResult
from edgeclf_runtime.kiosk.deployment.image_size import LARGE_IMAGE_SIZE, select_image_size
from edgeclf_runtime.kiosk.deployment.model_store import check_model_size, get_display_name
from edgeclf_runtime.kiosk.deployment.remote import RemoteKiosk
from edgeclf_runtime.kiosk.storage.directory import DataDirectory
from edgeclf_runtime.loading import GENERAL_MODEL, is_general, read_model
from edgeclf_runtime.model.file import ModelFile


@dataclass(frozen=True)
class Outcome:
    target: Target
    result: DeploymentResult
    exit_code: int
    """0 if the kiosk is now on the intended model."""


def deploy_to_targets(
    targets: Sequence[Target], model: PathArgument, classes: PathArgument | None, force: bool
) -> list[Outcome]:
    @cache
    def read_sized_model(image_size: int) -> ModelFile:
        return read_model(model, classes=classes, image_size=image_size)

    large_model = read_sized_model(LARGE_IMAGE_SIZE)
    name = GENERAL_MODEL if is_general(model) else get_display_name(large_model)
    check_model_size(large_model.size, name)

    def deploy_locally(directory: DataDirectory) -> DeploymentResult:
        if not (force and directory.is_empty()):
            directory.check_initialized()
        model_file = large_model
        if is_general(model):
            model_file = read_sized_model(select_image_size(directory, lambda: Path(large_model.name)))
        with TemporaryDirectory() as scratch_directory:
            path = Path(model_file.name)
            if classes is not None:  # No file of the user's has these heads.
                path = Path(scratch_directory, "model.onnx")
                model_file.write(path)
            result = actions.deploy_model(directory, path, name, force)
        if result.deployed:
            actions.wait_until_loaded(directory)
        return result

    def deploy_remotely(kiosk: RemoteKiosk) -> DeploymentResult:
        model_file = large_model
        if is_general(model):
            model_file = read_sized_model(kiosk.select_image_size(lambda: large_model.content))
        return kiosk.deploy_model(model_file, name, force)

    def deploy_to_target(target: Target) -> DeploymentResult:
        return deploy_remotely(target) if isinstance(target, RemoteKiosk) else deploy_locally(target)

    return _list_outcomes(targets, map_targets(deploy_to_target, targets))


def roll_back_targets(targets: Sequence[Target], model: str | None) -> list[Outcome]:
    """To `model`. Without it, one kiosk goes back one version, and several go to a model they share."""
    if model is None and len(targets) == 1:
        return _list_outcomes(targets, map_targets(_roll_back_target, targets))
    histories = map_targets(read_history, targets)
    if model is None:
        versions = _plan_common_rollback(histories)
    else:
        versions = _plan_named_rollback(histories, ModelQuery.parse(model))

    def apply_plan(index: int) -> DeploymentResult:
        history, version = histories[index], versions[index]
        if isinstance(history, EdgeclfError):
            raise history
        if isinstance(version, EdgeclfError):
            raise type(version)(f"stays on {describe_model(history[0])}: {version}")
        if version == history[0]:
            return DeploymentResult(True, f"{version.name} is already in use", version.id)
        return _roll_back_target(targets[index], version.id)

    return _list_outcomes(targets, map_targets(apply_plan, range(len(targets))))


def _plan_common_rollback(histories: Sequence[History | EdgeclfError]) -> Sequence[Version | EdgeclfError]:
    readable = [history for history in histories if not isinstance(history, EdgeclfError)]
    if len(readable) < len(histories):
        # Rolling back only some would take them a further step back on each attempt.
        error = EdgeclfError("another kiosk cannot be read. Try again, or give --to MODEL to change this one")
        return [error] * len(histories)
    try:
        return select_common_versions(readable)
    except InputError as error:
        return [error] * len(histories)


def _plan_named_rollback(
    histories: Sequence[History | EdgeclfError], query: ModelQuery
) -> Sequence[Version | EdgeclfError]:
    def select_version(history: History | EdgeclfError) -> Version | EdgeclfError:
        return history if isinstance(history, EdgeclfError) else query.select_version(history)

    versions = map_targets(select_version, histories)
    selected = [version for version in versions if isinstance(version, Version)]
    if are_on_one_model(selected):
        return versions
    models = " and ".join(dict.fromkeys(map(describe_model, selected)))
    return [InputError(f"--to fits {models} on these kiosks: give the id, or the file")] * len(versions)


def _roll_back_target(target: Target, version_id: str | None = None) -> DeploymentResult:
    if isinstance(target, RemoteKiosk):
        return target.roll_back_model(version_id)
    result = actions.roll_back_model(target, version_id)
    actions.wait_until_loaded(target)
    return result


def _list_outcomes(
    targets: Sequence[Target], results: Sequence[DeploymentResult | EdgeclfError]
) -> list[Outcome]:
    return [
        Outcome(target, DeploymentResult(False, str(result)), result.exit_code)
        if isinstance(result, EdgeclfError)
        else Outcome(target, result, 0 if result.deployed else GateError.exit_code)
        for target, result in zip(targets, results, strict=True)
    ]
