"""Finds the images that a model trained on, including renamed and re-encoded copies."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from edgeclf.data.dataset import Dataset, DataSpec
from edgeclf.data.loading import LoadedData, compute_content_hashes, decode_images
from edgeclf.data.reading import list_dataset
from edgeclf.data.splitting.duplicates import find_duplicates
from edgeclf.data.splitting.thumbnails import THUMBNAIL_PREPROCESSING, are_small_arrays
from edgeclf.runs.images import concatenate_datasets
from edgeclf.runs.run import RUNS_DIRECTORY, Run
from edgeclf_runtime.errors import InputError
from edgeclf_runtime.model.exports import EXPORTS_FILE, Exports


@dataclass(frozen=True)
class HashedDataset:
    dataset: Dataset
    hashes: Sequence[str]
    """One per sample, and empty where the file cannot be opened or was not hashed."""

    @classmethod
    def compute(cls, dataset: Dataset) -> Self:
        return cls(dataset, [key or "" for key in compute_content_hashes(dataset)])

    def select_rows(self, rows: Sequence[int]) -> HashedDataset:
        return HashedDataset(self.dataset.select(rows), [self.hashes[row] for row in rows])


def find_exporting_run(model_path: Path, model_hash: str, data_source: str | None) -> Run | None:
    """The run that exported a copied model, if it is near that file, the data or the working directory."""
    roots = [model_path.parent, Path(), *([Path(data_source).parent] if data_source else [])]
    patterns = (EXPORTS_FILE, f"*/{EXPORTS_FILE}", f"{RUNS_DIRECTORY}/*/{EXPORTS_FILE}")
    for manifest in (path for root in roots for pattern in patterns for path in sorted(root.glob(pattern))):
        with suppress(InputError, OSError):  # An unrelated run may be damaged.
            if any(file.hash == model_hash for file in Exports.read(manifest.parent).files):
                return Run.open(manifest.parent)
    return None


def read_available_sources(specs: Sequence[DataSpec]) -> list[HashedDataset]:
    """The datasets of `specs` that can still be read."""
    sources = []
    for spec in specs:
        with suppress(InputError):
            sources.append(HashedDataset.compute(list_dataset(spec, unlabelled=True)))
    return sources


def find_training_copies(
    candidates: HashedDataset, training_hashes: set[str], sources: Sequence[HashedDataset]
) -> tuple[set[int], int]:
    """The indices of the `candidates` that copy a training image, and the count of those not in `sources`.

    A training image that is not in `sources` has only its hash, which matches exact copies.
    """
    datasets = []
    hashes: list[str] = []
    unavailable = set(training_hashes)
    for source in sources:
        index_by_hash = {key: index for index, key in enumerate(source.hashes) if key in unavailable}
        if index_by_hash:
            datasets.append(source.dataset.select(index_by_hash.values()))
            hashes += index_by_hash
            unavailable -= index_by_hash.keys()
    copies = {index for index, key in enumerate(candidates.hashes) if key in training_hashes}
    other_indices = [index for index, key in enumerate(candidates.hashes) if key and index not in copies]
    if datasets and other_indices:
        training_count = len(hashes)
        hashes += [candidates.hashes[index] for index in other_indices]
        clusters = _cluster_duplicates([*datasets, candidates.dataset.select(other_indices)], hashes)
        training_clusters = {cluster for row, cluster in clusters.items() if row < training_count}
        copies |= {
            index
            for row, index in enumerate(other_indices, training_count)
            if clusters.get(row) in training_clusters
        }
    return copies, len(unavailable)


def _cluster_duplicates(datasets: Sequence[Dataset], hashes: list[str]) -> dict[int, int]:
    """From the index of each readable image in the concatenated `datasets` to its cluster's id."""
    pool = concatenate_datasets(datasets)
    arrays = [np.asarray(dataset.sources) for dataset in datasets if are_small_arrays(dataset.sources)]
    failures: dict[int, str] = {}
    if len(arrays) == len(datasets) and len({array.shape[1:] for array in arrays}) == 1:
        thumbnails = np.concatenate(arrays)
        pool = replace(pool, sources=thumbnails)
    else:
        thumbnails, failures = decode_images(pool, hashes, THUMBNAIL_PREPROCESSING)
    rows = [row for row in range(len(pool)) if row not in failures]
    if not rows:
        return {}
    loaded = LoadedData(pool.select(rows), thumbnails, [hashes[row] for row in rows])
    return dict(zip(rows, find_duplicates(loaded, thumbnails).tolist(), strict=True))
