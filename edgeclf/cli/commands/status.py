"""`status`, of one kiosk or several."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from edgeclf.cli.output import print_json, print_table
from edgeclf.cli.parsing import JsonFlag
from edgeclf.options.fleet import RemoteOptions
from edgeclf_runtime.errors import EdgeclfError

if TYPE_CHECKING:
    from edgeclf.fleet.status import KioskStatus

_HEADER = ("Kiosk", "Model", "edgeclf", "Health", "Recent accuracy", "Items by bin")


def show_status(
    options: RemoteOptions,
    day_count: Annotated[
        int | None, Option("--days", metavar="N", min=1, help="Count the last N days. By default, all.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show each kiosk's model, health, accuracy and totals."""
    from edgeclf.fleet.status import read_fleet_status
    from edgeclf.fleet.targets import list_remote_kiosks
    from edgeclf_runtime.kiosk.deployment.remote import RemoteKiosk

    kiosks = list_remote_kiosks(options) or [RemoteKiosk("127.0.0.1", options.read_token())]
    fleet = read_fleet_status(kiosks, day_count)
    if as_json:
        print_json(fleet)
    else:
        print_table(_HEADER, map(_format_row, fleet.kiosks), left_aligned_count=len(_HEADER))
        for status in fleet.kiosks:
            for warning in status.warnings:
                print(_replace_control_characters(f"{status.name}: {warning}"))
        if not fleet.same_model:
            print("The kiosks are not all on one model.")
    faults = [
        f"{status.url}: {status.error or status.health}" for status in fleet.kiosks if not status.healthy
    ]
    if faults:
        raise EdgeclfError("\n".join(map(_replace_control_characters, faults)))


def _format_row(status: KioskStatus) -> list[str]:
    from edgeclf.fleet.versions import describe_model

    if status.active_version is None:
        return [status.url, "", "", status.health, "", ""]
    accuracy = "no spot checks"
    if status.recent_accuracy is not None:
        accuracy = f"{status.recent_accuracy:.0%} of {status.recent_spot_checks}"
    cells = (
        status.name,
        f"{describe_model(status.active_version)}, version {status.model_version}",
        status.version,
        status.health,
        accuracy,
        ", ".join(f"{name} {count:,}" for name, count in status.bins.items() if count) or "none",
    )
    return [_replace_control_characters(cell or "") for cell in cells]


def _replace_control_characters(text: str) -> str:
    """Another computer's text must not drive the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)
