"""The docs name every command and flag, and their recipes run as typed."""

import os
import re
import shutil

import pytest
from support.chats import chatting
from support.programs import (
    ARCHIVE,
    PROJECT,
    SYNC,
    archive_script,
    needs,
    script,
    shell,
)
from support.world import FOUR, add_skill, snapshot

import hermes_memory_sync as engine

PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]
COMMANDS = {**engine.COMMANDS, **archive_script["COMMANDS"]}


def section(page, heading):
    return re.search(rf"(?ms)^#+ {heading}\n(.*?)(?=^##+ |\Z)", (PROJECT / page).read_text())[1]


def blocks(page, heading, language="sh"):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", section(page, heading))


def follow(page, heading, **options):
    assert blocks(page, heading)
    return "".join(shell("sh", "-ec", block, **options).stdout for block in blocks(page, heading))


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_and_flag_is_documented(name):
    text = section("docs/commands.md", name) + section("docs/commands.md", "Settings")
    options = [*COMMANDS[name].options, *engine.PLACE_OPTIONS]
    flags = [option.name for option in options if option.name.startswith("-")]
    assert [flag for flag in flags if not re.search(f"`{flag}[` ]", text)] == []


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", page.read_text()):
            text = (page.parent / target if target else page).read_text()
            titles = re.findall(r"(?m)^#+ (.*)", re.sub("[?,']", "", text))
            headings = [title.lower().replace(" ", "-") for title in titles]
            assert not anchor or anchor in headings, (page, target, anchor)
    assert all(f"(docs/{page.name})" in PAGES[0].read_text() for page in PAGES[1:])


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
    """The same, after the README's set-up, with one more entry to sync."""
    shared(lambda _: follow("README.md", "Set it up", cwd=PROJECT))
    reader.learn("Owns a cat")
    return reader


def test_taking_it_out_again(user):
    user.hermes("cron", "remove", user.jobs()[0]["name"])
    names = ("hermes-memory-backup.py", "hermes-memory-sync-personal.py")
    mine = {script(user.home / "scripts" / name, "echo mine") for name in names}
    follow("README.md", "Take it out again")
    assert user.jobs() == [] and set(snapshot(user.home / "scripts", user.records)) == mine
    assert user.entries() == FOUR


def test_history(user):
    user.forget("chess")
    user.run("sync")
    assert "- Plays chess" in follow("docs/history.md", "When did it learn.*?")
    follow("docs/history.md", "Going back")
    assert "Plays chess" in user.memory()
    assert FOUR[2] in follow("docs/history.md", "Why does it believe this.")


def test_a_full_memory(user):
    page, done = "docs/full-memory.md", "The audit is finished and the report was sent"
    user.learn(done)
    user.learn("To deploy: 1) pull 2) make 3) copy", store="MEMORY")
    user.set_limits(USER=user.used())
    with chatting(user) as chat:
        chat.turn("Keeps bees")
    follow(page, "Making room")
    assert "gave it up" in follow(page, "Choosing for yourself")
    assert set(user.memory()) == {*FOUR[:3], "Has a cat and plays chess"}
    follow(page, "Facts that were refused")
    assert user.archived() == ["Keeps bees", "Owns a cat", FOUR[3], done]
    follow(page, "Putting a procedure in a skill")
    follow(page, "Letting the agent use the archive")
    listed = user.hermes("skills", "list")
    assert "deploy-blog" in listed and "memory-archive" in listed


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


def test_a_server_and_a_laptop(user):
    follow("docs/remotes.md", "Set it up")
    laptop = user.but(vault="Laptop")
    laptop.git("clone", user.root / "backup/vault.git", ".")
    follow("docs/remotes.md", "The merge driver")
    laptop.append("Runs at dawn")
    laptop.commit_all()
    user.learn("Owns a dog")
    user.run("sync", "--push")
    laptop.git("pull", "--no-rebase", "--no-edit")
    assert laptop.entries() == [*FOUR, "Owns a cat", "Runs at dawn", "Owns a dog"]


def test_sharing_over_git(user):
    user.add_remote()
    assert "(this one): shares USER and MEMORY" in follow("docs/machines.md", "Sharing over git")
    other = user.but(home="other/.hermes", vault="other/Notes")
    other.git("clone", user.root / "remote.git", ".")
    follow("docs/machines.md", "Sharing over git", env={"HOME": user.root / "other"})
    assert other.memory() == user.memory()


def test_sharing_over_a_file_carrier(user):
    (user.vault / ".stfolder").mkdir()
    assert "carries" not in follow("docs/machines.md", "Sharing over Syncthing")
    assert "Owns a cat" in (user.folder / "shared.md").read_text()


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


@pytest.mark.parametrize("tool", [pytest.param(t, marks=needs(t)) for t in ("git-crypt", "age")])
def test_encryption(reader, tool):
    follow("docs/security.md", tool)
    reader.forget("chess")
    reader.run("sync")
    reader.note().touch()
    reader.assert_idle()
    assert "- Plays chess" in reader.run("log", "--removed").stdout
    assert b"Plays chess" not in reader.git_objects()
    assert "ok     filter" in reader.run("doctor", "--verbose", code=3).stdout


def test_really_forgetting(user):
    assert "git filter-repo" in follow("docs/security.md", "Really forgetting")
    assert not any(b"Plays chess" in data for data in snapshot(user.home, user.folder).values())
    assert "Owns a cat" in user.entries()


@needs("git-filter-repo")
@pytest.mark.parametrize("days", [0, 2])
def test_starting_our_folders_history_again(user, days):
    for day in range(days):
        (user.vault / "Diary.md").write_text(f"Day {day}")
        user.commit_all()
    user.forget("chess")
    user.edit("Surabaya", "Bandung")
    user.run("sync")
    follow("docs/security.md", "Starting our folder's history again")
    assert b"\nPlays chess" not in user.git_objects() and user.waiting() == 1
    assert len(user.git("log", "--oneline", "--", "Diary.md").splitlines()) == days
    user.assert_idle()


def test_getting_a_skill_back_and_rebuilding(user):
    skill = add_skill(user.home / "skills", "garden/water-plants")
    user.run("sync")
    shutil.rmtree(skill.parent)
    assert "+ water-plants" in follow("docs/backup.md", "Getting a skill back")
    shutil.rmtree(user.home)
    follow("docs/backup.md", "Rebuilding a dead server")
    assert user.memory() == [*FOUR, "Owns a cat"] and skill.exists() and len(user.jobs()) == 1
