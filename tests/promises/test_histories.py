"""Seeded random histories of one agent, one owner and two vaults, checked against the promises.

HISTORIES=500 tests/run tests/promises/test_histories.py runs more of them.
"""

import random
import shutil

import pytest
from support.depth import number_of
from support.programs import (
    ARCHIVE,
    SYNC,
    call,
)
from support.world import snapshot

STEPS = 55


class Story:
    """Acts at random, and keeps its own account of which entries Hermes must end up with."""

    def __init__(self, world, seed):
        self.rng, self.world, self.made = random.Random(seed), world, 0
        self.vaults = [world, world.but(vault="Work")]
        self.wanted, self.removed = set(), set()
        self.doubtful = set()  # Entries that may end up on either side of that line.
        self.once_pinned = set()  # These may come back, as the agent cannot remove them.
        self.copies = []
        self.rough = seed % 2  # Only every other story has late copies and lost records.
        world.set_limits(USER=self.rng.choice([120, 200, 400]))
        for _ in range(4):
            self.agent_adds(world)
        for vault in self.vaults:
            (vault.vault / "diary.md").write_text("Mine")
            self.command(vault, "sync")

    def fresh(self, like=None):
        self.made += 1
        filler = self.rng.choices(["tea", "cat", "sea", "run", "map"], k=self.rng.randrange(4))
        kept = like.split()[1:] if like and self.rng.random() < 0.6 else filler
        return " ".join([f"e{self.made}z", *kept])

    def account(self, old, new):
        self.wanted = (self.wanted - {old}) | ({new} - {None})
        self.removed |= {old} - {None}

    def pick(self, entries):
        return self.rng.choice(entries) if entries else None

    def agent_adds(self, _vault):
        if self.world.agent("add", new := self.fresh())["success"]:
            self.account(None, new)

    def agent_edits(self, _vault):
        old = self.pick(self.world.memory())
        if old and self.world.agent("replace", old, new := self.fresh(old))["success"]:
            self.account(old, new)

    def agent_removes(self, _vault):
        if old := self.pick(self.world.memory()):
            self.world.forget(old)
            self.account(old, None)

    def agent_removes_a_pinned_entry(self, vault):
        """It stays wanted, and so has to be back in the end."""
        self.command(vault, "sync")
        if old := self.pick(sorted(vault.pins() & set(self.world.memory()))):
            self.world.forget(old)
            self.command(vault, "sync")
            assert old in vault.pins(), "a pin was lost"

    def owner_pins(self, vault):
        if entry := self.pick(vault.entries()):
            vault.edit(f"\n{entry}\n", f" #pin\n{entry}\n")
            assert entry in vault.pins()

    def owner_adds(self, vault):
        vault.append(new := self.fresh())
        self.account(None, new)

    def owner_edits_or_removes(self, vault):
        if old := self.pick(vault.entries()):
            new = self.fresh(old) if self.rng.random() < 0.6 else None
            vault.edit(old, new or "")
            self.account(old, new)

    def owner_reorders(self, vault):
        vault.retype(self.rng.sample(vault.entries(), len(vault.entries())))

    def syncs(self, vault):
        before = self.world.memory_file().read_bytes()
        self.command(vault, "sync")
        assert self.world.memory_file().read_bytes() == before
        settled = vault.head(), snapshot(vault.folder)
        self.command(vault, "sync", "--quiet")
        assert self.command(vault, "sync", "--quiet") == ""
        assert (vault.head(), snapshot(vault.folder)) == settled

    def imports(self, vault):
        self.command(vault, *self.rng.choice([["import", "--trust"], ["sync", "--two-way"]]))

    def archives(self, vault):
        if old := self.pick(self.world.memory()):
            self.move(vault, [old], None, *self.rng.choice([[], ["--force"]]))

    def consolidates(self, vault):
        if len(memory := self.world.memory()) > 1:
            olds = self.rng.sample(memory, 2)
            new = self.fresh(" ".join(olds[0].split() + olds[1].split()[1:]))
            self.move(vault, olds, new, "--add", new, "--trust")

    def move(self, vault, olds, new, *options):
        """A pin or the limit may hold it, and then it changes nothing."""
        before, arguments = self.world.memory(), ["archive", "USER", *olds, *options]
        if "Nothing was archived" in vault.archive(*arguments, "--dry-run", code=None).stdout:
            vault.archive(*arguments, code=3)
            assert self.world.memory() == before
            return
        assert "--force" in options or vault.pins().isdisjoint(olds)
        for old in olds:
            self.account(old, new)
        self.command(vault, *arguments, program=ARCHIVE)
        assert set(self.world.memory()) == {*before, new} - {*olds, None}
        assert set(olds) <= set(vault.archived())

    def restores(self, vault):
        known = vault.git("log", "-p", "--", vault.note())
        gone = sorted(self.removed - {*self.world.memory(), *vault.entries()})
        if entry := self.pick([entry for entry in gone if f"\n+{entry}\n" in known]):
            self.doubtful.add(entry)  # The other vault may still be waiting to remove it.
            self.command(vault, "restore", "USER", "--entry", entry, "--trust")

    def copy_arrives_late(self, vault):
        if text := self.pick([text for owner, text in self.copies if owner is vault]):
            self.doubtful |= set(vault.entries()) - set(self.world.memory())
            vault.note().write_text(text)
            if self.rng.random() < 0.5:
                self.owner_adds(vault)
                self.imports(vault)
            self.syncs(vault)

    def records_get_lost(self, _vault):
        shutil.rmtree(self.world.records, ignore_errors=True)

    def command(self, vault, *arguments, program=SYNC):
        before, in_note = self.world.memory(), vault.entries() if vault.note().exists() else []
        room = max(self.world.limits["USER"], self.world.used())
        done = call(program, *arguments, *vault.options, code=None)
        after, output = self.world.memory(), done.stdout + done.stderr
        assert done.returncode in (0, 3), output
        assert set(before) - set(after) <= self.removed, f"an entry was lost: {output}"
        assert self.world.used() <= room
        assert self.world.memory_file().read_text() == "\n§\n".join(after)
        kept = b"".join(snapshot(self.world.home / "memories", vault.folder).values()).decode()
        missing = [entry for entry in before + in_note if entry not in kept]
        assert not missing or all(entry in vault.git("log", "-p") for entry in missing)
        assert vault.git("status", "--porcelain") == "?? diary.md"
        return output

    def step(self):
        actions = [self.agent_adds, self.agent_edits, self.agent_removes, self.owner_adds]
        actions += [self.owner_edits_or_removes, self.imports] * 2
        actions += [self.owner_reorders, self.syncs, self.archives, self.restores]
        actions += [self.owner_pins, self.agent_removes_a_pinned_entry, self.consolidates]
        actions += [
            self.copy_arrives_late,
            self.copy_arrives_late,
            self.records_get_lost,
        ] * self.rough
        vault = self.rng.choice(self.vaults)
        self.rng.choice(actions)(vault)
        self.copies.append((vault, vault.text()))
        self.once_pinned |= vault.pins()

    def settle(self):
        self.world.set_limits(USER=100000)
        for vault in self.vaults * 2:
            self.command(vault, "import", "--force", "--trust")
        memory = self.world.memory()
        assert self.wanted - self.doubtful <= set(memory), "an entry was lost"
        allowed = self.wanted | self.doubtful | self.once_pinned
        assert self.rough or set(memory) <= allowed, "an entry came back"
        assert [vault.entries() for vault in self.vaults] == [memory, memory]


@pytest.mark.parametrize("seed", range(number_of("HISTORIES", quick=2, in_full=24)))
def test_the_promises_hold(world, seed):
    story = Story(world, seed)
    for _ in range(STEPS):
        story.step()
    story.settle()
