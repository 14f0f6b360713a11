"""Measures a model file's parity on each installed CPU backend, and the backends' agreement."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from edgeclf.data.dataset import Dataset
from edgeclf.evaluation.stored_reference import SourceReference
from edgeclf_export.parity import (
    MIN_BACKEND_AGREEMENT,
    ParityLimits,
    ParityReference,
    ParityResult,
    compute_parity,
    get_worst_verdict,
)
from edgeclf_runtime.backends import list_installed_backends
from edgeclf_runtime.backends.coverage import REFERENCE_BACKEND, get_processor_family
from edgeclf_runtime.classifier import Classifier
from edgeclf_runtime.errors import BackendError, ModelError, PictureError
from edgeclf_runtime.heads.linear import Floats
from edgeclf_runtime.images.decoding import Pixels
from edgeclf_runtime.images.preprocessing import Preprocessing
from edgeclf_runtime.model.file import ModelFile
from edgeclf_runtime.model.prediction import select_class_indices

_HARD_IMAGE_COUNT = 300
_BLEND_FRACTION_RANGE = (0.4, 0.6)


@dataclass(frozen=True)
class BackendResult:
    parity: ParityResult
    classifier: Classifier
    images: Dataset
    probabilities: Floats

    @classmethod
    def measure(
        cls, model: ModelFile, backend: str, images: Dataset, reference: SourceReference, limits: ParityLimits
    ) -> Self:
        """Uses `Classifier`, to include the runtime's decoding, preprocessing and session options."""
        classifier = Classifier(model, backend)
        if missing_names := reference.attributes.keys() - model.info.attributes.keys():
            raise ModelError(f"it lacks the source's attributes {sorted(missing_names)}")
        rows = []
        attribute_rows: dict[str, list[list[float]]] = {name: [] for name in reference.attributes}
        predictions = classifier.stream(map(images.read_image, range(len(images))))
        for sample, prediction in zip(images.samples, predictions, strict=True):
            if isinstance(prediction, PictureError):
                raise PictureError(f"{sample.name}: {prediction}")
            rows.append(prediction.get_probability_array())
            for name, value_rows in attribute_rows.items():
                value_rows.append(list(prediction.attributes[name].probabilities.values()))

        def compare_head(expected: ParityReference, labels: tuple[str, ...], actual: Floats) -> ParityResult:
            if reference.shares_encoder:
                # Another processor may round an int8 encoder differently, which the int8 limits then judge.
                result = compute_parity(expected, labels, actual, "float32", limits)
                if result.verdict == "pass":
                    return result
            return compute_parity(expected, labels, actual, classifier.precision, limits)

        probabilities = np.array(rows, np.float32)
        parity = compare_head(reference, classifier.labels, probabilities)
        for name, expected in reference.attributes.items():
            result = compare_head(
                expected, model.info.attributes[name], np.array(attribute_rows[name], np.float32)
            )
            if get_worst_verdict([parity.verdict, result.verdict]) != parity.verdict:
                parity = replace(
                    parity, verdict=result.verdict, reason=f'attribute "{name}": {result.reason}'
                )
        return cls(parity, classifier, images, probabilities)

    @cached_property
    def classes(self) -> dict[str, NDArray[np.int64]]:
        """An int8 file's predicted class indices, by the name of the image set."""
        info = self.classifier.info
        if info.precision != "int8":
            return {}
        blends = self.classifier.predict_many(_generate_hard_images(self.images, info.preprocessing))
        return {
            "test": select_class_indices(self.probabilities, info.thresholds.binary),
            "hard": np.array([info.labels.index(blend.label) for blend in blends]),
        }

    def describe_disagreement(self, baseline: Self) -> str | None:
        """None if the predictions agree with `baseline`, the reference backend's, on every image set."""
        for set_name, classes in self.classes.items():
            agreement = float((classes == baseline.classes[set_name]).mean())
            if agreement < MIN_BACKEND_AGREEMENT:
                return (
                    f"it agrees with {REFERENCE_BACKEND} on {agreement:.1%} of {len(classes):,} "
                    f"{set_name} images, under the limit of {MIN_BACKEND_AGREEMENT:.0%}"
                )
        return None


def measure_backend_parity(
    model: ModelFile,
    images: Dataset,
    reference: SourceReference,
    limits: ParityLimits,
    skipped_backends: Collection[str] = (),
) -> ParityResult:
    """The reference backend's verdict. It also covers each backend that does as well and agrees with it."""
    baseline = BackendResult.measure(model, REFERENCE_BACKEND, images, reference, limits)
    covered_backends = [REFERENCE_BACKEND]
    excluded = {}
    for backend in list_installed_backends(model.info.precision):
        if backend in (REFERENCE_BACKEND, "cuda") or baseline.parity.verdict == "fail":
            continue
        if backend in skipped_backends:
            excluded[backend] = "the verdict of the encoder's own model does not cover it"
            continue
        try:
            result = BackendResult.measure(model, backend, images, reference, limits)
        except (BackendError, ModelError) as error:
            excluded[backend] = str(error)
            continue
        if get_worst_verdict([baseline.parity.verdict, result.parity.verdict]) != baseline.parity.verdict:
            excluded[backend] = result.parity.reason
        elif disagreement := result.describe_disagreement(baseline):
            excluded[backend] = disagreement
        else:
            covered_backends.append(backend)
    return replace(
        baseline.parity,
        backends=tuple(covered_backends),
        excluded_backends=excluded,
        processor_family=get_processor_family(),
    )


def _generate_hard_images(images: Dataset, preprocessing: Preprocessing) -> Iterator[Pixels]:
    """Blends of two images, one rotated by 180 degrees, which lie near a decision boundary."""
    generator = np.random.default_rng(0)
    for pair in generator.integers(len(images), size=(_HARD_IMAGE_COUNT, 2)).tolist():
        first, second = (preprocessing.to_tensor(images.read_image(index)) for index in pair)
        fraction = generator.uniform(*_BLEND_FRACTION_RANGE)
        yield (fraction * first + (1 - fraction) * second[::-1, ::-1]).astype(np.uint8)
