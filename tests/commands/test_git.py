"""What we commit, and the states of a repository in which we do not."""

import errno
import os
import shutil

import pytest
from support.programs import (
    git,
    script,
)
from support.world import FOUR, snapshot

import hermes_memory_sync as engine


def test_the_owners_staged_and_unstaged_work_stays_as_it_was(synced):
    for name in ("staged.md", "loose.md"):
        (synced.vault / name).write_text(name)
    synced.git("add", "staged.md")
    (synced.vault / "staged.md").write_text("changed again")
    before = synced.git("status", "--porcelain"), synced.git("diff", "--cached")
    synced.learn("Owns a cat")
    synced.forget("nightly", store="MEMORY")
    synced.run("sync")
    assert (synced.git("status", "--porcelain"), synced.git("diff", "--cached")) == before
    assert synced.git("log", "-1", "--format=%B").splitlines() == [
        "Agent: USER +1, MEMORY -1",
        "",
        "Hermes-Sync-Source: agent",
    ]


def test_whole_vault_commits_the_rest_but_no_damaged_note(synced):
    (synced.vault / "diary [1].md").write_text("x")
    synced.edit("Lives", "<<<<<<< HEAD\nLives")
    synced.run("sync", "--whole-vault", code=1)
    assert synced.git("status", "--porcelain") == "M _hermes/USER.md"


def test_a_dotfiles_repository_does_not_get_the_memory(world):
    git(world.root, "init")
    world.run("sync")
    assert (world.vault / ".git").is_dir() and git(world.root, "ls-files") == ""


def test_a_repository_that_tracks_the_vault_is_used(world):
    (world.vault / "a.md").write_text("a")
    git(world.root, "init")
    git(world.root, "add", world.vault)
    git(world.root, "commit", "-m", "a")
    world.learn("Plays chess")
    world.run("sync")
    assert not (world.vault / ".git").exists() and "_hermes/USER.md" in world.git("ls-files")
    assert "+ Plays chess" in world.run("log").stdout


def test_an_ignored_folder_is_an_error(world):
    (world.vault / ".gitignore").write_text("_*\n")
    assert "git-ignored" in world.run("sync", code=1).stderr


def test_ignored_clutter_in_our_folder_is_not(synced):
    (synced.vault / ".gitignore").write_text(".DS_Store\n")
    (synced.folder / ".DS_Store").write_text("x")
    synced.assert_idle()


def test_the_fallback_identity_is_for_that_commit_alone(synced):
    assert synced.git("log", "-1", "--format=%an") == "hermes-memory-sync"
    assert "user" not in (synced.vault / ".git/config").read_text()
    (synced.root / ".gitconfig").write_text("[user]\nname = Me\nemail = me@example.invalid\n")
    synced.learn("Owns a cat")
    synced.run("sync")
    assert synced.git("log", "-1", "--format=%an") == "Me"


def test_an_inherited_git_dir_is_ignored(synced):
    git(synced.root, "init", "other")
    before = snapshot(synced.root / "other")
    synced.learn("Owns a cat")
    other = synced.root / "other/.git"
    synced.run("sync", env={"GIT_DIR": other, "GIT_INDEX_FILE": other / "index"})
    assert synced.subjects()[0] == "Agent: USER +1" and snapshot(synced.root / "other") == before


def test_a_failing_hook_loses_nothing_and_the_next_run_commits(synced):
    hook = script(synced.vault / ".git/hooks/pre-commit", "echo not today >&2; exit 1")
    synced.append("Runs at dawn")
    typed = synced.note().read_bytes()
    synced.learn("Owns a cat")
    assert "not today" in synced.run("sync", code=1).stderr
    assert typed in snapshot(synced.records).values()
    assert synced.git("diff", "--cached") == ""
    hook.unlink()
    synced.run("sync")
    assert synced.subjects()[0].startswith("Agent") and len(synced.entries()) == 6
    synced.assert_idle()


def test_a_hook_that_hangs_is_stopped(synced, monkeypatch):
    monkeypatch.setattr(engine, "PROCESS_LIMIT", 2)
    script(synced.vault / ".git/hooks/pre-commit", "sleep 600")
    synced.learn("Owns a cat")
    failed = synced.run("sync", code=1)
    assert "git commit: did not finish in 2 s" in failed.stderr
    assert not list(synced.vault.glob(".git/*.lock"))


