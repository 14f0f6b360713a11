"""Option types that several commands share, and the Python functions' signatures and validation."""

import functools
import inspect
import os
from annotationlib import Format
from collections.abc import Callable
from typing import Annotated, Any, Literal

from annotated_types import Interval
from typer import Argument, Option

from edgeclf_runtime.errors import InputError

# Plain assignments: Typer does not unwrap `type` aliases. The command line takes a union's first member.
PathArgument = str | os.PathLike[str]

ModelArgument = Annotated[
    PathArgument, Argument(metavar="MODEL", help="An .onnx file, a run, garments or general.")
]
ClassesOption = Annotated[
    PathArgument | None, Option(metavar="FILE", help="The general model's classes and attributes, in TOML.")
]
BackendOption = Annotated[
    Literal["auto", "onnxruntime", "openvino", "cuda"],
    Option(help="auto takes the fastest backend that the model's verdict covers."),
]
ThreadsOption = Annotated[
    int | None,
    Option(metavar="N", help="Threads on one image. By default, each core takes an image of its own."),
]
ThresholdOption = Annotated[
    float | None,
    Option(metavar="P", help="The probability from which a two-class model gives its positive class."),
]
PositiveOption = Annotated[
    str | None,
    Option(
        metavar="CLASS",
        help="The class of a two-class model that the threshold, precision and recall refer to. "
        "By default, the stored one, or else the second.",
    ),
]
SureAccuracyOption = Annotated[
    Annotated[float, Interval(ge=0.5, lt=1)] | None,
    Option(metavar="FRACTION", help="The target accuracy of sure predictions. A new run's is 0.97."),
]
SeedOption = Annotated[
    int, Interval(ge=0, lt=2**32), Option(metavar="N", help="Seeds the splits that are made, and training.")
]
RunOutputOption = Annotated[
    PathArgument | None, Option(metavar="RUN", help="The new run's directory. By default, one under ./runs.")
]
NoPicturesOption = Annotated[
    bool, Option("--no-pictures", help="Leave images and file names out of the report.")
]


def format_flag(field_name: str) -> str:
    return "--" + field_name.removesuffix("_run").replace("_", "-")


def accept_options[**Fields, Options, Result](
    options_class: Callable[Fields, Options],
) -> Callable[[Callable[[Options], Result]], Callable[Fields, Result]]:
    """Give a function of one options object the signature of that object's class, and validate each call."""
    signature = inspect.signature(options_class)

    def decorate(function: Callable[[Options], Result]) -> Callable[Fields, Result]:
        @functools.wraps(function, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
        def call(*args: Fields.args, **kwargs: Fields.kwargs) -> Result:
            return function(_validate_options(options_class, signature.bind(*args, **kwargs).arguments))

        parameters = [
            parameter.replace(annotation=getattr(parameter.annotation, "__origin__", parameter.annotation))
            for parameter in signature.parameters.values()
        ]
        result_type = inspect.signature(function, annotation_format=Format.STRING).return_annotation
        call.__dict__["__signature__"] = inspect.Signature(parameters, return_annotation=result_type)
        return call

    return decorate


def _validate_options(options_class: Any, values: dict[str, object]) -> Any:
    from pydantic import TypeAdapter, ValidationError

    try:
        return TypeAdapter(options_class).validate_python(values)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"{problem['loc'][0]}={problem['input']!r:.80}: {problem['msg']}") from error
