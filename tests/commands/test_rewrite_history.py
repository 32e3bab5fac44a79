"""`forget --rewrite-history` in one vault, with the real git-filter-repo."""

import os
import re
import shutil
import time

import pytest
from support.forgetting import CAT, FIRST, for_good, spread, traces
from support.programs import git, needs, printed_command, rewrite, script, shell
from support.world import FOUR, add_skill, snapshot

pytestmark = needs("git-filter-repo")


def on_remote(world):
    return world.but(vault="remote.git").git_objects()


@pytest.mark.parametrize("encrypted", [False, pytest.param(True, marks=needs("git-crypt"))])
def test_no_trace_is_left_and_the_diary_has_its_history(world, encrypted):
    if encrypted:
        world.encrypt()
    spread(world)
    remote, old_copy = world.add_remote(), world.text()
    world.run("sync", "--push")
    world.edit("Surabaya", "Bandung")
    output = world.archive("forget", "fridays", "--yes").stdout
    assert FIRST in output and "each session" in output
    assert world.memory() == [*FOUR, CAT] and traces(world) == ([] if encrypted else ["git"])
    (world.vault / "Diary.md").write_text("Not committed")
    rewrite(world, output)
    assert traces(world) == [] and "Zelda" not in world.git("log", "-p", "--all")
    assert b"Zelda" not in world.but(vault=remote.name).git_objects()
    assert world.git("log", "--format=%s", "--", "Diary.md").count("Vault") == 6
    assert (world.vault / "Diary.md").read_text() == "Not committed"
    assert "is in no entry" in world.archive("forget", "Zelda", code=1).stderr
    world.run("sync", "--pull", "--two-way", "--push")
    assert world.memory() == [FOUR[0], "Lives in Bandung", *FOUR[2:], CAT] and traces(world) == []
    world.note().write_text(old_copy.replace("chess", "go"))  # From a phone that was offline.
    world.run("sync", "--two-way", code=None)
    assert "Zelda" not in world.text() + "".join(world.memory()) and "Plays go" in world.memory()


def test_it_keeps_the_history_of_all_else_even_for_two_entries_at_once(synced):
    own = synced.folder / "Mine.md"
    own.write_text("Who plays chess here?")
    synced.learn(CAT)
    synced.run("sync")
    own.write_text("Nobody")
    synced.forget(CAT)
    synced.run("sync")
    events = [(e["source"], e["old"], e["new"]) for e in synced.json("log")["events"]]
    synced.archive("forget", "coffee", "--yes")
    assert "history of _hermes/Mine.md" in for_good(synced, "chess", code=3)
    assert not re.search(b"coffee|Plays chess", synced.git_objects())
    assert b"Who plays chess" in synced.git_objects()
    left = [(e["source"], e["old"], e["new"]) for e in synced.json("log")["events"]]
    assert left == [event for event in events if not set(event[2]) & set(FOUR[2:])]


@pytest.mark.parametrize("earlier_rewrite", [False, True])
def test_work_that_was_fetched_before_a_forget_is_pulled_as_usual(synced, laptop, earlier_rewrite):
    if earlier_rewrite:
        for_good(synced, "coffee")
        laptop.git("pull", "--rebase")
    laptop.edit("Surabaya", "Bandung")
    laptop.publish()
    synced.git("fetch")
    synced.archive("forget", "chess", "--yes")
    assert synced.run("sync", "--pull", "--two-way", "--push", "--quiet").stdout == ""
    laptop.git("pull")
    kept = [FOUR[0], "Lives in Bandung", *([] if earlier_rewrite else [FOUR[2]])]
    assert synced.memory() == laptop.entries() == kept


def test_a_push_that_has_dropped_the_owners_work_is_merged(synced, laptop):
    (synced.vault / "Thesis.md").write_text("Chapter one")
    synced.learn(CAT)
    synced.run("sync", "--whole-vault", "--push")
    laptop.commit_all()
    laptop.git("push", "--force")
    synced.run("sync", "--pull", "--push")
    laptop.git("pull")
    assert (laptop.vault / "Thesis.md").exists() and CAT in laptop.entries()


def test_a_clone_that_is_pulled_by_hand_follows_with_rebase(synced, laptop):
    (laptop.vault / "Diary.md").write_text("Not pushed")
    laptop.commit_all()
    for_good(synced, "chess")
    laptop.git("pull", "--rebase")
    assert "chess" not in laptop.git("log", "-p") and (laptop.vault / "Diary.md").exists()


