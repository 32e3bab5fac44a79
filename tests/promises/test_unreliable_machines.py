"""Seeded histories of machines with unequal limits, a bad carrier, kills and lost records.

SHARED_HISTORIES=100 tests/run tests/promises/test_unreliable_machines.py runs more of them.
"""

import random
import shutil
from collections import Counter, defaultdict

import pytest
from support.depth import number_of
from support.faults import KILLED, run_with_fault
from support.machines import NAMES, Machine, memories
from support.programs import SYNC

STEPS = 90


class Fleet:
    """Acts at random. Each machine has its own vault, and we carry the ledgers between them."""

    def __init__(self, root, seed):
        self.root, self.rng, self.seen = root, random.Random(seed), Counter()
        self.added, self.removed = set(), set()
        self.versions, self.machines = defaultdict(list), []
        self.is_rough = seed % 2  # A kill or lost records can bring a removed entry back.
        for name, limit in zip(NAMES, (1375, 300, 150)):
            self.machines.append(machine := Machine(root, name, f"{name}-vault"))
            machine.set_limits(USER=limit)
            for _ in range(3):
                self.add(machine)
            self.deliver(machine)
            self.job(machine)

    def text(self, start=""):
        number = len(self.added) + self.seen["refused"]
        return f"{start or f'fact{number}a fact{number}b'} {'z' * self.rng.randrange(25)}{number}x"

    def write(self, machine, action, old="", new=""):
        if machine.agent(action, *filter(None, [old, new]))["success"]:
            self.added |= {new} - {""}
            self.removed.add(old)
        else:
            self.seen["refused"] += 1

    def add(self, machine):
        self.write(machine, "add", new=self.text())

    def edit(self, machine):
        if old := self.rng.choice(machine.memory() or [""]):
            self.write(machine, "replace", old, self.text(old.rpartition(" ")[0]))

    def remove(self, machine):
        if old := self.rng.choice(machine.memory() or [""]):
            self.write(machine, "remove", old)

    def job(self, machine):
        self.seen["held for room"] += "no room" in machine.share()
        self.versions[machine.ledger.relative_to(machine.vault)].append(machine.ledger.read_bytes())

    def kill(self, machine):
        job = [SYNC, "sync", "--share", "--machine", machine.name, *machine.options]
        done = run_with_fault("kill", self.rng.randrange(1, 90), *job, seed=self.rng.random())
        self.seen["kills"] += done == KILLED

    def lose_records(self, machine):
        shutil.rmtree(machine.records, ignore_errors=True)
        self.seen["lost records"] += 1

    def deliver(self, machine, pick=lambda versions: versions[-1]):
        for name, versions in self.versions.items():
            if (path := machine.vault / name) != machine.ledger or not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.unlink(missing_ok=True)
                if data := pick(versions):
                    path.write_bytes(data)

    def deliver_badly(self, machine):
        """A ledger arrives as any earlier version, as half of one, or not at all."""

        def pick(versions):
            data = self.rng.choice(versions)
            return self.rng.choice([data, data, data[: len(data) // 2], None])

        self.deliver(machine, pick)

    def copy(self, machine):
        """The copy goes on under the same name, and writes the same ledger."""
        self.job(machine)
        shutil.copytree(machine.home, self.root / "copy")
        shutil.copytree(machine.vault, self.root / "copy-vault")
        self.machines.append(twin := Machine(self.root, "copy", "copy-vault"))
        twin.name, twin.limits = machine.name, dict(machine.limits)
        twin.find_folder()

    def step(self, number, away):
        machine = self.rng.choice(self.machines)
        steps = [self.add, self.add, self.edit, self.remove, *[self.job] * 4]
        steps += [self.kill, self.kill, self.lose_records] if self.is_rough else []
        if machine is not away:
            self.rng.choice([self.deliver, self.deliver, self.deliver_badly])(machine)
        elif self.rng.random() < 0.7:
            return
        if number >= STEPS // 2 and len(self.machines) == len(NAMES):
            self.copy(machine)
        self.rng.choice(steps)(machine)
        self.check(set().union(*memories(*self.machines)))

    def check(self, entries):
        assert self.added - self.removed <= entries, "an entry was lost"

    def live(self):
        away = self.rng.choice(self.machines)
        for number in range(STEPS):
            self.step(number, away if 10 < number < STEPS - 10 else None)

    def settle(self):
        """The owner parts the twins, raises the limits and confirms what is held."""
        twin = self.machines[-1]
        twin.name = "copy"
        twin.run("init", "--no-cron", "--share", "--machine", twin.name, code=None)
        twin.find_folder()
        for machine in self.machines * 3:
            machine.set_limits(USER=100000)
            self.deliver(machine)
            self.job(machine)
            machine.run("import", "--force", code=None)
            self.job(machine)
        first, *others = memories(*self.machines)
        self.check(first)
        assert others == [first] * 3
        assert self.is_rough or first == self.added - self.removed, "an entry came back"


@pytest.mark.parametrize("seed", range(number_of("SHARED_HISTORIES", quick=1, in_full=12)))
def test_no_entry_is_lost_and_all_converge(world, seed, record_property):
    fleet = Fleet(world.root, seed)
    fleet.live()
    fleet.settle()
    record_property("seen", dict(fleet.seen))
