"""Runs a run's source model in eager torch."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from edgeclf.runs.run import Run
from edgeclf.training.checkpoints import create_torch_runner
from edgeclf.training.imported_module import load_imported_module
from edgeclf_runtime.images.decoding import Pixels


def create_source_runner(run_path: Path, thread_count: int) -> Callable[[Pixels], NDArray[np.float32]]:
    """It sets the process's thread count, so only a benchmark worker calls it."""
    run = Run.open(run_path)
    module = load_imported_module(run)
    if module is None:
        return create_torch_runner(run_path, thread_count)
    torch.set_num_threads(thread_count)

    @torch.inference_mode()
    def compute_scores(images: Pixels) -> NDArray[np.float32]:
        scores: torch.Tensor = module(torch.from_numpy(run.metadata.input_transform.apply(images)))
        return scores.numpy()

    return compute_scores
