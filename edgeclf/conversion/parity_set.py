"""The images on which an export is verified: the test split, and any from --parity-data."""

import logging

import numpy as np

from edgeclf.conversion.run_data import Predictor, concatenate_predictions
from edgeclf.data.dataset import Dataset, DataSpec
from edgeclf.data.loading import LoadedData, load_images
from edgeclf.data.reading import read_dataset
from edgeclf.evaluation.stored_reference import SourceReference, StoredReference
from edgeclf.options.common import PathArgument
from edgeclf.runs.images import concatenate_datasets, remove_labels
from edgeclf.runs.metadata import RunMetadata
from edgeclf.training.inference import ImageSubset
from edgeclf.training.predictions import Predictions, select_split

log = logging.getLogger(__name__)


def build_parity_set(
    predict: Predictor,
    data: LoadedData,
    test_predictions: Predictions,
    metadata: RunMetadata,
    parity_data: PathArgument | None,
) -> tuple[Dataset, StoredReference]:
    """Return the images, and the source's probabilities for them."""
    test = select_split(data, "test")
    dataset = data.dataset.select(test.indices)
    hashes = [data.hashes[index] for index in test.indices]
    parts = [test_predictions]
    description = f"the {len(test):,} test images" if metadata.data else f"{len(test):,} generated images"
    parity_source = ""
    if parity_data is not None:
        spec = DataSpec(str(parity_data)).to_absolute()
        parity_source = spec.source
        extra_data = load_images(read_dataset(spec, unlabelled=True), metadata.preprocessing)
        if unseen := _find_unseen_images(extra_data, set(data.hashes)):
            subset = ImageSubset(extra_data.pixels, np.array(list(unseen.values())), np.full(len(unseen), -1))
            dataset = concatenate_datasets(
                [dataset, remove_labels(extra_data.dataset.select(subset.indices))]
            )
            hashes += unseen
            parts.append(predict(extra_data, subset))
            description += f" and {len(unseen):,} unlabelled ones"
    predictions = concatenate_predictions(parts)
    reference = SourceReference.build(
        description, metadata, dataset.samples, predictions.probabilities, predictions.attributes
    )
    return dataset, StoredReference(reference, hashes, parity_source)


def _find_unseen_images(data: LoadedData, run_hashes: set[str]) -> dict[str, int]:
    """Return one index for each content hash that the run lacks.

    The run's own images guided the search or are counted already, and a duplicate adds no evidence.
    """
    unseen = {digest: index for index, digest in enumerate(data.hashes) if digest not in run_hashes}
    if skipped_count := len(data.hashes) - len(unseen):
        log.info("%d parity images are duplicates or the run's own, and do not count.", skipped_count)
    return unseen
