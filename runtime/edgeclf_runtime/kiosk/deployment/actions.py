"""Deploy and rollback on a data directory, for both the command line and the HTTP routes."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgeclf_runtime.errors import EdgeclfError, InputError, ModelError
from edgeclf_runtime.kiosk.deployment.comparison import Comparison
from edgeclf_runtime.kiosk.deployment.evidence import LABELLING_INSTRUCTIONS, Evidence, read_evidence
from edgeclf_runtime.kiosk.deployment.gate import (
    GateDecision,
    Predictions,
    check_class_names,
    decide_deployment,
    format_names,
)
from edgeclf_runtime.kiosk.deployment.heads_version import CLASS_HEAD, HeadsVersion
from edgeclf_runtime.kiosk.deployment.model_store import (
    Deployment,
    compute_model_id,
    store_heads,
    store_model,
)
from edgeclf_runtime.kiosk.deployment.trial import TrialLimits, TrialResult, run_trial
from edgeclf_runtime.kiosk.settings.bins import Bin, map_classes_to_bins
from edgeclf_runtime.kiosk.settings.schema import SavedSettings
from edgeclf_runtime.kiosk.storage.class_registry import ClassRegistry
from edgeclf_runtime.kiosk.storage.directory import DataDirectory
from edgeclf_runtime.kiosk.storage.records import ASK_BIN
from edgeclf_runtime.model.file import ModelFile

_LOAD_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class DeploymentResult:
    """The field names are the keys of `--json` and of the HTTP response."""

    deployed: bool
    reason: str
    model: str | None = None
    """The id of the model that is in use afterwards."""
    comparison: Comparison | None = None


def deploy_model(
    directory: DataDirectory, path: Path, name: str, force: bool = False, limits: TrialLimits | None = None
) -> DeploymentResult:
    """A model that cannot run raises `ModelError`, forced or not. One that the gate refuses is a result."""
    limits = limits or TrialLimits()
    evidence = read_evidence(directory)
    trial = run_trial(path, name, [item.image_path for item in evidence.items], limits)
    candidate = ModelFile.read(path)
    if candidate.hash != trial.hash:
        raise ModelError(f"{name} changed while it was being checked: deploy it again")
    if not directory.is_initialized():
        directory.create()
    with directory.lock_deployment():
        deployment, current = _read_active_deployment(directory)
        if current is not None and current.hash == candidate.hash:
            if deployment != Deployment.read(directory):
                deployment.write(directory)
            return DeploymentResult(True, f"{name} is already in use", _get_model_id(deployment, current))
        bins = SavedSettings.read(directory).parse_settings().bins
        unbinned_classes = _find_unbinned_classes(bins, evidence.registry, trial.labels)
        comparison = None
        summary = "there was no model before it"
        if current is not None:
            decision = _run_gate(directory, evidence, deployment, current, trial, limits)
            comparison = decision.comparison
            objections = list(decision.regressions)
            if set(unbinned_classes) == set(map(evidence.registry.resolve, trial.labels)):
                objections.append(f"none of its classes ({format_names(unbinned_classes)}) has a bin")
            if not objections and decision.missing_evidence:
                objections.append(
                    f"there is too little evidence to replace {deployment.name}: {decision.missing_evidence}"
                )
            if objections and not force:
                instructions = f". {LABELLING_INSTRUCTIONS}" if not decision.regressions else ""
                reason = f"{name} is refused: {'; '.join(objections)}{instructions}"
                return DeploymentResult(False, reason, _get_model_id(deployment, current), comparison)
            if objections:
                summary = f"forced, although {'; '.join(objections)}"
            elif comparison is not None:
                summary = comparison.describe()
        store_model(directory, candidate)
        deployment.push_model(candidate, name).write(directory)
    unbinned_classes = [name for name in unbinned_classes if not evidence.registry.is_hidden(name)]
    if unbinned_classes:
        summary += f'; these classes have no bin, and will show "{ASK_BIN}": {format_names(unbinned_classes)}'
    return DeploymentResult(True, f"{name} is deployed: {summary}", candidate.hash, comparison)


def deploy_heads(
    directory: DataDirectory,
    expected: Deployment,
    model: ModelFile,
    version: HeadsVersion,
    description: str,
    label_seq: int | None = None,
) -> DeploymentResult:
    """Replace the heads of `model`, unless `expected` has stopped being the active deployment."""
    with directory.lock_deployment():
        deployment, current = _read_active_deployment(directory)
        if deployment.model_id != expected.model_id:
            reason = "The model was replaced during retraining: retrain again"
            return DeploymentResult(False, reason, _get_model_id(deployment, current))
        deployment = store_heads(directory, deployment, model, version, description)
        replace(deployment, label_seq=label_seq or deployment.label_seq).write(directory)
    return DeploymentResult(True, description, compute_model_id(model, version))


def roll_back_model(directory: DataDirectory, model_id: str | None = None) -> DeploymentResult:
    """Go back to the version `model_id`, or by default to the previous one."""
    directory.check_initialized()
    with directory.lock_deployment():
        deployment, _ = _read_active_deployment(directory)
        for previous in deployment.list_history()[1:]:
            if model_id not in (None, previous.model_id):
                continue
            with suppress(ModelError):
                model = previous.read_model(directory)
                previous.read_heads(directory, model)
                previous.write(directory)
                reason = f"went back from {deployment.describe()} to {previous.describe()}"
                return DeploymentResult(True, reason, _get_model_id(previous, model))
    if model_id is not None:
        raise InputError(f'this kiosk has no earlier version "{model_id[:40]}" to go back to')
    raise InputError("this kiosk has no earlier model to go back to")


def _get_model_id(deployment: Deployment, model: ModelFile | None) -> str | None:
    if model is None:
        return None
    return deployment.model_id if deployment.heads else model.hash


def wait_until_loaded(directory: DataDirectory) -> None:
    """If a daemon is running on `directory`, block until it has loaded the stored deployment."""
    model_id = Deployment.read(directory).model_id
    deadline = time.monotonic() + _LOAD_TIMEOUT_SECONDS
    while directory.has_daemon():
        with suppress(OSError):
            if directory.active_model_marker.read_text() == model_id:
                return
        if time.monotonic() > deadline:
            raise EdgeclfError(
                f"deployment saved, but the daemon did not load model {model_id} "
                f"within {_LOAD_TIMEOUT_SECONDS} s: check its log"
            )
        time.sleep(0.05)


def _read_active_deployment(directory: DataDirectory) -> tuple[Deployment, ModelFile | None]:
    stored = replace(Deployment.read(directory), is_recovered=False)
    for deployment in stored.list_history():
        with suppress(ModelError):
            model = deployment.read_model(directory)
            deployment.read_heads(directory, model)
            return deployment, model
    return replace(stored, models=(), base=None), None


def _find_unbinned_classes(bins: Sequence[Bin], registry: ClassRegistry, labels: Sequence[str]) -> list[str]:
    bin_by_class = map_classes_to_bins(bins, registry, labels)
    return [name for name in dict.fromkeys(map(registry.resolve, labels)) if bin_by_class[name] is None]


def _run_gate(
    directory: DataDirectory,
    evidence: Evidence,
    deployment: Deployment,
    current: ModelFile,
    candidate_trial: TrialResult,
    limits: TrialLimits,
) -> GateDecision:
    version = deployment.read_heads(directory, current)
    labels = version.heads.classes.labels if version else current.info.labels
    current_trial = TrialResult(current.hash, list(labels), [], [])
    if evidence.items:
        image_paths = [item.image_path for item in evidence.items]
        try:
            current_trial = run_trial(
                Path(current.name), deployment.name, image_paths, limits, deployment.get_heads_path(directory)
            )
        except ModelError as error:  # --force must still be able to replace such a model.
            return GateDecision((f"the model in use failed in the comparison ({error})",), None, None)
    held_out = version.held_out.get(CLASS_HEAD, {}) if version else {}
    for index, item in enumerate(evidence.items):
        if item.id in held_out:  # The active heads were fitted to this item.
            current_trial.predictions[index], current_trial.sure[index] = held_out[item.id] or (None, False)
    decision = _compare_trials(evidence, current_trial, candidate_trial)
    resolve = evidence.registry.resolve
    regression = check_class_names(map(resolve, current_trial.labels), map(resolve, candidate_trial.labels))
    if regression:
        decision = replace(decision, regressions=(regression, *decision.regressions))
    if evidence.defect:
        missing_evidence = "; ".join(filter(None, (evidence.defect, decision.missing_evidence)))
        decision = replace(decision, missing_evidence=missing_evidence)
    return decision


def _compare_trials(evidence: Evidence, current: TrialResult, candidate: TrialResult) -> GateDecision:
    indices = []
    true_labels = []
    for index, item in enumerate(evidence.items):
        current_label = current.predictions[index]
        if current_label is None or candidate.predictions[index] is None:
            continue
        # An unlabelled item has weight 0. Its sure prediction can still show that a class is lost.
        if item.label is not None or current.sure[index]:
            indices.append(index)
            true_labels.append(item.label or evidence.registry.resolve(current_label))

    def select_predictions(trial: TrialResult) -> Predictions:
        labels = [evidence.registry.resolve(trial.predictions[index] or "") for index in indices]
        return Predictions(np.array(labels, str), np.array(trial.sure, bool)[indices])

    weights = np.array([evidence.items[index].weight for index in indices], float)
    return decide_deployment(
        np.array(true_labels, str), weights, select_predictions(current), select_predictions(candidate)
    )
