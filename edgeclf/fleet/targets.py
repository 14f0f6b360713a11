"""The kiosks that a command acts on."""

from collections.abc import Callable, Sequence
from pathlib import Path

from edgeclf.options.fleet import RemoteOptions, TargetOptions
from edgeclf_runtime.errors import EdgeclfError, InputError
from edgeclf_runtime.kiosk.deployment.remote import RemoteKiosk
from edgeclf_runtime.kiosk.options import DEFAULT_DATA_DIRECTORY, TokenOptions
from edgeclf_runtime.kiosk.storage.directory import DataDirectory
from edgeclf_runtime.parallel import map_ordered

type Target = DataDirectory | RemoteKiosk

_MAX_CONCURRENT_TARGETS = 8


def list_remote_kiosks(options: RemoteOptions) -> list[RemoteKiosk]:
    token = options.read_token() if options.urls or options.kiosks_file else None
    kiosks = [RemoteKiosk(url, token) for url in options.urls]
    if options.kiosks_file:
        kiosks += _read_remote_kiosks(options.kiosks_file, token)
    return list({kiosk.address: kiosk for kiosk in kiosks}.values())


def _read_remote_kiosks(path: Path, shared_token: str | None) -> list[RemoteKiosk]:
    from edgeclf.fleet.kiosks_file import read_kiosks_file

    kiosks = []
    for entry in read_kiosks_file(path):
        try:
            token = (
                TokenOptions(token_file=entry.token_file).read_token() if entry.token_file else shared_token
            )
            kiosks.append(RemoteKiosk(entry.url, token))
        except InputError as error:
            raise InputError(f"{entry.location}: {error}") from error
    return kiosks


def list_targets(options: TargetOptions) -> list[Target]:
    directories = {path.resolve(): DataDirectory(path) for path in options.data_directories}
    targets: list[Target] = [*directories.values(), *list_remote_kiosks(options)]
    if not targets and not DEFAULT_DATA_DIRECTORY.is_dir():
        raise InputError(f"there is no {DEFAULT_DATA_DIRECTORY} here: give the kiosk's --data-dir or --url")
    return targets or [DataDirectory(DEFAULT_DATA_DIRECTORY)]


def get_address(target: Target) -> str:
    return target.url if isinstance(target, RemoteKiosk) else str(target.root)


def map_targets[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], worker_count: int = _MAX_CONCURRENT_TARGETS
) -> list[Result | EdgeclfError]:
    """Call `function` concurrently. One kiosk's failure is a result, so that it hides no other's."""

    def call_catching_errors(item: Item) -> Result | EdgeclfError:
        try:
            return function(item)
        except EdgeclfError as error:
            return error
        except OSError as error:
            return EdgeclfError(str(error))

    return list(map_ordered(call_catching_errors, items, worker_count))