def test_signing_is_respected(synced):
    synced.git("config", "commit.gpgsign", "true")
    synced.git("config", "gpg.program", "false")
    synced.learn("Owns a cat")
    assert "sign" in synced.run("sync", code=1).stderr


def test_index_lock_is_waited_for(synced, monkeypatch):
    """The other git finishes just after we have met its lock."""
    lock = synced.vault / ".git/index.lock"
    lock.touch()
    monkeypatch.setattr(engine.time, "sleep", lambda _: lock.unlink(missing_ok=True))
    synced.learn("Owns a cat")
    synced.run("sync")
    assert synced.subjects()[0] == "Agent: USER +1" and not lock.exists()


def test_another_gits_index_lock_is_never_removed(synced, monkeypatch):
    monkeypatch.setattr(engine, "INDEX_LOCK_WAIT", 0.3)
    lock = synced.vault / ".git/index.lock"
    lock.touch()
    synced.learn("Owns a cat")
    assert "index.lock" in synced.run("sync", code=1).stderr
    assert lock.exists()
    lock.unlink()
    synced.run("sync")
    assert synced.subjects()[0] == "Agent: USER +1"


@pytest.mark.parametrize("operation", ["merge", "rebase", "cherry-pick", "bisect", "detached"])
def test_nothing_changes_while_the_notes_may_be_old(synced, operation):
    for branch, start in (("theirs", "HEAD"), ("ours", "HEAD~")):
        synced.git("checkout", "-b", branch, start)
        (synced.vault / "a.md").write_text(branch)
        synced.git("add", "a.md")
        synced.git("commit", "-m", branch)
    steps = {"bisect": ["bisect", "start"], "detached": ["checkout", "--detach"]}
    synced.git(*steps.get(operation, [operation, "theirs"]), code=None)
    synced.append("Runs at dawn")
    before = snapshot(synced.vault)
    for line in ("sync", "export", "import", "import --dry-run", "restore USER --from @ --dry-run"):
        assert operation in synced.run(*line.split(), code=1).stderr
    assert operation in synced.run("export", env={"PATH": ""}, code=1).stderr
    assert snapshot(synced.vault) == before and synced.memory() == FOUR


def test_commits_by_other_tools_do_not_disturb_the_merge(synced):
    synced.edit("Plays chess", "")
    synced.git("commit", "-am", "vault backup")
    synced.learn("Owns a cat")
    synced.run("import")
    assert synced.memory() == [*FOUR[:3], "Owns a cat"]


def test_a_symlinked_folder_is_refused(world):
    (world.root / "elsewhere").mkdir()
    world.folder.symlink_to(world.root / "elsewhere")
    assert "symlink" in world.run("sync", code=1).stderr


def test_a_folder_inside_a_nested_repository_is_refused(world):
    world.git("init", "Sub")
    assert "of its own" in world.run("sync", "--folder", "Sub/_hermes", code=1).stderr


def test_a_note_that_git_overlooks_is_backed_up_and_reported(synced):
    synced.git("update-index", "--skip-worktree", "_hermes/USER.md")
    synced.learn("Owns a cat")
    synced.run("sync")
    synced.forget("cat")
    assert "git does not commit" in synced.run("sync", code=1).stderr
    assert b"Owns a cat" in b"".join(snapshot(synced.records / "notes").values())


def test_a_note_whose_line_ends_alone_changed_is_no_failed_commit(synced):
    synced.git("config", "core.autocrlf", "input")
    synced.note().write_bytes(synced.note().read_bytes().replace(b"\n", b"\r\n"))
    synced.assert_idle()


def test_an_import_of_one_edit_runs_git_at_most_ten_times(synced):
    synced.edit("Surabaya", "Bandung")
    script(synced.root / "bin/git", f'echo >> ~/calls; exec {shutil.which("git")} "$@"')
    synced.run("import", env={"PATH": f"{synced.root}/bin:{os.environ['PATH']}"})
    assert synced.subjects()[:2] == ["Import: USER ~1", "Vault: USER ~1"]
    assert 0 < len((synced.root / "calls").read_text().splitlines()) <= 10


def test_a_hook_that_hangs_after_the_commit_is_reported(synced, monkeypatch):
    monkeypatch.setattr(engine, "PROCESS_LIMIT", 1)
    script(synced.vault / ".git/hooks/post-commit", "sleep 600")
    synced.learn("Owns a cat")
    assert "git commit: did not finish" in synced.run("sync", code=1).stderr


