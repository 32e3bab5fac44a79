"""--pull and --push, with bare repositories in a folder and an HTTP server on loopback."""

import shutil

import pytest
from support.programs import git, script, shell
from support.server import serving
from support.world import FOUR


def test_a_laptops_edit_and_the_agents_entry_both_arrive(synced, remote, laptop):
    laptop.edit("Surabaya", "Bandung")
    laptop.publish()
    synced.learn("Owns a cat")
    synced.run("sync", "--pull", "--two-way", "--push")
    assert synced.memory() == [FOUR[0], "Lives in Bandung", *FOUR[2:], "Owns a cat"]
    laptop.git("pull")
    assert laptop.entries() == synced.memory()
    assert synced.git("rev-parse", "@{upstream}") == synced.head()
    assert synced.run("sync", "--pull", "--two-way", "--push", "--quiet").stdout == ""


def test_diverged_histories_are_merged(synced, laptop):
    laptop.edit("Surabaya", "Bandung")
    laptop.publish()
    synced.learn("Owns a cat")
    synced.run("sync")
    assert "Add --pull" in synced.run("sync", "--push", code=1).stderr
    synced.edit("short", "brief")
    synced.run("sync", "--pull", "--two-way", "--push")
    assert synced.memory() == ["Prefers brief answers", "Lives in Bandung", *FOUR[2:], "Owns a cat"]


def test_our_own_pull_does_without_the_driver_which_would_meet_encrypted_text(synced, laptop):
    synced.run("merge-driver", "--install", "--vault", synced.vault)
    synced.git("config", "merge.hermes-memory-sync.driver", "touch ~/driver-ran; exit 255")
    laptop.edit("Surabaya", "Bandung")
    laptop.publish()
    synced.learn("Owns a cat")
    synced.run("sync")
    synced.run("sync", "--pull", "--two-way")
    assert "Lives in Bandung" in synced.memory() and not (synced.root / "driver-ran").exists()


def test_a_push_that_is_overtaken_is_tried_once_more(synced, remote, laptop):
    laptop.append("Runs at dawn")
    laptop.git("commit", "-am", "vault backup")
    overtake = f"rm \"$0\"; unset GIT_DIR; git -C '{laptop.vault}' push -q"
    for hook, entry in (("post-commit", "Owns a cat"), ("pre-push", "Owns a dog")):
        script(synced.vault / ".git/hooks" / hook, overtake)
        synced.learn(entry)
        assert synced.run("sync", "--pull", "--push", "--quiet").stdout == ""
        assert git(remote, "rev-parse", "HEAD") == synced.head()
        laptop.git("pull")
        assert {"Runs at dawn", entry} <= set(laptop.entries())
        laptop.git("commit", "--allow-empty", "-m", "more")


def test_a_remote_with_another_history_gets_a_remedy_that_works(synced, remote):
    other = synced.but(vault="other")
    other.git("init")
    other.git("commit", "--allow-empty", "-m", "mine")
    other.git("push", remote, "HEAD")
    remedy = synced.run("sync", "--pull", code=1).stderr.split("Run ")[1]
    shell("sh", "-c", remedy, cwd="/")
    assert "Pushed" in synced.run("sync", "--pull", "--push").stdout


@pytest.mark.parametrize("flag", ["--pull", "--push"])
def test_a_missing_or_unreachable_remote_never_stops_the_local_sync(synced, flag):
    assert "remote add origin URL" in synced.run("sync", flag, code=1).stderr
    synced.git("remote", "add", "origin", synced.root / "gone.git")
    synced.learn("Owns a cat")
    synced.run("sync", flag, code=1)
    assert synced.subjects()[0] == "Agent: USER +1"


def test_a_corrupt_remote_is_not_blamed_on_the_vault(synced, remote, laptop):
    laptop.append("Runs at dawn")
    laptop.publish()
    blob = laptop.git("rev-parse", "HEAD:_hermes/USER.md")
    (path := remote / "objects" / blob[:2] / blob[2:]).unlink()
    path.write_text("junk")
    errors = synced.run("sync", "--pull", code=1).stderr
    assert "git fetch failed" in errors and "move it away" not in errors


