"""Unpacks and reads a sample that an earlier release wrote."""

import ast
import contextlib
import fcntl
import shutil
from pathlib import Path

import pytest

from support.programs import ARCHIVE, PROJECT, SYNC
from support.world import World


@contextlib.contextmanager
def unpacked(sample):
    """Put its home and vault at the path where they were made, and copy today's programs in."""
    root = Path(f"/tmp/hermes-memory-sync-{sample.name}")
    if root.resolve() != root:
        pytest.skip("/tmp is a symlink, so the sample's records would not be found")
    with open(f"{root}.lock", "w") as one_test_at_a_time, pytest.MonkeyPatch.context() as patches:
        fcntl.flock(one_test_at_a_time, fcntl.LOCK_EX)
        shutil.rmtree(root, ignore_errors=True)
        root.mkdir(0o700)
        patches.setenv("HOME", str(root))
        world = World(root, vault="Notes")
        shutil.copytree(sample / "home", world.home, dirs_exist_ok=True)
        shutil.copytree(sample / "vault", world.vault, dirs_exist_ok=True)
        for program in (SYNC, ARCHIVE, PROJECT / "hermes_memory_sync.py"):
            shutil.copy(program, world.home / "scripts")
        world.git("init")
        world.git("symbolic-ref", "HEAD", "refs/heads/master")
        with open(sample / "history.fast-export", "rb") as history:
            world.git("fast-import", stdin=history)
        world.git("reset")
        yield world
        shutil.rmtree(root)


def arguments_in(wrapper):
    lines = ast.parse(wrapper.read_text()).body
    [line] = (line for line in lines if ast.unparse(line).startswith("ARGUMENTS ="))
    return ast.literal_eval(line.value)
