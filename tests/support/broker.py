"""A real mosquitto on loopback, which remembers its subscribers across a restart."""

import getpass
import os
import shutil
import signal
import socket
import subprocess

import pytest

from tests.support.kiosk import wait_until


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Broker:
    def __init__(self, directory, acl=None, options="", has_acl_file=True):
        self._program = shutil.which("mosquitto", path=os.environ["PATH"] + os.pathsep + "/usr/sbin")
        if self._program is None:
            pytest.skip("no mosquitto: install Debian's mosquitto package")
        self.port = find_free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self._config = directory / "mosquitto.conf"
        self._acl_file = directory / "mosquitto.acl"
        self._base_config = (
            f"listener {self.port} 127.0.0.1\nuser {getpass.getuser()}\n"
            f"persistence true\npersistence_location {directory}/\n"
        )
        if has_acl_file:
            self._base_config += f"acl_file {self._acl_file}\n"
        self._process = None
        self._subscriber = None
        self.configure(acl=acl, options=options)

    def configure(self, acl=None, options=""):
        """Replace the ACL and the extra options. A running broker reloads the ACL."""
        self._acl_file.write_text(f"{acl or 'topic readwrite #'}\n")
        self._config.write_text(f"{self._base_config}allow_anonymous true\n{options}\n")
        if self._process:
            self._process.send_signal(signal.SIGHUP)

    def start(self):
        self._process = subprocess.Popen([self._program, "-c", self._config], stderr=subprocess.DEVNULL)
        wait_until(self._is_listening)

    def _is_listening(self):
        assert self._process.poll() is None, "mosquitto did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def send_signal(self, signal_number):
        self._process.send_signal(signal_number)

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def subscribe(self):
        """A list that fills with every (topic, text) from now on."""
        from paho.mqtt.client import CallbackAPIVersion, Client

        messages, subscribed = [], []
        self._subscriber = client = Client(CallbackAPIVersion.VERSION2, "listener", clean_session=False)
        client.on_message = lambda _, __, message: messages.append((message.topic, message.payload.decode()))
        client.on_subscribe = lambda *_: subscribed.append(True)
        client.reconnect_delay_set(1, 1)
        client.connect("127.0.0.1", self.port)
        client.subscribe("#", qos=1)
        client.loop_start()
        wait_until(lambda: subscribed)
        return messages

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        if self._subscriber:
            self._subscriber.disconnect()
        self.stop()
