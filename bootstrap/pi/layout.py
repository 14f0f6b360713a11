"""The paths that the installer writes, and how it writes them."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

SERVICE_NAME = "edgeclf.service"


@dataclass(frozen=True)
class Layout:
    root: Path = Path("/")

    @property
    def install_directory(self) -> Path:
        return self.root / "opt/edgeclf"

    @property
    def releases_directory(self) -> Path:
        return self.install_directory / "releases"

    @property
    def browser_launcher(self) -> Path:
        return self.install_directory / "open-browser"

    @property
    def command_link(self) -> Path:
        return self.root / "usr/local/bin/edgeclf"

    @property
    def unit_file(self) -> Path:
        return self.root / "etc/systemd/system" / SERVICE_NAME

    @property
    def uninstalled_unit_file(self) -> Path:
        """The last unit's copy, from which an install after an uninstall takes its options."""
        return self.root / "etc/edgeclf/uninstalled.service"

    @property
    def secrets_file(self) -> Path:
        return self.root / "etc/edgeclf/kiosk.env"

    @property
    def mount_rule_file(self) -> Path:
        return self.root / "etc/udev/rules.d/99-edgeclf-usb.rules"

    @property
    def desktop_entries(self) -> tuple[Path, Path]:
        """One starts the browser at login, and one puts it in the menu."""
        return (
            self.root / "etc/xdg/autostart/edgeclf.desktop",
            self.root / "usr/local/share/applications/edgeclf.desktop",
        )


def write_file(path: Path, text: str, mode: int = 0o644) -> None:
    """Replace `path` atomically, unless it already holds `text`."""
    content = text.encode()
    if path.exists() and path.read_bytes() == content:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.chmod(mode)
    partial.replace(path)
