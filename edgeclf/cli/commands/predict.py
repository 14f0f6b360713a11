"""`predict`."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import tee
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from edgeclf.cli.output import print_json
from edgeclf.cli.parsing import STANDARD_OUTPUT, JsonFlag
from edgeclf.options.common import (
    BackendOption,
    ClassesOption,
    ModelArgument,
    PositiveOption,
    ThreadsOption,
    ThresholdOption,
)
from edgeclf_runtime.errors import InputError, PictureError
from edgeclf_runtime.text import format_csv_row

if TYPE_CHECKING:
    from edgeclf_runtime.model.prediction import Prediction

log = logging.getLogger(__name__)


def predict_images(
    model: ModelArgument,
    paths: Annotated[list[Path], Argument(metavar="PATH", help="Images, or directories at any depth.")],
    classes: ClassesOption = None,
    backend: BackendOption = "auto",
    threads: ThreadsOption = None,
    threshold: ThresholdOption = None,
    positive: PositiveOption = None,
    csv: Annotated[
        str | None, Option(metavar="[FILE]", help="Write a table, or with no FILE print it.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Classify images."""
    from edgeclf.destinations import Destination
    from edgeclf.evaluation.prediction_table import (
        PREDICTION_TABLE,
        PredictionRow,
        list_columns,
        open_prediction_table,
    )
    from edgeclf_runtime.classifier import Classifier

    prints_csv = csv == STANDARD_OUTPUT
    if prints_csv and as_json:
        raise InputError("--json and --csv cannot both be printed: give --csv a file")
    destination = None
    if csv and not prints_csv:
        if Path(csv).suffix.lower() != ".csv":
            raise InputError(f"--csv would overwrite {csv}, which is no .csv file: put --csv last")
        destination = Destination.prepare(csv, PREDICTION_TABLE)
    classifier = Classifier.load(model, backend, threads, threshold, classes=classes, positive=positive)
    if classifier.can_switch_to_cuda:
        classifier.expect_image_count(sum(1 for _ in _find_image_paths(paths, [])))
    attribute_names = list(classifier.info.attributes)
    log.info("Using %s.", classifier.describe())

    errors: list[str] = []
    image_paths, inputs = tee(_find_image_paths(paths, errors))
    unreadable_count = 0
    with ExitStack() as stack:
        write_row = None
        if destination:
            write_row = stack.enter_context(open_prediction_table(destination, attribute_names))
        if prints_csv:
            print(format_csv_row(list_columns(attribute_names)).rstrip("\r\n"))
        for path, result in zip(image_paths, classifier.stream(inputs), strict=True):
            row = PredictionRow(str(path), result)
            if isinstance(result, PictureError):
                unreadable_count += 1
                log.error("%s: %s", path, result)
            if write_row:
                write_row(row)
            if as_json:
                print_json(row.to_json())
            elif prints_csv:
                print(format_csv_row(row.to_cells(len(attribute_names))).rstrip("\r\n"))
            elif not destination and not isinstance(result, PictureError):
                print(f"{path}\t{_format_prediction(result)}")
    sys.stdout.flush()
    if errors:
        raise InputError("; ".join(errors))
    if unreadable_count:
        noun = "image" if unreadable_count == 1 else "images"
        raise InputError(f"{unreadable_count:,} {noun} could not be read")


def _format_prediction(prediction: Prediction) -> str:
    columns = [prediction.label, f"{prediction.confidence:.1%}"]
    if not prediction.sure:
        columns.append("not sure")
    for name, attribute in prediction.attributes.items():
        suffix = "" if attribute.sure else ", not sure"
        columns.append(f"{name}: {attribute.label} {attribute.confidence:.1%}{suffix}")
    return "\t".join(columns)


def _find_image_paths(paths: list[Path], errors: list[str]) -> Iterator[Path]:
    """Yield each image under `paths`, and append to `errors` for an empty or unreadable directory."""
    from edgeclf_runtime.images.discovery import find_images

    def report_error(error: OSError) -> None:
        errors.append(f"cannot read {error.filename}: {error.strerror}")

    for path in paths:
        image_path = None
        for image_path in find_images(path, report_error) if path.is_dir() else [path]:
            yield image_path
        if image_path is None:
            errors.append(f"no images in {path}")
