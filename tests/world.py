"""The parts of a test: the real Hermes store, an owner who edits notes, git and our commands."""

import contextlib
import io
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

import hermes_memory_sync as engine

PROJECT = Path(__file__).resolve().parent.parent
SYNC = PROJECT / "hermes-memory-sync.sh"
ARCHIVE = PROJECT / "hermes-memory-archive.py"
SAMPLES = sorted((PROJECT / "tests/samples").glob("*.md"))
FOUR = ["Prefers short answers", "Lives in Surabaya", "Drinks black coffee", "Plays chess"]
archive_main = runpy.run_path(str(ARCHIVE))["main"]


def needs(program):
    """Skip without the program, except in CI, which installs it."""
    missing = not shutil.which(program) and not os.environ.get("CI")
    return pytest.mark.skipif(missing, reason=f"{program} is not installed")


def shell(*command, code=0, env=None, **options):
    """Run a program. `code` is the exit code it must have, or None for any."""
    command = [str(word) for word in command]
    environment = {**os.environ, **{key: str(value) for key, value in (env or {}).items()}}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, **options)
    assert "Traceback" not in done.stderr and "stopped by" not in done.stderr, done.stderr
    assert code in (None, done.returncode), (command, done.returncode, done.stdout, done.stderr)
    return done


def git(folder, *arguments, **options):
    identity = ["-c", "user.name=Owner", "-c", "user.email=owner@example.invalid"]
    return shell("git", "-C", folder, *identity, *arguments, **options).stdout.strip()


def in_process(main, *arguments):
    """Run a command line without starting Python again. Returns the exit code and all output."""
    output = io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        code = main([str(word) for word in arguments])
    assert "stopped by" not in output.getvalue(), output.getvalue()
    return code, output.getvalue()


def with_limits(**seconds):
    """Return a command that runs the engine with shorter time limits."""
    settings = "".join(f"engine.{name} = {value}; " for name, value in seconds.items())
    start = f"import sys; sys.path.insert(0, {str(PROJECT)!r}); import hermes_memory_sync as engine"
    return [sys.executable, "-c", f"{start}; {settings}sys.exit(engine.main())"]


def snapshot(*folders):
    """Return the content of every file, for showing that nothing changed."""
    paths = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in paths}


def printed_command(output, label):
    return re.search(rf"{label}:? *\n? *(\S*hermes-memory-.*)", output)[1]


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


class World:
    """One profile and one vault. `but` gives the same world seen from another of either."""

    def __init__(self, root, home=".hermes", profile=None, vault=None):
        self.root, self.settings = root, {"home": home, "profile": profile, "vault": vault}
        self.home = root / home / (f"profiles/{profile}" if profile else "")
        self.vault = root / (vault or "Documents/Obsidian Vault")
        self.folder = self.vault / "_hermes" / (f"profiles/{profile}" if profile else "")
        self.records = self.home / "memory-sync"
        self.options = ["--hermes-home", str(root / home)] * (home != ".hermes")
        self.options += ["--profile", profile] * bool(profile)
        self.options += ["--vault", str(self.vault)] * bool(vault)
        self.limits = {"USER": 1375, "MEMORY": 2200}
        self.home.mkdir(parents=True, exist_ok=True)
        self.vault.mkdir(parents=True, exist_ok=True)

    def but(self, **settings):
        other = World(self.root, **{**self.settings, **settings})
        other.limits = self.limits if other.home == self.home else other.limits
        return other

    # The agent

    def set_limits(self, more="", **limits):
        self.limits.update(limits)
        user, memory = self.limits.values()
        text = f"memory:\n  user_char_limit: {user}\n  memory_char_limit: {memory}\n{more}"
        (self.home / "config.yaml").write_text(text)

    def agent(self, action, *arguments, store="USER"):
        """Call the real MemoryStore, and return its answer."""
        with self.store() as real:
            return getattr(real, action)(store.lower(), *arguments)

    @contextlib.contextmanager
    def store(self):
        with mock.patch.dict(os.environ, HERMES_HOME=str(self.home)):
            from tools.memory_tool import MemoryStore

            real = MemoryStore(self.limits["MEMORY"], self.limits["USER"])
            real.load_from_disk()
            yield real

    def learn(self, *entries, store="USER"):
        for entry in entries:
            assert self.agent("add", entry, store=store)["success"]

    def revise(self, piece, text, store="USER"):
        assert self.agent("replace", piece, text, store=store)["success"]

    def forget(self, *pieces, store="USER"):
        for piece in pieces:
            assert self.agent("remove", piece, store=store)["success"]

    def memory(self, store="USER"):
        with self.store() as real:
            return real.user_entries if store == "USER" else real.memory_entries

    def memory_file(self, store="USER"):
        path = self.home / ("SOUL.md" if store == "SOUL" else f"memories/{store}.md")
        path.parent.mkdir(exist_ok=True)
        return path

    def hermes(self, *arguments, **options):
        env = {"HERMES_HOME": self.home, **options.pop("env", {})}
        return shell("hermes", *arguments, env=env, **options).stdout

    def jobs(self):
        return json.loads((self.home / "cron/jobs.json").read_text())["jobs"]

    # The owner

    def note(self, store="USER"):
        return self.folder / f"{store}.md"

    def text(self, store="USER"):
        return self.note(store).read_text()

    def entries(self, store="USER"):
        return engine.parse_note(store, self.text(store), "", None).entries

    def edit(self, old, new, store="USER"):
        assert old in self.text(store)
        self.note(store).write_text(self.text(store).replace(old, new))

    def append(self, *entries, store="USER"):
        added = "".join(f"\n## Entry\n{entry}\n" for entry in entries)
        self.note(store).write_text(self.text(store) + added)

    def retype(self, entries, store="USER"):
        """Keep the frontmatter, and type these entries under it."""
        self.note(store).write_text(re.match(r"(?s)---\n.*?\n---\n", self.text(store))[0])
        self.append(*entries, store=store)

    # Our commands, and git

    def run(self, *arguments, **options):
        return shell(SYNC, *arguments, *self.options, **options)

    def archive(self, *arguments, **options):
        return shell(sys.executable, ARCHIVE, *arguments, *self.options, **options)

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)["profiles"][0]

    def waiting(self, store="USER"):
        return self.json("status")["stores"][store]["waiting"]

    def git(self, *arguments, **options):
        return git(self.vault, *arguments, **options)

    def subjects(self):
        return self.git("log", "--format=%s").splitlines()

    def head(self):
        return self.git("rev-parse", "HEAD")

    def assert_idle(self, code=0):
        before = self.head(), snapshot(self.folder)
        self.run("sync", code=code)
        assert (self.head(), snapshot(self.folder)) == before
        assert self.git("status", "--porcelain", "--", self.folder) == ""
