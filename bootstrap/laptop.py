"""Install the kiosk if necessary, start it, and open its page in the browser."""

from __future__ import annotations

import argparse
import hashlib
import os
import re
import signal
import subprocess
import sys
import threading
import webbrowser
from pathlib import Path

from bootstrap import environments
from bootstrap.environments import KIOSK_REQUIREMENT, PROJECT_DIRECTORY
from bootstrap.health import is_kiosk_serving

# Separate from .venv, where the `cpu` extra would overwrite a developer's `cuda`.
ENVIRONMENT_DIRECTORY = PROJECT_DIRECTORY / "build" / "kiosk"
_DEFAULT_HOST = "127.0.0.1"
_DEFAULT_PORT = 8080
_PAGE_URL_PATTERN = re.compile(r"The screen is at (http://\S+)")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other options go to `edgeclf kiosk`.", allow_abbrev=False
    )
    parser.add_argument("--no-browser", action="store_true", help="only print the page's address")
    parser.add_argument("--port", type=int, default=_DEFAULT_PORT, metavar="N", help="0 takes a free one")
    parser.add_argument("--data-dir", metavar="DIR", help="by default, kiosk-data beside start.py")
    options, kiosk_arguments = parser.parse_known_args()

    # With other options, the running kiosk may not be the requested one, so `edgeclf kiosk` refuses.
    has_other_options = bool(kiosk_arguments or options.data_dir)
    if not has_other_options and options.port and is_kiosk_serving(_DEFAULT_HOST, options.port):
        page_url = f"http://{_DEFAULT_HOST}:{options.port}/"
        print(f"A kiosk is already running at {page_url}", flush=True)
        if not options.no_browser:
            open_page(page_url)
        return 0

    install_kiosk(ENVIRONMENT_DIRECTORY)
    data_directory = options.data_dir or str(PROJECT_DIRECTORY / "kiosk-data")
    arguments = ["--data-dir", data_directory, "--port", str(options.port), *kiosk_arguments]
    return run_kiosk(arguments, open_browser=not options.no_browser)


def install_kiosk(directory: Path) -> None:
    """Install in editable mode, so that only a change of dependencies or of location needs the network."""
    stamp_file = directory / "installed.sha256"
    project_file = PROJECT_DIRECTORY / "pyproject.toml"
    digest = hashlib.sha256(os.fsencode(project_file) + project_file.read_bytes()).digest()
    is_usable = stamp_file.exists() and environments.has_project_version(
        environments.get_program(directory, "python")
    )
    if is_usable and stamp_file.read_bytes() == digest:
        return
    print("Installing the kiosk. This needs the internet and takes a few minutes, once.", flush=True)
    if not is_usable:
        environments.create_environment(directory)
    environments.install_with_pip(directory, "--editable", KIOSK_REQUIREMENT)
    stamp_file.write_bytes(digest)


def run_kiosk(arguments: list[str], *, open_browser: bool) -> int:
    """Run the kiosk until it exits, copying its log to standard error. Return its exit code."""
    python = environments.get_program(ENVIRONMENT_DIRECTORY, "python")
    with subprocess.Popen(
        [python, "-I", "-X", "utf8", "-m", "edgeclf", "kiosk", *arguments],
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
    ) as kiosk:
        # On Windows `terminate` kills at once, and the console sends Ctrl-C to the kiosk itself.
        signal.signal(signal.SIGINT, lambda *_: None if os.name == "nt" else kiosk.terminate())
        signal.signal(signal.SIGTERM, lambda *_: kiosk.terminate())
        assert kiosk.stderr is not None
        for line in kiosk.stderr:
            print(line, end="", file=sys.stderr, flush=True)
            if match := _PAGE_URL_PATTERN.search(line):
                print("Keep this window open. To stop the kiosk, press Ctrl-C.", file=sys.stderr, flush=True)
                if open_browser:  # `webbrowser.open` can block until the browser exits.
                    threading.Thread(target=open_page, args=(match[1],), daemon=True).start()
    return kiosk.returncode


def open_page(page_url: str) -> None:
    if not webbrowser.open(page_url):
        print(f"No browser started: open {page_url} in one.", file=sys.stderr, flush=True)
