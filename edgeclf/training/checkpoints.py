"""A trained run's torch model, and the safetensors files that store it.

The string literals and document fields here are stored names: never rename one.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from edgeclf.models.backbones import build_backbone
from edgeclf.models.layers import build_layers
from edgeclf.models.network import Network
from edgeclf.models.recipe import Recipe
from edgeclf.runs.metadata import TrainedRunMetadata
from edgeclf.runs.run import CHECKPOINT_FILE, WEIGHTS_FILE, Run
from edgeclf.runs.schema import Document, EpochDocument, convert_read_errors
from edgeclf.training.device import Device
from edgeclf.training.state import TrainingState
from edgeclf_runtime.builder.views import IDENTITY_VIEW, MIRRORED_VIEW, QUARTER_TURNS, View
from edgeclf_runtime.errors import InputError
from edgeclf_runtime.files import write_atomic
from edgeclf_runtime.heads.familiarity import FamiliarityHead
from edgeclf_runtime.heads.linear import LinearHead
from edgeclf_runtime.images.decoding import Pixels
from edgeclf_runtime.images.preprocessing import Preprocessing

_HEADER_KEY = "edgeclf"
_NETWORK_PREFIX = "network/"
_BEST_PREFIX = "best/"
_LATEST_PREFIX = "latest/"
_ATTRIBUTE_WEIGHT = "attributes/{}/weight"
_ATTRIBUTE_BIAS = "attributes/{}/bias"
_PROTOTYPE_CENTER = "prototypes/centre"
_PROTOTYPE_DIRECTIONS = "prototypes/directions"


class _WeightsHeader(Document):
    temperature: float


class _CheckpointHeader(Document):
    first_epoch: int
    last_epoch: int
    history: list[EpochDocument]


@dataclass(frozen=True)
class TrainedModel:
    network: Network
    temperature: float
    familiarity: FamiliarityHead | None
    attributes: Mapping[str, LinearHead]


def build_network(metadata: TrainedRunMetadata) -> Network:
    """Build the run's network, with weights drawn from torch's default generator."""
    return attach_head(*build_body(metadata.recipe, metadata.preprocessing), metadata)


def build_body(recipe: Recipe, preprocessing: Preprocessing) -> tuple[nn.Module, int]:
    """Return the untrained body, and its feature count."""
    if recipe.backbone:
        return build_backbone(recipe.backbone, preprocessing, recipe.pooled_features)
    return build_layers(recipe.layers, preprocessing)


def attach_head(body: nn.Module, feature_count: int, metadata: TrainedRunMetadata) -> Network:
    output_count = 1 if metadata.recipe.one_logit else len(metadata.labels)
    views = select_views(metadata.recipe, metadata.preprocessing)
    return Network(body, feature_count, output_count, metadata.input_transform, views)


def select_views(recipe: Recipe, preprocessing: Preprocessing) -> tuple[View, ...]:
    if recipe.find_upright:
        if preprocessing.height != preprocessing.width:
            raise InputError("--find-upright needs a square input: give --size")
        return QUARTER_TURNS
    if recipe.average_mirror and recipe.mirror and recipe.augment != "none":
        return (IDENTITY_VIEW, MIRRORED_VIEW)
    return (IDENTITY_VIEW,)


def save_trained_model(run: Run, model: TrainedModel) -> None:
    tensors = _add_prefix(_NETWORK_PREFIX, model.network.copy_stored_tensors())
    if model.familiarity:
        tensors[_PROTOTYPE_CENTER] = torch.tensor(model.familiarity.center)
        tensors[_PROTOTYPE_DIRECTIONS] = torch.tensor(model.familiarity.prototypes)
    for name, head in model.attributes.items():
        tensors[_ATTRIBUTE_WEIGHT.format(name)] = torch.tensor(head.weight)
        tensors[_ATTRIBUTE_BIAS.format(name)] = torch.tensor(head.bias)
    _write_tensors(run.path / WEIGHTS_FILE, tensors, _WeightsHeader(temperature=model.temperature))


def load_trained_model(run: Run) -> TrainedModel:
    run.require_finished()
    path = run.path / WEIGHTS_FILE
    tensors, header = _read_tensors(path, _WeightsHeader)
    network = restore_network(run, _select_prefix(_NETWORK_PREFIX, tensors), path)

    def get_array(name: str) -> NDArray[np.float32]:
        if name not in tensors:
            raise InputError(f"{path} is damaged (it has no tensor {name!r})")
        return tensors[name].numpy()

    familiarity = None
    if _PROTOTYPE_CENTER in tensors or _PROTOTYPE_DIRECTIONS in tensors:
        familiarity = FamiliarityHead(get_array(_PROTOTYPE_CENTER), get_array(_PROTOTYPE_DIRECTIONS))
    attributes = {
        name: LinearHead(
            values, get_array(_ATTRIBUTE_WEIGHT.format(name)), get_array(_ATTRIBUTE_BIAS.format(name))
        )
        for name, values in run.metadata.attributes.items()
    }
    return TrainedModel(network.eval(), header.temperature, familiarity, attributes)


def restore_network(run: Run, tensors: Mapping[str, Tensor], path: Path) -> Network:
    """Build the run's network with `tensors`, which were read from `path`."""
    with Device().isolate_global_state():
        network = build_network(run.require_trained())
    try:
        network.load_stored_tensors(tensors)
    except RuntimeError as error:
        reason = " ".join(str(error).split())[:200]
        raise InputError(f"{path} does not fit the run's model: {reason}") from error
    return network


