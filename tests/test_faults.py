"""Fail the Nth I/O call of each writing command, for every N, as a full disk and as a kill."""

import itertools
import shutil
import sys

import faulty
import pytest
from test_skills import add_skill
from world import FOUR, archive_main, in_process, shell, snapshot

import hermes_memory_sync as engine

OLD, MOVED = "Speaks Dutch", "Collects stamps"
AGENTS = [FOUR[0], FOUR[1], "Drinks green tea", FOUR[3], "Owns a cat"]
MERGED = [FOUR[0], "Lives in Bandung", "Drinks green tea", "Runs at dawn", "Owns a cat"]
COMMANDS = {  # Each with what Hermes holds once the work is finished.
    "sync": (["sync"], AGENTS),
    "import": (["import"], MERGED),
    "restore": (["restore", "USER", "--entry", OLD], [*AGENTS, OLD]),
    "archive": (["archive", "USER", FOUR[0]], AGENTS[1:]),
    "promote": (["promote", "USER", engine.entry_id(MOVED)], [*AGENTS, MOVED]),
}


def prepare(world):
    """Leave changes waiting on both sides, one entry forgotten and one archived."""
    world.learn(*FOUR, OLD, MOVED)
    world.archive("archive", "USER", MOVED)
    world.forget(OLD)
    world.run("sync")
    world.retype([FOUR[0], "Lives in Bandung", FOUR[2], "Runs at dawn"])
    world.revise("coffee", "Drinks green tea")
    world.learn("Owns a cat")
    add_skill(world.home / "skills", "mine")


def check_next_run(world, name):
    memory, final = world.memory(), COMMANDS[name][1]
    assert memory in (AGENTS, final)
    if memory != AGENTS:
        backups = [path.read_text() for path in engine.backups_of(world.memory_file())]
        assert "\n§\n".join(AGENTS) in backups
    code, output = in_process(engine.main, "sync")
    assert code == 0 and "old copy" not in output and "your edit" not in output, output
    assert world.memory() == memory
    assert set(world.entries()) == set(MERGED) ^ (set(memory) ^ set(AGENTS)) or name == "import"
    assert name != "import" or world.entries() == MERGED
    archive = b"".join(snapshot(world.folder / "archive").values()).decode()
    assert all(entry in memory or entry in archive for entry in (FOUR[0], MOVED))
    assert not list(world.root.rglob(f"{engine.TEMPORARY}*"))
    assert world.git("status", "--porcelain") == ""
    by_owner = [subject for subject in world.subjects() if subject.startswith("Vault")]
    assert len(by_owner) <= 1, by_owner


@pytest.mark.parametrize("mode", ["error", "kill"])
@pytest.mark.parametrize("name", COMMANDS)
def test_every_fault_point(world, tmp_path_factory, name, mode, record_property):
    prepare(world)
    saved = shutil.copytree(world.root, tmp_path_factory.mktemp("saved") / "root")
    arguments, final = COMMANDS[name]
    program, main = (
        ("archive", archive_main) if name in ("archive", "promote") else ("sync", engine.main)
    )
    for nth in itertools.count(1):
        for folder in (".hermes", "Documents"):
            shutil.rmtree(world.root / folder)
            shutil.copytree(saved / folder, world.root / folder)
        done = shell(
            sys.executable, "-S", faulty.__file__, mode, nth, program, *arguments, code=None
        )
        if done.returncode == faulty.UNREACHED:
            break
        print(f"fault {nth}:", done.stdout, done.stderr)
        assert done.returncode == (-9 if mode == "kill" else 1)
        assert mode == "kill" or "No space left" in done.stderr
        check_next_run(world, name)
        if world.memory() != final:
            assert in_process(main, *arguments)[0] == 0
        assert world.memory() == final
    assert nth > 20 and world.memory() == final
    record_property("fault_points", nth - 1)
