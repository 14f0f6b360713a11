"""The public way to classify images."""

import copy
import logging
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property, partial
from operator import length_hint
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from edgeclf_runtime.backends.auto import is_cuda_candidate, is_cuda_worth_loading, open_checked_backend
from edgeclf_runtime.backends.base import Outputs
from edgeclf_runtime.backends.self_check import generate_check_images
from edgeclf_runtime.errors import EdgeclfError, InputError, ModelError, PictureError
from edgeclf_runtime.heads.head_set import HeadSet
from edgeclf_runtime.images.batching import convert_to_tensors, iterate_batches
from edgeclf_runtime.images.decoding import ImageInput, Pixels
from edgeclf_runtime.loading import DEFAULT_IMAGE_SIZE, has_float_file, load_text_heads, read_model
from edgeclf_runtime.model.binary import apply_binary_options
from edgeclf_runtime.model.classes_file import read_classes_file
from edgeclf_runtime.model.file import (
    EMBEDDING_OUTPUT,
    PROBABILITIES_OUTPUT,
    ModelFile,
    check_heads_fit,
)
from edgeclf_runtime.model.prediction import Prediction, compute_head_outputs, decode_outputs
from edgeclf_runtime.model.stored_heads import read_heads
from edgeclf_runtime.parallel import count_usable_cores, map_ordered

log = logging.getLogger(__name__)

MAX_THREADS = 256
# On a CPU, batches only spread the cost of a call. Larger ones leave the cache, and are slower.
_CPU_BATCH_PIXELS = 1 << 16
_MIN_CPU_BATCH_SIZE = 4
_MAX_CPU_BATCH_SIZE = 256

type _BatchConverter = Callable[[Sequence[ImageInput]], list[Pixels | PictureError]]


