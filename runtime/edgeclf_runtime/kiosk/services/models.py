"""Changes the model of a running kiosk."""

from dataclasses import replace
from pathlib import Path

from edgeclf_runtime.errors import ModelError
from edgeclf_runtime.kiosk.deployment import actions
from edgeclf_runtime.kiosk.deployment.actions import DeploymentResult
from edgeclf_runtime.kiosk.deployment.active_model import ActiveModel, LoadedModel
from edgeclf_runtime.kiosk.deployment.heads_version import HeadsVersion
from edgeclf_runtime.kiosk.deployment.model_store import BaseKind, Deployment, store_heads, store_model
from edgeclf_runtime.kiosk.services.changes import ChangeNotifier
from edgeclf_runtime.kiosk.storage.directory import DataDirectory
from edgeclf_runtime.model.file import ModelFile


class ModelService:
    def __init__(self, directory: DataDirectory, model: ActiveModel, changes: ChangeNotifier) -> None:
        self._directory = directory
        self._model = model
        self._changes = changes

    @property
    def loaded(self) -> LoadedModel:
        return self._model.loaded

    def refresh(self) -> None:
        """Load a deployment or rollback made by any process."""
        if self._model.refresh():
            self._changes.notify()

    def deploy_model(self, path: Path, name: str, force: bool) -> DeploymentResult:
        return self._load_result(actions.deploy_model(self._directory, path, name, force))

    def deploy_heads(
        self, base: LoadedModel, version: HeadsVersion, description: str, label_seq: int | None = None
    ) -> DeploymentResult:
        if base.classifier is None:
            raise ModelError("a kiosk with no model has no heads to replace")
        result = actions.deploy_heads(
            self._directory, base.deployment, base.classifier.model, version, description, label_seq
        )
        return self._load_result(result)

    def replace_model(self, model: ModelFile | None, name: str, version: HeadsVersion | None) -> None:
        """Take a backup's model and heads, with no gate."""
        with self._directory.lock_deployment():
            deployment = Deployment.read(self._directory)
            if model is None:
                deployment = replace(deployment, models=(), base=BaseKind.NO_MODEL)
            else:
                store_model(self._directory, model)
                deployment = deployment.push_model(model, name)
                if version is not None:
                    deployment = store_heads(
                        self._directory, deployment, model, version, "Retrained, from a backup"
                    )
            deployment.write(self._directory)
        self.refresh()

    def switch_model(self, model: ModelFile, name: str) -> None:
        """Deploy a model that the manager has chosen by name, with no gate."""
        self.replace_model(model, name, None)
        self._load_result(DeploymentResult(True, f"{name} is deployed", model.hash))

    def roll_back_model(self, model_id: str | None = None) -> DeploymentResult:
        return self._load_result(actions.roll_back_model(self._directory, model_id))

    def _load_result(self, result: DeploymentResult) -> DeploymentResult:
        self.refresh()
        if result.deployed and self.loaded.hash != result.model:
            raise ModelError(self.loaded.warning or "another deployment replaced this one before it loaded")
        return result
