"""`edgeclf train`: selects between fitting heads on a frozen encoder and training a network."""

import logging
import time
from pathlib import Path

from edgeclf.options.training import TrainOptions
from edgeclf.runs.metadata import FrozenRunMetadata
from edgeclf.runs.run import METADATA_FILE, Run, check_output_unused
from edgeclf.training.datasets import NewDataset, is_large_enough_to_fine_tune, read_new_dataset
from edgeclf.training.frozen.encoder import FrozenEncoder, open_encoder
from edgeclf.training.frozen.pipeline import check_options, fit_frozen_run, list_inapplicable_flags
from edgeclf.training.remote_sources import download_remote_sources
from edgeclf.training.result import TrainingResult
from edgeclf_runtime.extras import has_extra, require_extra, require_training_extras
from edgeclf_runtime.loading import GENERAL_MODEL
from edgeclf_runtime.zero_shot.checkpoint import WEIGHTS
from edgeclf_runtime.zero_shot.download import DownloadError

log = logging.getLogger(__name__)

_DOWNLOAD_SIZE = f"{WEIGHTS.size_bytes / 1e6:.0f} MB"


def run_training(options: TrainOptions) -> TrainingResult:
    start_time = time.perf_counter()
    if not options.resume:
        check_output_unused(options.output_directory)
    options = download_remote_sources(options)
    if options.resume:
        require_training_extras("training")
        from edgeclf.training.pipeline import resume_run

        return resume_run(options, start_time)
    parent_run = None
    if options.from_run and (Path(options.from_run) / METADATA_FILE).is_file():
        parent_run = Run.open(options.from_run)
    if options.from_run and (parent_run is None or isinstance(parent_run.metadata, FrozenRunMetadata)):
        return _fit_requested_heads(options, parent_run, start_time)

    require_training_extras("training")
    if parent_run:
        parent_run.require_trained()
    new_dataset = read_new_dataset(options, parent_run)
    prefers_general = parent_run is None and _is_general_preferred(options, new_dataset)
    if options.has_budget:
        return _train_within_budget(options, new_dataset, parent_run, prefers_general, start_time)
    if prefers_general and (encoder := _open_general_encoder(None)):
        return fit_frozen_run(options, encoder, new_dataset, None, start_time)
    from edgeclf.training.pipeline import start_run

    return start_run(options, new_dataset, parent_run, start_time)


def _train_within_budget(
    options: TrainOptions,
    new_dataset: NewDataset,
    parent_run: Run | None,
    prefers_general: bool,
    start_time: float,
) -> TrainingResult:
    from edgeclf.training.budget.encoders import list_general_candidates
    from edgeclf.training.budget.networks import NetworkCandidate
    from edgeclf.training.budget.outputs import OutputSpec
    from edgeclf.training.budget.search import select_candidate
    from edgeclf.training.budget.variants import list_network_candidates
    from edgeclf.training.pipeline import start_run

    networks = list_network_candidates(options, new_dataset, parent_run)
    encoders = list_general_candidates(OutputSpec.from_dataset(new_dataset)) if prefers_general else []
    selected, budget = select_candidate([*encoders, *networks], options)
    if not isinstance(selected, NetworkCandidate):
        if encoder := _open_general_encoder(selected.preprocessing.width):
            return fit_frozen_run(options, encoder, new_dataset, None, start_time, budget)
        selected, budget = select_candidate(networks, options)
    return start_run(options, new_dataset, parent_run, start_time, selected.selection, budget)


def _fit_requested_heads(options: TrainOptions, parent_run: Run | None, start_time: float) -> TrainingResult:
    assert options.from_run
    require_extra("cpu", "fitting heads")
    check_options(options, parent_run)
    new_dataset = None
    if options.data is not None or (parent_run and parent_run.metadata.data):
        require_extra("report", "fitting heads")
        new_dataset = read_new_dataset(options, parent_run)
    budget = None
    if options.has_budget:
        require_extra("general", "a budget")
        from edgeclf.training.budget.encoders import select_requested_encoder

        encoder, budget = select_requested_encoder(options, new_dataset, parent_run)
    else:
        encoder = open_encoder(parent_run or options.from_run, options.size)
    return fit_frozen_run(options, encoder, new_dataset, parent_run, start_time, budget)


def _is_general_preferred(options: TrainOptions, new_dataset: NewDataset) -> bool:
    """Whether there are few photos, and nothing rules out the general model."""
    dataset = new_dataset.dataset
    if dataset.native_shape or is_large_enough_to_fine_tune(dataset):
        return False
    hint = "With so few photos, --from general is usually far more accurate."
    if flags := list_inapplicable_flags(options):
        log.info("%s It is not used, because of %s.", hint, flags[0])
        return False
    if any(sample.label is None or sample.model_labelled for sample in dataset.samples):
        log.info("%s It is not used, because only a network learns from unlabelled photos.", hint)
        return False
    if not has_extra("general"):
        log.warning("%s It is not used, because the general extra is not installed.", hint)
        return False
    return True


def _open_general_encoder(image_size: int | None) -> FrozenEncoder | None:
    log.info(
        "Choosing --from general, because it is the most accurate with so few photos. "
        "Its first use downloads %s.",
        _DOWNLOAD_SIZE,
    )
    try:
        return open_encoder(GENERAL_MODEL, image_size)
    except DownloadError as error:
        log.warning("Using --effort quick in place of --from general, which costs accuracy: %s.", error)
        return None
