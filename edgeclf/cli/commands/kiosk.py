"""`kiosk` and `service`."""

import getpass
import logging
import os
import re
import sys
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

from typer import Option

from edgeclf.cli.output import print_json
from edgeclf.cli.parsing import JsonFlag
from edgeclf.options.common import format_flag
from edgeclf_runtime.extras import require_extra
from edgeclf_runtime.kiosk.options import KioskOptions

if TYPE_CHECKING:
    from edgeclf_runtime.kiosk.storage.records import Item

log = logging.getLogger(__name__)


def start_kiosk(options: KioskOptions, as_json: JsonFlag = False) -> None:
    """Run the sorting kiosk."""
    require_extra("kiosk", "the kiosk")
    from edgeclf_runtime.kiosk.daemon import run_kiosk
    from edgeclf_runtime.kiosk.storage.directory import use_private_umask

    def print_item(item: Item, kiosk_name: str) -> None:
        try:
            if as_json:
                print_json({"type": "item", **item.to_event(), "kiosk": kiosk_name})
            else:
                print(_describe_item(item), flush=True)
        except BrokenPipeError:
            raise
        except OSError:  # A log on a full disk must not stop the sorting.
            pass

    with use_private_umask():
        run_kiosk(options, print_item)


def _describe_item(item: Item) -> str:
    prediction = item.prediction
    if prediction.label is None:
        description = "an item to label"
    elif prediction.sure:
        description = f"{prediction.label} ({prediction.confidence:.0%}) -> {prediction.bin}"
    else:
        description = f"not sure, perhaps {prediction.label} ({prediction.confidence:.0%})"
    return f"{item.source_seconds:8.1f} s  {description}"


def print_service_unit(
    options: KioskOptions,
    user: Annotated[str | None, Option(metavar="NAME", help="The kiosk's user. By default, you.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Print a systemd unit that runs the kiosk with these options."""
    from edgeclf_runtime.kiosk.settings.schema import read_config
    from edgeclf_runtime.loading import is_general, read_model
    from edgeclf_runtime.model.classes_file import read_classes

    # A mistake is better found now than by a service that restarts for ever.
    if options.config:
        read_config(options.config)
    if options.classes:
        read_classes(options.classes)
    if options.model and is_general(options.model):  # The service builds it, in its own user's cache.
        require_extra("general", "the general model")
    elif options.model:
        read_model(options.model)
    user = user or os.environ.get("SUDO_USER") or getpass.getuser()
    unit = _render_service_unit(options, user)
    if as_json:
        print_json({"unit": unit})
    else:
        print(unit, end="")


def _render_service_unit(options: KioskOptions, user: str) -> str:
    from edgeclf_runtime.kiosk import systemd
    from edgeclf_runtime.kiosk.publishers.group import create_publishers
    from edgeclf_runtime.kiosk.storage.mounts import find_mount_point

    create_publishers(options, kiosk_name="")  # Validates the addresses and `ca_file`.
    source = _resolve_source(options.source) if options.source else None
    is_from_environment = options.source == os.environ.get("EDGECLF_SOURCE")
    is_default_source = is_from_environment and not _is_secret("source", source or "")
    command = _build_kiosk_command(replace(options, source=None if is_default_source else source))
    unit = systemd.render_unit(command, options.data_dir.absolute(), user)
    if source and is_default_source:
        unit = systemd.add_default_source(unit, source)
    if mount_point := find_mount_point(options.data_dir):
        unit = systemd.add_mount_check(unit, mount_point)
    return unit


def _resolve_source(source: str) -> str:
    from edgeclf_runtime.kiosk.sources.devices import find_persistent_source

    source = find_persistent_source(source)
    if source.isdigit() or source.startswith("/dev/video"):
        message = (
            "camera %s has no /dev/v4l/by-id path, and its number may change: plug it in and run this again"
        )
        log.warning(message, source)
        return source
    return _make_absolute(source)


def _build_kiosk_command(options: KioskOptions) -> list[str]:
    from edgeclf_runtime.kiosk.systemd import SECRETS_FILE
    from edgeclf_runtime.loading import is_general

    options = replace(options, token=None if options.token_file else options.read_token())
    command = [sys.executable, "-m", "edgeclf", "kiosk"]
    if options.model:
        command.append(options.model if is_general(options.model) else _make_absolute(options.model))
    for name in (field.name for field in fields(options) if field.name != "model"):
        flag = format_flag(name)
        value = getattr(options, name)
        if value is None or value is False:
            continue
        if value is True:
            command.append(flag)
        elif isinstance(value, Path):
            command += [flag, str(value.absolute())]
        elif _is_secret(name, str(value)):
            message = "%s is secret, so the unit leaves it out: put EDGECLF_%s=... in %s"
            log.warning(message, flag, name.upper(), SECRETS_FILE)
        else:
            command += [flag, str(value)]
    return command


def _is_secret(name: str, value: str) -> bool:
    """Any local user can read a unit. Some cameras take their password in the path or the query."""
    if name == "source" and "://" in value:
        return "@" in value or "=" in value or bool(urlsplit(value).query)
    if name in ("webhook", "live_webhook"):  # Many receivers take their token in the path.
        return not re.fullmatch(r"https?://[^/@?]+(/[a-z]{0,12}){0,2}", value)
    return name == "token" or (name == "mqtt" and "@" in value)


def _make_absolute(text: str) -> str:
    """A service starts in another directory. Links stay, since /dev/v4l/by-id ones survive a replug."""
    if text in ("picamera", "browser") or not Path(text).exists():
        return text
    return str(Path(text).absolute())
