"""The Pi installer in a temporary root, with the real kiosk and a fake uv and systemd."""

import getpass
import os
import shlex
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bootstrap.commands import BootstrapError
from bootstrap.pi import main, releases, units
from bootstrap.pi.layout import Layout
from edgeclf_runtime.kiosk.systemd import render_unit
from tests.support.installers import FakeSystemd, find_free_port, read_files, write_script

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the installer is for Linux")


class PiFixture:
    def __init__(self, directory, systemd, layout):
        self.systemd = systemd
        self.layout = layout
        self.source_file = directory / "source/pyproject.toml"
        self.home_directory = directory / "home"
        self.data_directory = self.home_directory / "kiosk-data"
        self.programs = directory / "bin"
        self.port = find_free_port()

    def install(self, *arguments, **options):
        main.install_kiosk(self.layout, [str(argument) for argument in arguments], **options)

    def install_first(self, *arguments):
        self.install(*arguments, "--source", "browser", "--port", self.port)

    def read_unit(self):
        return units.read_unit(self.layout.unit_file)

    def list_releases(self):
        return list(self.layout.releases_directory.iterdir())


@pytest.fixture
def pi(tmp_path, monkeypatch, populate_script):
    directory = tmp_path / "Jo's 100% $hop"
    layout = Layout(directory / "root")
    systemd = FakeSystemd(
        layout.unit_file, lambda command, variables: subprocess.Popen(command, env=os.environ | variables)
    )
    pi = PiFixture(directory, systemd, layout)
    (layout.root / "usr/share/wayland-sessions").mkdir(parents=True)
    pi.source_file.parent.mkdir()
    pi.source_file.write_text("version 1")
    write_script(pi.programs / "systemctl", FakeSystemd.format_client(directory))
    write_script(pi.programs / "chromium", 'printf "%s\\n" "$@"')
    write_script(pi.programs / "raspi-config", 'echo "$@" >> raspi-config.log')
    write_script(pi.programs / "apt-get", "exit 1")
    write_script(
        pi.programs / "uv",
        'for last_argument; do :; done\ncase "$1" in\n'
        f'venv) exec {shlex.quote(str(populate_script))} "$last_argument";;\n'
        'pip) test -z "$IS_OFFLINE";;\nesac',
    )
    monkeypatch.setenv("PATH", f"{pi.programs}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("SUDO_USER", getpass.getuser())
    monkeypatch.setattr(releases, "PROJECT_DIRECTORY", pi.source_file.parent)
    monkeypatch.setattr(main, "_get_home_directory", lambda user: pi.home_directory)
    with systemd.serve(directory):
        yield pi


def test_a_second_run_changes_nothing_and_needs_no_network(pi, monkeypatch):
    pi.install_first("garments")
    assert pi.systemd.is_running and pi.systemd.is_enabled
    process = pi.systemd.process
    files = read_files(pi.layout.root)

    monkeypatch.setenv("IS_OFFLINE", "1")
    pi.install_first("garments")
    pi.install()
    assert pi.systemd.process is process
    assert read_files(pi.layout.root) == files
    assert Path("raspi-config.log").read_text() == "nonint do_boot_behaviour B4\nnonint do_blanking 1\n"

    assert all(entry.exists() for entry in pi.layout.desktop_entries)
    arguments = subprocess.check_output([pi.layout.browser_launcher], text=True, timeout=30).splitlines()
    assert "--kiosk" in arguments
    assert arguments[-1] == f"http://127.0.0.1:{pi.port}/"


def test_an_upgrade_keeps_the_options_and_the_data(pi):
    data_directory = pi.home_directory / 'my "data" \\ é'
    pi.install_first("--data-dir", data_directory, "--no-crop")
    [old_release] = pi.list_releases()
    arguments = pi.read_unit().kiosk_arguments
    settings = (data_directory / "settings.json").read_bytes()

    pi.source_file.write_text("version 2")
    pi.install()
    [new_release] = pi.list_releases()
    assert new_release != old_release
    assert pi.systemd.process.args[0] == str(new_release / "bin/python")
    assert pi.layout.command_link.readlink().is_relative_to(new_release)
    assert pi.read_unit().kiosk_arguments == arguments
    assert (data_directory / "settings.json").read_bytes() == settings

    pi.install("--source", "browser", "--port", pi.port, reset_options=True)
    assert pi.read_unit().kiosk_arguments == [argument for argument in arguments if argument != "--no-crop"]


def test_a_failed_download_or_a_bad_option_does_not_stop_the_kiosk(pi, monkeypatch):
    pi.install_first()
    process = pi.systemd.process
    files = read_files(pi.layout.root)
    with pytest.raises(BootstrapError, match="the service is unchanged"):
        pi.install("--no-such-option")
    with pytest.raises(BootstrapError, match="--port 0"):
        pi.install("--port", 0)
    with pytest.raises(BootstrapError, match="leave out --user"):
        pi.install(user="another")
    pi.source_file.write_text("version 2")
    monkeypatch.setenv("IS_OFFLINE", "1")
    with pytest.raises(BootstrapError, match="Check the internet connection"):
        pi.install()
    assert pi.systemd.process is process and pi.systemd.is_running
    assert read_files(pi.layout.root) == files


def test_a_release_that_migrates_the_database_and_then_fails_is_rolled_back(pi):
    pi.install_first()
    unit = pi.read_unit()
    start_process = pi.systemd.start_process
    migration = (
        "import os, sqlite3; db = sqlite3.connect('kiosk.db'); db.execute('PRAGMA user_version = 999'); "
        "open('settings.json', 'w').write('new format'); os._exit(1)"
    )

    def migrate_and_fail(command, variables):
        pi.systemd.start_process = start_process
        return subprocess.Popen([sys.executable, "-c", migration], cwd=pi.data_directory)

    pi.systemd.start_process = migrate_and_fail
    settings = (pi.data_directory / "settings.json").read_bytes()
    pi.source_file.write_text("version 2")
    with pytest.raises(BootstrapError, match="The previous install is running again"):
        pi.install()
    assert pi.read_unit() == unit
    assert pi.systemd.is_running
    assert (pi.data_directory / "settings.json").read_bytes() == settings
    with closing(sqlite3.connect(pi.data_directory / "kiosk.db")) as db:
        assert 0 < db.execute("PRAGMA user_version").fetchone()[0] < 999


def test_a_first_install_that_does_not_start_leaves_no_service(pi):
    with pytest.raises(BootstrapError, match="journalctl"):
        pi.install("--source", "missing.mp4", "--port", pi.port)
    assert not pi.layout.unit_file.exists()
    assert not pi.systemd.is_enabled


def test_uninstall_keeps_the_data_and_a_later_install_finds_it(pi):
    data_directory = pi.layout.install_directory / "data"
    pi.install_first("--data-dir", data_directory)
    arguments = pi.read_unit().kiosk_arguments
    pi.systemd.stop_service()
    data_files = read_files(data_directory)
    pi.install()

    main.uninstall_kiosk(pi.layout)
    main.uninstall_kiosk(pi.layout)
    assert not pi.systemd.is_running and not pi.systemd.is_enabled
    assert not pi.layout.command_link.is_symlink()
    assert read_files(pi.layout.root).keys() == {*data_files, pi.layout.uninstalled_unit_file}

    pi.install()
    assert pi.read_unit().kiosk_arguments == arguments


def test_usb_sticks_are_mounted_only_where_no_desktop_does_it(pi, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(main.desktop, "has_desktop", lambda layout: False)
        pi.install_first()
    assert f" --owner={pi.read_unit().user} " in pi.layout.mount_rule_file.read_text()
    pi.install()
    assert not pi.layout.mount_rule_file.exists()


def test_a_manual_install_is_adopted_with_its_secret_source(pi, capsys):
    command = ["/home/shop/edgeclf/.venv/bin/python", "-m", "edgeclf", "kiosk"]
    command += ["--data-dir", str(pi.data_directory), "--host", "0.0.0.0", "--port", str(pi.port)]
    pi.layout.unit_file.parent.mkdir(parents=True)
    pi.layout.unit_file.write_text(render_unit(command, pi.data_directory, "shop"))
    pi.layout.secrets_file.parent.mkdir()
    pi.layout.secrets_file.write_text("EDGECLF_TOKEN='top-secret'\nEDGECLF_SOURCE=rtsp://a:secret@camera/\n")
    write_script(pi.home_directory / ".config/labwc/autostart", "curl http://127.0.0.1:8080/healthz")
    pi.systemd.start_service = lambda: True  # That camera does not exist.

    pi.install()
    unit = pi.read_unit()
    assert (unit.user, unit.kiosk_arguments) == ("shop", command[4:])
    assert [entry.exists() for entry in pi.layout.desktop_entries] == [False, True]
    assert f"running at http://127.0.0.1:{pi.port}/" in capsys.readouterr().out


def test_a_unit_of_another_kind_is_refused(pi):
    write_script(pi.layout.unit_file, "[Service]\nExecStart=/home/shop/run.sh")
    with pytest.raises(BootstrapError, match="Move it away"):
        pi.install()
    assert not pi.layout.install_directory.exists()


def test_a_second_installer_is_refused(tmp_path):
    layout = Layout(tmp_path)
    expected_error = pytest.raises(BootstrapError, match="is running")
    with main.lock_installer(layout), expected_error, main.lock_installer(layout):
        pass


def test_a_new_option_replaces_only_the_kept_one_of_that_name():
    kept_arguments = ["garments", "--source", "0", "--no-crop", "--port", "8080"]
    merged_arguments = units.merge_arguments(kept_arguments, ["--source=picamera"])
    assert merged_arguments == ["--no-crop", "--port", "8080", "--source=picamera"]


@given(st.lists(st.text("ab/ '\"\\$%#;=é", min_size=1), min_size=1))
def test_parse_unit_inverts_the_quoting(values):
    arguments = ["--data-dir", *values]
    unit = units.parse_unit(render_unit(["python", "kiosk", *arguments], Path(values[0]), "shop"))
    assert (unit.user, unit.kiosk_arguments) == ("shop", arguments)
