"""Seeded rounds of an agent, its hook, the job, a laptop and a second committer on the vault.

THOROUGH=1 ROUNDS=300 tests/run tests/promises/test_rounds.py runs more of them.
"""

import random
from collections import defaultdict

import pytest
from support.depth import number_of, slow
from support.pulls import JOB
from support.world import read_note

ROUNDS_OF_A_SEED = 15


def stem(entry):
    """Return what every edit of an entry keeps."""
    return entry.rpartition(" ")[0]


class Household:
    """Acts at random, and keeps its own account of the entries and comments that must last."""

    def __init__(self, server, laptop, seed):
        self.server, self.laptop, self.rng, self.made = server, laptop, random.Random(seed), 0
        self.wanted, self.comments, self.seen = set(server.memory()), set(), set()
        self.edits, self.decisions = defaultdict(list), 0
        server.set_limits(USER=100000)
        laptop.run("merge-driver", "--install")

    def fresh(self):
        self.made += 1
        return f"word{self.made}x"

    def change(self, entries):
        """Return an entry and what is to replace it: an addition, an edit or a removal."""
        kind = self.rng.choice(["add", "add", "edit", "edit", "remove"])
        if kind == "add" or len(entries) < 6:
            old, new = "", " ".join(self.fresh() for _ in range(3))
        else:
            old = self.rng.choice(entries)
            new = f"{stem(old)} {self.fresh()}" if kind == "edit" else ""
        if old and new:
            self.edits[old].append(new)
        self.wanted = (self.wanted | {new}) - {old, ""}
        return old, new

    def agent(self):
        old, new = self.change(self.server.memory())
        if old and new:
            self.server.revise(old, new)
        elif old:
            self.server.forget(old)
        else:
            self.server.learn(new)
        if self.rng.random() < 0.7:
            self.server.run("sync", "--defer-alerts")
            self.seen |= set(self.server.memory())

    def owner_edits(self):
        side = self.rng.choice([self.laptop, self.laptop, self.server])
        old, new = self.change(side.entries())
        side.edit(old, new) if old else side.append(new)

    def owner_comments(self):
        side, comment = self.rng.choice([self.laptop, self.server]), f"%%{self.fresh()}%%"
        entry = self.rng.choice(side.entries())
        side.edit(entry, f"{entry} {comment}")
        (side.vault / f"Diary of {side.vault.name}.md").write_text(comment)
        self.comments.add(comment)

    def second_committer(self):
        self.server.commit_all()

    def laptop_syncs(self):
        self.laptop.commit_all()
        self.laptop.git("pull", "--no-edit", self.rng.choice(["--rebase", "--no-rebase"]))
        self.laptop.git("push")

    def job(self):
        for alert in self.server.run(*JOB).stdout.splitlines():
            rivals = {stem(old) for old, news in self.edits.items() if len(news) > 1}
            conflicts = read_note(self.server.text()).conflicts()
            assert "conflict" in alert and {stem(e) for pair in conflicts for e in pair} <= rivals
            self.decisions += 1
            self.server.run("import", code=None)  # The owner keeps both.
        self.seen |= set(self.server.memory())

    def round(self):
        steps = [self.agent, self.agent, self.owner_edits, self.owner_comments]
        steps += [self.second_committer, self.laptop_syncs, self.job]
        for step in self.rng.sample(steps, self.rng.randrange(4, 8)):
            step()

    def settle(self):
        for _ in range(2):
            self.laptop_syncs()
            self.job()
        self.laptop_syncs()
        assert set(self.server.memory()) == self.wanted
        assert self.laptop.entries() == self.server.entries() == self.server.memory()
        assert [comment for comment in self.comments if comment not in self.laptop.text()] == []
        history = self.laptop.git("log", "-p", "-m")
        assert [entry for entry in self.seen if entry not in history] == []


@slow
@pytest.mark.parametrize(
    "seed", range(number_of("ROUNDS", quick=15, in_full=30) // ROUNDS_OF_A_SEED)
)
def test_nothing_is_lost_and_only_rival_edits_need_a_person(synced, laptop, seed, record_property):
    household = Household(synced, laptop, seed)
    for _ in range(ROUNDS_OF_A_SEED):
        household.round()
    household.settle()
    record_property("decisions", household.decisions)
