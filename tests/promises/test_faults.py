"""Fail the Nth I/O call of each writing command, as a full disk and as a kill.

CI tries every N for sync, import and pull, and a sample for the others. THOROUGH=1 tries them all.
"""

import re
import shutil
from pathlib import Path

import pytest
from support.chats import chatting
from support.depth import sample
from support.faults import KILLED, count_fault_points, run_with_fault
from support.machines import memories
from support.programs import ARCHIVE, SYNC, call, needs
from support.pulls import JOB, check_recovery, prepare_pull
from support.tidy import archive, propose, reword, to_skill
from support.world import FOUR, add_skill, add_whole_skill, backups, snapshot, tree

import hermes_memory_sync as engine

OLD, MOVED, PASSING, BRIEF = "Speaks Dutch", "Collects stamps", "Has a cat for now", "Likes brevity"
REFUSED = " ".join(["Keeps bees."] * 120)
AGENTS = [FOUR[0], FOUR[1], "Drinks green tea", FOUR[3], PASSING]
MERGED = [FOUR[0], "Lives in Bandung", "Drinks green tea", "Runs at dawn", PASSING]
MOVED_ID = "065be286"
IN_GIT = (".git/refs", ".git/hermes-memory-sync")
COMMANDS = {  # Each with what Hermes holds once the work is finished. --trust spares the scanner.
    "sync": ([SYNC, "sync"], AGENTS),
    "import": ([SYNC, "import", "--trust"], MERGED),
    "restore": ([SYNC, "restore", "USER", "--entry", OLD, "--trust"], [*AGENTS, OLD]),
    "archive": ([ARCHIVE, "archive", "USER", FOUR[0]], AGENTS[1:]),
    "promote": ([ARCHIVE, "promote", "USER", MOVED_ID, "--trust"], [*AGENTS, MOVED]),
    "consolidate": (
        [ARCHIVE, "archive", "USER", FOUR[0], "--add", BRIEF, "--to-skill", "mine", "--trust"],
        [BRIEF, *AGENTS[1:]],
    ),
    "suggest": ([ARCHIVE, "suggest", "USER", "--apply", "--target", "1"], AGENTS[:-1]),
    "rescue": ([ARCHIVE, "rescue", "--defer-alerts"], AGENTS),
}


def prepare(world):
    """Leave changes waiting on both sides, and one entry each forgotten, archived and refused."""
    world.learn(*FOUR, OLD, MOVED)
    world.archive("archive", "USER", MOVED)
    world.forget(OLD)
    world.run("sync")
    world.retype([FOUR[0], "Lives in Bandung", FOUR[2], "Runs at dawn"])
    world.revise("coffee", "Drinks green tea")
    world.learn(PASSING)
    add_skill(world.home / "skills", "mine")
    with chatting(world) as chat:
        assert not chat.turn(REFUSED)["success"]


def temporaries(world):
    return list(world.home.rglob(f"{engine.TEMPORARY}*"))


def check_next_run(world, name):
    memory, final = world.memory(), COMMANDS[name][1]
    assert memory in (AGENTS, final)
    if memory != AGENTS:
        kept = [path.read_text() for path in backups(world.memory_file())]
        assert "\n§\n".join(AGENTS) in kept, "there is no backup"
    output = world.run("sync").stdout
    assert "old copy" not in output and "your edit" not in output, output
    assert world.memory() == memory
    assert set(world.entries()) == set(MERGED) ^ (set(memory) ^ set(AGENTS)) or name == "import"
    assert name != "import" or world.entries() == MERGED
    archive = b"".join(snapshot(world.folder / "archive").values()).decode()
    assert all(entry in memory or entry in archive for entry in (FOUR[0], MOVED, PASSING))
    # Only the next write to a skill clears that skill's folder. In the vault, git would show one.
    assert {path.parent for path in temporaries(world)} <= {world.home / "skills/mine"}
    assert world.git("status", "--porcelain") == ""
    by_owner = [subject for subject in world.subjects() if subject.startswith("Vault")]
    assert len(by_owner) <= 1, by_owner


def check_finished(world, name):
    """Run a command again if it has work left, and see that the work is done exactly once."""
    command, final = COMMANDS[name]
    if world.memory() != final or name == "rescue":
        call(*command)
    assert world.memory() == final
    assert not temporaries(world)
    if name == "consolidate":
        assert (world.home / "skills/mine/SKILL.md").read_text() == f"Do it.\n\n{FOUR[0]}\n"
    if name == "rescue":
        assert world.archived() == [MOVED, REFUSED]
        assert world.run("sync", "--quiet").stdout.count("1 fact was refused") == 1


