"""Exports a trained or imported run: a float file, and on request an int8 one."""

import math
import time
from dataclasses import dataclass, replace

import numpy as np
import onnx
import onnx_ir as ir
import torch

from edgeclf.conversion.budget import BudgetCheck
from edgeclf.conversion.lazy_pixels import LazyPixels
from edgeclf.conversion.parity_set import build_parity_set
from edgeclf.conversion.previous_export import PreviousExport
from edgeclf.conversion.run_data import concatenate_predictions, describe_label_source, load_run_data
from edgeclf.conversion.source_model import SourceModel, load_source_model
from edgeclf.conversion.staging import VerifiedFile, replace_exports
from edgeclf.conversion.summary import (
    ExportResult,
    build_file_row,
    build_notes,
    build_source_row,
    describe_int8_cost,
    time_models,
)
from edgeclf.data.dataset import Dataset
from edgeclf.data.loading import LoadedData
from edgeclf.evaluation.backend_parity import measure_backend_parity
from edgeclf.evaluation.stored_reference import SourceReference
from edgeclf.options.conversion import ExportOptions
from edgeclf.runs.metadata import RunMetadata, TrainedRunMetadata
from edgeclf.runs.run import MODEL_FILE_BY_PRECISION, REPORT_FILE, Run
from edgeclf.training.inference import ImageSubset
from edgeclf.training.predictions import Predictions, select_split
from edgeclf_export.parity import ParityLimits, QuantizationMethod
from edgeclf_export.parity_schema import read_recorded_limits, read_recorded_quantization, serialize_parity
from edgeclf_export.quantization.search import QuantizationResult, SearchSettings, quantize_model
from edgeclf_export.quantization.work import use_one_torch_thread
from edgeclf_runtime.builder.metadata import attach_metadata
from edgeclf_runtime.errors import GateError
from edgeclf_runtime.memory import release_free_memory
from edgeclf_runtime.model.file import ModelInfo, SelfCheck
from edgeclf_runtime.model.schema import Precision

# Budgets in pixel values, which bound memory. Calibration gets 260 RGB images at 160 px.
_CALIBRATION_VALUE_COUNT = 20_000_000
_VALIDATION_VALUE_COUNT = 50_000_000
_CALIBRATION_IMAGE_RANGE = (32, 2048)
_VALIDATION_IMAGE_RANGE = (200, 5000)
_PREDICTION_CHUNK_SIZE = 1000  # A network holds the embeddings of a whole chunk.
MAX_INT8_SLOWDOWN = 1.1


@dataclass(frozen=True)
class _Verifier:
    """Turns a graph into a model file that holds its own parity result."""

    info: ModelInfo
    dataset: Dataset
    reference: SourceReference

    def verify_model(
        self,
        model: ir.Model,
        precision: Precision,
        limits: ParityLimits,
        method: QuantizationMethod | None = None,
        self_check: SelfCheck | None = None,
    ) -> VerifiedFile:
        name = MODEL_FILE_BY_PRECISION[precision]
        unverified = attach_metadata(
            model, replace(self.info, precision=precision, self_check=self_check), name
        )
        parity = measure_backend_parity(unverified, self.dataset, self.reference, limits)
        parity = replace(parity, quantization=method)
        info = replace(unverified.info, parity=serialize_parity(parity))
        return VerifiedFile(attach_metadata(model, info, name), parity)


