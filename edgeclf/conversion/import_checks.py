"""What `import` checks before it creates a run, so that `export` can export whatever it accepts."""

import logging

import numpy as np
import onnx_ir as ir

from edgeclf.conversion.original_model import UnconvertedModel
from edgeclf.conversion.scorers import Scorer, compute_scores
from edgeclf.conversion.source_model import SourceModel
from edgeclf.runs.metadata import RunMetadata
from edgeclf.training.inference import ImageSubset
from edgeclf_export.parity import FLOAT_TOLERANCE
from edgeclf_export.quantization.calibration import calibrate_plan
from edgeclf_export.quantization.placement import select_placement
from edgeclf_export.quantization.qdq import build_qdq_model
from edgeclf_runtime.builder.metadata import attach_metadata
from edgeclf_runtime.builder.sessions import compute_output, open_session
from edgeclf_runtime.classifier import Classifier
from edgeclf_runtime.errors import ModelError
from edgeclf_runtime.model.file import PROBABILITIES_OUTPUT, ModelInfo
from edgeclf_runtime.model.input_transform import InputTransform

log = logging.getLogger(__name__)

_QUANTIZED_OP_MARKERS = ("Quantize", "Dequantize", "QLinear", "Integer", "QGemm", "QAttention", "NBits")
_EVAL_MODE_FIX = "Export it again in evaluation mode (`model.eval()`)"


def check_operators(name: str, original: ir.Model) -> None:
    for node in original.graph.all_nodes():
        if any(marker in node.op_type for marker in _QUANTIZED_OP_MARKERS):
            raise ModelError(
                f"{name} is already quantized (it has {node.op_type} nodes), so it is no float reference "
                "to verify against: import the float model, and quantize it with `edgeclf export --quantize`"
            )
        if node.op_type == "BatchNormalization" and node.attributes.get_int("training_mode"):
            raise ModelError(f"{name} has batch normalization in training mode. {_EVAL_MODE_FIX}")


def check_deterministic(name: str, scorer: Scorer, subset: ImageSubset) -> None:
    scores = compute_scores(scorer, subset)
    if not np.isfinite(scores).all():
        raise ModelError(f"{name} gives NaN or infinite scores: check its weights, --scale, --mean and --std")
    if not np.allclose(scores, compute_scores(scorer, subset), rtol=1e-5, atol=1e-6):
        raise ModelError(
            f"{name} gives different scores for the same image on each run: it has dropout left on, "
            f"or another random operator. {_EVAL_MODE_FIX}"
        )


def check_conversion(
    name: str, scorer: Scorer, unconverted: UnconvertedModel, transform: InputTransform, subset: ImageSubset
) -> None:
    """Compare the float32 graph of standard operators, which `scorer` runs, with the file's own."""
    expected = compute_scores(unconverted.create_scorer(transform), subset)
    actual = compute_scores(scorer, subset)
    difference = np.abs(actual - expected).max() if actual.shape == expected.shape else np.inf
    limit = unconverted.tolerance * np.abs(actual).max()
    if not difference <= limit:
        raise ModelError(
            f"{name} cannot be imported: in float32 and standard operators its scores differ by up to "
            f"{difference:.1e}, where {limit:.1e} is allowed. Check --scale, or export it again in float32"
        )


def check_exportable(name: str, source: SourceModel, metadata: RunMetadata, subset: ImageSubset) -> None:
    """Load the float file that `export` will write, compare it with the original, and try int8 once."""
    images = subset.load_batch(slice(None)).numpy()
    info = ModelInfo(metadata.labels, metadata.preprocessing)
    model_file = attach_metadata(source.float_model, info, f"{name}, once converted,")
    backend = Classifier(model_file, "onnxruntime").engine
    actual = np.concatenate([backend.run(image[None])[PROBABILITIES_OUTPUT] for image in images])
    difference = np.abs(actual - source.predict(subset).probabilities).max()
    if not difference <= FLOAT_TOLERANCE:
        raise ModelError(
            f"{name} cannot be imported: once converted, its probabilities differ by up to {difference:.1e}, "
            f"where {FLOAT_TOLERANCE:.0e} is allowed. Export it again in float32 and in evaluation mode"
        )
    if not select_placement(source.float_model).layers:
        log.warning("%s has no float32 convolution or dense layer, so export it without --quantize.", name)
        return
    int8_model = build_qdq_model(calibrate_plan(source.float_model, images[:2]))
    compute_output(open_session(int8_model), PROBABILITIES_OUTPUT, images[:1])
