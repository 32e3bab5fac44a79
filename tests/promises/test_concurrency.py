"""Runs that overlap with the agent and with each other."""

import fcntl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from support.programs import SYNC, script, shell
from support.world import FOUR

import hermes_memory_sync as engine

WRITER = """
import sys, time
from tools.memory_tool import MemoryStore
store = MemoryStore(user_char_limit=100000)
for number in range(200):
    assert store.add("user", f"agent{number}")["success"]
    time.sleep(0.015)
"""


def test_the_agent_writes_200_entries_while_imports_run(synced):
    synced.set_limits(USER=100000)
    typed = []
    environment = {"HERMES_HOME": str(synced.home), "HOME": str(synced.root)}
    with subprocess.Popen([sys.executable, "-c", WRITER], env=environment) as agent:
        while agent.poll() is None:
            typed.append(f"owner{len(typed)}")
            synced.append(typed[-1])
            synced.run("import", "--trust")
    synced.run("sync")
    expected = sorted([*FOUR, *typed, *(f"agent{number}" for number in range(200))])
    assert agent.returncode == 0
    assert sorted(synced.memory()) == sorted(synced.entries()) == expected


def test_hermes_cannot_write_between_our_read_and_our_write(synced, monkeypatch):
    replace_memory, refused = engine.Transaction.replace_memory, []

    def try_to_lock_then_write(*arguments):
        with open(f"{synced.memory_file()}.lock") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                refused.append(True)
        return replace_memory(*arguments)

    monkeypatch.setattr(engine.Transaction, "replace_memory", try_to_lock_then_write)
    synced.append("Owns a cat")
    synced.run("import")
    assert refused == [True], "Hermes could have written"


def test_git_never_runs_under_hermess_lock(synced):
    take = f"import fcntl; fcntl.flock(open('{synced.memory_file()}.lock'), 2 | fcntl.LOCK_NB)"
    script(synced.vault / ".git/hooks/pre-commit", f'python3 -c "{take}"')
    synced.append("Owns a cat")
    synced.learn("Runs at dawn")
    synced.run("import")
    assert len(synced.subjects()) == 4


def test_eight_runs_at_once_all_succeed(world):
    world.learn(*FOUR)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(partial(shell, SYNC), ["sync"] * 8))
        world.append("Owns a cat")
        list(pool.map(partial(shell, SYNC), ["sync", "import"] * 4))
    assert world.memory() == [*FOUR, "Owns a cat"] and len(world.subjects()) == 3
    world.assert_idle()


def test_a_held_hermes_lock_is_a_clear_error_for_that_store(synced, monkeypatch):
    monkeypatch.setattr(engine, "HERMES_LOCK_WAIT", 1)
    synced.append("Owns a cat")
    synced.append("Uses Debian", store="MEMORY")
    with open(f"{synced.memory_file()}.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        failed = synced.run("import", code=1)
    assert synced.git("status", "--porcelain") == ""
    assert "USER.md.lock: Hermes held this lock for over 1 s" in failed.stderr
    assert synced.memory() == FOUR and synced.memory("MEMORY")[-1] == "Uses Debian"
