"""Gives every test a scratch HOME, with a Hermes home and a vault in it."""

import os
import sys
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

from support.machines import machines, settle  # noqa: E402
from support.world import FOUR, World  # noqa: E402

import hermes_memory_sync as engine  # noqa: E402

OUTER = dict(os.environ)


def pytest_xdist_auto_num_workers():
    return os.cpu_count() + 1  # Each spends some of its time waiting for git.


@pytest.fixture(scope="session", autouse=True)
def scanner_answers():
    """Start Hermes's real scanner once for each question, however many tests ask it."""
    answers, ask = {}, engine.InstalledHermes.run

    def run(scanner, *question):
        key = os.environ["PATH"], *question
        if key not in answers or os.environ["HOME"] in os.environ["PATH"]:  # As for a stand-in.
            answers[key] = ask(scanner, *question)
        return answers[key]

    with pytest.MonkeyPatch.context() as patches:
        patches.setattr(engine.InstalledHermes, "run", run)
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
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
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
