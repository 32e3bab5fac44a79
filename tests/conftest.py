"""Gives every test a scratch HOME, with a Hermes home and a vault in it."""

import os
import sys
from pathlib import Path

import pytest
from world import World

OUTER = dict(os.environ)


@pytest.fixture(autouse=True)
def world(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("HERMES", "OBSIDIAN", "GIT_", "XDG_", "EMAIL", "NO_COLOR")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("HERMES_MANAGED_DIR", str(tmp_path / "managed"))
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.chdir(tmp_path)
    return World(tmp_path)


@pytest.fixture
def synced(world):
    """A world with four USER entries and two MEMORY entries, synced once."""
    world.learn("Prefers short answers", "Lives in Surabaya", "Drinks black coffee", "Plays chess")
    world.learn("The blog deploys with make", "Backups run nightly", store="MEMORY")
    world.run("sync")
    return world


@pytest.fixture
def outer_environment():
    """The environment that the tests started in, which has pip's settings."""
    return OUTER
