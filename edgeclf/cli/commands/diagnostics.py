"""`inspect` and `doctor`."""

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from edgeclf.cli.output import format_percent, print_json, print_table
from edgeclf.cli.parsing import JsonFlag
from edgeclf.options.data import DataOptions
from edgeclf_runtime.errors import InputError
from edgeclf_runtime.extras import require_extra

if TYPE_CHECKING:
    from edgeclf.data.problems import Problem
    from edgeclf.diagnostics.inspection import DataSummary
    from edgeclf.diagnostics.label_audit import SuspectLabel
    from edgeclf.diagnostics.model_summary import ModelSummary

_MAX_PROBLEMS_PER_KIND = 10
_MAX_SUSPECTS = 20
_AUDIT_PANEL = "Auditing the labels"


def inspect_target(
    *,
    target: Annotated[str, Argument(metavar="DATA|MODEL", help="A data set, .onnx file, run or built-in.")],
    list_all: Annotated[bool, Option("--all", help="List every problem, not the first few.")] = False,
    audit: Annotated[
        bool, Option("--audit", help="List the labels that are probably wrong.", rich_help_panel=_AUDIT_PANEL)
    ] = False,
    classes: Annotated[
        Path | None, Option(metavar="FILE", help="Class descriptions in TOML, for general or the audit.")
    ] = None,
    report: Annotated[
        Path | None, Option(metavar="FILE", help="Write an HTML gallery.", rich_help_panel=_AUDIT_PANEL)
    ] = None,
    data_options: DataOptions,
    as_json: JsonFlag = False,
) -> None:
    """Describe a data set or a model, and list its problems."""
    from edgeclf.destinations import Destination
    from edgeclf.diagnostics.inspection import inspect_data
    from edgeclf.diagnostics.model_summary import inspect_model, is_model
    from edgeclf.reports.output_types import AUDIT_REPORT

    if is_model(target):
        if audit or report or data_options.get_spec_fields():
            raise InputError(
                f"{target} is a model: --audit, --report and the data options are for a data set"
            )
        print_summary = print_json if as_json else _print_model_summary
        print_summary(inspect_model(target, classes))
        return

    if not audit and (classes or report):
        raise InputError("for a data set, --classes and --report belong to the audit: add --audit")
    spec = data_options.build_spec(target)
    if audit:
        require_extra("train", "--audit")
    destination = Destination.prepare(report, AUDIT_REPORT) if report else None
    summary = inspect_data(spec)
    if not as_json:
        _print_data_summary(summary)
        _print_problems(summary.problems, None if list_all else _MAX_PROBLEMS_PER_KIND)
    output = dict(vars(summary))
    if audit:
        from edgeclf.diagnostics.label_audit import audit_labels

        suspects = audit_labels(spec, classes, destination)
        output["suspects"] = suspects
        if not as_json:
            _print_suspects(suspects, None if list_all else _MAX_SUSPECTS)
    if as_json:
        print_json(output)


def _print_data_summary(summary: DataSummary) -> None:
    smallest, median, largest = (f"{width}x{height}" for width, height in vars(summary.sizes).values())
    sizes = smallest if smallest == largest else f"{smallest} to {largest}, typically {median}"
    print(f"Images: {summary.count:,}, {'grey' if summary.grey else 'colour'}, {sizes}")
    counts = {
        "Unlabelled": summary.unlabelled,
        "Model-labelled": summary.model_labelled,
        "Groups": summary.groups,
    }
    for name, count in counts.items():
        if count:
            print(f"{name}: {count:,}")
    if not summary.classes:
        return
    columns = [*summary.splits.values(), summary.classes]
    rows = [
        (label, *(f"{column[label]:,}" for column in columns), format_percent(count / summary.count))
        for label, count in summary.classes.items()
    ]
    totals = ("(all)", *(f"{sum(column.values()):,}" for column in columns), "")
    print()
    print_table(["class", *summary.splits, "images", "share"], [*rows, totals])
    for name, value_counts in summary.attributes.items():
        print()
        rows = [(value, f"{count:,}") for value, count in value_counts.items()]
        missing_count = summary.count - sum(value_counts.values())
        if missing_count:
            rows.append(("(no value)", f"{missing_count:,}"))
        print_table([name, "images"], rows)


def _print_problems(problems: list[Problem], max_per_kind: int | None) -> None:
    problems_by_kind = defaultdict(list)
    for problem in problems:
        problems_by_kind[problem.kind].append(problem)
    if not problems:
        print("\nNo problems found.")
    for kind, group in problems_by_kind.items():
        print(f"\n{kind} ({len(group):,})")
        listed = group[:max_per_kind]
        for problem in listed:
            print(f"  {problem}")
        if len(listed) < len(group):
            print(f"  ... and {len(group) - len(listed):,} more: --all lists them")


def _print_suspects(suspects: list[SuspectLabel], max_count: int | None) -> None:
    listed = suspects[:max_count]
    print(f"\nLabels that may be wrong, likeliest first ({len(listed):,} of {len(suspects):,}):")
    rows = [(suspect.path, suspect.label, suspect.suggestion, f"{suspect.score:.2f}") for suspect in listed]
    print_table(["image", "label", "suggestion", "score"], rows, left_aligned_count=3)


def _print_model_summary(summary: ModelSummary) -> None:
    height, width, channels = summary.preprocessing.shape
    thresholds = summary.thresholds
    familiarity = "" if thresholds.familiarity is None else f", familiarity {thresholds.familiarity:.3f}"
    colours = "grey" if channels == 1 else "RGB"
    attribute_descriptions = (
        f"{name} ({', '.join(values)}), sure from {summary.attribute_thresholds[name]:.3f}"
        for name, values in summary.attributes.items()
    )
    decision_rule = None
    if thresholds.binary:
        from edgeclf_runtime.model.binary import get_positive_threshold

        threshold = get_positive_threshold(thresholds.binary, thresholds.positive_index)
        decision_rule = f'"{summary.labels[thresholds.positive_index]}" from {threshold:.3f}'
    lines = {
        "File": f"{summary.model}, {summary.bytes / 1e6:.2f} MB, hash {summary.hash}",
        "Network": ", ".join(filter(None, (summary.architecture, summary.precision))),
        "Input": f"{width}x{height}, {colours}, {summary.preprocessing.describe_resize()}",
        "Classes": ", ".join(summary.labels),
        "Attributes": "; ".join(attribute_descriptions),
        "Labels": summary.label_source,
        "Sure from": f"confidence {thresholds.confidence:.3f}{familiarity}",
        "Threshold": decision_rule,
        "Embedding": summary.encoder_id and f"{summary.embedding_size} values, encoder {summary.encoder_id}",
        "Parity": summary.parity and summary.parity.get("verdict"),
    }
    for name, text in lines.items():
        if text:
            print(f"{name + ':':<12}{text}")


def check_machine(as_json: JsonFlag = False) -> None:
    """Check this machine. The exit code is 1 if there is a problem."""
    from edgeclf.diagnostics.doctor import run_checks

    checks = run_checks()
    if as_json:
        print_json({"checks": checks})
    else:
        for check in checks:
            print(f"{check.status:8} {check.name:14} {check.detail}")
            if check.fix:
                print(f"{'':23} Fix: {check.fix}")
    if any(check.status == "problem" for check in checks):
        raise Exit(1)
