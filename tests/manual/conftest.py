"""The person who follows the manual."""

import os

import pytest
from support.manual import follow
from support.programs import ARCHIVE, SYNC
from support.world import FOUR


@pytest.fixture
def reader(world, monkeypatch):
    """Somebody with an agent, the two commands, and a vault at ~/Notes that is not yet synced."""
    (world.root / "bin").mkdir()
    (world.root / "bin/hermes-memory-sync").symlink_to(SYNC)
    (world.root / "bin/hermes-memory-archive").symlink_to(ARCHIVE)
    monkeypatch.setenv("PATH", f"{world.root / 'bin'}:{os.environ['PATH']}")
    (world.root / ".gitconfig").write_text("[user]\nname = Me\nemail = me@example.invalid\n")
    world.learn(*FOUR)
    return world.but(vault="Notes")


@pytest.fixture
def user(reader, shared):
    """The same, after the set-up, with one more entry to sync."""
    shared(lambda _: follow("docs/getting-started.md", "Set it up"))
    reader.learn("Owns a cat")
    return reader
