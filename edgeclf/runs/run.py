"""A run: the directory that holds one model's metadata, weights, image hashes and exports."""

import logging
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from edgeclf.data.dataset import DataSpec, Sample, Split
from edgeclf.runs import schema
from edgeclf.runs.metadata import FrozenRunMetadata, RunMetadata, RunResults, TrainedRunMetadata
from edgeclf_runtime.errors import InputError
from edgeclf_runtime.files import write_atomic
from edgeclf_runtime.model.exports import EXPORTS_FILE

log = logging.getLogger(__name__)

RUNS_DIRECTORY = Path("runs")
METADATA_FILE = "run.json"
IMAGES_FILE = "pictures.json"
INHERITED_HASHES_FILE = "inherited.json"
REPORT_FILE = "report.html"
LOCK_FILE = ".lock"
WEIGHTS_FILE = "weights.safetensors"
CHECKPOINT_FILE = "checkpoint.safetensors"
ORIGINAL_MODEL_FILE = "original.onnx"
ORIGINAL_WEIGHTS_FILE = "original.safetensors"
ORIGINAL_PROGRAM_FILE = "original.pt2"
ENCODER_FILE = "encoder.onnx"
PRIOR_HEADS_FILE = "prior.heads"
FITTED_HEADS_FILE = "fitted.heads"
REFERENCE_FILE = "reference.npz"
MODEL_FILE_BY_PRECISION = {"float32": "model.onnx", "int8": "model.int8.onnx"}
EXPORT_FILES = (EXPORTS_FILE, *MODEL_FILE_BY_PRECISION.values(), REFERENCE_FILE)
_MAX_NAME_LENGTH = 40


