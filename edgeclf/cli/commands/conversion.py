"""`import` and `export`."""

from pathlib import Path
from typing import TYPE_CHECKING

from edgeclf.cli.output import format_percent, print_json, print_next_command, print_table
from edgeclf.cli.parsing import JsonFlag
from edgeclf.options.conversion import ExportOptions, ImportArguments, RunArgument
from edgeclf_runtime.extras import require_training_extras

if TYPE_CHECKING:
    from edgeclf.conversion.summary import ExportResult


def import_model(options: ImportArguments, as_json: JsonFlag = False) -> None:
    """Make a run from an ONNX file, timm weights or a torch.export program."""
    require_training_extras("import")
    from edgeclf.conversion.importing import import_file

    result = import_file(Path(options.file), options)
    preprocessing = result.preprocessing
    if as_json:
        fields = {name: value for name, value in vars(result).items() if value is not None}
        print_json({**fields, "resize": preprocessing.resize, "crop_ratio": preprocessing.crop_ratio})
        return
    print(f"Run: {result.run}")
    print(f"Input: {preprocessing.describe_resize()}, {preprocessing.interpolation}")
    for measure, validation, test in (
        ("Accuracy", result.validation_accuracy, result.test_accuracy),
        ("Agreement", result.validation_agreement, result.test_agreement),
    ):
        if test is not None:
            print(f"{measure}: validation {format_percent(validation)}, test {format_percent(test)}")
    print_next_command("export", result.run, "--quantize")


def export_model(*, run: RunArgument = None, options: ExportOptions, as_json: JsonFlag = False) -> None:
    """Write a run's model as ONNX, and with --quantize in int8 too."""
    from edgeclf.conversion.dispatch import export_run, require_export_extras
    from edgeclf.runs.run import Run

    opened_run = Run.open(run)
    require_export_extras(opened_run)
    from edgeclf.conversion.summary import ExportRefusedError

    print_result = print_json if as_json else _print_export_result
    try:
        print_result(export_run(opened_run, options))
    except ExportRefusedError as error:
        print_result(error.export)
        raise


def _print_export_result(result: ExportResult) -> None:
    print(f"Run: {result.run}")
    rows = [
        (
            row.name,
            row.size_bytes and f"{row.size_bytes / 1000:,.0f} kB",
            format_percent(row.accuracy),
            format_percent(row.agreement),
            f"{row.latency_ms:.3f} ms",
            row.verdict,
        )
        for row in result.table
    ]
    print_table(["model", "size", "accuracy", "agreement", "latency", "verdict"], rows)
    print(*result.notes, f"Recommended: {result.recommended}", sep="\n")
