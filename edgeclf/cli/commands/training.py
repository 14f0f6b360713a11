"""`train`, `label` and `runs`."""

from itertools import starmap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from edgeclf.cli.output import format_percent, print_json, print_next_command, print_table
from edgeclf.cli.parsing import JsonFlag
from edgeclf.options.training import TrainOptions
from edgeclf_runtime.errors import INTERRUPTED_EXIT_CODE
from edgeclf_runtime.extras import require_extra

if TYPE_CHECKING:
    from edgeclf.runs.budget import CandidateResult
    from edgeclf.runs.metadata import SourceResults
    from edgeclf.runs.run import Run
    from edgeclf.training.result import TrainingResult


def train_model(options: TrainOptions, as_json: JsonFlag = False) -> None:
    """Train a model on images."""
    from edgeclf.training.dispatch import run_training

    result = run_training(options)
    if as_json:
        print_json(result)
    else:
        _print_training_result(result)
    if result.interrupted:
        raise Exit(INTERRUPTED_EXIT_CODE)


def _print_training_result(result: TrainingResult) -> None:
    if result.budget:
        candidate_header = ("candidate", "input", "status", "probe", "max MB", "max ms")
        print_table(
            candidate_header, map(_format_candidate_row, result.budget.candidates), left_aligned_count=3
        )
    cost = f"{result.parameters:,} parameters, {result.train_seconds:.0f} s"
    print(f"Run: {result.run} ({result.architecture}, {cost})")
    if result.report is None:
        print(f"{len(result.labels)} classes from descriptions. Accuracy needs labelled images.")
        print_next_command("export", result.run)
        return
    measure = "Accuracy"
    scores = (result.validation_accuracy, result.test_accuracy)
    if result.test_accuracy is None:
        measure = "Agreement with model-given labels"
        scores = (result.validation_agreement, result.test_agreement)
    print(f"{measure}: validation {format_percent(scores[0])}, test {format_percent(scores[1])}")
    for name, attribute in result.attributes.items():
        validation, test = map(format_percent, (attribute.validation_accuracy, attribute.test_accuracy))
        print(f"Accuracy of {name}: validation {validation}, test {test}")
    if result.sources:
        header = ("source", "kind", "training images", "test images", "validation", "test")
        print_table(header, starmap(_format_source_row, result.sources.items()), left_aligned_count=2)
    if result.folds:
        deviation = f"standard deviation {format_percent(result.folds_deviation)}"
        print(f"{len(result.folds)} folds: mean {format_percent(result.folds_mean)}, {deviation}")
    print(f"Report: {result.report}")
    if result.previous_run:
        print(f"Previous weights and exports: {result.previous_run}")
    if result.interrupted:
        print_next_command("train", "--resume", result.run)
    else:
        print_next_command("export", result.run, "--quantize")


def _format_candidate_row(candidate: CandidateResult) -> list[object]:
    probe = candidate.probe_accuracy and f"{candidate.probe_accuracy:.1%}"
    shape = f"{candidate.width}x{candidate.height}"
    return [candidate.model, shape, candidate.status, probe, candidate.size_mb, candidate.latency_ms]


def _format_source_row(name: str, results: SourceResults) -> list[str]:
    accuracies = map(format_percent, (results.validation_accuracy, results.test_accuracy))
    return [name, results.kind, f"{results.train_count:,}", f"{results.test_count:,}", *accuracies]


def label_images(
    photos: Annotated[Path, Argument(metavar="PHOTOS", help="A directory of photos.")],
    classes: Annotated[Path, Option(metavar="FILE", help="A description of each class, in TOML.")],
    out: Annotated[Path, Option(metavar="FILE", help="The table to write.")] = Path("labels.csv"),
    weights: Annotated[
        Path | None, Option(metavar="DIR", help="The teacher's files, in place of a download.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Suggest labels for unlabelled photos."""
    require_extra("general", "label")
    from edgeclf.training.labelling.suggestions import suggest_labels

    result = suggest_labels(photos, classes, out, weights)
    if as_json:
        print_json(result)
        return
    print_table(["class", "images"], result.classes.items())
    print(f"{result.table} lists {result.count:,} images, least certain first.")
    print(f"{result.model_labelled:,} are model-labelled. Where you check one, empty its label_source cell.")
    print_next_command("train", result.table, "--classes", classes)


def list_runs(
    directory: Annotated[Path, Argument(metavar="DIR", help="The runs' parent directory.")] = Path("runs"),
    as_json: JsonFlag = False,
) -> None:
    """List runs side by side."""
    from edgeclf.runs.run import Run

    runs = Run.list_runs(directory)
    if as_json:
        print_json({"runs": [_summarize_run(run) for run in runs]})
    elif runs:
        header = ("run", "data", "model", "status", "parameters", "seconds", "validation", "test")
        print_table((*header, "recommended"), map(_format_run_row, runs), left_aligned_count=4)
    else:
        print(f"No runs under {directory}: `edgeclf train` makes one.")


def _read_recommended_file(run: Run) -> str | None:
    from edgeclf_runtime.model.exports import EXPORTS_FILE, Exports

    return Exports.read(run.path).recommended if (run.path / EXPORTS_FILE).exists() else None


def _summarize_run(run: Run) -> dict[str, object]:
    results = run.metadata.results
    measure = "agreement" if results and results.model_labelled else "accuracy"
    return {
        "run": run.path,
        "data": run.data_spec.source if run.metadata.data else None,
        "model": run.metadata.architecture,
        "status": run.metadata.status,
        "parameters": results and results.parameters,
        "train_seconds": results and results.train_seconds,
        f"validation_{measure}": results and results.validation,
        f"test_{measure}": results and results.test,
        "recommended": _read_recommended_file(run),
    }


def _format_run_row(run: Run) -> list[object]:
    row: list[object] = [run.path.name, Path(run.data_spec.source).name if run.metadata.data else None]
    row += [run.metadata.architecture, run.metadata.status]
    if results := run.metadata.results:
        suffix = " agreement" if results.model_labelled else ""
        row += [f"{results.parameters:,}", round(results.train_seconds)]
        row += [format_percent(score) + suffix for score in (results.validation, results.test)]
    else:
        row += [None] * 4
    return [*row, _read_recommended_file(run)]
