"""The report of a run or of `evaluate`: one HTML file that opens offline."""

from pathlib import Path

from edgeclf.data.dataset import collect_origins
from edgeclf.metrics.scores import get_measure_name
from edgeclf.metrics.sources import score_sources
from edgeclf.metrics.statistics import compute_statistics
from edgeclf.reports.assessment import Rating, assess_model
from edgeclf.reports.content import ReportContent
from edgeclf.reports.curves import analyze_thresholds, build_coverage_chart, build_training_charts
from edgeclf.reports.data_summary import summarize_data
from edgeclf.reports.galleries import build_galleries
from edgeclf.reports.heat_map import build_heat_map
from edgeclf.reports.page import render_page
from edgeclf_runtime.files import write_atomic


def write_report(path: Path, content: ReportContent, include_images: bool = True) -> None:
    write_atomic(path, render_report(content, include_images))


def render_report(content: ReportContent, include_images: bool) -> bytes:
    """If `include_images` is false, the report holds no image or file name."""
    predictions = content.predictions
    statistics = compute_statistics(predictions.class_names, predictions.confusion)
    measure = get_measure_name(predictions.model_labelled)
    data = content.data and summarize_data(content.data, include_images)
    has_pseudo_labels = predictions.model_labelled or bool(data and data.model_labelled_count)
    warnings = list(content.warnings)
    settings = dict(content.settings)
    if include_images:
        warnings += content.private_warnings
        settings.update(content.private_settings)
    return render_page(
        "run.html",
        content=content,
        predictions=predictions,
        include_images=include_images,
        warnings=warnings,
        settings=settings,
        measure=measure,
        statistics=statistics,
        assessment=assess_model(statistics),
        Rating=Rating,
        heat_map=build_heat_map(statistics),
        coverage_chart=build_coverage_chart(predictions, measure),
        threshold_analysis=analyze_thresholds(predictions),
        galleries=build_galleries(predictions, include_images),
        training_charts=build_training_charts(content.history, get_measure_name(has_pseudo_labels)),
        data=data,
        origins=collect_origins((content.data or predictions).dataset.samples),
        source_scores=score_sources(predictions.dataset.samples, predictions.correct_mask),
    )
