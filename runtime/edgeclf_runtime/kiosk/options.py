"""The options of the daemon, which also declare `edgeclf kiosk` and `edgeclf service`. Fast to import."""

import ipaddress
import os
import re
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from annotated_types import Interval
from typer import Argument, Option

from edgeclf_runtime.errors import InputError

DEFAULT_DATA_DIRECTORY = Path("kiosk-data")
DEFAULT_PORT = 8080
_DEFAULT_CONTINUOUS_RATE = 2.0
_TOKEN_COMMAND = 'python3 -c "import secrets; print(secrets.token_urlsafe())" > token.txt'
_SOURCE_HELP = (
    "0 or a device for a USB camera, picamera, browser, an rtsp or http URL, a video or a directory. "
    "By default, the camera that is chosen on the pages."
)

_NetworkOption = partial(Option, rich_help_panel="Network")
_SortingOption = partial(Option, rich_help_panel="Sorting")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True, kw_only=True)
class TokenOptions:
    token_file: Annotated[
        Path | None, _NetworkOption(metavar="FILE", help="Holds the token. Or set EDGECLF_TOKEN.")
    ] = None
    token: Annotated[
        str | None, _NetworkOption(metavar="TEXT", help="The token, which other local users can then see.")
    ] = field(default=None, repr=False)

    def read_token(self) -> str | None:
        """The token from `token`, `token_file` or EDGECLF_TOKEN."""
        token = self.token
        if self.token_file is not None:
            if token is not None:
                raise InputError("--token cannot go with --token-file")
            try:
                token = self.token_file.read_text(encoding="utf-8-sig")
            except (OSError, UnicodeDecodeError) as error:
                raise InputError(f"cannot read a token from {self.token_file} as UTF-8 text") from error
        if token is None:
            token = os.environ.get("EDGECLF_TOKEN") or None
        if token is not None and not re.fullmatch(r"[!-~]{8,200}", token.strip()):
            raise InputError(
                f"a token is 8 to 200 ASCII characters with no spaces. Make one with: {_TOKEN_COMMAND}"
            )
        return token and token.strip()


@dataclass(frozen=True, kw_only=True)
class KioskOptions(TokenOptions):
    model: Annotated[
        str | None, Argument(metavar="MODEL", help="Seeds a new data directory. A used one keeps its model.")
    ] = None
    source: Annotated[str | None, Option(metavar="SRC", envvar="EDGECLF_SOURCE", help=_SOURCE_HELP)] = field(
        default=None, repr=False
    )
    data_dir: Annotated[Path, Option(metavar="DIR", help="Holds the model, settings and records.")] = (
        DEFAULT_DATA_DIRECTORY
    )
    classes: Annotated[
        Path | None, Option(metavar="FILE", help="The classes of general. With no MODEL, names to tap.")
    ] = None
    config: Annotated[Path | None, Option(metavar="FILE", help="Bins and other settings, in TOML.")] = None
    mode: Annotated[
        Literal["table", "belt"] | None,
        _SortingOption(help="Whether items rest on a table or move past on a belt. By default, table."),
    ] = None
    spot_checks: Annotated[
        float | None,
        _SortingOption(metavar="FRACTION", help="Of sure items, to ask about. By default, 0.05."),
    ] = None
    no_crop: Annotated[bool, _SortingOption("--no-crop", help="Classify the whole table.")] = False
    continuous: Annotated[bool, _SortingOption("--continuous", help="Classify at a fixed rate.")] = False
    rate: Annotated[
        Annotated[float, Interval(gt=0, le=60)] | None,
        _SortingOption(
            metavar="N", help=f"Its predictions a second. By default, {_DEFAULT_CONTINUOUS_RATE:g}."
        ),
    ] = None
    realtime: Annotated[bool, _SortingOption("--realtime", help="Play a video at its own speed.")] = False
    loop: Annotated[bool, _SortingOption("--loop", help="Repeat a video.")] = False
    backend: Annotated[
        Literal["auto", "onnxruntime", "openvino", "cuda"] | None,
        _SortingOption(help="By default, onnxruntime."),
    ] = None
    threads: Annotated[int | None, _SortingOption(metavar="N", help="On one image. By default, 1.")] = None
    host: Annotated[str, _NetworkOption(metavar="ADDRESS", help="Any but loopback needs a token.")] = (
        "127.0.0.1"
    )
    port: Annotated[
        int, Interval(ge=0, le=65535), _NetworkOption(metavar="N", help="0 takes a free one.")
    ] = DEFAULT_PORT
    mqtt: Annotated[
        str | None,
        _NetworkOption(metavar="URL", envvar="EDGECLF_MQTT", help="The broker to publish items to."),
    ] = field(default=None, repr=False)
    webhook: Annotated[
        str | None,
        _NetworkOption(
            metavar="URL", envvar="EDGECLF_WEBHOOK", help="Gets every item and correction, by POST."
        ),
    ] = field(default=None, repr=False)
    live_webhook: Annotated[
        str | None,
        _NetworkOption(
            metavar="URL", envvar="EDGECLF_LIVE_WEBHOOK", help="Gets each item at once, or never."
        ),
    ] = field(default=None, repr=False)
    ca_file: Annotated[
        Path | None,
        _NetworkOption(metavar="FILE", help="A camera's or receiver's certificate, or its issuer's."),
    ] = None
    name: Annotated[str | None, _NetworkOption(metavar="NAME", help="In events, exports and metrics.")] = None

    def __post_init__(self) -> None:
        if self.read_token() is None and not is_loopback(self.host):
            raise InputError(
                f"--host {self.host} lets other computers in, so it needs --token-file or EDGECLF_TOKEN. "
                f"Make a token with: {_TOKEN_COMMAND}"
            )
        if self.mode == "belt" and self.continuous:
            raise InputError("--mode belt gives one item for each object, so it cannot go with --continuous")
        if self.rate is not None and not self.continuous:
            raise InputError("--rate goes with --continuous")
        if self.name is not None and not re.fullmatch(r"\w[\w.-]{0,63}", self.name):
            raise InputError(f'--name takes up to 64 letters, digits, dots and dashes, not "{self.name}"')

    @property
    def continuous_rate(self) -> float | None:
        """Predictions a second, or None for one prediction an item."""
        return (self.rate or _DEFAULT_CONTINUOUS_RATE) if self.continuous else None

    def get_setting_overrides(self) -> dict[str, object]:
        """The settings from the command line, which count as part of the config file."""
        overrides = {
            "mode": self.mode,
            "spot_checks": self.spot_checks,
            "crop": False if self.no_crop else None,
        }
        return {name: value for name, value in overrides.items() if value is not None}
