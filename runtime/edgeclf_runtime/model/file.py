"""The model file: one plain ONNX graph, and edgeclf's versioned metadata inside it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from edgeclf_runtime.errors import InputError, ModelError
from edgeclf_runtime.files import open_atomic
from edgeclf_runtime.heads.head_set import DEFAULT_CONFIDENCE_THRESHOLD, HeadSet
from edgeclf_runtime.images.preprocessing import Preprocessing
from edgeclf_runtime.model.content import Content, MemoryContent, open_content
from edgeclf_runtime.model.envelope import NotSelfContainedError, check_self_contained, read_metadata
from edgeclf_runtime.model.schema import MetadataDocument, Precision
from edgeclf_runtime.validation import parse_document

FORMAT_VERSION = 2
METADATA_KEY = "edgeclf"
MAX_MODEL_BYTES = 1 << 30
INPUT_NAME = "pictures"
PROBABILITIES_OUTPUT = "probabilities"
LOGITS_OUTPUT = "logits"
FAMILIARITY_OUTPUT = "familiarity"
EMBEDDING_OUTPUT = "embedding"
UPRIGHT_OUTPUT = "upright"
# Its files, which kiosks keep under their retrained heads, were written without `any_angle`.
_FOUR_VIEW_GARMENTS_ENCODER_ID = "0701a503424dc2dd75bd1256ed919aa9"


def get_attribute_output(name: str) -> str:
    # Protobuf strings cannot hold the lone surrogates of a name that is not UTF-8.
    return f"attributes/{name}".encode(errors="backslashreplace").decode()


@dataclass(frozen=True)
class Thresholds:
    """The minimums for a `sure` prediction, and a two-class model's decision threshold."""

    confidence: float = DEFAULT_CONFIDENCE_THRESHOLD
    familiarity: float | None = None
    binary: float | None = None
    """The probability from which the second class is predicted, whichever class is positive."""
    positive_index: int = 1
    """The class that `--threshold` and the reports refer to. It changes no prediction by itself."""


@dataclass(frozen=True)
class SelfCheck:
    """The expected logits of the generated images, and the maximum relative error."""

    logits: list[list[float]]
    tolerance: float


