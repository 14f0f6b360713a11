"""Items, their predictions and their label histories."""

import random
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated, Literal, TypedDict

from annotated_types import Interval

type Split = Literal["train", "validation", "test"]


class Question(StrEnum):
    """Why the kiosk asked for a label."""

    SPOT_CHECK = "spot_check"
    NOT_SURE = "not_sure"


class LabelReason(StrEnum):
    SPOT_CHECK = "spot_check"
    NOT_SURE = "not_sure"
    CORRECTION = "correction"
    REVIEW = "review"


class EventKind(StrEnum):
    LABEL = "label"
    DELETE = "delete"
    UNDO = "undo"


class ItemAttribute(TypedDict):
    """The prediction of one attribute."""

    label: str
    confidence: Annotated[float, Interval(ge=0, le=1)]
    sure: bool


class ItemEvent(TypedDict):
    """An item as standard output and the publishers give it."""

    id: str
    label: str | None
    bin: str
    confidence: float | None
    sure: bool
    source_seconds: float
    time: str
    seq: int | None
    model: str | None
    asked: Question | None
    attributes: dict[str, ItemAttribute]
    file: str | None


class ItemOutcome(TypedDict):
    """People's labels where there are any, and otherwise the prediction."""

    label: str | None
    bin: str
    attribute_labels: dict[str, str]
    deleted: bool


class Correction(ItemOutcome):
    """A change of an item's outcome."""

    id: str
    time: str
    cause: str
    """A `StepKind`, or "undo"."""
    revision: int
    """Increases with each change of one item."""
    previous: ItemOutcome


ASK_BIN = "ask"
"""The bin of an item whose uncertain class or attribute decides its bin, or whose class has no bin."""
NONE_OF_THESE = ""
"""The label of an item that has no class, or none of an attribute's values. It is not a valid name."""

_SPLIT_BLOCK: tuple[Split, ...] = (*13 * ("train",), *3 * ("validation",), *4 * ("test",))
_SPOT_CHECK_TEST_PROBABILITY = 0.5


@dataclass(frozen=True, slots=True)
class ItemPrediction:
    """The prediction and bin as they were shown. `label` is None if there was no model."""

    model: str | None
    label: str | None
    confidence: float | None
    sure: bool
    bin: str
    asked: Question | None = None
    ask_probability: float = 0.0
    attributes: Mapping[str, ItemAttribute] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class LabelState:
    """The result of an item's label history."""

    sorted_into: str
    human_label: str | None = None
    reason: LabelReason | None = None
    answered: bool = False
    """Whether the kiosk's question was answered at the table, where the prediction was hidden."""
    deleted: bool = False
    attribute_labels: Mapping[str, str] = field(default_factory=dict)
    """People's labels by attribute name. They are independent of `human_label`, which is the class."""


@dataclass(frozen=True, slots=True)
class Item:
    id: str
    time: str
    day: str
    """The date by the kiosk's own time zone."""
    source_seconds: float
    prediction: ItemPrediction
    split: Split
    test_probability: float
    image_bytes: int
    label_state: LabelState
    action: str | None = None
    """The id of the action that set `label_state`."""
    source_key: str | None = None
    """Identifies the file in a watched directory, so that a restart does not sort it again."""
    seq: int | None = None
    """None until the item is in the database."""
    file: str | None = None
    """The image's path within a watched directory."""

    def get_known_attributes(self) -> dict[str, tuple[str]]:
        """Each attribute's one possible value: a person's label, or else a sure prediction."""
        attributes = self.prediction.attributes
        predicted = {
            name: (attribute["label"],) for name, attribute in attributes.items() if attribute["sure"]
        }
        return predicted | {name: (value,) for name, value in self.label_state.attribute_labels.items()}

    def to_event(self) -> ItemEvent:
        return {
            "id": self.id,
            "label": self.prediction.label,
            "bin": self.prediction.bin,
            "confidence": self.prediction.confidence,
            "sure": self.prediction.sure,
            "source_seconds": self.source_seconds,
            "time": self.time,
            "seq": self.seq,
            "model": self.prediction.model,
            "asked": self.prediction.asked,
            "attributes": dict(self.prediction.attributes),
            "file": self.file,
        }


@dataclass(frozen=True, slots=True)
class LabelEvent:
    """One entry in an item's append-only history."""

    action: str
    follows: str | None
    kind: EventKind
    time: str
    label_state: LabelState


@dataclass(frozen=True)
class ItemRecord:
    item: Item
    history: list[LabelEvent]


def get_initial_label_state(prediction: ItemPrediction) -> LabelState:
    # Today's counts would give away a spot check's hidden prediction.
    return LabelState(ASK_BIN if prediction.asked else prediction.bin)


def get_utc_time() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def get_local_day() -> str:
    return datetime.now().date().isoformat()


def draw_split(item_index: int, asked: Question | None) -> tuple[Split, float]:
    """Return the item's split, and the probability that it had of being "test".

    Each block of 20 items is a permutation of `_SPLIT_BLOCK`, so that a small data set has every split. Spot
    checks are scarce, add little to training and alone measure sure predictions, so more are held out.
    """
    if asked == Question.SPOT_CHECK:
        is_held_out = random.random() < _SPOT_CHECK_TEST_PROBABILITY
        return "test" if is_held_out else "train", _SPOT_CHECK_TEST_PROBABILITY
    block_size = len(_SPLIT_BLOCK)
    block_index, offset = divmod(item_index, block_size)
    block = random.Random(block_index).sample(_SPLIT_BLOCK, block_size)
    return block[offset], _SPLIT_BLOCK.count("test") / block_size
