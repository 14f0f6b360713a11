"""`edgeclf export`: locks the run, selects the exporter for its kind, and enforces the verdict."""

from typing import TYPE_CHECKING

from edgeclf.options.conversion import ExportOptions
from edgeclf.runs.metadata import FrozenRunMetadata
from edgeclf.runs.run import Run
from edgeclf_export.parity import ParityLimits
from edgeclf_runtime.extras import require_extra, require_training_extras

if TYPE_CHECKING:
    from torch.nn import Module

    from edgeclf.conversion.summary import ExportResult


def require_export_extras(run: Run) -> None:
    if not isinstance(run.metadata, FrozenRunMetadata):
        require_training_extras("exporting")
        return
    for extra in ("cpu", "general", "report"):
        require_extra(extra, "exporting")


def export_run(run: Run, options: ExportOptions, module: Module | None = None) -> ExportResult:
    """`module` is the one from which an imported run was just created."""
    require_export_extras(run)
    from edgeclf.conversion.summary import ExportRefusedError

    limits = ParityLimits().override(options.min_agreement, options.max_accuracy_drop)
    run.require_finished()
    with run.acquire_lock():
        if isinstance(run.metadata, FrozenRunMetadata):
            from edgeclf.conversion.frozen_export import export_frozen_run

            result = export_frozen_run(run, options, limits)
        else:
            from edgeclf.conversion.exporting import export_network_run

            result = export_network_run(run, options, limits, module)
    if result.verdict == "fail":
        raise ExportRefusedError(f"int8 fails parity, so it is not written: {result.parity.reason}", result)
    if options.require_pass and result.verdict != "pass":
        raise ExportRefusedError(f"int8 parity is inconclusive: {result.parity.reason}", result)
    return result