def save_checkpoint(run: Run, state: TrainingState) -> None:
    tensors = _add_prefix(_BEST_PREFIX, state.best_tensors) | _add_prefix(
        _LATEST_PREFIX, state.latest_tensors
    )
    _write_tensors(run.path / CHECKPOINT_FILE, tensors, _CheckpointHeader.model_validate(state))


def load_checkpoint(run: Run) -> TrainingState | None:
    path = run.path / CHECKPOINT_FILE
    if not path.exists():
        return None
    tensors, header = _read_tensors(path, _CheckpointHeader)
    return TrainingState(
        first_epoch=header.first_epoch,
        last_epoch=header.last_epoch,
        history=[epoch.to_metrics() for epoch in header.history],
        best_tensors=_select_prefix(_BEST_PREFIX, tensors),
        latest_tensors=_select_prefix(_LATEST_PREFIX, tensors),
    )


def create_eager_runner(network: Network) -> Callable[[Pixels], NDArray[np.float32]]:
    def predict_probabilities(images: Pixels) -> NDArray[np.float32]:
        with torch.inference_mode():
            logits, _ = network.predict(torch.tensor(images))
            return logits.softmax(1).numpy()

    return predict_probabilities


def create_torch_runner(run_path: Path, thread_count: int) -> Callable[[Pixels], NDArray[np.float32]]:
    """Load the run's model in eager torch. It sets the thread count, so only a benchmark worker calls it."""
    torch.set_num_threads(thread_count)
    return create_eager_runner(load_trained_model(Run.open(run_path)).network)


def _add_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {prefix + name: tensor for name, tensor in tensors.items()}


def _select_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def _write_tensors(path: Path, tensors: Mapping[str, Tensor], header: Document) -> None:
    contiguous = {name: tensor.contiguous() for name, tensor in tensors.items()}
    write_atomic(path, safetensors.torch.save(contiguous, {_HEADER_KEY: json.dumps(header.model_dump())}))


def _read_tensors[Header: Document](
    path: Path, header_type: type[Header]
) -> tuple[dict[str, Tensor], Header]:
    with convert_read_errors(path, safetensors.SafetensorError), safetensors.safe_open(path, "pt") as file:
        header = header_type.model_validate_json((file.metadata() or {}).get(_HEADER_KEY, "{}"))
        # Cloned, so that no tensor keeps the file mapped while it is replaced.
        return {name: file.get_tensor(name).clone() for name in file.offset_keys()}, header