@dataclass(frozen=True)
class ModelInfo:
    labels: tuple[str, ...]
    preprocessing: Preprocessing
    precision: Precision = "float32"
    thresholds: Thresholds = field(default_factory=Thresholds)
    self_check: SelfCheck | None = None
    parity: dict[str, Any] | None = None
    architecture: str = ""
    label_source: str = "human"  # Or "model-labelled", "mixed" or "descriptions".
    attributes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    attribute_thresholds: Mapping[str, float] = field(default_factory=dict)
    orientations: tuple[str, ...] = ()
    """The labels of the upright head, if there is one."""
    any_angle: bool = False
    """Whether the model was trained for objects at any rotation."""
    encoder_id: str | None = None
    """Equal for files that compute the same embedding. None for a file with no embedding."""
    embedding_size: int | None = None
    text_encoder_id: str | None = None
    """The weights whose text embeddings can serve as this encoder's heads."""

    @property
    def takes_text_heads(self) -> bool:
        return self.text_encoder_id is not None

    def with_heads(self, heads: HeadSet) -> Self:
        """Return a copy with the labels and thresholds of `heads`."""
        familiarity_threshold = heads.familiarity_threshold if heads.familiarity else None
        thresholds = Thresholds(heads.confidence_threshold, familiarity_threshold, heads.binary_threshold)
        if heads.classes.labels == self.labels:
            thresholds = replace(thresholds, positive_index=self.thresholds.positive_index)
        return replace(
            self,
            labels=heads.classes.labels,
            thresholds=thresholds,
            attributes={name: head.labels for name, head in heads.attributes.items()},
            attribute_thresholds={name: heads.get_attribute_threshold(name) for name in heads.attributes},
            orientations=heads.upright.labels if heads.upright else (),
        )

    def get_output_shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the outputs that the graph must have, with their shapes for one image."""
        shapes: dict[str, tuple[int, ...]] = {
            PROBABILITIES_OUTPUT: (1, len(self.labels)),
            LOGITS_OUTPUT: (1, len(self.labels)),
        }
        if self.thresholds.familiarity is not None:
            shapes[FAMILIARITY_OUTPUT] = (1,)
        if self.embedding_size is not None:
            shapes[EMBEDDING_OUTPUT] = (1, self.embedding_size)
        for name, values in self.attributes.items():
            shapes[get_attribute_output(name)] = (1, len(values))
        if self.orientations:
            shapes[UPRIGHT_OUTPUT] = (1,)
        return shapes

    def to_json(self) -> str:
        """The text of a `MetadataDocument`."""
        preprocessing: dict[str, object] = {
            "height": self.preprocessing.height,
            "width": self.preprocessing.width,
            "channels": self.preprocessing.channels,
            "resize": self.preprocessing.resize,
        }
        if self.preprocessing.resize == "crop":
            preprocessing["crop_ratio"] = self.preprocessing.crop_ratio
        if self.preprocessing.interpolation != "bilinear":
            preprocessing["interpolation"] = self.preprocessing.interpolation
        thresholds = {
            "confidence": self.thresholds.confidence,
            "familiarity": self.thresholds.familiarity,
            "binary": self.thresholds.binary,
        }
        if self.thresholds.positive_index != Thresholds.positive_index:
            thresholds["positive_index"] = self.thresholds.positive_index
        self_check = None
        if self.self_check is not None:
            self_check = {"logits": self.self_check.logits, "tolerance": self.self_check.tolerance}
        encoder = None
        if self.encoder_id is not None:
            encoder = {
                "id": self.encoder_id,
                "embedding_size": self.embedding_size,
                "text_encoder_id": self.text_encoder_id,
            }
        attributes = {
            name: {"labels": values, "threshold": self.attribute_thresholds[name]}
            for name, values in self.attributes.items()
        }
        return json.dumps(
            {
                "format_version": FORMAT_VERSION,
                "labels": self.labels,
                "preprocessing": preprocessing,
                "precision": self.precision,
                "thresholds": thresholds,
                "self_check": self_check,
                "parity": self.parity,
                "architecture": self.architecture,
                "label_source": self.label_source,
                "encoder": encoder,
                "attributes": attributes,
                "orientations": self.orientations,
                "any_angle": self.any_angle,
            }
        )

    @classmethod
    def from_json(cls, text: str) -> Self:
        document = parse_document(MetadataDocument, text, FORMAT_VERSION)
        encoder = document.encoder
        return cls(
            labels=tuple(document.labels),
            preprocessing=Preprocessing(**document.preprocessing.model_dump()),
            precision=document.precision,
            thresholds=Thresholds(**document.thresholds.model_dump()),
            self_check=SelfCheck(document.self_check.logits, document.self_check.tolerance),
            parity=document.parity,
            architecture=document.architecture,
            label_source=document.label_source,
            attributes={name: tuple(attribute.labels) for name, attribute in document.attributes.items()},
            attribute_thresholds={
                name: attribute.threshold for name, attribute in document.attributes.items()
            },
            orientations=tuple(document.orientations),
            any_angle=document.any_angle
            or (encoder is not None and encoder.id == _FOUR_VIEW_GARMENTS_ENCODER_ID),
            encoder_id=encoder.id if encoder else None,
            embedding_size=encoder.embedding_size if encoder else None,
            text_encoder_id=encoder.text_encoder_id if encoder else None,
        )


@dataclass(frozen=True)
class ModelFile:
    """A model's bytes, verified to be complete and self-contained."""

    name: str
    source: Content = field(repr=False, compare=False)
    info: ModelInfo

    @property
    def hash(self) -> str:
        return self.source.hash

    @property
    def size(self) -> int:
        return self.source.size

    @property
    def content(self) -> bytes:
        """A large file is read again on each use: prefer `size`, `hash` and `write`."""
        return self.source.read_bytes()

    def write(self, path: Path) -> None:
        with open_atomic(path) as file:
            file.writelines(self.source.iterate_chunks())

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            if path.exists() and not path.is_file():  # A device or a pipe has no size to limit.
                raise ModelError(f"{path} is not a regular file")
            if path.stat().st_size > MAX_MODEL_BYTES:
                raise ModelError(f"{path} is over the limit of {MAX_MODEL_BYTES >> 20} MB for a model")
            return cls._parse_source(open_content(path), str(path))
        except OSError as error:
            raise ModelError(f"cannot read {path}: {error.strerror}") from error

    @classmethod
    def parse(cls, content: bytes, name: str) -> Self:
        return cls._parse_source(MemoryContent(content), name)

    @classmethod
    def _parse_source(cls, source: Content, name: str) -> Self:
        content = source.get_view()
        try:
            if not content:
                raise ValueError("empty")
            metadata = read_metadata(content)
            if METADATA_KEY not in metadata:
                raise ModelError(
                    f"{name} is not an edgeclf model: it has no labels or preprocessing. "
                    "If it is another ONNX classifier, convert it with `edgeclf import`"
                )
            check_self_contained(content)
        except NotSelfContainedError as error:
            raise ModelError(f"{name} is refused: {error}") from error
        except ValueError as error:
            raise ModelError(
                f"{name} is not a complete ONNX file: it is truncated or has another format"
            ) from error
        try:
            return cls(name, source, ModelInfo.from_json(metadata[METADATA_KEY]))
        except InputError as error:
            raise ModelError(f"{name}: {error}") from error
        except ValueError as error:
            raise ModelError(f"{name} has damaged metadata ({error}): export it again") from error


def check_heads_fit(model: ModelFile, heads: HeadSet) -> None:
    if model.info.embedding_size is None:
        raise ModelError(f"{model.name} has no embedding, so it takes no other heads: export it again")
    if heads.embedding_size != model.info.embedding_size:
        raise ModelError(
            f"the heads take embeddings of size {heads.embedding_size}, "
            f"and those of {model.name} have size {model.info.embedding_size}"
        )