@dataclass
class Run:
    path: Path
    metadata: RunMetadata

    @classmethod
    def open(cls, directory: str | os.PathLike[str] | None) -> Self:
        """Open the run in `directory`. If that is None, open the last finished run under ./runs."""
        if directory is None:
            finished = [run for run in cls.list_runs(RUNS_DIRECTORY) if run.metadata.status != "unfinished"]
            if not finished:
                raise InputError("no finished run under ./runs: give a run directory, or run `edgeclf train`")
            return finished[-1]
        path = Path(directory)
        if not (path / METADATA_FILE).is_file():
            raise InputError(f"{path} is not a run directory: it has no {METADATA_FILE}")
        return cls(path, schema.read_metadata(path / METADATA_FILE))

    @classmethod
    def list_runs(cls, directory: Path) -> list[Self]:
        """List the readable runs in `directory`, oldest first."""
        runs = []
        for metadata_path in directory.glob(f"*/{METADATA_FILE}"):
            try:
                runs.append(cls.open(metadata_path.parent))
            except InputError as error:
                log.warning("Skipping a run: %s", error)
        return sorted(runs, key=lambda run: run.metadata.updated)

    @classmethod
    def find_for_model(cls, model_path: Path) -> Self | None:
        """Find the run that `model_path` is, or that exported it. A run with no data does not count."""
        if model_path.is_dir():
            directory = model_path
        elif model_path.name in MODEL_FILE_BY_PRECISION.values():
            directory = model_path.parent
        else:
            return None
        if not (directory / METADATA_FILE).is_file():
            return None
        run = cls.open(directory)
        return run if run.metadata.data else None

    @property
    def data_spec(self) -> DataSpec:
        if not self.metadata.data:
            raise InputError(f"{self.path} has no data: `edgeclf train DATA --from {self.path}` adds some")
        return self.metadata.data[0]

    @property
    def has_torch_source(self) -> bool:
        names = (WEIGHTS_FILE, ORIGINAL_WEIGHTS_FILE, ORIGINAL_PROGRAM_FILE)
        return any((self.path / name).is_file() for name in names)

    def require_finished(self) -> RunResults:
        if self.metadata.results is None and isinstance(self.metadata, FrozenRunMetadata):
            raise InputError(f"{self.path} was not finished: delete it, and run `edgeclf train` again")
        if self.metadata.results is None:
            raise InputError(
                f"{self.path} has not finished training: run `edgeclf train --resume {self.path}`"
            )
        return self.metadata.results

    def require_trained(self) -> TrainedRunMetadata:
        if isinstance(self.metadata, FrozenRunMetadata):
            raise InputError(
                f"{self.path} fits only heads, so it has no training to resume: "
                f"`edgeclf train --from {self.path}` fits them again on the current labels"
            )
        if not isinstance(self.metadata, TrainedRunMetadata):
            raise InputError(f"{self.path} was imported, so it cannot be trained: only a run of `train` can")
        return self.metadata

    def save(self, metadata: RunMetadata) -> None:
        write_atomic(self.path / METADATA_FILE, schema.serialize_metadata(metadata))
        self.metadata = metadata

    def save_as_latest(self, metadata: RunMetadata) -> None:
        self.save(replace(metadata, updated=datetime.now(UTC).isoformat()))

    def save_images(self, hashes: Sequence[str], samples: Sequence[Sample]) -> None:
        write_atomic(self.path / IMAGES_FILE, schema.serialize_images(hashes, samples))

    def read_images(self) -> tuple[list[str], list[Sample]]:
        """Read each image's content hash, and its name, label, split and group."""
        return schema.read_images(self.path / IMAGES_FILE)

    def inherit_training_hashes(self, parent_run: Run) -> None:
        """Record the images that `parent_run` or its ancestors trained on, and this run does not."""
        hashes = parent_run._read_training_hashes() - self._read_training_hashes()
        if hashes:
            write_atomic(self.path / INHERITED_HASHES_FILE, schema.serialize_inherited_hashes(hashes))

    def read_splits_by_hash(self) -> dict[str, Split]:
        """An image is "train" if any copy of it is in that split, or if an ancestor trained on it."""
        splits: dict[str, Split] = {}
        if (self.path / INHERITED_HASHES_FILE).exists():
            splits = dict.fromkeys(schema.read_inherited_hashes(self.path / INHERITED_HASHES_FILE), "train")
        for content_hash, sample in zip(*self.read_images(), strict=True):
            if sample.split and splits.get(content_hash) != "train":
                splits[content_hash] = sample.split
        return splits

    def _read_training_hashes(self) -> set[str]:
        splits = self.read_splits_by_hash()
        return {content_hash for content_hash, split in splits.items() if split == "train"}

    def remove_exports(self) -> None:
        for name in EXPORT_FILES:
            (self.path / name).unlink(missing_ok=True)

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        from filelock import FileLock, Timeout

        try:
            lock = FileLock(self.path / LOCK_FILE).acquire(timeout=0)
        except Timeout:
            raise InputError(f"another edgeclf command is working on {self.path}: wait for it") from None
        with lock:
            yield


def check_output_unused(directory: Path | None) -> None:
    if directory is None or not directory.exists():
        return
    if not directory.is_dir() or any(directory.iterdir()):
        raise InputError(f"{directory} already exists, and a run never overwrites: choose another --out")


@contextmanager
def create_run(output_directory: Path | None, metadata: RunMetadata) -> Iterator[Run]:
    """Create and lock a run directory. It is removed if the block fails before any checkpoint or result."""
    name = Path(metadata.data[0].source).stem if metadata.data else metadata.architecture
    run = Run(_reserve_directory(output_directory, name), metadata)
    try:
        with run.acquire_lock():
            run.save_as_latest(metadata)
            yield run
    except BaseException:
        if run.metadata.results is None and not (run.path / CHECKPOINT_FILE).exists():
            shutil.rmtree(run.path, ignore_errors=True)
        raise


def _reserve_directory(output_directory: Path | None, data_name: str) -> Path:
    """Create `output_directory`, or else the first free runs/NAME-N. The lock file settles a race."""
    name = re.sub(r"[^\w-]+", "-", data_name)[:_MAX_NAME_LENGTH].strip("-") or "run"
    number = 1
    while True:
        check_output_unused(output_directory)
        path = output_directory or RUNS_DIRECTORY / f"{name}-{number}"
        try:
            path.mkdir(parents=True, exist_ok=output_directory is not None)
            (path / LOCK_FILE).touch(exist_ok=False)
            return path
        except FileExistsError:
            if not path.exists():
                raise
        number += 1
