"""Frozen encoders as candidates for a budget."""

from collections.abc import Sequence
from dataclasses import dataclass

from edgeclf.options.training import TrainOptions
from edgeclf.runs.budget import RunBudget
from edgeclf.runs.run import Run
from edgeclf.training.budget.outputs import OutputSpec
from edgeclf.training.budget.search import Candidate, select_candidate
from edgeclf.training.budget.timing import estimate_min_latency_ms, get_cached_latency_ms, measure_latency_ms
from edgeclf.training.datasets import NewDataset, read_descriptions
from edgeclf.training.frozen.encoder import FrozenEncoder, open_encoder
from edgeclf_runtime.images.preprocessing import Preprocessing
from edgeclf_runtime.loading import GENERAL_MODEL, is_general, read_model
from edgeclf_runtime.model.file import ModelFile
from edgeclf_runtime.zero_shot.checkpoint import count_missing_bytes
from edgeclf_runtime.zero_shot.encoders import IMAGE_SIZES

_GENERAL_SIZE_BYTES = 97_000_000
_GENERAL_EMBEDDING_SIZE = 768
_GENERAL_MULTIPLY_ADDS_PER_PIXEL = 350_000
_MAX_INT8_SPEEDUP = 4
_BYTES_PER_HEAD_WEIGHT = 8  # In float32, for the class head and the familiarity head.


@dataclass(eq=False)
class EncoderCandidate(Candidate):
    model: ModelFile
    is_photo_data: bool

    def measure_latency_ms(self) -> float:
        key = self.model.hash, self.is_photo_data
        return get_cached_latency_ms(key, lambda: measure_latency_ms(self.model, self.is_photo_data))


class GeneralCandidate(Candidate):
    def measure_latency_ms(self) -> float:
        """Before the download, assume that int8 is no faster than float."""
        image_size = self.preprocessing.width

        def measure() -> float:
            if count_missing_bytes():
                return _MAX_INT8_SPEEDUP * self.min_latency_ms
            return measure_latency_ms(read_model(GENERAL_MODEL, image_size=image_size), is_photo_data=True)

        return get_cached_latency_ms((GENERAL_MODEL, image_size, bool(count_missing_bytes())), measure)


def select_requested_encoder(
    options: TrainOptions, new_dataset: NewDataset | None, parent_run: Run | None
) -> tuple[FrozenEncoder, RunBudget]:
    """Open the encoder that `--from` names, or raise `InputError` if it cannot meet the budget."""
    assert options.from_run
    if new_dataset:
        outputs = OutputSpec.from_dataset(new_dataset)
    else:
        outputs = OutputSpec.from_descriptions(*read_descriptions(options, parent_run))
    if parent_run is None and is_general(options.from_run):
        selected, budget = select_candidate(list_general_candidates(outputs, options.size), options)
        return open_encoder(GENERAL_MODEL, selected.preprocessing.width), budget
    encoder = open_encoder(parent_run or options.from_run, options.size)
    _, budget = select_candidate([_build_encoder_candidate(encoder, outputs)], options)
    return encoder, budget


def _build_encoder_candidate(encoder: FrozenEncoder, outputs: OutputSpec) -> EncoderCandidate:
    model = encoder.model
    return EncoderCandidate(
        name=encoder.name,
        preprocessing=model.info.preprocessing,
        probe_accuracy=None,
        max_size_bytes=model.size + _estimate_head_bytes(encoder.heads.embedding_size, outputs),
        min_latency_ms=0,
        model=model,
        is_photo_data=outputs.is_photo_data,
    )


def list_general_candidates(outputs: OutputSpec, image_size: int | None = None) -> Sequence[Candidate]:
    return [
        GeneralCandidate(
            name=GENERAL_MODEL,
            preprocessing=Preprocessing(size, size, 3),
            probe_accuracy=None,
            max_size_bytes=_GENERAL_SIZE_BYTES + _estimate_head_bytes(_GENERAL_EMBEDDING_SIZE, outputs),
            min_latency_ms=estimate_min_latency_ms(
                _GENERAL_MULTIPLY_ADDS_PER_PIXEL * size**2 / _MAX_INT8_SPEEDUP
            ),
        )
        for size in ([image_size] if image_size else IMAGE_SIZES)
    ]


def _estimate_head_bytes(embedding_size: int, outputs: OutputSpec) -> int:
    return _BYTES_PER_HEAD_WEIGHT * embedding_size * outputs.output_count + outputs.metadata_bytes
