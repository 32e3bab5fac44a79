"""Several Hermes homes that share one memory."""

import json
import re

import hermes_memory_sync as engine
from support.world import World, snapshot

NAMES = ("server", "laptop", "desk")


class Machine(World):
    """A home with a name. Its notes are wherever it has got a folder."""

    def __init__(self, root, name, vault=None, profile=None):
        super().__init__(root, home=name, vault=vault, profile=profile)
        self.name = name
        self.find_folder()

    def find_folder(self):
        own = self.vault / "_hermes/machines" / self.name
        base = own if own.exists() else self.vault / "_hermes"
        self.folder = base / "profiles" / self.home.name if self.settings["profile"] else base

    def share(self, *options, **more):
        """Run the job, and return its alerts."""
        job = ("sync", "--share", "--quiet", "--machine", self.name)
        alerts = self.run(*job, *options, **more).stdout
        self.find_folder()
        return alerts

    @property
    def ledger(self):
        return self.folder / "shared.md"

    def rewrite_ledger(self, change):
        """Let `change` alter the ledger's data, and make the checksum fit."""
        text = self.ledger.read_text()
        block = re.search(r"(?s)```json\n(.*)```", text)[1]
        stored = json.loads(block)
        change(stored["data"])
        stored["checksum"] = engine.digest(stored["data"])
        self.ledger.write_text(text.replace(block, json.dumps(stored) + "\n"))

    def tag(self, entry, tag):
        self.edit(f"\n{entry}\n", f" {tag}\n{entry}\n")


def machines(world, **settings):
    return [Machine(world.root, name, **settings) for name in NAMES]


def settle(*some, options=()):
    """Run each job twice, and return all alerts. A third run must then change and say nothing."""
    alerts = "".join(machine.share(*options) for machine in some * 2)
    folders = [f for machine in some for f in (machine.folder, machine.home / "memories")]
    before = snapshot(*folders)
    assert [machine.share(*options) for machine in some] == [""] * len(some)
    assert snapshot(*folders) == before
    return alerts


def memories(*some, store="USER"):
    return [set(machine.memory(store)) for machine in some]
