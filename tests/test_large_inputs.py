"""Large and awkward inputs give the right result. tests/benchmark.py times the same ones."""

import sys

import pytest
from world import PROJECT, shell

BIG = 3_000_000
LOOKALIKES = [f"Trail {n} is best walked before the midday heat" for n in range(10_000)]
AWKWARD = {  # What Hermes holds, and what the owner types in its place.
    "one huge line": (["word " * (BIG // 5) + "end"], ["word " * (BIG // 5) + "other"]),
    "a run of backticks": (["a" + "`" * 100_000], ["b" + "`" * 100_000]),
    "many code spans": (["a" + " `" * 200_000], ["b" + " `" * 200_000]),
    "backtick runs of all lengths": (["a"], ["b " + " ".join("`" * n for n in range(1, 2000))]),
    "many comments": (["a" + "%%" * 200_000], ["b" + "%%" * 200_000]),
    "many fences": (["a" + "\n```" * 100_000], ["b" + "\n```" * 100_000]),
    "blank space": (["a" + " " * BIG + "^b"], ["c" + " " * BIG + "^d"]),
    "1.5 million lines": (["a\n" * (BIG // 2) + "b"], ["a\n" * (BIG // 2) + "c"]),
    "10,000 lookalikes": (LOOKALIKES, [entry + " in June" for entry in LOOKALIKES]),
}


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