def test_another_tools_commit_in_the_middle_of_a_run_is_no_error(synced, monkeypatch):
    synced.learn("Owns a cat")
    change = engine.Transaction.apply

    def commit_first(transaction, *arguments):
        transaction.write(synced.git, "commit", "-am", "x")
        return change(transaction, *arguments)

    monkeypatch.setattr(engine.Transaction, "apply", commit_first)
    synced.archive("archive", "USER", "cat")
    assert synced.subjects()[:2] == ["Archive: USER -1", "x"]


def test_a_git_folder_without_a_head_is_set_up_again(world):
    (world.vault / ".git").mkdir()
    assert "Committed" in world.run("sync").stdout


@pytest.mark.parametrize(
    "settings",
    [
        {"core.safecrlf": "true", "core.autocrlf": "true"},
        {"log.diffMerges": "dense-combined", "trailer.separators": "#"},
        {"merge.ff": "false", "merge.autoStash": "true", "branch.{}.mergeOptions": "--squash"},
    ],
)
def test_the_owners_git_settings_change_no_result(synced, laptop, settings):
    for key, value in settings.items():
        synced.git("config", key.format(synced.git("branch", "--show-current")), value)
    laptop.edit("Surabaya", "Bandung")
    laptop.publish()
    synced.learn("Owns a cat")
    synced.run("sync")
    synced.run("sync", "--pull", "--two-way", "--push")
    synced.run("restore", "USER", "--entry", "Surabaya")
    assert synced.json("log")["events"][0]["source"] == "restore"
    assert {"Lives in Bandung", "Owns a cat"} < set(synced.memory())
    synced.assert_idle()


def test_a_file_that_became_a_folder_and_thousands_of_new_files_are_committed(synced):
    (synced.vault / "a").write_text("file")
    synced.run("sync", "--whole-vault")
    (synced.vault / "a").unlink()
    (synced.vault / "a").mkdir()
    for number in range(3000):
        (synced.folder / f"clipping {number:0>60}.md").touch()
    (synced.vault / "a/b").touch()
    synced.git("add", "_hermes")
    synced.run("sync", "--whole-vault")
    assert synced.git("status", "--porcelain") == ""
    assert synced.git("show", "--name-only", "--format=", "HEAD~").split() == ["a", "a/b"]


def loose_object(world):
    return world.vault / ".git/objects" / world.head()[:2] / world.head()[2:]


@pytest.mark.parametrize(
    "file",
    [
        lambda world: world.vault / ".git" / world.git("symbolic-ref", "HEAD"),
        lambda world: world.vault / ".git/HEAD",
        loose_object,
    ],
    ids=["branch", "HEAD", "commit"],
)
def test_a_damaged_repository_is_said_and_left_as_it_is(synced, file):
    path = file(synced)
    path.unlink()
    path.touch()
    synced.learn("Owns a cat")
    said = [synced.run(command, code=1).stderr for command in ("log", "sync")]
    for text in [*said, synced.run("doctor", code=3).stdout]:
        assert "is damaged" in text and "move it away" in text
    assert path.read_bytes() == b""
    (synced.vault / ".git").rename(synced.root / "damaged")
    synced.run("sync")
    assert "+ Owns a cat" in synced.run("log").stdout


def test_a_history_that_is_gone_is_said_once(synced):
    shutil.rmtree(synced.vault / ".git")
    assert ".git is gone" in synced.run("log", code=1).stderr
    assert "a new history starts" in synced.run("sync", "--quiet").stdout
    assert synced.run("sync", "--quiet").stdout == ""


def test_a_file_system_without_hard_links_works(synced, monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    synced.learn("Owns a cat")
    synced.run("sync")
    assert synced.subjects()[0] == "Agent: USER +1"
    synced.assert_idle()


def test_loose_objects_are_packed_when_git_would_pack_them(synced):
    blobs = "".join(f"blob\ndata 5\n{number:05}\n" for number in range(9000))
    synced.git("-c", "fastimport.unpackLimit=99999", "fast-import", "--quiet", input=blobs)
    synced.run("sync", env={"GIT_CONFIG_PARAMETERS": "'gc.autoDetach=false'"})
    assert list(synced.vault.glob(".git/objects/pack/*.pack"))


def test_a_silent_hooks_failure_is_not_blamed_on_our_settings(synced):
    script(synced.vault / ".git/hooks/pre-commit", "exit 1")
    synced.learn("Owns a cat")
    assert "git commit failed (exit code 1)" in synced.run("sync", code=1).stderr
