"""What a run's files are built from and compared with: its torch model, or the model that was imported."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx
import onnx_ir as ir
import torch
from scipy.special import log_expit, softmax

from edgeclf.conversion.score_kind import has_independent_scores
from edgeclf.conversion.scorers import Scorer, compute_scores, create_module_scorer, create_onnx_scorer
from edgeclf.models.network import Network
from edgeclf.runs.metadata import ImportedRunMetadata
from edgeclf.runs.run import ORIGINAL_MODEL_FILE, Run
from edgeclf.training.checkpoints import create_eager_runner, load_trained_model
from edgeclf.training.imported_module import load_imported_module
from edgeclf.training.inference import ImageSubset
from edgeclf.training.network_heads import build_head_set, predict_subset
from edgeclf.training.predictions import Predictions
from edgeclf_export.float_model import build_float_model
from edgeclf_export.from_onnx import convert_onnx_model
from edgeclf_export.from_torch import convert_torch_module
from edgeclf_export.passes.logit_output import convert_output_to_logits
from edgeclf_runtime.builder.head import Head


@dataclass(frozen=True)
class SourceModel:
    name: str
    float_model: ir.Model
    predict: Callable[[ImageSubset], Predictions]
    scorer: Scorer
    """The model alone, for timing."""
    network: Network | None = None
    independent_scores: bool = False


def load_source_model(run: Run, module: torch.nn.Module | None = None) -> SourceModel:
    """`module` is the one from which an imported run was just created."""
    metadata = run.metadata
    if not isinstance(metadata, ImportedRunMetadata):
        return _load_trained_source(run)
    original = onnx.load(run.path / ORIGINAL_MODEL_FILE, load_external_data=False)
    if module is None:
        module = load_imported_module(run)
    if module is None:
        scorer = create_onnx_scorer(original, metadata.input_transform)
        return build_imported_source("original", original, scorer, metadata)
    scorer = create_module_scorer(module, metadata.input_transform)
    return build_imported_source("torch", original, scorer, metadata)


def _load_trained_source(run: Run) -> SourceModel:
    metadata = run.metadata
    preprocessing = metadata.preprocessing
    trained = load_trained_model(run)
    network = trained.network
    input_shape = (preprocessing.channels, preprocessing.height, preprocessing.width)
    bare_model = convert_torch_module(network, input_shape)
    view_weights = None if network.preference is None else network.preference.numpy()
    heads = build_head_set(trained, metadata.labels)
    head = Head(len(metadata.labels), views=network.views, view_weights=view_weights, head_set=heads)
    float_model = build_float_model(bare_model, preprocessing, metadata.input_transform, head)
    return SourceModel(
        "torch", float_model, partial(predict_subset, trained), create_eager_runner(network), network
    )


def build_imported_source(
    name: str, original: onnx.ModelProto, scorer: Scorer, metadata: ImportedRunMetadata
) -> SourceModel:
    score_count = scorer(np.zeros((1, *metadata.preprocessing.shape), np.uint8)).shape[1]
    independent = score_count > 1 and has_independent_scores(metadata, ir.serde.deserialize_model(original))
    gives_logits = not (independent or metadata.gives_probabilities)
    bare_model = convert_onnx_model(original)
    if not gives_logits:
        convert_output_to_logits(bare_model, independent=independent or score_count == 1)

    def predict_probabilities(subset: ImageSubset) -> Predictions:
        scores = compute_scores(scorer, subset)
        if score_count == 1:
            positive = np.exp(log_expit(scores)) if gives_logits else scores
            return Predictions(np.concatenate([1 - positive, positive], 1), None)
        return Predictions(softmax(scores, axis=1) if gives_logits else scores, None)

    head = Head(score_count, independent=independent)
    float_model = build_float_model(bare_model, metadata.preprocessing, metadata.input_transform, head)
    return SourceModel(name, float_model, predict_probabilities, scorer, independent_scores=independent)
