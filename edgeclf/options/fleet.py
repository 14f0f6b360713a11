"""The options that say which kiosks `status`, `deploy` and `rollback` act on."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

from edgeclf_runtime.kiosk.options import DEFAULT_DATA_DIRECTORY, TokenOptions


@dataclass(frozen=True, kw_only=True)
class RemoteOptions(TokenOptions):
    urls: Annotated[tuple[str, ...], Option("--url", metavar="URL", help="A running kiosk. Repeatable.")] = ()
    kiosks_file: Annotated[
        Path | None,
        Option("--kiosks", metavar="FILE", help="Lists running kiosks, one address on each line."),
    ] = None


@dataclass(frozen=True, kw_only=True)
class TargetOptions(RemoteOptions):
    data_directories: Annotated[
        tuple[Path, ...],
        Option(
            "--data-dir",
            metavar="DIR",
            help=f"A local kiosk, running or not. Repeatable. By default, {DEFAULT_DATA_DIRECTORY}.",
        ),
    ] = ()
