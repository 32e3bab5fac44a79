"""git-crypt and other filters: encrypted at rest, and never plain text by accident."""

import re

import pytest
from support.programs import git, needs
from support.server import serving
from support.tidy import reword, tidy, to_skill
from support.world import FOUR, snapshot


@pytest.fixture
def encrypted(world):
    world.encrypt()
    world.learn(*FOUR)
    world.run("sync", "--whole-vault")
    return world


@needs("git-crypt")
def test_no_object_holds_an_entry_and_history_still_works(encrypted):
    encrypted.forget("chess")
    encrypted.edit("Surabaya", "Bandung")
    encrypted.run("import")
    encrypted.archive("archive", "USER", "coffee")
    assert "- Plays chess" in encrypted.run("log", "--removed").stdout
    encrypted.run("restore", "USER", "--entry", "chess")
    assert encrypted.memory() == [FOUR[0], "Lives in Bandung", "Plays chess"]
    encrypted.run(
        "restore", "USER", "--from", encrypted.git("rev-list", "--reverse", "HEAD").split()[1]
    )
    assert encrypted.memory() == FOUR
    encrypted.assert_idle()
    objects = encrypted.git_objects()
    assert b"GITCRYPT" in objects and not any(entry.encode() in objects for entry in FOUR)


@needs("git-crypt")
def test_a_tidy_is_encrypted_and_can_be_undone_from_the_log(encrypted):
    tidy(encrypted, [reword("Short answers", FOUR[0]), to_skill("games", FOUR[3])])
    assert not re.search(b"answers|chess", encrypted.git_objects())
    for event in encrypted.json("log", "USER", "-n", 2)["events"]:
        assert event["source"] == "tidy"
        encrypted.run("undo", event["id"])
    assert encrypted.memory() == FOUR and not encrypted.archived()


@needs("git-crypt")
def test_log_tells_the_owners_own_commit_from_the_agents(encrypted):
    encrypted.edit("last_synced: 2", "last_synced: 1")
    encrypted.edit("Surabaya", "Bandung")
    encrypted.commit_all()
    encrypted.learn("Owns a cat")
    encrypted.run("export")
    encrypted.commit_all()
    assert [e["source"] for e in encrypted.json("log", "-n", "2")["events"]] == ["agent", "vault"]


@needs("git-crypt")
def test_a_clone_without_the_key_refuses(encrypted):
    clone = encrypted.but(vault="clone")
    clone.git("clone", encrypted.vault, ".")
    clone.note().unlink()
    before = snapshot(clone.vault)
    for command in ("sync", "import", "export", "log"):
        assert "git-crypt unlock" in clone.run(command, code=1).stderr
    assert snapshot(clone.vault) == before


@needs("git-crypt")
def test_encrypted_files_may_hold_a_credential_and_go_to_a_public_remote(encrypted):
    encrypted.learn("wifi password: hunter2000")
    git(encrypted.root, "init", "--bare", "remote.git")
    git(encrypted.root / "remote.git", "update-server-info")
    with serving(encrypted.root, public=True) as url:
        encrypted.git("remote", "add", "origin", url)
        assert "git push failed" in encrypted.run("sync", "--push", code=1).stderr
    encrypted.git("remote", "set-url", "origin", encrypted.root / "remote.git")
    assert "Pushed" in encrypted.run("sync", "--push").stdout


@needs("git-crypt")
def test_a_pattern_that_leaves_out_the_overview_or_the_archive_is_refused(encrypted):
    (encrypted.vault / ".gitattributes").write_text("_hermes/*.md filter=git-crypt\n")
    assert "plain text" in encrypted.archive("archive", "USER", "chess", code=1).stderr
    (encrypted.vault / ".gitattributes").write_text("_hermes/USER.md filter=git-crypt\n")
    assert "overview.md" in encrypted.run("sync", code=1).stderr
    assert encrypted.memory() == FOUR and b"Plays chess" not in encrypted.git_objects()


def test_a_filter_that_fails_does_not_fall_back_to_plain_text(world):
    world.git("init")
    world.git("config", "filter.broken.clean", "false")
    (world.vault / ".gitattributes").write_text("_hermes/** filter=broken\n")
    world.learn("Plays chess")
    world.run("sync", code=1)
    assert b"Plays chess" not in world.git_objects()