@pytest.mark.parametrize("flags", [["--push"], ["--pull", "--push"]])
def test_a_remote_that_was_made_anew_is_filled_by_an_idle_run(synced, remote, flags):
    synced.run("sync", *flags)
    shutil.rmtree(remote)
    git(synced.root, "init", "--bare", remote)
    assert "Pushed" in synced.run("sync", *flags).stdout
    assert git(remote, "rev-parse", "HEAD") == synced.head()
    assert "Pushed" not in synced.run("sync", *flags).stdout


def test_what_an_earlier_remote_had_is_checked_again_for_a_new_one(synced, remote):
    synced.append("wifi password: hunter2000")
    synced.run("sync")
    synced.git("push", "--set-upstream", "origin", "HEAD")
    git(synced.root, "init", "--bare", new := synced.root / "new.git")
    synced.git("remote", "set-url", "origin", new)
    synced.edit("wifi password: hunter2000", "")
    assert "holds a credential" in synced.run("sync", "--push", code=1).stderr
    assert git(new, "for-each-ref") == ""


def test_a_credential_in_unpushed_history_is_not_pushed(synced, remote):
    synced.append("wifi password: hunter2000")
    synced.run("sync")
    synced.edit("wifi password: hunter2000", "")
    errors = synced.run("sync", "--push", code=1).stderr
    assert "holds a credential" in errors and "hunter" not in errors
    assert git(remote, "for-each-ref") == ""


@pytest.mark.parametrize("public", [True, False])
def test_a_remote_that_anyone_can_read_is_refused(synced, remote, public):
    git(remote, "update-server-info")
    (synced.root / ".netrc").write_text("machine 127.0.0.1 login me password pass\n")
    with serving(synced.root, public) as url:
        synced.git("remote", "set-url", "origin", url)
        errors = synced.run("sync", "--push", code=1).stderr
        findings = synced.run("doctor", code=3).stdout
    assert ("is public" in errors) == ("is public:" in findings) == public
    assert ("git push failed" in errors) != public  # This server accepts no push.
    assert "pass@" not in errors + findings


@pytest.mark.parametrize("is_clone", [False, True], ids=["a new remote", "a clone of an empty one"])
def test_a_vault_on_master_follows_a_remote_that_has_only_main(synced, remote, is_clone):
    synced.git("push", "origin", "HEAD:main")
    synced.git("update-ref", "-d", "refs/remotes/origin/main")
    if is_clone:
        synced.git("config", "branch.master.remote", "origin")
        synced.git("config", "branch.master.merge", "refs/heads/master")
    for flags in (["--push"], ["--pull", "--push"]):
        synced.learn(f"Ran {len(flags)} flags")
        synced.run("sync", *flags)
        assert synced.git("ls-remote", "origin") == f"{synced.head()}\trefs/heads/main"


def test_a_branch_that_the_owner_has_named_gets_its_own(synced, remote):
    synced.git("push", "origin", "HEAD:main")
    synced.git("switch", "-c", "memory")
    assert "Pushed to origin/memory" in synced.run("sync", "--pull", "--push").stdout


def test_a_note_that_is_mended_elsewhere_fails_no_further_job(synced, laptop):
    job = "sync", "--pull", "--two-way", "--push", "--quiet"
    laptop.edit("Lives", "<<<<<<< HEAD\nLives")
    laptop.publish()
    for entry in ("Owns a cat", "Keeps bees"):
        synced.learn(entry)
        assert "conflict marker" in synced.run(*job, code=1).stderr
    laptop.git("pull")
    laptop.edit("<<<<<<< HEAD\n", "")
    laptop.publish()
    assert synced.run(*job).stdout == "" and synced.entries() == synced.memory()
