"""A Hermes home and a vault, with the real Hermes store and an owner who edits notes."""

import contextlib
import json
import re
import shutil
import subprocess

import pytest

import hermes_memory_sync as engine
from support.programs import ARCHIVE, SYNC, call, git, shell

FOUR = ["Prefers short answers", "Lives in Surabaya", "Drinks black coffee", "Plays chess"]
FILES = {
    "references/api.md": "# API\r\nCaf\xe9\r\n".encode("latin-1"),
    "scripts/run.sh": b"#!/bin/sh\necho shipped\n",
    "assets/logo.png": bytes(range(256)),
}


def snapshot(*folders):
    """Return the content of every file, for showing that nothing changed."""
    paths = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in paths}


def add_skill(top, folder, frontmatter=None, body="Do it.\n"):
    path = top / folder / "SKILL.md"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(body if frontmatter is None else f"---\n{frontmatter}\n---\n{body}")
    return path


def add_whole_skill(top, folder, name):
    """Add a skill with a reference, a script and a binary, and return its folder."""
    folder = add_skill(top, folder, f"name: {name}\ndescription: Ship | it").parent
    for file, data in FILES.items():
        (folder / file).parent.mkdir()
        (folder / file).write_bytes(data)
    (folder / "scripts/run.sh").chmod(0o755)
    return folder


def tree(folder):
    """Return the bytes of each file below a folder, and whether it can be run."""
    return {
        path.relative_to(folder).as_posix(): (data, bool(path.stat().st_mode & 0o100))
        for path, data in snapshot(folder).items()
    }


def backups(path):
    """Return our backups of a file, oldest first."""
    return sorted(path.parent.glob(f"{path.name}.bak.*T*"))


def read_note(text, store="USER", known=None):
    store = engine.Store.named(store, engine.STORES)
    return store.parse_note(engine.MarkdownFile.split(text), f"{store}.md", known)


