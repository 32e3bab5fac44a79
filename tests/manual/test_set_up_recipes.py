"""The recipes for setting up and for trouble run as typed."""

import shutil

from support.chats import chatting
from support.manual import follow
from support.programs import (
    ARCHIVE,
    SYNC,
    script,
    shell,
)
from support.world import FOUR, snapshot

import hermes_memory_sync as engine


def test_taking_it_out_again(user):
    user.hermes("cron", "remove", user.jobs()[0]["name"])
    names = ("hermes-memory-backup.py", "hermes-memory-sync-personal.py")
    mine = {script(user.home / "scripts" / name, "echo mine") for name in names}
    follow("README.md", "Take it out again")
    assert user.jobs() == [] and set(snapshot(user.home / "scripts", user.records)) == mine
    assert user.entries() == FOUR


def test_a_second_vault(user):
    assert "5 entries" in follow("docs/cron.md", "A second vault")
    assert len(user.jobs()) == 2 and "Up to date" not in shell(SYNC, "sync").stdout
    assert not (user.vault / "Hermes").exists()


def test_moving_a_vault(user):
    user.edit("Plays chess", "Plays go")
    user.hermes("cron", "remove", user.jobs()[0]["name"])
    user.vault.rename(user.root / "Moved")
    (user.home / ".env").write_text("OBSIDIAN_VAULT_PATH=~/Moved\n")
    shell(SYNC, "init")
    shell(SYNC, "import")
    assert user.memory() == [*FOUR[:3], "Plays go", "Owns a cat"] and len(user.jobs()) == 1
    assert "+ Plays chess" in shell(SYNC, "log").stdout


def test_the_hook(user):
    assert "exit=0" in follow("docs/cron.md", "A sync after every memory write")
    assert [job["schedule"]["expr"] for job in user.jobs()] == ["*/5 * * * *"]


def test_a_wrapper_written_by_hand(user):
    user.hermes("cron", "remove", user.jobs()[0]["name"])
    with chatting(user) as chat:
        chat.turn(refused := "x" * 1400)
    follow("docs/cron.md", "A wrapper written by hand")
    assert user.archived() == [refused]
    assert user.jobs()[0]["last_status"] == "ok" and "Owns a cat" in user.entries()
    assert "No Hermes cron job" not in user.run("doctor", code=3).stdout


def test_the_docker_line(world):
    data = world.but(home="data", vault="data/vault")
    data.learn("Plays chess")
    (data.home / "home").mkdir()
    (data.home / "hermes-memory-sync").mkdir()
    for path in (SYNC, ARCHIVE, engine.__file__):
        shutil.copy(path, data.home / "hermes-memory-sync")
    env = {"HERMES_HOME": data.home, "HOME": data.home / "home", "HERMES_REAL_HOME": data.home}
    follow("docs/cron.md", "Docker", env=env)
    data.learn("Owns a cat")
    data.hermes("cron", "run", data.jobs()[0]["id"], env=env)
    assert data.entries() == ["Plays chess", "Owns a cat"]
