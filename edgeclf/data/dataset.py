"""A data set: its specification, its samples, and the source of each image."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from edgeclf.data.problems import Problem
from edgeclf_runtime.errors import PictureError
from edgeclf_runtime.images.decoding import Pixels, open_image, read_image_file, read_image_size

type Split = Literal["train", "validation", "test"]
type OriginKind = Literal["kiosk", "dataset"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "validation": "validation",
    "val": "validation",
    "valid": "validation",
    "test": "test",
    "testing": "test",
}
BUILT_IN_NAMES = ("fashion-mnist", "fashion-mnist-sample", "mnist")
MAX_IMAGES = 2_000_000
MAX_NATIVE_SIDE = 64
_MAX_LISTED_MEMBERS = 4
_PROBE_COUNT = 32  # How many files decide `native_shape` and `is_grey`.
_MAX_GREY_SPREAD = 2  # Between the channels of a grey pixel, after JPEG compression.


@dataclass(frozen=True)
class DataSpec:
    """A DATA argument and the options that say how to read it."""

    source: str
    test: str | None = None
    images: str | None = None
    file_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    group_column: str | None = None
    group_pattern: str | None = None
    attribute_columns: Sequence[str] | None = None
    """The label columns after the first. None, like the other fields, where no option sets it."""
    members: Sequence[DataSpec] | None = None
    """The sources of a pool, with absolute paths. A pool's `source` is only for display."""

    def __post_init__(self) -> None:
        for spec_field in fields(self):  # Python callers pass paths, and a spec is stored as JSON.
            value = getattr(self, spec_field.name)
            if isinstance(value, os.PathLike):
                object.__setattr__(self, spec_field.name, os.fspath(value))

    @classmethod
    def from_members(cls, members: Iterable[DataSpec]) -> Self:
        """The pool of `members`, whatever their order. Of two with one source, the first is kept."""
        member_by_path: dict[Path, DataSpec] = {}
        for member in members:
            member_by_path.setdefault(Path(member.source).resolve(), member.to_absolute())
        unique_members = tuple(member_by_path[path] for path in sorted(member_by_path))
        names = [Path(member.source).stem for member in unique_members]
        if len(names) > _MAX_LISTED_MEMBERS:
            names[_MAX_LISTED_MEMBERS:] = [f"{len(names) - _MAX_LISTED_MEMBERS} more"]
        return cls(" + ".join(names), members=unique_members)

    def get_options(self) -> dict[str, Any]:
        """The reader options that are set."""
        options = {name: value for name, value in vars(self).items() if name not in ("source", "members")}
        return {name: value for name, value in options.items() if value is not None}

    def list_members(self) -> list[DataSpec]:
        """A pool's members, to which its own options apply, or else this spec."""
        if self.members is None:
            return [self]
        return [replace(member, **self.get_options()) for member in self.members]

    def to_absolute(self) -> Self:
        """The same data, from any working directory."""

        def make_absolute(source: str) -> str:
            return source if source in BUILT_IN_NAMES else str(Path(source).absolute())

        return replace(
            self,
            source=self.source if self.members else make_absolute(self.source),
            test=self.test and make_absolute(self.test),
            images=self.images and str(Path(self.images).absolute()),
        )


class Origin(NamedTuple):
    """The member of a pool that a sample is reported under."""

    name: str
    kind: OriginKind


class Sample(NamedTuple):
    name: str
    """For display, and never absolute: "train/hat/1.jpg" or "train.csv line 14"."""
    label: str | None
    split: Split | None = None
    group: str | None = None
    model_labelled: bool = False
    attributes: Mapping[str, str] = {}
    """The value of each attribute that has one for this image."""
    origin: Origin | None = None
    """None unless the data is pooled."""

    @property
    def is_from_kiosk(self) -> bool:
        return self.origin is not None and self.origin.kind == "kiosk"


class _ImageProbe(NamedTuple):
    size: tuple[int, int]
    is_grey: bool


class PackedImage(Protocol):
    """An image file inside another file."""

    @property
    def name(self) -> str: ...

    def read(self) -> bytes: ...


type ImageSource = Path | PackedImage | Pixels