def state_of(world):
    """Return what the next run would find, less the process id in a temporary file's name."""
    files = snapshot(
        world.home, world.root / "server", world.folder, *map(world.vault.joinpath, IN_GIT)
    )
    named = {re.sub(r"(?<=-tmp-)\d+$", "", str(path)): data for path, data in files.items()}
    return named, world.git("ls-files", "--stage"), (world.vault / ".git/index.lock").exists()


def is_reported(done):
    return done.returncode == 1 and "No space left" in done.stderr


def sweep(world, saved, mode, command, check, full_in_ci=False, is_right=is_reported):
    """Fail each call in turn, always from the same start. Returns how many there are.

    Neighbouring faults often leave the very same bytes behind, which need checking only once.
    """
    world.save(saved)
    points, checked = count_fault_points(*command), []
    for nth in sample(range(points, 0, -1), full_in_ci=full_in_ci):
        world.load(saved)
        done = run_with_fault(mode, nth, *command)
        print(f"fault {nth}:", done)
        if mode == "kill":
            assert done == KILLED
        else:
            assert is_right(done)
        if (state := state_of(world)) not in checked:
            checked.append(state)
            check()
    return points


@pytest.fixture(params=["error", "kill"])
def at_every_fault(request, world, tmp_path, record_property):
    def run(command, check, **depth):
        points = sweep(world, tmp_path / "saved", request.param, command, check, **depth)
        record_property("fault_points", points)

    return run


@pytest.mark.parametrize("name", COMMANDS)
def test_every_fault_point(shared, at_every_fault, name):
    world = shared(prepare)

    def check():
        check_next_run(world, name)
        check_finished(world, name)

    command, final = COMMANDS[name]
    call(*command)
    assert world.memory() == final
    shared(prepare)
    at_every_fault(command, check, full_in_ci=name in ("sync", "import"))


def test_a_rebuild_is_mended_by_running_it_again(synced, at_every_fault):
    synced.memory_file("SOUL").write_text("Be brief.\n")
    add_whole_skill(synced.home / "skills", "ops/deploy", "deploy")
    synced.run("sync")

    def holdings():
        skills = tree(synced.home / "skills")
        return skills, [synced.memory_file(name).read_text() for name in ("USER", "MEMORY", "SOUL")]

    def check():
        call(*command)
        assert holdings() == before and not temporaries(synced)

    before, command = holdings(), [SYNC, "rebuild", "--trust"]
    shutil.rmtree(synced.home)
    at_every_fault(command, check)


def test_a_skill_with_a_credential_is_restored_by_running_it_again(synced, at_every_fault):
    skill = add_skill(synced.home / "skills", "api", body="pwd=hunter2000")
    synced.run("sync")
    before, command = tree(skill.parent), [SYNC, "restore", "--skill", "api", "--trust"]
    command += ["--from", synced.head()]
    skill.write_text("pwd=walrus3000")
    (skill.parent / "new.md").write_text("Never synced")

    def check():
        assert b"Never synced" in snapshot(synced.home).values()
        call(*command)
        assert "your edit" not in synced.run("sync").stdout
        assert tree(skill.parent) == before and synced.git("status", "--porcelain") == ""
        assert not re.search(b"hunter|walrus", synced.git_objects())

    at_every_fault(command, check)


def test_forget_loses_no_other_entry_and_finishes_when_run_again(shared, at_every_fault):
    world, command = shared(prepare), [ARCHIVE, "forget", "Dutch", "--yes"]
    world.learn(OLD)
    world.run("sync")

    def check():
        call(*command)
        assert world.memory() == AGENTS and set(world.entries()) == set(MERGED)
        assert not any(b"Dutch" in data for data in snapshot(world.home, world.folder).values())

    at_every_fault(command, check)


