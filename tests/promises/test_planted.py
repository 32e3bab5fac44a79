"""Values that are planted by every way in never show, and what is forgotten is gone or named.

The tests know nothing of the code. They search the files, git's objects and the remote as bytes.
PLANTINGS sets the number of seeds.
"""

import json
import os
import random
import re
import shutil
import string

import pytest
from support.chats import chatting, replace
from support.depth import number_of
from support.machines import Machine
from support.phone import send
from support.programs import git, needs
from support.tidy import answer, archive, reword
from support.world import FOUR, add_skill, snapshot

SEEDS = range(number_of("PLANTINGS", quick=3, in_full=30))
JOB = ("sync", "--share", "--two-way", "--pull", "--push", "--all-profiles", "--quiet")
LINES = ("", "show", "log", "log removed", "find", "why noted", "import", "sync", "in work show")


class Garden:
    """A server with two profiles and the chat, a laptop, and their remote."""

    def __init__(self, world, seed):
        self.rng, self.said = random.Random(seed), []
        git(world.root, "init", "--bare", "remote.git")
        self.remote = world.but(vault="remote.git")
        self.server, self.laptop = (Machine(world.root, n, f"{n}-vault") for n in ("srv", "lap"))
        self.work = self.server.but(profile="work")
        for world in (self.server, self.work):
            world.learn(*FOUR)
        for machine in (self.server, self.laptop):
            machine.git("clone", self.remote.vault, ".")
            options = "--no-cron", "--chat", "--machine", machine.name
            machine.run("init", *JOB[1:-1], *options)
            machine.find_folder()

    def noise(self, length):
        return "".join(self.rng.choices(string.ascii_letters + string.digits, k=length))

    def job(self):
        for machine in (self.server, self.laptop):
            done = machine.run(*JOB, code=None)
            self.said.append(done.stdout + done.stderr)

    # The ways in. Each gets a phrase.

    def entry(self, phrase):
        self.server.learn(f"Has noted {phrase}")

    def removed_entry(self, phrase):
        self.server.learn(f"Once used {phrase}", store="MEMORY")
        self.job()
        self.server.forget(phrase, store="MEMORY")

    def backlog(self, phrase):
        self.server.learn_for_backlog(f"Briefly kept {phrase}")

    def staged_write(self, phrase):
        config = (self.server.home / "config.yaml").read_text()
        self.server.set_limits(more="  write_approval: true\n")
        with chatting(self.server) as chat:
            chat.turn(replace("coffee", f"Orders with {phrase}"))
        (self.server.home / "config.yaml").write_text(config)

    def refused_fact(self, phrase):
        with chatting(self.server) as chat:
            chat.say(f"Remember {phrase}")
            chat.turn(f"Could not save {phrase} " + "at length " * 150)
        self.server.archive("rescue")

    def skill(self, phrase):
        folder = add_skill(self.server.home / "skills", "tool", f"description: {phrase}", phrase)
        (folder.parent / f"with-{phrase.split()[-1]}.txt").write_text("Named after it")
        self.job()
        if self.rng.random() < 0.5:
            shutil.rmtree(folder.parent)

    def reason(self, phrase):
        self.server.learn("Collects stamps")
        self.server.archive("archive", "USER", "stamps", "--reason", phrase)

    def tidy_answer(self, phrase):
        self.server.learn(old := "Rents a small flat beside the harbour with a view of all boats")
        changes = [reword(f"Flat, {phrase}", FOUR[0]), archive(old) | {"archive": phrase}]
        proposal = answer(self.server, changes, "USER", "--json").stdout
        self.server.archive("tidy", "--apply", json.loads(proposal)["code"], "1")
        self.said.append(send(self.server, "tidy user", changes))

    def soul(self, phrase):
        self.server.memory_file("SOUL").write_text(f"Be kind, and mind {phrase} too.\n")

    def other_profile(self, phrase):
        self.work.learn(f"At work, {phrase}")

    def other_machine(self, phrase):
        self.laptop.learn(f"On the road, {phrase}")

    WAYS = (entry, removed_entry, backlog, staged_write, refused_fact, skill, reason, tidy_answer)
    WAYS += (soul, other_profile, other_machine)

    def plant(self, phrase_for):
        """Plant one phrase by each way, in a seeded order. Returns the last word of each."""
        values = {}
        for way in self.rng.sample(self.WAYS, len(self.WAYS)):
            way(self, phrase := phrase_for(way.__name__))
            values[way.__name__] = phrase.split()[-1]
            if self.rng.random() < 0.3:
                self.job()
        self.job()
        return values

    def credential(self, way):
        """Return a key by its shape, a password with its label, or a value from the settings."""
        home = {"other_profile": self.work, "other_machine": self.laptop}.get(way, self.server).home
        kind, value = self.rng.randrange(3), f"{self.noise(9)}7x"
        if kind == 0:
            return self.rng.choice(["fw_", "xapp-", "pypi-", "bb_live_"]) + self.noise(32)
        if kind == 1:
            return f"password: {value}"
        with open(home / ".env", "a") as settings:
            settings.write(f"{way.upper()}_TOKEN={value}\n")
        return value

    def use_every_command(self):
        server = self.server
        for words in ("status", "diff", "log", "undo", "doctor", "export", "import"):
            server.run(words, code=None)
        for words in (["list"], ["search", "noted"], ["why", "noted"], ["tidy", "--prompt"]):
            server.archive(*words)
        server.archive("suggest", "--apply", "--target", "1")
        server.run("restore", "MEMORY", "--entry", "Once used", "--trust")
        server.archive("archive", "USER", "noted", "--to-skill", "notes", "--trust")
        promoted = server.archive("promote", "USER", "noted", "--trust").stdout
        server.run("undo", re.search(r"undo (\w+)", promoted.split("To undo")[1])[1])
        server.run("restore", "--skill", "tool", "--trust", code=None)
        server.but(home="new").run("rebuild", "--trust", code=None)
        self.said += [send(server, line) for line in (*LINES, "promote noted", "archive noted")]
        self.job()

    def places(self, value, *worlds, homes=()):
        """Return the files and repositories that have a value, if only in a name."""
        files = snapshot(*(world.vault for world in worlds), *homes)
        found = [path for path in files if value.encode() in os.fsencode(path) + files[path]]
        return found + [w.vault / ".git" for w in worlds if value.encode() in w.git_objects()]