def test_a_rewrite_that_keeps_every_version_of_ours_is_merged(synced, laptop):
    (laptop.vault / "Diary.md").write_text("Monday")
    laptop.edit("Surabaya", "Bandung")
    laptop.publish()
    synced.run("sync", "--pull")
    laptop.git("commit", "--amend", "-m", "Better words")
    laptop.git("push", "--force")
    assert "Pulled" in synced.run("sync", "--pull", "--push").stdout


def test_the_owners_work_survives_wherever_it_is(synced, remote, laptop):
    laptop.git("switch", "-c", "ideas")
    (laptop.vault / "Ideas.md").write_text("On a branch of the remote")
    laptop.commit_all()
    laptop.git("tag", "-a", "draft", "-m", "A draft")
    laptop.git("push", "origin", "ideas", "draft")
    laptop.git("switch", "-")
    laptop.edit("Surabaya", "Bandung")
    laptop.publish()
    for name in ("Staged", "Edited"):
        (synced.vault / f"{name}.md").write_text("Old")
    synced.commit_all()
    synced.git("tag", "mine")
    for name in ("Staged", "Edited", "Untracked"):
        (synced.vault / f"{name}.md").write_text("New")
    synced.git("add", "Staged.md")
    status = synced.git("status", "--porcelain")
    for_good(synced, "chess")
    assert traces(synced, b"chess") == [] and b"chess" not in on_remote(synced)
    assert synced.git("status", "--porcelain") == status
    assert synced.git("show", "mine:Edited.md") == "Old"
    assert git(remote, "show", "draft:Ideas.md") == "On a branch of the remote"
    assert "A draft" in git(remote, "tag", "-n") and "ideas" in git(remote, "branch")
    synced.git("commit", "-am", "Mine")
    synced.run("sync", "--pull", "--two-way", "--push")
    assert synced.memory() == [FOUR[0], "Lives in Bandung", FOUR[2]]


def test_stashes_survive_and_are_named_until_they_are_popped(synced):
    (synced.vault / "Diary.md").write_text("")
    synced.commit_all()
    for day in ("Monday", "Tuesday"):
        (synced.vault / "Diary.md").write_text(day)
        synced.git("stash")
    assert re.findall(r"stash@\S+(?=:)", for_good(synced, "chess", code=3)) == [
        "stash@{0}",
        "stash@{1}",
    ]
    for day in ("Tuesday", "Monday"):
        synced.git("stash", "pop")
        assert (synced.vault / "Diary.md").read_text() == day
        synced.git("restore", "Diary.md")
    for_good(synced, "chess")
    assert traces(synced, b"chess") == []


def test_commits_from_before_the_text_keep_their_ids(synced):
    before = synced.head()
    synced.learn(FIRST)
    synced.run("sync")
    for_good(synced, "Zelda")
    assert before in synced.git("log", "--format=%H")


def test_a_second_run_days_later_takes_another_entry(synced, laptop):
    for_good(synced, "chess")
    for path in synced.vault.rglob("*"):
        os.utime(path, (time.time() - 3 * 24 * 3600,) * 2)
    for_good(synced, "coffee")
    assert not re.search(b"chess|coffee", synced.git_objects() + on_remote(synced))
    assert "None of this tool's files has it" in for_good(synced, "coffee")


def test_a_second_run_does_not_go_on_to_the_words_unless_asked(synced):
    synced.memory_file("SOUL").write_text(soul := "Never suggest chess.\n")
    for _ in range(2):
        output = for_good(synced, "chess", code=3)
    assert synced.memory_file("SOUL").read_text() == soul
    assert f"And from {synced.memory_file('SOUL')}" in rewrite(synced, output)
    assert traces(synced, b"chess") == []


def test_a_file_of_the_owners_and_a_branch_in_another_work_tree_are_named(synced):
    synced.git("worktree", "add", "-b", "drafts", synced.root / "drafts")
    (synced.vault / "Plan.canvas").write_text('{"text": "Plays chess"}')
    output = for_good(synced, "chess", code=3)
    assert "Plan.canvas: has the same" in output and "refs/heads/drafts: has the same" in output
    assert git(synced.root / "drafts", "status", "--porcelain") == ""


def test_an_entry_that_was_typed_again_is_not_taken_with_the_next(synced):
    synced.archive("forget", "chess", "--yes")
    synced.learn(FOUR[3])
    for_good(synced, "coffee")
    assert synced.memory() == [*FOUR[:2], FOUR[3]]


def test_a_retired_machines_folder_and_an_old_copy_of_a_skill_are_cleared(trio):
    server, laptop, desk = trio
    skill = add_skill(server.home / "skills", "games", body="Note: Plays *chess*. Keep this.")
    laptop.archive("archive", "USER", "chess")
    server.run("sync")
    shutil.rmtree(skill.parent)
    shutil.rmtree(desk.folder)
    server.commit_all()
    assert "still in use: laptop, desk" in for_good(server, "chess", code=3)
    assert b"chess" not in b"".join([server.git_objects(), *snapshot(server.folder).values()])
    assert b"Keep this" in server.git_objects() and laptop.entries() == FOUR[:3]


