"""The recipes for setting up and for trouble run as typed."""

import re
import shutil
from pathlib import Path

from support.chats import chatting
from support.depth import slow
from support.manual import blocks, follow
from support.programs import (
    ARCHIVE,
    PROJECT,
    SYNC,
    script,
    shell,
)
from support.world import FOUR, snapshot

import hermes_memory_sync as engine

START = "docs/getting-started.md"


@slow
def test_installing(world):
    clone, target = world.root / "clone", world.root / "installed"
    shutil.copytree(PROJECT, clone, ignore=shutil.ignore_patterns(".*", "tests", "__pycache__"))
    offline = {"PIP_NO_INDEX": 1, "PIP_NO_BUILD_ISOLATION": 0}  # To pip, 0 turns isolation off.
    env = {**offline, "PIP_PREFIX": target, "PIP_IGNORE_INSTALLED": 1}
    follow(START, "Install", cwd=clone, env=env)
    env = {"PYTHONPATH": next(target.glob("lib/*/site-packages"))}
    for name in ("hermes-memory-sync", "hermes-memory-archive"):
        assert engine.__version__ in shell(target / "bin" / name, "--version", env=env).stdout


def test_setting_it_up(reader):
    shown = re.search("  USER .*", blocks(START, "Set it up", "text")[0])[0]
    assert shown in follow(START, "Set it up")
    assert reader.entries() == FOUR
    assert [(job["schedule"]["expr"], job["deliver"]) for job in reader.jobs()] == [
        ("0 */6 * * *", "telegram")
    ]


@slow
def test_turning_the_chat_on(user):
    user.run("init", "--no-chat")
    assert "USER (about you) is 6% full." in follow("docs/chat.md", "Turning it on")


def test_several_profiles(user):
    work = user.but(profile="work")
    work.learn("Uses Jira")
    assert "Profile work" in follow(START, "Several profiles")
    assert work.entries() == ["Uses Jira"] and "Owns a cat" in user.entries()
    assert len(user.jobs()) == 1


def test_upgrading(user):
    user.run("init", "--two-way", "--no-cron")
    installed, new = user.home / "scripts/hermes_memory_sync.py", Path(engine.__file__).read_text()
    installed.write_text(f"{new}# Another release\n")
    follow(START, "Upgrading from 1.0.0")
    (job,) = user.jobs()
    assert installed.read_text() == new and job["deliver"] == "telegram"
    assert "--two-way" in (user.home / "scripts" / job["script"]).read_text()


def test_taking_it_out_again(user):
    user.hermes("cron", "remove", user.jobs()[0]["name"])
    names = ("hermes-memory-backup.py", "hermes-memory-sync-personal.py")
    mine = {script(user.home / "scripts" / name, "echo mine") for name in names}
    user.but(profile="work").learn("wifi password: hunter2000")
    shell(SYNC, "sync", "--profile", "work")
    assert list(user.home.rglob("secrets.json"))
    follow(START, "Take it out again")
    assert not list(user.home.rglob("secrets.json"))
    assert user.jobs() == [] and set(snapshot(user.home / "scripts", user.records)) == mine
    assert user.entries() == FOUR


@slow
def test_a_second_vault(user):
    assert "5 entries" in follow("docs/cron.md", "A second vault")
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
    assert "exit=0" in follow("docs/cron.md", "A sync after every memory write")
    assert "Owns a cat" in user.entries()


def test_changing_the_schedule(user):
    follow("docs/cron.md", "Running the job, and changing its schedule")
    assert [job["schedule"]["expr"] for job in user.jobs()] == ["*/5 * * * *"]


@slow
def test_a_wrapper_written_by_hand(user):
    user.hermes("cron", "remove", user.jobs()[0]["name"])
    with chatting(user) as chat:
        chat.turn(refused := "x" * 1400)
    follow("docs/cron.md", "A wrapper written by hand")
    assert user.archived() == [refused]
    assert user.jobs()[0]["last_status"] == "ok" and "Owns a cat" in user.entries()
    assert "No Hermes cron job" not in user.run("doctor", code=3).stdout


@slow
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


def test_asking_the_doctor(user):
    (user.home / "cron/ticker_heartbeat").touch()  # As a running gateway does.
    assert "all is in order" in follow("docs/troubleshooting.md", "When something goes wrong")


def test_the_quoted_alerts_are_in_the_programs():
    page = (PROJECT / "docs/troubleshooting.md").read_text()
    quoted = re.findall(r"(?m)(?:(?:^| )\*\*|^\| )`(.+?)`", page[: page.index("## After a kill")])
    programs = Path(engine.__file__).read_text() + ARCHIVE.read_text()
    assert quoted and [words for words in quoted if words not in programs] == []