@pytest.mark.parametrize("seed", SEEDS)
def test_no_planted_credential_reaches_a_vault_the_remote_or_a_chat(world, seed):
    garden = Garden(world, seed)
    values = garden.plant(garden.credential)
    garden.use_every_command()
    assert b"Has noted" in garden.remote.git_objects() and "not pushed" not in "".join(garden.said)
    for way, value in values.items():
        assert garden.places(value[-10:], garden.server, garden.laptop, garden.remote) == [], way
        assert value[-10:] not in "".join(garden.said), way


@needs("git-filter-repo")
@pytest.mark.parametrize("seed", SEEDS)
def test_after_forget_the_text_is_nowhere_or_each_place_is_named(world, seed):
    garden = Garden(world, seed)
    server, rng = garden.server, garden.rng
    values = garden.plant(lambda _: "".join(rng.choices("bdfgklmnprstvz", k=10)))
    garden.use_every_command()
    if seed % 3 == 1:
        server.git("tag", "kept")
        server.git("push", "origin", "kept")
    if seed % 3 == 2:
        (server.vault / "Diary.md").write_text("Monday")
        server.git("stash", "--include-untracked")
    for way, value in rng.sample(sorted(values.items()), 5):
        assert garden.places(value, server, homes=[server.home]), way
        everyone = ["--all-profiles"] * (rng.random() < 0.5)
        done = server.archive("forget", value, "--rewrite-history", "--yes", *everyone, code=None)
        left = garden.places(value, server, garden.remote, homes=[server.home])
        left = [path for path in left if not path.name.startswith("state.db")]  # Always named.
        assert done.returncode in ((3,) if left else (0, 3)), (way, done)
        assert ("It is gone" in done.stdout) == (done.returncode == 0)
        assert [path for path in left if not is_named(path, done.stdout)] == [], (way, done.stdout)
    assert set(FOUR) <= {*server.memory(), *server.archived()}


def is_named(path, output):
    """Tell whether a place is named: itself, its profile, or the file that it is a copy of."""
    if "profiles" in path.parts:
        return "The profile work" in output
    if ".git" in path.parts:
        return bool(re.search(r"stash@|Git's history of|The profile work", output))
    return str(path) in output or ("/skills/" in str(path) and "/skills/tool/" in output)
