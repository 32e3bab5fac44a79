"""archive-index.md."""

import time

import pytest
from support.chats import chatting
from support.pages import inline_tokens, linked_files
from support.programs import needs, rewrite, shell
from support.world import snapshot


@pytest.fixture
def index(synced):
    synced.archive("archive", "USER", "chess", "--reason", "gave it up")
    return synced.folder / "archive-index.md"


def test_there_is_none_until_something_is_archived(synced):
    assert not list(synced.folder.glob("archive*")) and "archive-index" not in synced.overview()


def test_it_lists_the_newest_day_first_and_follows_the_archive(synced, index, monkeypatch):
    later = time.time() + 3 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    synced.archive("archive", "MEMORY", "blog")
    rows = [line for line in index.read_text().splitlines() if line.startswith(("##", "| "))]
    assert rows[0] == time.strftime("## %Y-%m-%d", time.localtime(later)) > rows[4]
    assert rows[3].startswith("| The blog deploys with make | MEMORY |  | [")
    assert rows[7].startswith("| Plays chess | USER | gave it up | [")
    assert set(linked_files(index)[1:]) == set((synced.folder / "archive").iterdir())
    assert synced.subjects()[0] == "Archive: MEMORY -1" and "archive-index" in synced.overview()
    synced.assert_idle()
    synced.archive("promote", "USER", "chess")
    assert "chess" not in index.read_text()


def test_git_may_be_told_to_ignore_it(synced):
    (synced.vault / ".gitignore").write_text("archive-index.md\n")
    synced.archive("archive", "USER", "chess")
    assert synced.subjects()[0] == "Archive: USER -1"
    synced.assert_idle()


def test_a_rescued_fact_is_in_it_at_once(synced):
    with chatting(synced) as chat:
        chat.turn("Keeps bees. " * 120)
    synced.archive("rescue")
    assert "| USER | refused by a full memory |" in synced.git("show", "@:_hermes/archive-index.md")


def test_a_sync_takes_in_what_the_owner_did_to_the_files(synced, index):
    [file] = (synced.folder / "archive").iterdir()
    entry = "<img src=x> ![a](b) [[c]] `= d` %%e <% f %> | **g** $h$ #i"
    file.write_text(file.read_text().replace("Plays chess", f"````verbatim\n{entry}\n````"))
    renamed = file.rename(file.with_name("My (old) 100%% <hobby> #1 é.md"))
    file.with_name("damaged.md").write_text("Not an archive file")
    synced.run("sync")
    assert entry in [token.content for token in inline_tokens(index) if token.type == "text"]
    assert linked_files(index)[1:] == [renamed] and "1 file cannot be read" in index.read_text()
    assert not any(markup in index.read_text() for markup in ("%%", "<%", "[["))
    before = index.read_text()
    index.unlink()
    synced.run("sync")
    assert index.read_text() == before
    synced.assert_idle()


def test_it_shows_no_credential_even_where_its_excerpt_ends(synced, index):
    synced.learn(f"{'Long. ' * 12}Wifi password: hunter2000hunter2000")
    synced.archive("archive", "USER", "Wifi", "--reason", "token=a1b2c3d4e5f6")
    assert "Wifi" in index.read_text()
    assert b"hunter" not in synced.git_objects() and b"a1b2c3" not in synced.git_objects()


@needs("git-filter-repo")
def test_forget_clears_it_and_its_history(synced, index):
    synced.archive("archive", "USER", "coffee")
    output = synced.archive("forget", "chess", "--yes").stdout
    assert b"chess" not in b"".join(snapshot(synced.home, synced.folder).values())
    rewrite(synced, output)
    assert b"chess" not in synced.git_objects()
    assert "coffee" in synced.git("show", "@~:_hermes/archive-index.md")


@needs("git-crypt")
def test_it_is_never_committed_in_plain_text_beside_encrypted_notes(world):
    world.git("init")
    shell("git-crypt", "init", cwd=world.vault)
    names = ("USER.md", "MEMORY.md", "overview.md", "archive/*")
    rules = "".join(f"_hermes/{name} filter=git-crypt\n" for name in names)
    (world.vault / ".gitattributes").write_text(rules)
    world.learn("Plays chess", "Owns a cat")
    world.archive("archive", "USER", "chess")
    assert "archive-index.md: would be committed as plain" in world.run("sync", "--quiet").stdout
    assert world.run("sync", "--quiet").stdout == ""
    world.run("export")  # That commits nothing, so it writes the page.
    assert "archive-index.md" in world.run("sync", code=1).stderr
    assert b"chess" not in world.git_objects()
