"""`edgeclf verify`: compares exported files with the stored reference, from image files to labels."""

import logging
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from edgeclf.data.dataset import Dataset, DataSpec
from edgeclf.data.loading import compute_content_hashes
from edgeclf.data.reading import read_dataset
from edgeclf.evaluation.backend_parity import BackendResult
from edgeclf.evaluation.stored_reference import SourceReference, StoredReference, generate_parity_images
from edgeclf.options.common import PathArgument
from edgeclf.options.conversion import VerifyOptions
from edgeclf.runs.images import concatenate_datasets, locate_run_images, remove_labels, resolve_data_specs
from edgeclf.runs.run import Run
from edgeclf_export.parity import (
    ParityLimits,
    ParityResult,
    ParityVerdict,
    get_worst_verdict,
)
from edgeclf_export.parity_schema import read_recorded_limits, read_recorded_quantization
from edgeclf_runtime.backends import list_installed_backends
from edgeclf_runtime.backends.coverage import REFERENCE_BACKEND, is_backend_covered, is_backend_excluded
from edgeclf_runtime.errors import BackendError, InputError, ModelError
from edgeclf_runtime.extras import require_extra
from edgeclf_runtime.model.exports import ExportedFile, Exports
from edgeclf_runtime.model.file import ModelFile

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FileResult:
    """One file on one backend. `parity` is None if the file did not load."""

    file: Path
    precision: str
    backend: str
    verdict: ParityVerdict
    reason: str
    parity: ParityResult | None = None


@dataclass(frozen=True)
class VerificationResult:
    """The field names are public: they are the keys of `verify --json`."""

    run: Path
    verdict: ParityVerdict
    results: tuple[FileResult, ...]

    @property
    def passed(self) -> bool:
        """False for an inconclusive verdict too."""
        return self.verdict == "pass"

    @property
    def reason(self) -> str:
        """The file, backend and cause behind `verdict`."""
        worst = next(result for result in self.results if result.verdict == self.verdict)
        return f"{worst.file} on {worst.backend}: {worst.verdict}: {worst.reason}"


def verify_run(run_path: PathArgument | None, options: VerifyOptions) -> VerificationResult:
    backend = options.backend
    require_extra("openvino" if backend == "openvino" else "cpu", "verify")
    ParityLimits().override(options.min_agreement, options.max_accuracy_drop)  # Refuses invalid limits.
    run = Run.open(run_path)
    files = Exports.read(run.path).files
    images, reference = _load_parity_images(run, options)
    results = [
        result
        for file in files
        for result in _verify_file(run.path / file.name, file, images, reference, options)
    ]
    if not results:
        raise InputError(
            f"the {backend} backend is not installed here: `edgeclf doctor` lists those that are"
        )
    return VerificationResult(
        run.path, get_worst_verdict([result.verdict for result in results]), tuple(results)
    )


def _verify_file(
    path: Path, file: ExportedFile, images: Dataset, reference: SourceReference, options: VerifyOptions
) -> Iterator[FileResult]:
    requested_backend = options.backend
    baseline = None
    for backend in list_installed_backends(file.precision):
        if requested_backend not in (None, backend):
            continue
        try:
            model = ModelFile.read(path)
            if requested_backend is None and is_backend_excluded(model.info, backend):
                log.info("Skipping %s on %s, which export excluded and auto never selects.", path, backend)
                continue
            limits = read_recorded_limits(model).override(options.min_agreement, options.max_accuracy_drop)
            result = BackendResult.measure(model, backend, images, reference, limits)
        except (ModelError, BackendError) as error:
            yield FileResult(path, file.precision, backend, "fail", str(error))
            continue
        failure_reason = None
        if backend == REFERENCE_BACKEND:
            baseline = result
        elif baseline and is_backend_covered(model.info, backend):
            failure_reason = result.describe_disagreement(baseline)
        if model.hash != file.hash:
            failure_reason = "the file has changed since it was exported"
        parity = replace(result.parity, quantization=read_recorded_quantization(model))
        if failure_reason and parity.verdict != "fail":
            parity = replace(parity, verdict="fail", reason=failure_reason)
        yield FileResult(path, file.precision, backend, parity.verdict, parity.reason, parity)


def _load_parity_images(run: Run, options: VerifyOptions) -> tuple[Dataset, SourceReference]:
    """The images that export compared and that still exist, and the reference with their current labels."""
    stored = StoredReference.read(run)
    if run.metadata.data:
        specs = resolve_data_specs(run, options.build_relocated_spec(options.data, run.data_spec))
        pool, test_hashes = locate_run_images(run, specs, ["test"])
    else:
        pool = generate_parity_images(run.metadata)
        test_hashes = stored.hashes[: len(pool)]
    row_by_hash: dict[str | None, int] = {key: row for row, key in enumerate(test_hashes)}
    if stored.parity_data:
        unlabelled = _read_parity_data(options.parity_data or stored.parity_data)
        unlabelled_rows = {key: row for row, key in enumerate(compute_content_hashes(unlabelled), len(pool))}
        row_by_hash = unlabelled_rows | row_by_hash
        pool = concatenate_datasets([pool, remove_labels(unlabelled)])
    elif options.parity_data:
        raise InputError(
            "the run stores reference probabilities only for the images that export compared: "
            "pass --parity-data to export"
        )
    indices = [index for index, key in enumerate(stored.hashes) if key in row_by_hash]
    reference = stored.reference
    if len(indices) < len(stored.hashes):
        reference = replace(
            reference, description=f"the {len(indices):,} that remain of {reference.description}"
        )
    # The same file may be listed twice with two labels, so each stored row takes the next row of its hash.
    test_rows: defaultdict[str, deque[int]] = defaultdict(deque)
    for row, key in enumerate(test_hashes):
        test_rows[key].append(row)
    rows = []
    for index in indices:
        key = stored.hashes[index]
        rows.append(test_rows[key].popleft() if test_rows[key] else row_by_hash[key])
    images = pool.select(rows)
    attributes = {name: attribute.probabilities[indices] for name, attribute in reference.attributes.items()}
    return images, SourceReference.build(
        reference.description, run.metadata, images.samples, reference.probabilities[indices], attributes
    )


def _read_parity_data(path: PathArgument) -> Dataset:
    if not Path(path).exists():
        raise InputError(
            f"the export also compared {path}, which no longer exists: pass its location with --parity-data"
        )
    return read_dataset(DataSpec(str(path)), unlabelled=True)
