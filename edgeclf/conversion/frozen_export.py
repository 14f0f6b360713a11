"""Exports a frozen run: its encoder and its heads as one file, in the encoder's precision."""

import time
from dataclasses import replace

import onnx
import onnx_ir as ir

from edgeclf.conversion.budget import BudgetCheck
from edgeclf.conversion.parity_set import build_parity_set
from edgeclf.conversion.run_data import describe_label_source, load_run_data
from edgeclf.conversion.staging import VerifiedFile, replace_exports
from edgeclf.conversion.summary import (
    ExportResult,
    build_file_row,
    build_notes,
    build_source_row,
    time_models,
)
from edgeclf.data.loading import LoadedData, load_images
from edgeclf.evaluation.backend_parity import measure_backend_parity
from edgeclf.evaluation.stored_reference import generate_parity_images
from edgeclf.options.conversion import ExportOptions
from edgeclf.runs.frozen_model import FrozenModel, apply_thresholds
from edgeclf.runs.run import MODEL_FILE_BY_PRECISION, REPORT_FILE, Run
from edgeclf.training.inference import ImageSubset
from edgeclf.training.labelling.embeddings import compute_model_embeddings
from edgeclf.training.predictions import Predictions, apply_heads, select_split
from edgeclf.training.scoring import apply_binary_options_to_run
from edgeclf_export.parity import ParityLimits
from edgeclf_export.parity_schema import serialize_parity
from edgeclf_runtime.backends import BACKENDS, open_backend
from edgeclf_runtime.backends.coverage import is_backend_covered
from edgeclf_runtime.builder.metadata import attach_metadata
from edgeclf_runtime.builder.replacement import replace_heads
from edgeclf_runtime.errors import GateError, InputError
from edgeclf_runtime.model.file import ModelFile


def export_frozen_run(run: Run, options: ExportOptions, limits: ParityLimits) -> ExportResult:
    """`run` is locked."""
    start_time = time.perf_counter()
    frozen = FrozenModel.read(run)
    encoder = frozen.encoder
    if options.require_pass and encoder.info.precision != "int8":
        raise InputError(f"--require-pass judges an int8 file, and the frozen encoder of {run.path} is float")

    def predict(data: LoadedData, subset: ImageSubset) -> Predictions:
        hashes = [data.hashes[index] for index in subset.indices]
        embeddings = compute_model_embeddings(encoder, data.dataset.select(subset.indices), hashes)
        return apply_heads(frozen.heads, embeddings)

    run_data = None
    if run.metadata.data:
        run_data = load_run_data(run, options, predict)
        metadata = run_data.metadata
        data = run_data.all_data
        test_predictions = run_data.all_test_predictions
    else:
        if options.sure_accuracy or options.data:
            flag = "--data" if options.data else "--sure-accuracy"
            raise InputError(
                f"{flag} needs a run with data: `edgeclf train DATA --from {run.path}` makes one"
            )
        metadata = apply_binary_options_to_run(run.metadata, options.positive, options.threshold)
        data = load_images(generate_parity_images(metadata), metadata.preprocessing)
        test_predictions = predict(data, select_split(data, "test"))
    dataset, stored = build_parity_set(predict, data, test_predictions, metadata, options.parity_data)

    precision = encoder.info.precision
    info = replace(encoder.info, parity=None)
    if run_data:
        info = replace(info, label_source=describe_label_source(run_data.labelled_data))
    name = MODEL_FILE_BY_PRECISION[precision]
    model = replace_heads(replace(encoder, name=name), apply_thresholds(frozen.heads, metadata), info)
    skipped_backends = [backend for backend in BACKENDS if not is_backend_covered(encoder.info, backend)]
    parity = measure_backend_parity(model, dataset, stored.reference, limits, skipped_backends)
    if parity.verdict == "fail":
        raise GateError(f"{name} does not match the run's encoder and heads: {parity.reason}")
    file = VerifiedFile(_attach_parity(model, serialize_parity(parity)), parity)
    source_seconds, file_seconds = time_models(open_backend("onnxruntime", encoder, 1).run, [file], data)
    replace_exports(run, metadata, run_data.samples if run_data else [], [file], file, stored)

    table = (
        build_source_row(metadata.architecture, stored.reference, source_seconds, precision),
        build_file_row(file, file_seconds[file], is_recommended=True),
    )
    notes = (*build_notes(parity, None, None, precision), *_describe_comparison(encoder, options))
    budget_check = BudgetCheck(metadata.budget, data.dataset)
    notes += budget_check.build_notes(file)
    if run_data:
        run_data.write_report(run, None, table, notes)
    return ExportResult(
        run=run.path,
        files=(run.path / name,),
        recommended=run.path / name,
        verdict=parity.verdict,
        agreement=parity.agreement,
        accuracy_drop=None if parity.accuracy is None else parity.accuracy_drop,
        parity=parity,
        table=table,
        steps=(),
        int8_share=None,
        export_seconds=round(time.perf_counter() - start_time, 2),
        notes=notes,
        report=run.path / REPORT_FILE if run_data else None,
        budget_violations=budget_check.list_violations(file),
    )


def _attach_parity(model: ModelFile, parity: dict[str, object]) -> ModelFile:
    graph = ir.serde.deserialize_model(onnx.load_from_string(model.content))
    return attach_metadata(graph, replace(model.info, parity=parity), model.name)


def _describe_comparison(encoder: ModelFile, options: ExportOptions) -> list[str]:
    notes = ["The verdict compares the file with the run's heads, applied in NumPy to the same encoder."]
    if encoder.info.precision == "int8":
        notes.append(
            "That encoder was already int8 when the heads were fitted and scored, "
            "so nothing is quantized and no float model is compared."
        )
    elif options.quantize:
        notes.append("A frozen encoder is not quantized: for an int8 file, give --from an int8 file.")
    return notes
