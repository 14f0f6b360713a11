"""What the data contributes to a model's size and latency."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from edgeclf.runs.attributes import merge_attributes
from edgeclf.training.datasets import NewDataset

_METADATA_BYTES = 8000  # With the verdict, and the input and output nodes.
_METADATA_BYTES_PER_OUTPUT = 100  # The bias, and the self-check's logits.


@dataclass(frozen=True)
class OutputSpec:
    labels: tuple[str, ...]
    attribute_values: tuple[str, ...]
    """Of all the attributes."""
    is_photo_data: bool

    @classmethod
    def from_dataset(cls, new_dataset: NewDataset) -> Self:
        dataset = new_dataset.dataset
        attributes = merge_attributes(dataset.attributes, new_dataset.attribute_descriptions)
        values = tuple(value for values in attributes.values() for value in values)
        return cls(dataset.labels, values, dataset.native_shape is None)

    @classmethod
    def from_descriptions(
        cls, classes: Mapping[str, str] | None, attributes: Mapping[str, Mapping[str, str]]
    ) -> Self:
        values = tuple(value for values in attributes.values() for value in values)
        return cls(tuple(classes or ()), values, is_photo_data=True)

    @property
    def output_count(self) -> int:
        return len(self.labels) + len(self.attribute_values)

    @property
    def metadata_bytes(self) -> int:
        name_bytes = len(json.dumps([*self.labels, *self.attribute_values]))
        return _METADATA_BYTES + _METADATA_BYTES_PER_OUTPUT * self.output_count + name_bytes