@needs("git-filter-repo")
def test_a_rewrite_loses_no_work_and_finishes_when_run_again(synced, laptop, at_every_fault):
    (laptop.vault / "Phone.md").write_text("Only on the remote")
    laptop.publish()
    (synced.vault / "Diary.md").write_text("Monday")
    synced.commit_all()
    (synced.vault / "Diary.md").write_text("Not committed")
    command = [ARCHIVE, "forget", "chess", "--rewrite-history", "--yes"]

    def check():
        assert "It is gone" in call(*command).stdout
        synced.run("sync", "--pull", "--two-way", "--push")
        assert synced.memory() == synced.entries() == FOUR[:3]
        assert b"chess" not in synced.git_objects() + synced.but(vault="remote.git").git_objects()
        assert (synced.vault / "Diary.md").read_text() == "Not committed"
        assert (synced.vault / "Phone.md").exists() and synced.subjects().count("vault backup") == 2

    def is_true(done):
        """Some steps may fail without harm, but then the text has to be gone."""
        left = b"chess" in synced.git_objects() + synced.but(vault="remote.git").git_objects()
        return ("It is gone" in done.stdout) == (done.returncode == 0) and (
            done.returncode or not left
        )

    at_every_fault(command, check, is_right=is_true)


@pytest.mark.parametrize(
    "move", [("archive", "USER", FOUR[0]), ("promote", "USER", MOVED_ID)], ids=lambda move: move[0]
)
def test_an_undo_loses_no_entry_and_finishes_when_run_again(shared, at_every_fault, move):
    world = shared(prepare)
    command = [SYNC, "undo", re.search(r"To undo: .* undo (\w+)", world.archive(*move).stdout)[1]]

    def check():
        assert {*world.memory(), *world.archived()} == {*AGENTS, MOVED}
        call(*command)
        assert (world.memory(), world.archived()) == (AGENTS, [MOVED])
        assert set(world.entries()) == set(MERGED) and not temporaries(world)
        assert world.git("status", "--porcelain") == ""

    at_every_fault(command, check)


def test_a_tidy_loses_no_entry_and_finishes_when_run_again(shared, at_every_fault):
    world = shared(prepare)
    world.learn(OLD, MOVED, store="MEMORY")
    world.set_limits(USER=10_000)
    world.learn(long := "Ran a marathon, " * 500 + "once")
    world.set_limits(MEMORY=30)
    changes = [reword("Short answers", FOUR[0]), to_skill("mine", PASSING), archive(OLD)]
    proposal = propose(world, [*changes, archive(long)])
    command = [ARCHIVE, "tidy", "--apply", proposal["code"], 1, 2, 3, 4]

    def check():
        kept = {*world.memory(), *world.memory("MEMORY"), *world.archived()}
        assert kept >= {*AGENTS, OLD, MOVED, long}
        call(*command, code=None)
        assert world.memory() == ["Short answers", *AGENTS[1:-1], REFUSED]
        assert world.memory("MEMORY") == [MOVED]
        assert set(world.archived()) - {REFUSED} == {FOUR[0], PASSING, OLD, MOVED, long}
        assert (world.home / "skills/mine/SKILL.md").read_text() == f"Do it.\n\n{PASSING}\n"
        world.run("sync")
        assert "Lives in Bandung" in world.entries() and world.git("status", "--porcelain") == ""
        assert not temporaries(world)

    at_every_fault(command, check)


def test_a_sync_that_shares_is_finished_by_the_next(trio, at_every_fault):
    server, laptop, _ = trio
    laptop.revise("coffee", "Drinks green tea")
    laptop.share()
    server.forget("chess")
    server.learn(PASSING)

    def check():
        assert server.share() + laptop.share() == "" and not temporaries(server)
        assert memories(server, laptop) == [set(AGENTS) - {FOUR[3]}] * 2

    at_every_fault([SYNC, "sync", "--share", *server.options], check)


def test_a_write_that_the_faults_cannot_reach_is_noticed(shared, monkeypatch):
    shared(prepare)
    monkeypatch.setattr(engine.PlaceRecords, "prune_revisions", lambda _: Path("x").write_text("x"))
    with pytest.raises(AssertionError, match="a call got past the faults"):
        count_fault_points(SYNC, "sync")


def test_a_kill_between_any_two_calls_of_a_pull(shared, tmp_path, record_property):
    world = shared(prepare_pull)
    saved, points = world.save(tmp_path / "saved"), count_fault_points(SYNC, *JOB)
    checked = []
    for nth in sample(range(1, points + 1), full_in_ci=True):
        print("fault", nth)
        world.load(saved)
        assert run_with_fault("kill", nth, SYNC, *JOB) == KILLED
        if (state := state_of(world)) not in checked:
            checked.append(state)
            check_recovery(world)
    record_property("fault_points", points)