class Classifier:
    """A loaded model that has passed its self-check on this machine. Safe to share between threads."""

    def __init__(
        self,
        model: ModelFile,
        backend: str = "auto",
        threads: int | None = None,
        threshold: float | None = None,
        *,
        positive: str | None = None,
    ) -> None:
        if threads is not None and not 1 <= threads <= MAX_THREADS:
            raise InputError(f"threads must be from 1 to {MAX_THREADS}, not {threads}")
        self.model = model
        self.info = model.info
        self.threads = threads or 1
        self.worker_count = 1 if threads else count_usable_cores()
        self.engine = open_checked_backend(backend, model, self.threads)
        self._replacement_heads: HeadSet | None = None
        self.can_switch_to_cuda = backend == "auto" and is_cuda_candidate(model)
        self._apply_binary_options(threshold, positive)

    @classmethod
    def load(
        cls,
        model: str | os.PathLike[str],
        backend: str = "auto",
        threads: int | None = None,
        threshold: float | None = None,
        *,
        classes: str | os.PathLike[str] | None = None,
        image_size: int = DEFAULT_IMAGE_SIZE,
        positive: str | None = None,
    ) -> Self:
        """Load an .onnx file, a run, or the built-in "garments" or "general".

        By default one thread works on each image, and `predict_many` runs one image per core. With
        `threads`, that many work on one image at a time. `threshold` is the probability from which a
        two-class model predicts its `positive` class, by default the file's or else the second. For
        "general", `classes` is a classes file, and `image_size` is 224 or 160.
        """
        if classes is not None:
            read_classes_file(classes)  # An error in it comes before any download.
        precision = "float32" if backend == "cuda" and has_float_file(model) else None
        model_file = read_model(model, precision, image_size=image_size)
        if classes is None:
            return cls(model_file, backend, threads, threshold, positive=positive)
        heads = load_text_heads(model_file, classes)
        classifier = cls(model_file, backend, threads).with_heads(heads)
        classifier._apply_binary_options(threshold, positive)
        return classifier

    def _apply_binary_options(self, threshold: float | None, positive: str | None) -> None:
        thresholds = apply_binary_options(
            self.info.thresholds,
            self.labels,
            threshold,
            positive,
            has_independent_scores=positive is not None and self._has_independent_scores(),
        )
        self.info = replace(self.info, thresholds=thresholds)

    def _has_independent_scores(self) -> bool:
        if self.info.embedding_size is not None:  # Heads end in a softmax.
            return False
        outputs = self.engine.run(generate_check_images(self.info.preprocessing))
        return not np.allclose(outputs[PROBABILITIES_OUTPUT].sum(axis=1), 1)

    def with_heads(self, heads: HeadSet) -> Self:
        """Return a classifier that shares this one's session, and applies `heads` to its embedding."""
        check_heads_fit(self.model, heads)
        classifier = copy.copy(self)
        classifier.info = replace(self.info.with_heads(heads), parity=None)
        classifier._replacement_heads = heads
        return classifier

    @property
    def heads(self) -> HeadSet | None:
        """The heads in use, or None for a model with no embedding."""
        return self._replacement_heads or self._stored_heads

    @cached_property
    def _stored_heads(self) -> HeadSet | None:
        return read_heads(self.model)

    @property
    def labels(self) -> tuple[str, ...]:
        return self.info.labels

    @property
    def backend(self) -> str:
        return self.engine.name

    @property
    def precision(self) -> str:
        return self.info.precision

    def describe(self) -> str:
        threads = "1 thread" if self.threads == 1 else f"{self.threads} threads"
        return f"{self.model.name} ({self.precision}) on {self.backend}, {threads} per image"

    def predict(self, image: ImageInput) -> Prediction:
        """Classify a path, encoded bytes, a Pillow image or an RGB uint8 array."""
        try:
            tensor = self.info.preprocessing.to_tensor(image)
        except PictureError as error:
            raise _add_path_to_error(error, image) from error.__cause__
        return self._decode_row(self.engine.run(tensor[None]), 0)

    def predict_embedding(self, embedding: ArrayLike) -> Prediction:
        """Classify the `embedding` of an earlier prediction by the same encoder."""
        if self.heads is None:
            raise ModelError(f"{self.model.name} has no embedding")
        embeddings = np.asarray(embedding, np.float32)[None]
        return decode_outputs(self.info, compute_head_outputs(self.heads, embeddings))

    def predict_many(self, images: Iterable[ImageInput]) -> list[Prediction]:
        """Classify in batches on every core, in order. Only a few batches are in memory at once."""
        if isinstance(images, str | bytes | os.PathLike):
            raise InputError("predict_many takes several images: use predict for one")
        predictions = []
        with closing(self._classify_batches(images)) as batches:
            for batch, results in batches:
                for image, result in zip(batch, results, strict=True):
                    if isinstance(result, PictureError):
                        raise _add_path_to_error(result, image) from result.__cause__
                    predictions.append(result)
        return predictions

    def stream(self, images: Iterable[ImageInput]) -> Iterator[Prediction | PictureError]:
        """Like `predict_many`, but yields lazily, and yields the error for an unreadable image."""
        for _, results in self._classify_batches(images):
            yield from results

    def expect_image_count(self, image_count: int) -> None:
        """Let "auto" switch to CUDA, if `image_count` images repay its loading time.

        `predict_many` and `stream` call this themselves, unless their iterator has no length.
        """
        if not self.can_switch_to_cuda:
            return
        if is_cuda_worth_loading(self.engine, self.model, image_count / self.worker_count):
            self.can_switch_to_cuda = False
            try:
                self.engine = open_checked_backend("cuda", self.model, self.threads)
            except EdgeclfError as error:
                log.warning("Skipping a backend: %s", error)

    def _classify_batches(
        self, images: Iterable[ImageInput]
    ) -> Generator[tuple[list[ImageInput], list[Prediction | PictureError]]]:
        if image_count := length_hint(images):
            self.expect_image_count(image_count)
        preprocessing = self.info.preprocessing
        convert: _BatchConverter = partial(convert_to_tensors, preprocessing)
        with ExitStack() as stack:
            if self.backend == "cuda" and self.worker_count > 1:
                from edgeclf_runtime.images.decoder_pool import DecoderPool

                pool = stack.enter_context(closing(DecoderPool(preprocessing, self.worker_count)))
                convert = pool.convert_to_tensors
            batches = iterate_batches(images, self._select_batch_size(), self.worker_count)
            yield from map_ordered(
                lambda batch: (batch, self._classify_tensors(convert(batch))), batches, self.worker_count
            )

    def _select_batch_size(self) -> int:
        if self.backend == "cuda":
            from edgeclf_runtime.backends.cuda import BATCH_SIZE

            return BATCH_SIZE
        size = _CPU_BATCH_PIXELS // (self.info.preprocessing.height * self.info.preprocessing.width)
        return 1 if size < _MIN_CPU_BATCH_SIZE else min(size, _MAX_CPU_BATCH_SIZE)

    def _classify_tensors(self, tensors: list[Pixels | PictureError]) -> list[Prediction | PictureError]:
        readable = [tensor for tensor in tensors if not isinstance(tensor, PictureError)]
        outputs = self.engine.run(np.array(readable)) if readable else {}
        rows = iter(range(len(readable)))
        return [
            tensor if isinstance(tensor, PictureError) else self._decode_row(outputs, next(rows))
            for tensor in tensors
        ]

    def _decode_row(self, outputs: Outputs, row: int) -> Prediction:
        if self._replacement_heads is None:
            return decode_outputs(self.info, outputs, row)
        # One row at a time, since BLAS rounds a matrix product differently from a vector product.
        embeddings = outputs[EMBEDDING_OUTPUT][row : row + 1]
        return decode_outputs(self.info, compute_head_outputs(self._replacement_heads, embeddings))


def _add_path_to_error(error: PictureError, image: ImageInput) -> PictureError:
    return PictureError(f"{os.fspath(image)}: {error}") if isinstance(image, str | os.PathLike) else error
