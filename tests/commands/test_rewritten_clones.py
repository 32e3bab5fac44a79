"""Other clones after `forget --rewrite-history`: they follow it, and never push the text back."""

import os
import re
import shutil

import pytest
from support.forgetting import CAT, for_good, traces
from support.machines import Machine, memories, settle
from support.manual import follow
from support.programs import SYNC, git, needs, printed_command, shell
from support.world import FOUR

pytestmark = needs("git-filter-repo")
JOB = ("--pull", "--push")


def follow_advice(world, *options):
    """Run the job, which has to stop, and then the command that it prints."""
    refusal = world.run("sync", *JOB, *options, code=1).stderr
    assert "not pulled" in refusal and "--force" not in refusal
    return shell("sh", "-c", printed_command(refusal, "run"), code=None)


@pytest.fixture
def pair(shared):
    """Two machines that share over git. The laptop's own SOUL has a line about Zelda."""

    def machines(world):
        return [Machine(world.root, name, f"{name}-vault") for name in ("server", "laptop")]

    @shared
    def world(world):
        git(world.root, "init", "--bare", "remote.git")
        server, laptop = machines(world)
        server.learn(*FOUR)
        laptop.memory_file("SOUL").write_text("Be kind to Zelda, always.\n")
        for machine in (server, laptop):
            machine.git("clone", world.root / "remote.git", ".")
            machine.share(*JOB)
        settle(server, laptop, options=JOB)

    return machines(world)


@pytest.mark.parametrize("word", ["chess", "Zelda"])
def test_a_machine_that_was_off_follows_with_its_own_work(pair, word):
    server, laptop = pair
    assert "still in use: laptop" in for_good(server, word, code=3)
    server.learn("Keeps bees")
    server.share(*JOB)
    laptop.learn(CAT)
    (laptop.vault / "Ideas.md").write_text("Not pushed")
    laptop.commit_all()
    (laptop.vault / "Ideas.md").write_text("Not committed")
    laptop.run("sync", "--share", *JOB, code=1)
    assert "It is gone" in follow_advice(laptop, "--share").stdout
    assert settle(server, laptop, options=JOB) == ""
    assert memories(*pair) == [{*(e for e in FOUR if word not in e), CAT, "Keeps bees"}] * 2
    for world in (server, laptop, server.but(vault="remote.git")):
        assert traces(world, word.lower().encode()) == []
    assert (laptop.vault / "Ideas.md").read_text() == "Not committed"
    assert (server.vault / "Ideas.md").read_text() == "Not pushed"
    assert server.git("rev-list", "--max-parents=0", "--count", "HEAD") == "1"
    assert "Be kind to" in laptop.memory_file("SOUL").read_text()


def test_a_later_wording_on_the_machine_that_follows_goes_too(pair):
    server, laptop = pair
    laptop.revise("chess", "Plays chess on Sundays")
    for_good(server, "chess", code=3)
    follow_advice(laptop, "--share")
    settle(server, laptop, options=JOB)
    assert memories(*pair) == [set(FOUR[:3])] * 2 and traces(laptop, b"chess") == []


def test_a_machine_whose_folder_was_never_pulled_is_named(pair):
    server, _ = pair
    desk = Machine(server.root, "desk", "desk-vault")
    desk.git("clone", server.root / "remote.git", ".")
    desk.learn(CAT)
    desk.share(*JOB)
    assert "still in use: laptop, desk" in for_good(server, "a cat", code=3)


def test_after_a_phones_plain_pull_both_machines_stop_and_clear_it_again(pair):
    server, laptop = pair
    phone = server.but(vault="phone")
    phone.git("clone", server.root / "remote.git", ".")
    for_good(server, "chess", code=3)
    follow_advice(laptop, "--share")
    (phone.vault / "Phone.md").write_text("New work")
    phone.commit_all()
    phone.git("pull", "--no-rebase", "--no-edit", "--allow-unrelated-histories", "-s", "ours")
    phone.git("push")
    follow_advice(laptop, "--share")
    server.share(*JOB)
    assert (server.vault / "Phone.md").exists() and traces(server, b"chess") == []


def test_a_machine_put_back_from_an_older_image_does_not_push_it_back(pair, tmp_path):
    server, laptop = pair
    for folder in (laptop.home, laptop.vault):
        shutil.copytree(folder, tmp_path / folder.name)
    laptop.learn(CAT)
    settle(server, laptop, options=JOB)
    for_good(server, "chess", code=3)
    follow_advice(laptop, "--share")
    settle(server, laptop, options=JOB)
    for folder in (laptop.home, laptop.vault):
        shutil.rmtree(folder)
        shutil.copytree(tmp_path / folder.name, folder)
    follow_advice(laptop, "--share")
    settle(server, laptop, options=JOB)
    assert memories(*pair) == [{*FOUR[:3], CAT}] * 2
    assert b"chess" not in server.but(vault="remote.git").git_objects()


@pytest.mark.parametrize("tool", ["", pytest.param("age", marks=needs("age"))])
def test_an_old_history_that_is_pushed_back_is_cleared_again_and_its_new_work_kept(world, tool):
    world = world.but(vault="Notes")
    world.learn(*FOUR)
    if tool:
        (world.root / ".gitconfig").write_text("[user]\nname = Me\nemail = me@example.invalid\n")
        (world.root / "bin").mkdir()
        (world.root / "bin/hermes-memory-sync").symlink_to(SYNC)
        follow("docs/privacy.md", tool, env={"PATH": f"{world.root}/bin:{os.environ['PATH']}"})
    world.run("sync")
    phone = world.clone(world.add_remote())
    for_good(world, "chess")
    (phone.vault / "Phone.md").write_text("New work")
    phone.commit_all()
    world.archive("archive", "USER", "coffee")
    world.run("sync", "--push")
    phone.git("push", "--force")
    assert "It is gone" in follow_advice(world, "--two-way").stdout
    world.run("sync", *JOB, "--two-way")
    assert world.memory() == world.entries() == FOUR[:2] and (world.vault / "Phone.md").exists()
    assert world.archived() == [FOUR[2]]
    assert world.git("rev-list", "--max-parents=0", "--count", "HEAD") == "1"
    assert traces(world, b"chess") == []


def test_a_forced_push_that_only_drops_commits_is_no_reason_to_forget_their_entries(synced, laptop):
    synced.learn(CAT)
    synced.run("sync", "--push")
    laptop.commit_all()
    laptop.git("push", "--force")
    advice = follow_advice(synced).stderr
    shell("sh", "-c", re.search("If that was a mistake, run (.*)", advice)[1])
    synced.run("sync", *JOB)
    assert CAT in synced.memory() and CAT in synced.entries()


def test_a_history_that_was_started_again_is_no_reason_to_forget_anything(pair):
    server, laptop = pair
    server.git("switch", "-q", "--orphan", "new")
    server.git("commit", "--allow-empty", "-m", "Start again")
    server.git("push", "--force", "origin", f"new:{laptop.git('branch', '--show-current')}")
    assert "git -C" in follow_advice(laptop, "--share").stderr
    assert laptop.memory() == FOUR
