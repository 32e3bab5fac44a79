"""Three agents, a phone and three jobs in seeded rounds, over real git and real Syncthing.

THOROUGH=1 SHARED_ROUNDS=500 tests/run tests/promises/test_three_machines.py runs more of them.
"""

import random
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.depth import number_of, slow
from support.machines import NAMES, Machine, memories
from support.programs import SYNC, call, git, needs, shell, spare_compiling
from support.syncthing import carrying
from support.world import read_note, snapshot

import hermes_memory_sync as engine

ROUNDS = number_of("SHARED_ROUNDS", quick=4, in_full=100)
STORES = ("USER", "MEMORY")


class Git:
    """Each machine has a clone of one bare repository, and so has the phone."""

    flags = ("--pull", "--push")

    def __init__(self, root):
        git(root, "init", "--bare", "remote.git")
        self.vaults, self.phone = [f"{name}-vault" for name in NAMES], root / "phone"
        for name in [*self.vaults, "phone"]:
            git(root, "clone", "remote.git", name)

    def send(self):
        """The jobs do that."""

    deliver = send

    def before_edit(self):
        git(self.phone, "pull", "--ff-only")

    def after_edit(self):
        git(self.phone, "commit", "-am", "On the phone")
        git(self.phone, "push")


class FileCarrier:
    """Syncthing carries the server's vault to another, in which the other two homes work."""

    flags, vaults = (), ("here", "there", "there")

    def __init__(self, root, syncthing):
        self.send, self.phone = syncthing.send, root / "there"
        # Two versions of one note are a conflict for Syncthing, whoever made them.
        self.deliver = self.before_edit = self.after_edit = syncthing.deliver


class Household:
    """Acts at random, and keeps its own account of what all machines must end with."""

    def __init__(self, root, carrier):
        self.carrier, self.rng, self.made = carrier, random.Random(0), 0
        self.wanted, self.edits, self.alerts = {store: set() for store in STORES}, Counter(), []
        self.machines = [Machine(root, name, vault) for name, vault in zip(NAMES, carrier.vaults)]
        self.had, self.gone = ({machine: set() for machine in self.machines} for _ in range(2))
        for machine in self.machines:
            machine.set_limits(USER=100000, MEMORY=100000)
            for store in STORES * 6:
                machine.learn(self.change([], store)[1], store=store)
            init = machine.run("init", "--share", "--two-way", "--no-cron", *carrier.flags)
            assert "carries" not in init.stdout
            machine.folder = Path(machine.json("status")["folder"])
            carrier.deliver()
        assert len({m.folder.relative_to(m.vault) for m in self.machines}) == 3

    def fresh(self):
        self.made += 1
        return f"word{self.made}x"

    def change(self, entries, store):
        """Return an entry and what is to replace it. An edit keeps the first three words."""
        kind = self.rng.choice(["add", "edit", "remove"]) if len(entries) > 14 else "add"
        old = "" if kind == "add" else self.rng.choice(entries)
        new = " ".join(old.split()[:3] or [self.fresh() for _ in range(3)]) + f" {self.fresh()}"
        new = "" if kind == "remove" else new
        self.edits[old] += kind == "edit"
        self.wanted[store] = (self.wanted[store] | {new}) - {old, ""}
        return old, new

    def agent(self, machine):
        store = self.rng.choice(STORES)
        old, new = self.change(machine.memory(store), store)
        if old and new:
            machine.revise(old, new, store=store)
        elif old:
            machine.forget(old, store=store)
        else:
            machine.learn(new, store=store)

    def phone(self, machine):
        self.carrier.before_edit()
        store = self.rng.choice(STORES)
        path = self.carrier.phone / machine.note(store).relative_to(machine.vault)
        text = path.read_text()
        old, new = self.change(read_note(text, store).entries, store)
        path.write_text(text.replace(old, new) if old else f"{text}\n## Entry\n{new}\n")
        self.carrier.after_edit()

    @staticmethod
    def job_of(machine):
        return engine.Job(engine.Profile(machine.home), machine.vault)

    def job(self, machine):
        self.look(machine, call(SYNC, *self.job_of(machine).arguments()).stdout)
        self.carrier.send()

    def all_jobs_at_once(self):
        wrappers = [self.job_of(machine).wrapper for machine in self.machines]
        spare_compiling()  # Before the threads would all do it at once.
        with ThreadPoolExecutor(3) as pool:
            runs = list(pool.map(lambda wrapper: shell(sys.executable, wrapper), wrappers))
        for machine, run in zip(self.machines, runs):
            self.look(machine, run.stdout)

    def look(self, machine, alerts):
        for alert in alerts.splitlines():
            self.alerts.append(alert)
            assert "edited one entry differently" in alert
            stems = [tuple(entry.split()[:3]) for entry in machine.entries(alert.split(":")[0])]
            assert len(set(stems)) < len(stems), "an alert without rival edits"
            assert len(self.alerts) <= 2 * self.rivalries(), "rival edits were reported again"
            machine.run("import", code=None)  # The owner keeps both.
        now = {entry for store in STORES for entry in machine.memory(store)}
        assert not now & self.gone[machine], "an entry came back"
        self.gone[machine] |= self.had[machine] - now
        self.had[machine] = now

    def rivalries(self):
        return sum(number - 1 for number in self.edits.values() if number)

    def round(self):
        steps = [(self.agent, machine) for machine in self.machines]
        steps.append((self.phone, self.rng.choice(self.machines)))
        if self.rng.random() < 0.25:
            steps.append((self.all_jobs_at_once,))
        else:
            steps += [(self.job, machine) for machine in self.rng.sample(self.machines, 2)]
        for step, *arguments in self.rng.sample(steps, len(steps)):
            step(*arguments)

    def all_jobs_in_turn(self):
        for machine in self.machines:
            self.carrier.deliver()
            self.job(machine)

    def state(self):
        folders = [f for m in self.machines for f in (m.vault / "_hermes", m.home / "memories")]
        return snapshot(*folders), [machine.head() for machine in self.machines], len(self.alerts)

    def live(self, record_property):
        for _ in range(ROUNDS):
            self.round()
        for _ in range(4):
            self.all_jobs_in_turn()
        for store in STORES:
            assert memories(*self.machines, store=store) == [self.wanted[store]] * 3
            assert all(m.entries(store) == m.memory(store) for m in self.machines)
        self.carrier.deliver()
        before = self.state()
        self.all_jobs_in_turn()
        self.all_jobs_at_once()
        assert self.state() == before
        assert [path for m in self.machines for path in m.vault.rglob("*conflict*")] == []
        record_property("rivalries, alerts", (self.rivalries(), len(self.alerts)))


@slow
def test_over_git(world, record_property):
    Household(world.root, Git(world.root)).live(record_property)


@slow
@needs("syncthing")
def test_over_syncthing(world, record_property):
    vaults = world.root / "here", world.root / "there"
    for vault in vaults:
        vault.mkdir()
        (vault / ".stignore").write_text(".git\n.memory-sync-tmp-*\n")
    with carrying(*vaults) as syncthing:
        Household(world.root, FileCarrier(world.root, syncthing)).live(record_property)
