"""The recipes for editing, making room and privacy run as typed."""

import json
import sys

import pytest
from support.chats import chatting
from support.depth import slow
from support.manual import follow
from support.programs import needs, script, shell, typing
from support.tidy import archive
from support.world import FOUR, snapshot

pytestmark = slow


def test_editing(user):
    page = "docs/editing.md"
    user.edit("Surabaya", "Bandung")
    said = follow(page, "Correcting a fact")
    assert said.count("~ Lives in [-Surabaya-]{+Bandung+}") == 2
    assert "Lives in Bandung" in user.memory() and user.waiting() == 0

    user.forget("chess")
    user.run("sync")
    said = follow(page, "Looking back")
    assert "+ Drinks black coffee" in said and "- Plays chess" in said
    assert "added by the agent" in said
    assert "USER, by import\n  ~ Lives in Bandung" in follow(page, "Undoing a change")
    assert "Hermes already holds that" in follow(page, "Restoring")
    assert user.memory()[-1] == "Plays chess"

    follow(page, "Two-way sync")
    user.append("Keeps bees")
    [job] = user.jobs()
    shell(sys.executable, user.home / "scripts" / job["script"])
    assert "Keeps bees" in user.memory()


def test_a_full_memory(user):
    page, done = "docs/full-memory.md", "The audit is finished and the report was sent"
    user.learn(done)
    user.learn(steps := "To deploy: 1) pull 2) make 3) copy", store="MEMORY")
    user.set_limits(USER=user.used())
    with chatting(user) as chat:
        chat.turn("Keeps bees")
    script(
        user.root / "bin/llm", f"cat > ~/prompt; echo '{json.dumps({'changes': [archive(done)]})}'"
    )
    assert "with 1 refused fact in" in follow(page, "Making room")
    assert "finished work" in user.archive("suggest", "--apply").stdout
    assert done not in user.memory()
    assert "gave it up" in follow(page, "Choosing for yourself")
    assert set(user.memory()) == {*FOUR[:3], "Has a cat and plays chess"}
    assert "(refused by a full memory)\n    Keeps bees" in follow(page, "Facts that were refused")
    assert user.archived() == ["Keeps bees", "Owns a cat", FOUR[3], done, steps]
    follow(page, "Letting the agent use the archive")
    listed = user.hermes("skills", "list")
    assert "deploy-blog" in listed and "memory-archive" in listed


@pytest.mark.parametrize("tool", [pytest.param(t, marks=needs(t)) for t in ("git-crypt", "age")])
def test_encryption(reader, tool):
    follow("docs/privacy.md", tool)
    reader.forget("chess")
    reader.run("sync")
    reader.note().touch()
    reader.assert_idle()
    assert "- Plays chess" in reader.run("log", "--removed").stdout
    assert b"Plays chess" not in reader.git_objects()
    assert "ok     filter" in reader.run("doctor", "--verbose", code=3).stdout


@needs("git-filter-repo")
def test_forgetting_for_good(user):
    user.learn("The safe opens with tulip7788")
    user.run("sync")
    assert b"tulip7788" in user.git_objects()
    with typing("y\n") as terminal:
        assert "It is gone" in follow("docs/privacy.md", "Forgetting for good", stdin=terminal)
    assert b"tulip7788" not in user.git_objects()
    assert not any(b"tulip7788" in data for data in snapshot(user.home, user.folder).values())
    assert "Owns a cat" in user.entries()


@needs("git-filter-repo")
@pytest.mark.parametrize("days", [0, 2])
def test_starting_the_history_again(user, days):
    for day in range(days):
        (user.vault / "Diary.md").write_text(f"Day {day}")
        user.commit_all()
    user.forget("chess")
    user.edit("Surabaya", "Bandung")
    user.run("sync")
    follow("docs/privacy.md", "Starting the history again")
    assert b"\nPlays chess" not in user.git_objects() and user.waiting() == 1
    assert len(user.git("log", "--oneline", "--", "Diary.md").splitlines()) == days
    user.assert_idle()


def test_deleting_the_old_history_from_a_clone(user):
    user.run("sync")
    laptop = user.but(vault="Laptop")
    laptop.git("clone", "--no-local", user.vault, ".")
    user.git("reset", "--hard", "HEAD~")
    laptop.git("pull", "--rebase")
    assert b"Owns a cat" in laptop.git_objects()
    follow("docs/privacy.md", "Other clones")
    assert b"Owns a cat" not in laptop.git_objects()
