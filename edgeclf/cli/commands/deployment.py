"""`deploy` and `rollback`, on one kiosk or several."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Option

from edgeclf.cli.output import print_json
from edgeclf.cli.parsing import JsonFlag
from edgeclf.options.common import ClassesOption, ModelArgument
from edgeclf.options.fleet import TargetOptions
from edgeclf_runtime.errors import EdgeclfError, GateError, InputError

if TYPE_CHECKING:
    from edgeclf.fleet.changes import Outcome


def deploy_model(
    model: ModelArgument,
    targets: TargetOptions,
    classes: ClassesOption = None,
    force: Annotated[bool, Option("--force", help="Even if it is worse, or evidence is missing.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Give a kiosk a new model, if it is no worse."""
    from edgeclf.fleet.changes import deploy_to_targets
    from edgeclf.fleet.targets import list_targets

    _report_outcomes(deploy_to_targets(list_targets(targets), model, classes, force), as_json)


def roll_back_model(
    targets: TargetOptions,
    model: Annotated[
        str | None, Option("--to", metavar="MODEL", help="An earlier model: its file, run, name or id.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Give a kiosk its previous model back."""
    from edgeclf.fleet.changes import roll_back_targets
    from edgeclf.fleet.targets import list_targets

    _report_outcomes(roll_back_targets(list_targets(targets), model), as_json)


def _report_outcomes(outcomes: list[Outcome], as_json: bool) -> None:
    """Print the results, and raise if any kiosk is not on the intended model."""
    from edgeclf.fleet.targets import get_address
    from edgeclf_runtime.kiosk.deployment.remote import RemoteKiosk

    summary = asdict(outcomes[0].result)
    failures = [outcome for outcome in outcomes if outcome.exit_code]
    differing = [get_address(outcome.target) for outcome in failures]
    if len(outcomes) > 1 or isinstance(outcomes[0].target, RemoteKiosk):
        entries = []
        lines = []
        for outcome in outcomes:
            key = "url" if isinstance(outcome.target, RemoteKiosk) else "data_dir"
            entries.append(asdict(outcome.result) | {key: get_address(outcome.target)})
            lines.append(f"{entries[-1][key]}: {outcome.result.reason}")
        if failures and len(outcomes) > 1:
            lines.append(
                f"{len(failures)} of {len(outcomes)} kiosks were not changed: {', '.join(differing)}"
            )
        summary = {
            "deployed": not failures,
            "reason": "\n".join(lines),
            "kiosks": entries,
            "differing": differing,
        }
    if as_json:
        print_json(summary)
    match min((outcome.exit_code for outcome in failures), default=0):
        case GateError.exit_code:
            raise GateError(f"{summary['reason']}. --force deploys it anyway")
        case InputError.exit_code:
            raise InputError(summary["reason"])
        case EdgeclfError.exit_code:
            raise EdgeclfError(summary["reason"])
    if not as_json:
        print(summary["reason"])