@torch.random.fork_rng(devices=[])  # Constructing a network draws its initial weights.
def export_network_run(
    run: Run, options: ExportOptions, limits: ParityLimits, module: torch.nn.Module | None
) -> ExportResult:
    """`run` is locked. `module` is the one from which an imported run was just created."""
    start_time = time.perf_counter()
    previous = PreviousExport.read(run)
    if previous and options.parity_data is None:
        options = replace(options, parity_data=previous.parity_data)
    source = load_source_model(run, module)

    def predict(_: LoadedData, subset: ImageSubset) -> Predictions:
        rows = np.array_split(np.arange(len(subset)), len(subset) // _PREDICTION_CHUNK_SIZE + 1)
        chunks = (ImageSubset(subset.pixels, subset.indices[part], subset.classes[part]) for part in rows)
        return concatenate_predictions(list(map(source.predict, chunks)))

    run_data = load_run_data(run, options, predict, source.independent_scores)
    metadata = run_data.metadata
    data = run_data.labelled_data
    dataset, stored = build_parity_set(
        predict, run_data.all_data, run_data.all_test_predictions, metadata, options.parity_data
    )
    verifier = _Verifier(_build_model_info(metadata, data), dataset, stored.reference)

    # The search comes first, since the backends that verify the files would add to its peak memory.
    quantization = _quantize_source(source, data, metadata, options, limits) if options.quantize else None
    release_free_memory()
    float_file = verifier.verify_model(source.float_model, "float32", limits)
    if float_file.parity.verdict == "fail":
        raise GateError(f"the float file does not match {source.name}: {float_file.parity.reason}")
    budget_check = BudgetCheck(metadata.budget, data.dataset)
    new_int8_file = None
    if quantization:
        new_int8_file = verifier.verify_model(quantization.model, "int8", limits, quantization.method)
        if budget_check.needs_weight_only(float_file, new_int8_file):
            quantization = _quantize_source(source, data, metadata, options, limits, weight_only=True)
            new_int8_file = verifier.verify_model(quantization.model, "int8", limits, quantization.method)
    kept_int8_file = _keep_previous_int8(previous, new_int8_file, verifier, options)
    candidates = [file for file in (float_file, new_int8_file, kept_int8_file) if file]
    final_file = candidates[-1]
    files = [float_file]
    if kept_int8_file or (new_int8_file and new_int8_file.parity.verdict != "fail"):
        files.append(final_file)

    with use_one_torch_thread():
        source_seconds, file_seconds = time_models(source.scorer, candidates, data)
    slowdown = file_seconds[final_file] / file_seconds[float_file]
    # Timing noise does not take the recommendation from a file that had it.
    was_recommended = kept_int8_file and previous and previous.was_recommended
    loads_as_float = final_file.parity.quantization == "weight-only"  # Any difference in time is noise.
    is_too_slow = slowdown > MAX_INT8_SLOWDOWN and not was_recommended and not loads_as_float
    recommended = final_file if final_file.parity.verdict == "pass" and not is_too_slow else float_file
    recommended = budget_check.select_file(recommended, files)
    replace_exports(run, metadata, run_data.samples, files, recommended, stored)

    parity = (new_int8_file or float_file).parity
    table = (
        build_source_row(source.name, stored.reference, source_seconds),
        *(build_file_row(file, file_seconds[file], file is recommended) for file in candidates),
    )
    kept_parity = kept_int8_file.parity if kept_int8_file else None
    notes = build_notes(parity, quantization, kept_parity, "int8" if quantization else "float32")
    if final_file is not float_file and final_file.parity.verdict != "fail":
        size_ratio = final_file.model.size / float_file.model.size
        is_demoted = is_too_slow and recommended is float_file
        notes += (describe_int8_cost(final_file.parity.quantization, size_ratio, slowdown, is_demoted),)
    notes += budget_check.build_notes(recommended, suggests_quantize=len(candidates) == 1)
    run_data.write_report(run, source.network, table, notes)
    return ExportResult(
        run=run.path,
        files=tuple(run.path / file.model.name for file in files),
        recommended=run.path / recommended.model.name,
        verdict=parity.verdict,
        agreement=parity.agreement,
        accuracy_drop=None if parity.accuracy is None else parity.accuracy_drop,
        parity=parity,
        table=table,
        steps=quantization.steps if quantization else (),
        int8_share=quantization.int8_fraction if quantization else None,
        export_seconds=round(time.perf_counter() - start_time, 2),
        notes=notes,
        report=run.path / REPORT_FILE,
        budget_violations=budget_check.list_violations(recommended),
    )


def _keep_previous_int8(
    previous: PreviousExport | None,
    new_file: VerifiedFile | None,
    verifier: _Verifier,
    options: ExportOptions,
) -> VerifiedFile | None:
    """Return the previous int8 file, verified again, unless `new_file` replaces it."""
    if previous is None or (new_file and new_file.parity.verdict == "pass"):
        return None
    limits = read_recorded_limits(previous.model)
    if new_file is None:  # Limits that refuse a new file do not demote the existing one.
        limits = limits.override(options.min_agreement, options.max_accuracy_drop)
    method = read_recorded_quantization(previous.model)
    model = ir.serde.deserialize_model(onnx.load_from_string(previous.model.content))
    previous_file = verifier.verify_model(model, "int8", limits, method, previous.model.info.self_check)
    if new_file and new_file.parity.verdict == "inconclusive" and previous_file.parity.verdict != "pass":
        return None
    return previous_file


def _build_model_info(metadata: RunMetadata, data: LoadedData) -> ModelInfo:
    architecture = "imported"
    any_angle = False
    if isinstance(metadata, TrainedRunMetadata):
        architecture = metadata.recipe.backbone or "layers"
        any_angle = metadata.recipe.find_upright or metadata.recipe.augment in ("rotate", "table")
    return ModelInfo(
        metadata.labels,
        metadata.preprocessing,
        thresholds=metadata.thresholds,
        attributes=metadata.attributes,
        attribute_thresholds=metadata.attribute_thresholds,
        architecture=architecture,
        any_angle=any_angle,
        label_source=describe_label_source(data),
    )


def _quantize_source(
    source: SourceModel,
    data: LoadedData,
    metadata: RunMetadata,
    options: ExportOptions,
    limits: ParityLimits,
    *,
    weight_only: bool = False,
) -> QuantizationResult:
    view_count = len(source.network.views) if source.network else 1
    values_per_image = math.prod(metadata.preprocessing.shape)
    calibration_count = np.clip(
        _CALIBRATION_VALUE_COUNT // (values_per_image * view_count), *_CALIBRATION_IMAGE_RANGE
    )
    validation_count = np.clip(_VALIDATION_VALUE_COUNT // values_per_image, *_VALIDATION_IMAGE_RANGE)
    train = select_split(data, "train")
    calibration = train.select_sample(int(calibration_count))
    validation = select_split(data, "validation").select_sample(int(validation_count))
    settings = SearchSettings(
        # Shuffled, since a step that has no room for all of them takes the first.
        calibration_images=data.pixels[np.random.default_rng(0).permutation(calibration.indices)],
        validation_images=data.pixels[validation.indices],
        binary_threshold=metadata.thresholds.binary,
        limits=limits,
        budget_seconds=options.budget,
        weight_only=weight_only,
        training_images=LazyPixels(data.dataset.select(train.indices), metadata.preprocessing),
    )
    return quantize_model(source.float_model, settings)