@dataclass(frozen=True, eq=False)
class Dataset:
    spec: DataSpec
    samples: Sequence[Sample] = field(repr=False)
    sources: Pixels | Sequence[ImageSource] = field(repr=False)
    """All the pixels as [N, H, W, C], or the location of each sample's image."""
    labels: tuple[str, ...]
    problems: tuple[Problem, ...] = field(default=(), repr=False)
    drop_small_classes: bool = False
    """Whether a class too small to train is left out by name, where it would otherwise be an error."""
    class_renames: Mapping[str, str] = field(default_factory=dict)
    """From a class's earlier name to its present one, where a kiosk has renamed or merged it."""

    def __len__(self) -> int:
        return len(self.samples)

    def read_image(self, index: int) -> bytes | Pixels:
        """The file's bytes or the raw pixels. Safe from any thread. Raises `PictureError`."""
        source = self.sources[index]
        if isinstance(source, np.ndarray):
            return source
        return read_image_file(source) if isinstance(source, Path) else source.read()

    def get_path(self, index: int) -> Path | None:
        """The image's own file, if it has one."""
        source = self.sources[index]
        return source if isinstance(source, Path) else None

    def select(self, indices: Iterable[int] | NDArray[np.integer]) -> Self:
        """These samples, in this order. `labels` stays whole, so that class indices keep their meaning."""
        rows = [int(index) for index in indices]
        sources = self.sources
        return replace(
            self,
            samples=[self.samples[row] for row in rows],
            sources=sources[rows] if isinstance(sources, np.ndarray) else [sources[row] for row in rows],
        )

    @cached_property
    def attributes(self) -> dict[str, tuple[str, ...]]:
        """Each attribute's sorted values. Unlike `labels`, only those that these samples have."""
        values_by_name = defaultdict(set)
        for sample in self.samples:
            for name, value in sample.attributes.items():
                values_by_name[name].add(value)
        return {
            name: tuple(sorted(values, key=get_natural_sort_key)) for name, values in values_by_name.items()
        }

    @property
    def native_shape(self) -> tuple[int, int, int] | None:
        """The common shape of raw pixels or of small files, estimated from `_PROBE_COUNT` files."""
        if isinstance(self.sources, np.ndarray):
            height, width, channels = self.sources.shape[1:]
            return height, width, channels
        sizes = {probe.size for probe in self._probes}
        if len(sizes) != 1:
            return None
        width, height = sizes.pop()
        if max(width, height) > MAX_NATIVE_SIDE:
            return None
        return height, width, 1 if self.is_grey else 3

    @property
    def is_grey(self) -> bool:
        if isinstance(self.sources, np.ndarray):
            return bool(self.sources.shape[3] == 1)
        return bool(self._probes) and all(probe.is_grey for probe in self._probes)

    @cached_property
    def _probes(self) -> list[_ImageProbe]:
        probes = []
        for index in np.linspace(0, len(self) - 1, min(len(self), _PROBE_COUNT)).astype(int):
            try:
                image = self.read_image(index)
                thumbnail = np.asarray(open_image(image, (32, 32)).convert("RGB"))
            except PictureError:
                continue  # Loading reports it.
            is_grey = bool(np.ptp(thumbnail, axis=2).max() <= _MAX_GREY_SPREAD)
            probes.append(_ImageProbe(get_image_size(image), is_grey))
        return probes


def get_image_size(image: bytes | Pixels) -> tuple[int, int]:
    """The width and height of an encoded image or of raw pixels."""
    return read_image_size(image) if isinstance(image, bytes) else (image.shape[1], image.shape[0])


def get_natural_sort_key(text: str) -> tuple[list[str | tuple[int, str]], str]:
    """A sort key that puts "size 2" before "size 10"."""
    parts = re.split(r"0*([0-9]+)", text.casefold())
    return [(len(part), part) if index % 2 else part for index, part in enumerate(parts)], text


def source_exists(source: str | None) -> bool:
    return source in BUILT_IN_NAMES or bool(source and Path(source).exists())


def collect_origins(samples: Iterable[Sample]) -> list[Origin]:
    return sorted({sample.origin for sample in samples if sample.origin})


def collect_labels(samples: Iterable[Sample]) -> tuple[str, ...]:
    labels = {sample.label for sample in samples if sample.label is not None}
    return tuple(sorted(labels, key=get_natural_sort_key))
