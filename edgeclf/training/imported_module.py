"""Loads the torch model that an imported run stores."""

from torch import nn

from edgeclf.models.exported_program import load_exported_program
from edgeclf.runs.run import ORIGINAL_PROGRAM_FILE, ORIGINAL_WEIGHTS_FILE, Run


def load_imported_module(run: Run) -> nn.Module | None:
    """None if the run was not imported from a torch file."""
    if (run.path / ORIGINAL_PROGRAM_FILE).is_file():
        return load_exported_program(run.path / ORIGINAL_PROGRAM_FILE)
    if not (run.path / ORIGINAL_WEIGHTS_FILE).is_file():
        return None
    from edgeclf.models.timm_weights import load_timm_model

    size = run.metadata.preprocessing.height, run.metadata.preprocessing.width
    return load_timm_model(run.path / ORIGINAL_WEIGHTS_FILE, run.metadata.architecture, size).module
