"""The recipes for setting up and for trouble run as typed."""

import os
import re
import shutil
from pathlib import Path

import pytest
from support.chats import chatting
from support.depth import slow
from support.manual import follow
from support.packages import copy_of_project, offer_only_local_packages
from support.phone import send
from support.programs import (
    ARCHIVE,
    PROJECT,
    SYNC,
    script,
    shell,
    typing,
)
from support.world import FOUR, snapshot

import hermes_memory_sync as engine

START = "docs/getting-started.md"


@pytest.fixture
def clone(world, monkeypatch):
    """A clone of the project, on a machine that has pipx and not yet the tool."""
    offer_only_local_packages(monkeypatch)
    monkeypatch.setenv("PATH", f"{world.root}/.local/bin:{os.environ['PATH']}")
    copy_of_project(world.root / "URL")
    follow(START, "Install")
    return world.root / "hermes-memory-sync"


@slow
def test_installing_and_upgrading(world, clone):
    user = world.but(vault="Notes")
    user.learn(*FOUR)
    follow("README.md", "Set it up", cwd=clone)
    shell("hermes-memory-sync", "init", "--two-way")
    source = clone / "hermes_memory_sync.py"
    source.write_text(source.read_text().replace(f'"{engine.__version__}"', '"99.0"'))
    follow(START, "Upgrading", cwd=clone)
    (job,) = user.jobs()
    assert "99.0" in shell(user.home / "scripts" / ARCHIVE.name, "--version").stdout
    assert job["deliver"] == "telegram" and user.entries() == FOUR
    assert "--two-way" in (user.home / "scripts" / job["script"]).read_text()


def test_setting_it_up(reader):
    (work := reader.but(profile="work")).learn("Uses Jira")
    assert "4 entries" in follow(START, "Set it up")
    assert reader.entries() == FOUR and work.entries() == ["Uses Jira"]
    assert [(job["schedule"]["expr"], job["deliver"]) for job in reader.jobs()] == [
        ("0 */6 * * *", "telegram")
    ]


@slow
def test_turning_the_chat_on(user):
    user.run("init", "--no-chat")
    assert "USER (about you) is 6% full." in follow("docs/chat.md", "Turning it on")


def test_a_later_profile_is_synced_and_init_gives_it_the_chat(user):
    (work := user.but(profile="work")).learn("Uses Jira")
    user.fire(user.jobs()[0])
    assert work.entries() == ["Uses Jira"]
    shell(SYNC, "init")
    assert "Uses Jira" in send(work, "show") and len(user.jobs()) == 1


def test_removing_the_tool(user):
    with typing("y\n") as terminal:
        follow(START, "Removing the tool", stdin=terminal)
    assert user.jobs() == [] and not snapshot(user.home / "scripts", user.records)
    assert user.entries() == FOUR and user.memory() == [*FOUR, "Owns a cat"]


@slow
def test_a_second_vault(user):
    shell(SYNC, "init", "~/Work", "--folder", "Hermes")
    assert "5 entries" in shell(SYNC, "status", "--vault", "~/Work", "--folder", "Hermes").stdout
    assert len(user.jobs()) == 2 and "Up to date" not in shell(SYNC, "sync").stdout
    assert not (user.vault / "Hermes").exists()


@slow
def test_moving_a_vault(user):
    user.edit("Plays chess", "Plays go")
    user.hermes("cron", "remove", user.jobs()[0]["name"])
    user.vault.rename(user.root / "Moved")
    (user.home / ".env").write_text("OBSIDIAN_VAULT_PATH=~/Moved\n")
    shell(SYNC, "init")
    shell(SYNC, "import")
    assert user.memory() == [*FOUR[:3], "Plays go", "Owns a cat"] and len(user.jobs()) == 1
    assert "+ Plays chess" in shell(SYNC, "log").stdout


@slow
def test_the_hook(user):
    shell(SYNC, "init", "--hook")
    assert "exit=0" in user.hermes("hooks", "test", "post_tool_call", "--for-tool", "memory")
    assert "Owns a cat" in user.entries()


def test_changing_the_schedule(user):
    shell(SYNC, "init", "--schedule", "*/5 * * * *")
    assert [job["schedule"]["expr"] for job in user.jobs()] == ["*/5 * * * *"]


@slow
def test_a_wrapper_written_by_hand(user):
    user.hermes("cron", "remove", user.jobs()[0]["name"])
    with chatting(user) as chat:
        chat.turn(refused := "x" * 1400)
    scripts, where = user.home / "scripts", f"--hermes-home {user.home} --vault {user.vault}"
    rescue = f"{scripts / ARCHIVE.name} rescue --defer-alerts {where}"
    script(scripts / "mine.sh", f"{rescue}\n{scripts / SYNC.name} sync --quiet {where}")
    user.hermes("cron", "create", "every 6h", "--name=mine", "--no-agent", "--script=mine.sh")
    user.hermes("cron", "run", "mine")
    assert user.archived() == [refused]
    assert user.jobs()[0]["last_status"] == "ok" and "Owns a cat" in user.entries()
    assert "No Hermes cron job" not in user.run("doctor", code=3).stdout


@slow
def test_a_home_laid_out_as_in_docker(world):
    data = world.but(home="data", vault="data/vault")
    data.learn("Plays chess")
    (data.home / "home").mkdir()
    (data.home / "hermes-memory-sync").mkdir()
    for path in (SYNC, ARCHIVE, engine.__file__):
        shutil.copy(path, data.home / "hermes-memory-sync")
    env = {"HERMES_HOME": data.home, "HOME": data.home / "home", "HERMES_REAL_HOME": data.home}
    shell(data.home / "hermes-memory-sync" / SYNC.name, "init", data.vault, env=env)
    data.learn("Owns a cat")
    data.hermes("cron", "run", data.jobs()[0]["id"], env=env)
    assert data.entries() == ["Plays chess", "Owns a cat"]


def test_asking_the_doctor(user):
    (user.home / "cron/ticker_heartbeat").touch()  # As a running gateway does.
    assert "all is in order" in follow("docs/troubleshooting.md", "Troubleshooting")


def test_the_quoted_alerts_are_in_the_programs():
    page = (PROJECT / "docs/troubleshooting.md").read_text()
    quoted = re.findall(r"(?m)^\| `(.+?)`", page)
    programs = Path(engine.__file__).read_text() + ARCHIVE.read_text()
    assert quoted and [words for words in quoted if words not in programs] == []
