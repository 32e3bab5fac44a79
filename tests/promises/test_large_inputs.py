"""Large and awkward inputs give the right result. tests/benchmark.py times larger ones."""

import sys

import pytest
from support.inputs import awkward
from support.programs import (
    PROJECT,
    shell,
)

AWKWARD = awkward(100_000)


def prepare(world, held, typed):
    world.set_limits(USER=10_000_000)
    world.memory_file().write_text("\n§\n".join(held))
    world.run("sync")
    assert world.entries() == held
    world.retype(typed)


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_input_goes_there_and_back(world, name):
    held, typed = AWKWARD[name]
    prepare(world, held, typed)
    world.run("import")
    assert world.memory_file().read_text() == "\n§\n".join(typed).replace("%", "")


@pytest.mark.parametrize("side", ["note", "memory_file"])
def test_a_huge_file_is_refused_unread(synced, side):
    with open(getattr(synced, side)(), "ab") as file:
        file.truncate(2**30)
    limit = "import resource as r; r.setrlimit(r.RLIMIT_AS, (100 * 2**20,) * 2)"
    start = f"{limit}; import sys, hermes_memory_sync as e; sys.exit(e.main(['sync']))"
    failed = shell(sys.executable, "-c", start, cwd=PROJECT, code=1)
    assert "USER.md: is larger than 4 MiB" in failed.stderr
    getattr(synced, side)().unlink()
