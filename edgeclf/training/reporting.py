"""A run's report.html."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from edgeclf.data.loading import LoadedData
from edgeclf.metrics.attributes import AttributeOutputs, score_attributes
from edgeclf.metrics.predictions import LabelledPredictions
from edgeclf.reports.content import ExportRow, LayerSummary, ReportContent
from edgeclf.reports.run_report import write_report
from edgeclf.runs.metadata import TrainedRunMetadata
from edgeclf.runs.run import REPORT_FILE, Run
from edgeclf.training.predictions import Predictions, select_split

if TYPE_CHECKING:
    from edgeclf.models.network import Network


def write_run_report(
    run: Run,
    data: LoadedData,
    test_predictions: Predictions,
    network: Network | None,
    exports: Sequence[ExportRow] = (),
    export_notes: Sequence[str] = (),
    attributes: Mapping[str, AttributeOutputs] | None = None,
) -> None:
    """`attributes` has the same rows as `test_predictions`."""
    metadata = run.metadata
    predictions = LabelledPredictions(
        "test",
        data.dataset.select(select_split(data, "test", True).indices),
        metadata.labels,
        test_predictions.probabilities,
        test_predictions.get_sure_mask(metadata.thresholds),
        metadata.thresholds.binary,
        metadata.thresholds.positive_index,
    )
    attribute_scores, attribute_warnings = score_attributes(predictions.dataset, attributes or {})
    layers: list[LayerSummary] = []
    if network is not None:
        from edgeclf.training.layer_summary import summarize_layers  # Other runs need no torch.

        layers = summarize_layers(network, metadata.preprocessing)
    content = ReportContent(
        title=f"edgeclf: {metadata.architecture}",
        predictions=predictions,
        data=data,
        history=metadata.history if isinstance(metadata, TrainedRunMetadata) else (),
        layers=layers,
        settings=_describe_settings(run),
        exports=exports,
        export_notes=export_notes,
        warnings=[*metadata.notes, *attribute_warnings],
        attributes=attribute_scores,
        private_settings={
            "Run": run.path.resolve().name,
            "Data": ", ".join(Path(spec.source).resolve().name for spec in metadata.data),
        },
    )
    write_report(run.path / REPORT_FILE, content, include_images=not metadata.no_pictures)


def _describe_settings(run: Run) -> dict[str, str]:
    metadata = run.metadata
    preprocessing = metadata.preprocessing
    results = run.require_finished()
    colour_mode = "grey" if preprocessing.channels == 1 else "colour"
    settings: dict[str, object] = {
        "Model": metadata.architecture,
        "Input": f"{preprocessing.width}x{preprocessing.height}, {colour_mode}",
        "Resize": preprocessing.describe_resize(),
        "Parameters": f"{results.parameters:,}",
        "Seed": metadata.seed,
        "Sure from": f"{metadata.thresholds.confidence:.1%} confidence (target {metadata.sure_accuracy:.1%})",
    }
    if isinstance(metadata, TrainedRunMetadata):
        recipe = metadata.recipe
        settings |= {
            "Training time": f"{results.train_seconds:.0f} s",
            "Cross-validation": ", ".join(f"{accuracy:.2%}" for accuracy in results.folds) or None,
            "Backbone": recipe.backbone,
            "Teacher": recipe.teacher,
            "Optimiser": recipe.optimiser,
            "Learning rate": recipe.learning_rate,
            "Schedule": recipe.schedule,
            "Batch size": recipe.batch_size,
            "Epochs": recipe.epochs,
            "Augment": recipe.augment,
            "Mirror": recipe.mirror,
        }
    return {name: str(value) for name, value in settings.items() if value is not None}