class World:
    """One profile and one vault. `but` gives the same world seen from another of either."""

    def __init__(self, root, home=".hermes", profile=None, vault=None):
        self.root, self.settings = root, {"home": home, "profile": profile, "vault": vault}
        self.home = root / home / (f"profiles/{profile}" if profile else "")
        self.vault = root / (vault or "Documents/Obsidian Vault")
        self.folder = self.vault / "_hermes" / (f"profiles/{profile}" if profile else "")
        self.records = self.home / "memory-sync"
        self.options = ["--hermes-home", str(root / home)] if home != ".hermes" else []
        self.options += ["--profile", profile] if profile else []
        self.options += ["--vault", str(self.vault)] if vault else []
        self.limits = {"USER": 1375, "MEMORY": 2200}
        self.home.mkdir(parents=True, exist_ok=True)
        self.vault.mkdir(parents=True, exist_ok=True)

    def but(self, **settings):
        other = World(self.root, **{**self.settings, **settings})
        other.limits = self.limits if other.home == self.home else other.limits
        return other

    def save(self, copy):
        """Keep all that is in the world, for `load`. Records hold paths, so it cannot move."""
        return shutil.copytree(
            self.root, copy, symlinks=True, ignore=shutil.ignore_patterns("*.sample")
        )

    def load(self, copy):
        shell("sh", "-ec", 'rm -rf "$0"/* "$0"/.[!.]*; cp -a "$1"/. "$0"', self.root, copy)

    # The agent

    def set_limits(self, more="", **limits):
        self.limits.update(limits)
        user, memory = self.limits.values()
        text = f"memory:\n  user_char_limit: {user}\n  memory_char_limit: {memory}\n{more}"
        (self.home / "config.yaml").write_text(text)

    def configured_limits(self):
        """Return the limits that Hermes's own loader reads, as `hermes config get` does."""
        with pytest.MonkeyPatch.context() as patches:
            patches.setenv("HERMES_HOME", str(self.home))
            from hermes_cli.config import load_config

            return [load_config()["memory"][f"{name}_char_limit"] for name in ("user", "memory")]

    def agent(self, action, *arguments, store="USER"):
        """Call the real MemoryStore, and return its answer."""
        with self.store() as real:
            return getattr(real, action)(store.lower(), *arguments)

    @contextlib.contextmanager
    def store(self):
        with pytest.MonkeyPatch.context() as patches:
            patches.setenv("HERMES_HOME", str(self.home))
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

    def learn_for_backlog(self, entry, store="USER"):
        """Have an entry come and go while an unfinished merge keeps it out of git."""
        (merge := self.vault / ".git/MERGE_HEAD").write_text(self.head())
        self.learn(entry, store=store)
        self.run("sync", code=1)
        self.forget(entry, store=store)
        merge.unlink()

    def memory(self, store="USER"):
        with self.store() as real:
            return real.user_entries if store == "USER" else real.memory_entries

    def used(self, store="USER"):
        """Return the characters that the real store counts against its limit."""
        with self.store() as real:
            return real._char_count(store.lower())

    def memory_file(self, store="USER"):
        path = self.home / ("SOUL.md" if store == "SOUL" else f"memories/{store}.md")
        path.parent.mkdir(exist_ok=True)
        return path

    def hermes(self, *arguments, **options):
        env = {"HERMES_HOME": self.home, **options.pop("env", {})}
        return shell("hermes", *arguments, env=env, **options).stdout

    def jobs(self):
        return json.loads((self.home / "cron/jobs.json").read_text())["jobs"]

    def fire(self, job, **options):
        """Run a job as Hermes does. Returns its record and its output."""
        self.hermes("cron", "run", job["id"], **options)
        output = max((self.home / "cron/output" / job["id"]).iterdir()).read_text()
        return next(each for each in self.jobs() if each["id"] == job["id"]), output

    def fill(self, used, store="USER"):
        """Add one entry, so that the store has exactly so many characters."""
        self.learn("z" * (used - len("\n§\n") - self.used(store)), store=store)

    # The owner

    def note(self, store="USER"):
        return self.folder / f"{store}.md"

    def text(self, store="USER"):
        return self.note(store).read_text()

    def entries(self, store="USER"):
        return read_note(self.text(store), store).entries

    def pins(self):
        return read_note(self.text()).pins()

    def overview(self):
        return (self.folder / "overview.md").read_text()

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
        return call(SYNC, *arguments, *self.options, **options)

    def archive(self, *arguments, **options):
        return call(ARCHIVE, *arguments, *self.options, **options)

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)["profiles"][0]

    def found(self, *arguments, **options):
        """Return the entries that a command of the archive script lists."""
        return json.loads(self.archive(*arguments, "--json", **options).stdout)["entries"]

    def archived(self):
        return sorted(entry["text"] for entry in self.found("list"))

    def waiting(self, store="USER"):
        return self.json("status")["stores"][store]["waiting"]

    def git(self, *arguments, **options):
        return git(self.vault, *arguments, **options)

    def encrypt(self, attributes="_hermes/** filter=git-crypt diff=git-crypt\n"):
        """Make the vault a repository with git-crypt."""
        self.git("init")
        shell("git-crypt", "init", cwd=self.vault)
        (self.vault / ".gitattributes").write_text(attributes)

    def add_remote(self):
        git(self.root, "init", "--bare", "remote.git")
        self.git("remote", "add", "origin", self.root / "remote.git")
        return self.root / "remote.git"

    def clone(self, remote):
        self.run("sync", "--pull", "--push")
        laptop = self.but(vault="laptop")
        laptop.git("clone", remote, ".")
        return laptop

    def commit_all(self):
        self.git("add", "-A")
        self.git("commit", "--allow-empty", "-m", "vault backup")

    def publish(self):
        self.commit_all()
        self.git("push")

    def git_objects(self):
        command = ["git", "cat-file", "--batch-all-objects", "--batch"]
        return subprocess.run(command, cwd=self.vault, capture_output=True, check=True).stdout

    def subjects(self):
        return self.git("log", "--format=%s").splitlines()

    def head(self):
        return self.git("rev-parse", "HEAD")

    def assert_idle(self, code=0):
        before = self.head(), snapshot(self.folder)
        self.run("sync", code=code)
        assert (self.head(), snapshot(self.folder)) == before
        assert self.git("status", "--porcelain", "--", self.folder) == ""
