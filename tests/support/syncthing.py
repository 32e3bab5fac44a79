"""Two real instances of Syncthing that carry a vault, and know of nothing but loopback."""

import contextlib
import json
import secrets
import subprocess
import time
import urllib.request

from support.programs import shell
from support.server import free_port

CONFIG = """<configuration version="36">
  <folder id="vault" path="{vault}" type="sendreceive" rescanIntervalS="0" fsWatcherEnabled="false">
    <device id="{own}"/><device id="{other}"/>
    <minDiskFree unit="%">0</minDiskFree><maxConflicts>10</maxConflicts>
  </folder>
  <device id="{own}"><address>tcp://127.0.0.1:{port}</address></device>
  <device id="{other}"><address>tcp://127.0.0.1:{other_port}</address></device>
  <gui enabled="true" tls="false"><address>127.0.0.1:{gui}</address><apikey>{key}</apikey></gui>
  <options>
    <listenAddress>tcp://127.0.0.1:{port}</listenAddress>
    <globalAnnounceEnabled>false</globalAnnounceEnabled>
    <localAnnounceEnabled>false</localAnnounceEnabled>
    <relaysEnabled>false</relaysEnabled>
    <natEnabled>false</natEnabled>
    <stunKeepaliveStartS>0</stunKeepaliveStartS>
    <urAccepted>-1</urAccepted>
    <crashReportingEnabled>false</crashReportingEnabled>
    <autoUpgradeIntervalH>0</autoUpgradeIntervalH>
    <startBrowser>false</startBrowser>
    <setLowPriority>false</setLowPriority>
    <reconnectionIntervalS>5</reconnectionIntervalS>
  </options>
</configuration>"""


def wait_for(condition, what):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.05)


class Instance:
    def __init__(self, vault):
        self.vault, self.home = vault, vault.with_name(f"{vault.name}.syncthing")
        self.port, self.gui, self.key = free_port(), free_port(), secrets.token_hex()
        home = f"--home={self.home}"
        shell("syncthing", "generate", home, "--no-default-folder", "--skip-port-probing")
        self.own = shell("syncthing", "serve", home, "--device-id").stdout.strip()

    @contextlib.contextmanager
    def running(self, other):
        settings = {**vars(self), "other": other.own, "other_port": other.port}
        (self.home / "config.xml").write_text(CONFIG.format(**settings))
        flags = [f"--home={self.home}", "--no-browser", "--no-restart", "--no-upgrade"]
        with subprocess.Popen(["syncthing", "serve", *flags]) as process:
            try:
                wait_for(self.is_up, "Syncthing answers")
                yield
            finally:
                process.terminate()

    def ask(self, what, method="GET"):
        url, headers = f"http://127.0.0.1:{self.gui}/rest/{what}", {"X-API-Key": self.key}
        with urllib.request.urlopen(urllib.request.Request(url, None, headers, method=method)) as r:
            return json.loads(r.read() or "null")

    def is_up(self):
        with contextlib.suppress(OSError):
            return self.ask("db/status?folder=vault")["state"] == "idle"

    def has_all(self):
        status = self.ask("db/status?folder=vault")
        return status["state"] == "idle" and not status["needTotalItems"]

    def files(self):
        with contextlib.suppress(FileNotFoundError):  # One is just being replaced.
            paths = self.vault.glob("_hermes/**/*.md")
            return {path.relative_to(self.vault): path.read_bytes() for path in paths}
        return self


class Syncthing:
    def __init__(self, *instances):
        self.instances = instances

    def send(self):
        """Have the changes set off. They arrive while the caller goes on."""
        for instance in self.instances:
            instance.ask("db/scan?folder=vault", "POST")

    def deliver(self):
        one, other = self.instances
        self.send()
        wait_for(lambda: one.files() == other.files(), "the vaults are the same")
        wait_for(lambda: one.has_all() and other.has_all(), "Syncthing is idle")


@contextlib.contextmanager
def carrying(*vaults):
    one, other = map(Instance, vaults)
    with one.running(other), other.running(one):
        yield Syncthing(one, other)