@pytest.mark.parametrize("town", ["Surabaya", "Bandung"])
def test_an_old_copy_that_brings_it_into_git_again_is_reported(synced, remote, town):
    synced.run("sync", "--push")
    old = synced.text()
    assert "git again" not in for_good(synced, "chess")
    synced.note().write_text(old.replace("Surabaya", town))
    said = synced.run("sync", "--two-way", "--push", "--quiet").stdout
    assert "restore" not in said
    shell("sh", "-c", printed_command(said, "To take it out"))
    assert b"chess" not in synced.git_objects() + synced.but(vault=remote.name).git_objects()
    assert synced.memory() == [FOUR[0], f"Lives in {town}", FOUR[2]]


def test_a_credential_in_a_files_name_goes(synced):
    skill = add_skill(synced.home / "skills", "db").parent
    (skill / "login-Zelda2000.md").write_text("How to log in")
    synced.run("sync")
    (skill / "login-Zelda2000.md").rename(skill / "login.md")
    for_good(synced, "Zelda2000")
    assert traces(synced) == [] and (synced.folder / "skills/db/login.md").exists()


def test_a_second_remote_and_a_ref_that_cannot_change_are_named(synced, remote, laptop):
    git(synced.root, "clone", "--bare", remote, "mirror.git")
    synced.git("remote", "add", "mirror", synced.root / "mirror.git")
    synced.git("remote", "add", "lost", synced.root / "lost.git")
    git(remote, "update-ref", "refs/pull/1/head", "HEAD")
    output = for_good(synced, "chess", code=3)
    assert re.search(r"refs/heads/\w+ on mirror:", output) and "lost: was not searched" in output
    assert "refs/pull/1/head on origin:" in output


def test_a_remote_that_refuses_changes_no_history(synced, remote, laptop):
    git(remote, "config", "receive.denyNonFastForwards", "true")
    git(remote, "tag", "old")
    first = synced.head()
    failed = synced.archive("forget", "chess", "--rewrite-history", "--yes", code=1)
    assert "no history was changed" in failed.stderr and "gone" not in failed.stdout
    assert first in synced.git("log", "--format=%H") and git(remote, "rev-parse", "old") == first
    synced.run("sync", "--pull", "--push")


def test_the_lease_spares_what_arrives_meanwhile(synced, remote, laptop):
    (laptop.vault / "Phone.md").write_text("Just now")
    laptop.commit_all()
    push = f"unset GIT_DIR GIT_INDEX_FILE; git -C '{laptop.vault}' push -q"
    script(synced.vault / ".git/hooks/pre-push", f'rm "$0"; {push}')
    synced.archive("forget", "chess", "--rewrite-history", "--yes", code=1)
    for_good(synced, "chess")
    assert git(remote, "show", "HEAD:Phone.md") == "Just now"


def without_filter_repo(world):
    script(world.root / "bin/git", f'exec {shutil.which("git")} "$@"')
    return {"PATH": world.root / "bin"}


def as_sha_256(world):
    shutil.rmtree(world.vault / ".git")
    world.git("init", "--object-format=sha256")
    world.run("sync")


def as_shallow(world):
    (world.vault / ".git/shallow").write_text(f"{world.head()}\n")


@pytest.mark.parametrize(
    ("prepare", "remedy"),
    [(without_filter_repo, "pipx install"), (as_sha_256, "SHA-256"), (as_shallow, "--unshallow")],
)
def test_where_it_cannot_work_it_says_why_and_changes_nothing(synced, prepare, remedy):
    env, before = prepare(synced), snapshot(synced.home, synced.vault)
    failed = synced.archive("forget", "chess", "--rewrite-history", "--yes", code=1, env=env)
    assert remedy in failed.stderr and snapshot(synced.home, synced.vault) == before


def test_a_dry_run_changes_nothing(synced, laptop):
    before = snapshot(synced.root)
    plan = synced.archive("forget", "chess", "--rewrite-history", "--dry-run").stdout
    assert "here and on origin" in plan and snapshot(synced.root) == before


@needs("git-crypt")
def test_the_search_reads_what_git_crypt_has_encrypted(world):
    world.encrypt("** filter=git-crypt\n.gitattributes !filter\n")
    world.learn(*FOUR)
    (world.vault / "Diary.md").write_text("Lost at chess")
    world.run("sync", "--whole-vault")
    (world.vault / "Diary.md").write_text("Won")
    assert "Git's history of Diary.md" in for_good(world, "chess", code=3)
