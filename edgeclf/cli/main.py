"""Lists the commands, runs one, and turns an error into one message and an exit code."""

import io
import logging
import os
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer

from edgeclf.cli.commands import (
    bench,
    conversion,
    deployment,
    diagnostics,
    evaluation,
    kiosk,
    predict,
    status,
    training,
)
from edgeclf.cli.parsing import StrictCommand, expand_options
from edgeclf_runtime import __version__
from edgeclf_runtime.errors import INTERRUPTED_EXIT_CODE, EdgeclfError

COMMAND_GROUPS: dict[str, dict[str, Callable[..., None]]] = {
    "Make a model": {
        "train": training.train_model,
        "label": training.label_images,
        "import": conversion.import_model,
        "export": conversion.export_model,
        "runs": training.list_runs,
    },
    "Use and measure it": {
        "predict": predict.predict_images,
        "evaluate": evaluation.evaluate_model,
        "verify": evaluation.verify_exports,
        "bench": bench.benchmark_model,
    },
    "Sort with it": {
        "kiosk": kiosk.start_kiosk,
        "status": status.show_status,
        "deploy": deployment.deploy_model,
        "rollback": deployment.roll_back_model,
        "service": kiosk.print_service_unit,
    },
    "Diagnose": {"inspect": diagnostics.inspect_target, "doctor": diagnostics.check_machine},
}


class _Command(StrictCommand):
    def invoke(self, ctx: Any) -> None:
        try:
            super().invoke(ctx)
            sys.stdout.flush()
        except EdgeclfError as error:
            _exit_with_error(str(error), error.exit_code)
        except BrokenPipeError:  # As after `| head`. Python would flush, and fail, again at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise typer.Exit(1) from None
        except OSError as error:
            _exit_with_error(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)
        except MemoryError:
            _exit_with_error("out of memory", 1)
        except KeyboardInterrupt:
            _exit_with_error("interrupted", INTERRUPTED_EXIT_CODE)


def _exit_with_error(message: str, exit_code: int) -> None:
    print(f"edgeclf: {message}", file=sys.stderr)
    raise typer.Exit(exit_code)


def _print_version(requested: bool) -> None:
    if requested:
        print(f"edgeclf {__version__}")
        raise typer.Exit


def build_app() -> typer.Typer:
    app = typer.Typer(context_settings={"help_option_names": ["--help", "-h"]})

    @app.callback()
    def describe_app(
        version: Annotated[
            bool, typer.Option("--version", callback=_print_version, help="Print the version.")
        ] = False,
    ) -> None:
        """Take an image classifier from training to a Raspberry Pi."""

    for panel, commands in COMMAND_GROUPS.items():
        for name, function in commands.items():
            app.command(name, cls=_Command, rich_help_panel=panel)(expand_options(function))
    return app


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    _configure_logging()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Any file or class name, on any console.
    command = typer.main.get_command(build_app())
    try:
        exit_code: int | None = command.main(arguments or ["--help"], "edgeclf", standalone_mode=False)
    except typer.TyperException as error:
        print(f"edgeclf: {error.format_message()}", file=sys.stderr)
        return error.exit_code
    return exit_code or 0


class _StandardErrorHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up on each call, because a progress bar replaces the stream while it is drawn.
        print(self.format(record), file=sys.stderr)


def _configure_logging() -> None:
    for package in ("edgeclf", "edgeclf_export", "edgeclf_runtime"):
        logger = logging.getLogger(package)
        logger.handlers = [_StandardErrorHandler()]
        logger.setLevel(logging.INFO)
        logger.propagate = False
