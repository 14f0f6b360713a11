"""Runs the training loop for a new or a resumed run, then calibrates, scores and saves the model."""

import logging
import time
from dataclasses import replace
from functools import partial

from edgeclf.models.network import Network
from edgeclf.runs.run import Run
from edgeclf.training.checkpoints import save_checkpoint, save_trained_model
from edgeclf.training.device import Device
from edgeclf.training.distillation import DistillationData
from edgeclf.training.loop import train_network
from edgeclf.training.network_heads import fit_network_heads, predict_subset
from edgeclf.training.predictions import select_split
from edgeclf.training.reporting import write_run_report
from edgeclf.training.result import TrainingResult, summarize_run
from edgeclf.training.scoring import attach_results
from edgeclf.training.state import TrainingState, evaluate_network
from edgeclf.training.step import TrainingData
from edgeclf.training.upright import fit_view_preference

log = logging.getLogger(__name__)

_UNTRAINED_METRICS_IMAGE_COUNT = 500


def complete_run(
    run: Run,
    distillation: DistillationData,
    training_data: TrainingData,
    network: Network,
    state: TrainingState,
    device: Device,
    start_time: float,
    fold_accuracies: tuple[float, ...],
) -> TrainingResult:
    """`start_time` is a `time.perf_counter()` value, from which `train_seconds` is measured."""
    metadata = run.require_trained()
    data = distillation.data
    save_state = partial(save_checkpoint, run)
    try:
        train_network(network, training_data, metadata.recipe, state, device, metadata.seed, save_state)
        metadata = replace(metadata, status="finished")
    except KeyboardInterrupt:
        log.warning("Interrupted: keeping the best weights so far.")
        metadata = replace(metadata, status="interrupted")
        if not state.history:
            train = evaluate_network(
                network, training_data.train.select_sample(_UNTRAINED_METRICS_IMAGE_COUNT), device
            )
            validation = evaluate_network(network, training_data.validation, device)
            state.record_epoch(0, network, train.loss, train.accuracy, validation)
    save_state(state)

    network.load_stored_tensors(state.best_tensors)
    if metadata.recipe.find_upright:
        fit_view_preference(network, training_data.train, training_data.validation, device)
    model, validation_predictions = fit_network_heads(network, training_data, distillation, device)
    metadata = replace(metadata, attributes={name: head.labels for name, head in model.attributes.items()})
    test_predictions = predict_subset(model, select_split(data, "test", prefer_human_labels=True))
    parameter_count = sum(parameter.numel() for parameter in network.parameters())
    metadata = attach_results(metadata, data, validation_predictions, test_predictions, parameter_count)
    assert metadata.results
    train_seconds = round(time.perf_counter() - start_time, 2)
    results = replace(metadata.results, train_seconds=train_seconds, folds=fold_accuracies)

    run.remove_exports()
    save_trained_model(run, model)
    run.save_as_latest(replace(metadata, history=tuple(state.history), results=results))
    write_run_report(
        run, data, test_predictions, network, attributes=test_predictions.get_attribute_outputs(metadata)
    )
    return summarize_run(run)
