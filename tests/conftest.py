"""Gives every test a scratch HOME, with a Hermes home and a vault in it."""

import gc
import json
import os
import sys
from io import StringIO
from pathlib import Path
from unittest import mock

import pytest

pytest.register_assert_rewrite("support")

from support import depth  # noqa: E402
from support.machines import machines, settle  # noqa: E402
from support.world import FOUR, World  # noqa: E402

import hermes_memory_sync as engine  # noqa: E402

OUTER = dict(os.environ)
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


def pytest_xdist_auto_num_workers():
    return os.cpu_count() + 1  # Each spends some of its time waiting for git.


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would go through all the modules and tests again.
    gc.set_threshold(50_000)


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(depth.SUMMARY)


@pytest.fixture(scope="session", autouse=True)
def scanner_in_process():
    """Put our questions to the real Hermes here, without a new Python for each.

    Where a test sets a PATH of its own, the engine looks for Hermes and starts it as usual.
    """
    import tools.threat_patterns  # noqa: F401  Compiling these later would count as a write.
    import yaml  # noqa: F401

    start = engine.InstalledHermes.run

    def run(hermes, code, question):
        if os.environ["PATH"] != PATH:
            return start(hermes, code, question)
        names = {}
        with mock.patch.multiple(sys, argv=["-c"], path=["", *sys.path], stdin=StringIO(question)):
            exec(hermes.PRELUDE + code, names)
        return json.loads(json.dumps(names["answer"]))

    with mock.patch.object(engine.InstalledHermes, "run", run):
        yield


@pytest.fixture(autouse=True)
def world(tmp_path_factory, tmp_path, monkeypatch):
    """It is always at the same path, so that `shared` works. Afterwards it is in `tmp_path`."""
    root = tmp_path_factory.getbasetemp() / "world"
    for name in list(os.environ):
        if name.startswith(
            ("HERMES", "HINDSIGHT", "OBSIDIAN", "GIT_", "XDG_", "EMAIL", "NO_COLOR")
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(root))
    monkeypatch.setenv("PATH", PATH)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CONFIG_PARAMETERS", "'maintenance.auto=false'")  # A process a commit.
    monkeypatch.setenv("HERMES_MANAGED_DIR", str(root / "managed"))
    monkeypatch.setenv("no_proxy", "*")
    world = World(root)
    monkeypatch.chdir(root)
    yield world
    root.rename(tmp_path / "world")


@pytest.fixture
def shared(world, tmp_path_factory):
    """Return a function that runs a set-up the first time, and later copies its result."""

    def set_up(prepare):
        copy = tmp_path_factory.getbasetemp() / f"{prepare.__module__}.{prepare.__qualname__}"
        if copy.exists():
            world.load(copy)
        else:
            prepare(world)
            world.save(copy)
        return world

    return set_up


@pytest.fixture
def synced(shared):
    """A world with four USER entries and two MEMORY entries, synced once."""

    @shared
    def world(world):
        world.learn(*FOUR)
        world.learn("The blog deploys with make", "Backups run nightly", store="MEMORY")
        world.run("sync")

    return world


@pytest.fixture
def chat_home(synced, shared):
    """The synced world, with the plugin for /mem."""
    return shared(lambda world: world.run("init", "--no-cron", "--chat"))


@pytest.fixture
def remote(synced):
    return synced.add_remote()


@pytest.fixture
def laptop(synced, remote):
    """A clone of the synced vault, with no Hermes of its own."""
    return synced.clone(remote)


@pytest.fixture
def trio(shared):
    """Three machines in one vault, each with the four USER entries. The server is the first."""

    @shared
    def world(world):
        server, *others = machines(world)
        server.learn(*FOUR)
        settle(server, *others)

    return machines(world)


@pytest.fixture
def outer_environment():
    """The environment that the tests started in, which has pip's settings."""
    return OUTER
