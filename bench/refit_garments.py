"""Refit the familiarity head and the thresholds of `garments`. Its encoder and class head do not change.

    python -m bench.refit_garments MODEL DATA_DIRECTORY TABLE_SET_DIRECTORY OUTPUT_FILE

It takes about six minutes on one core, and reads no test photo, scoring table set or scoring non-garment.
"""

import argparse
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import torch

from bench.table_set import generate_table_set, predict_sample
from edgeclf.training.table_augmentation import augment_on_tables, generate_negatives
from edgeclf.training.table_inputs import load_masks, load_negatives
from edgeclf_runtime.builder.replacement import replace_heads
from edgeclf_runtime.classifier import Classifier
from edgeclf_runtime.heads.calibration import fit_confidence_threshold
from edgeclf_runtime.heads.familiarity import FamiliarityHead, generate_synthetic_negatives
from edgeclf_runtime.heads.fitting import fit_head
from edgeclf_runtime.heads.linear import normalize_rows

TUNING_NON_GARMENTS = ("cardboard", "glass", "metal")
BATCH_SIZE = 16
NEGATIVE_BATCH_COUNT = 120
PENALTY_PER_GARMENT = 1 / 30
UNFAMILIAR_FRACTION = 0.05  # Of the validation photos and the tuning table set.
SURE_ACCURACY = 0.975  # Above the promised 97%, since 239 garments give a noisy estimate.


def compute_embeddings(classifier, images):
    return np.stack([classifier.predict(image).embedding for image in images])


def compute_training_embeddings(classifier, data_directory):
    """Return the embeddings of the garments, as photos and augmented, and those of the negatives."""
    preprocessing = classifier.info.preprocessing
    paths = sorted(data_directory.glob("clothing/train/*/*"))
    photos = torch.from_numpy(np.stack([preprocessing.to_tensor(path) for path in paths]))
    masks = load_masks(data_directory / "clothing-masks.zip", [path.name for path in paths])
    real_negatives = torch.cat(
        [
            load_negatives(data_directory / "non-garments" / name, preprocessing)
            for name in TUNING_NON_GARMENTS
        ]
    )

    def generate_garment_images():
        yield from photos.numpy()
        for indices in torch.arange(len(photos)).split(BATCH_SIZE):
            batch = augment_on_tables(photos[indices], *masks.select_batch(indices), mirror=True)
            yield from batch.byte().numpy()

    def generate_negative_images():
        for _ in range(NEGATIVE_BATCH_COUNT):
            textures = photos[torch.randint(len(photos), (BATCH_SIZE,))]
            yield from (
                generate_negatives(BATCH_SIZE, preprocessing.shape, real_negatives, textures).byte().numpy()
            )

    torch.manual_seed(0)
    garments = compute_embeddings(classifier, generate_garment_images())
    negatives = chain(generate_negative_images(), generate_synthetic_negatives(preprocessing.shape))
    return garments, compute_embeddings(classifier, negatives)


def fit_familiarity_head(garments, negatives):
    """Fit one direction that separates `garments` from `negatives`, which have equal total weight.

    `fit_familiarity` also rewards similarity to a class mean, which accepts plain rectangles as skirts.
    """
    center = garments.mean(axis=0)
    directions = normalize_rows(np.concatenate([garments, negatives]) - center)
    targets = np.zeros((len(directions), 2), np.float32)
    targets[: len(garments), 0] = 1
    targets[len(garments) :, 1] = len(garments) / len(negatives)
    fit = fit_head(directions, targets, ("garment", "negative"), penalty=PENALTY_PER_GARMENT * len(garments))
    return FamiliarityHead(center, normalize_rows(fit.head.weight[0] - fit.head.weight[1])[None])


def fit_thresholds(classifier, data_directory, tuning_directory):
    """Return the classifier's heads, with a confidence threshold that holds on the tuning table set."""
    samples = generate_table_set(data_directory, tuning_directory, "tuning")
    samples = [sample for sample in samples if sample.item_count == 1]
    predictions = [predict_sample(classifier, tuning_directory, sample) for sample in samples]
    photo_predictions = classifier.predict_many(sorted(data_directory.glob("clothing/validation/*/*")))
    scores = np.array([prediction.familiarity for prediction in (*predictions, *photo_predictions)])
    familiarity_threshold = float(np.quantile(scores, UNFAMILIAR_FRACTION))

    is_familiar = scores[: len(samples)] >= familiarity_threshold
    confidences = np.array([prediction.confidence for prediction in predictions])
    is_correct = np.array([prediction.label for prediction in predictions]) == [
        sample.label for sample in samples
    ]
    fitted = fit_confidence_threshold(confidences[is_familiar], is_correct[is_familiar], SURE_ACCURACY)
    if fitted.warning:
        raise SystemExit(fitted.warning)
    return replace(
        classifier.heads, confidence_threshold=fitted.confidence, familiarity_threshold=familiarity_threshold
    )


def main():
    parser = argparse.ArgumentParser(description="Refit the familiarity head and the thresholds of a model.")
    parser.add_argument("model")
    for name in ("data_directory", "table_set_directory", "output_file"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    classifier = Classifier.load(arguments.model, "onnxruntime")
    garments, negatives = compute_training_embeddings(classifier, arguments.data_directory)
    familiarity = fit_familiarity_head(garments, negatives)
    refitted = classifier.with_heads(replace(classifier.heads, familiarity=familiarity))
    heads = fit_thresholds(refitted, arguments.data_directory, arguments.table_set_directory / "tuning")
    # The class head is unchanged, so the parity verdict in `info` still holds.
    replace_heads(classifier.model, heads, classifier.info).write(arguments.output_file)
    print(classifier.info.with_heads(heads).thresholds)


if __name__ == "__main__":
    main()
