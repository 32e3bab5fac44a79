"""`forget`, and the recipe that it prints for git."""

import os
import pty
import re
import shutil

import pytest
from support.chats import chatting
from support.programs import ARCHIVE, git, needs, rewrite, shell
from support.world import FOUR, add_skill, backups, snapshot

import hermes_memory_sync as engine

FIRST = "Meets Zelda_Quist in Malmö *secretly*"
SECRET = f"{FIRST} on Fridays, " + "and has told nobody " * 5 + "yet"
CAT = "Owns a cat"


def traces(world, word=b"zelda"):
    files = snapshot(world.home, world.vault) | {"git": world.git_objects()}
    return [str(path) for path, data in files.items() if word in data.lower()]


def spread(world):
    """Put the entry, in two wordings, wherever we keep text. The owner keeps a diary meanwhile."""
    world.learn(*FOUR)
    for day, step in enumerate([
        lambda: world.learn(FIRST),
        lambda: world.revise("Zelda", SECRET),
        lambda: world.archive("archive", "USER", "Zelda", "--to-skill", "people"),
        lambda: world.archive("promote", "USER", "Zelda"),
        lambda: (world.learn(CAT), world.run("export")),
        lambda: world.edit("Entry 5", "Entry 5 #pin"),
    ]):  # fmt: skip
        world.run("sync", "--whole-vault")
        (world.vault / "Diary.md").write_text(f"Day {day}")
        step()
    world.run("sync", "--whole-vault")


@needs("git-filter-repo")
@pytest.mark.parametrize("encrypted", [False, pytest.param(True, marks=needs("git-crypt"))])
def test_after_the_recipe_no_trace_is_left_and_the_diary_has_its_history(world, encrypted):
    world.git("init")
    if encrypted:
        shell("git-crypt", "init", cwd=world.vault)
        (world.vault / ".gitattributes").write_text("_hermes/** filter=git-crypt diff=git-crypt\n")
    spread(world)
    remote, old_copy = world.add_remote(), world.text()
    world.run("sync", "--push")
    world.edit("Surabaya", "Bandung")
    output = world.archive("forget", "fridays", "--yes").stdout
    assert FIRST in output and "sessions" in output and "A remote (origin)" in output
    assert world.memory() == [*FOUR, CAT] and traces(world) == ([] if encrypted else ["git"])
    (world.vault / "Diary.md").write_text("Not committed")
    rewrite(world, output)
    git(remote, "gc", "--prune=now")
    assert traces(world) == [] and "Zelda" not in world.git("log", "-p", "--all")
    assert b"Zelda" not in world.but(vault=remote.name).git_objects()
    assert world.git("log", "--format=%s", "--", "Diary.md").count("Vault") == 7
    assert (world.vault / "Diary.md").read_text() == "Not committed"
    assert "is in no entry" in world.archive("forget", "Zelda", code=1).stderr
    world.run("sync", "--pull", "--two-way", "--push")
    assert world.memory() == [FOUR[0], "Lives in Bandung", *FOUR[2:], CAT] and traces(world) == []
    world.note().write_text(old_copy.replace("chess", "go"))  # From a phone that was offline.
    world.run("sync", "--two-way", code=None)
    assert "Zelda" not in world.text() + "".join(world.memory()) and "Plays go" in world.memory()


@needs("git-filter-repo")
def test_the_recipe_keeps_the_history_of_all_else_even_for_two_entries_at_once(synced):
    own = synced.folder / "Mine.md"
    own.write_text("Who plays chess here?")
    synced.learn(CAT)
    synced.run("sync")
    own.write_text("Nobody")
    synced.forget(CAT)
    synced.run("sync")
    events = [(e["source"], e["old"], e["new"]) for e in synced.json("log")["events"]]
    synced.archive("forget", "coffee", "--yes")
    rewrite(synced, synced.archive("forget", "chess", "--yes").stdout)
    assert not re.search(b"coffee|Plays chess", synced.git_objects())
    assert b"Who plays chess" in synced.git_objects()
    left = [(e["source"], e["old"], e["new"]) for e in synced.json("log")["events"]]
    assert left == [event for event in events if not set(event[2]) & set(FOUR[2:])]


@needs("git-filter-repo")
def test_the_recipe_stops_if_the_remote_has_work_that_the_vault_lacks(synced, laptop):
    (laptop.vault / "Diary.md").write_text("From the laptop")
    laptop.publish()
    synced.git("fetch")
    output, head = synced.archive("forget", "chess", "--yes").stdout, synced.head()
    assert "has moved on" in rewrite(synced, output, code=1).stdout and synced.head() == head
    synced.run("sync", "--pull")
    rewrite(synced, synced.archive("forget", "chess", "--yes").stdout)
    assert traces(synced, b"chess") == [] and (synced.vault / "Diary.md").exists()


@needs("git-filter-repo")
def test_the_old_history_is_never_pulled_back(synced, laptop):
    rewrite(synced, synced.archive("forget", "chess", "--yes").stdout)
    laptop.git("push", "--force")
    assert "before an entry was" in synced.run("sync", "--pull", "--two-way", code=1).stderr
    assert synced.memory() == synced.entries() == FOUR[:3]
    synced.archive("forget", "coffee", "--yes")  # Its recipe is not run.
    refusal = synced.run("sync", "--pull", "--two-way", code=1).stderr
    assert "before an entry was" in refusal and synced.memory() == synced.entries() == FOUR[:2]
    remedy = refusal[refusal.index("git -C") :]
    laptop.publish()  # The remedy must not delete what arrives after it was printed.
    assert "stale info" in shell("sh", "-c", remedy, code=1).stderr
    refusal = synced.run("sync", "--pull", code=1).stderr
    shell("sh", "-c", refusal[refusal.index("git -C") :])
    synced.run("sync", "--pull", "--push")


@pytest.mark.parametrize(
    "earlier_rewrite", [False, pytest.param(True, marks=needs("git-filter-repo"))]
)
def test_work_that_was_fetched_before_a_forget_is_pulled_as_usual(synced, laptop, earlier_rewrite):
    if earlier_rewrite:
        rewrite(synced, synced.archive("forget", "coffee", "--yes").stdout)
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


HOME = "Lives with her family in a rented house in north Surabaya"


@needs("git-filter-repo")
@pytest.mark.parametrize("end", ["", ", next to the door of the garden shed"])
@pytest.mark.parametrize("beside", [False, True], ids=["shortened", "beside it"])
def test_an_entry_goes_though_one_that_stays_is_its_start(synced, end, beside):
    synced.learn(f"{HOME}; spare key under Zelda's pot{end}", *[HOME] * beside)
    synced.run("sync")
    if beside:
        synced.archive("archive", "USER", "Zelda")
    else:
        synced.revise("Zelda", HOME)
        synced.run("sync")
    rewrite(synced, synced.archive("forget", "Zelda", "--yes").stdout)
    assert traces(synced) == [] and synced.memory() == [*FOUR, HOME]
    synced.learn(CAT)
    synced.run("sync")
    assert CAT in synced.overview()


@needs("git-filter-repo")
def test_half_of_a_split_takes_the_wording_from_before_it_along(synced):
    first, second = f"{HOME} on weekdays", "Meets Zelda at the clinic in March and takes her home"
    synced.learn(f"{first}, and {second.lower()}")
    synced.run("sync")
    synced.revise("zelda", first)
    synced.learn(second)
    synced.run("sync")
    rewrite(synced, synced.archive("forget", engine.entry_id(second), "--yes").stdout)
    assert traces(synced) == [] and synced.memory() == [*FOUR, first]


@needs("git-filter-repo")
def test_a_clone_that_is_pulled_by_hand_follows_with_rebase(synced, laptop):
    (laptop.vault / "Diary.md").write_text("Not pushed")
    laptop.commit_all()
    rewrite(synced, synced.archive("forget", "chess", "--yes").stdout)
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


def test_another_fact_in_the_same_place_is_no_earlier_wording(synced):
    synced.learn(allergy := "Daughter Mia is allergic to peanuts")
    synced.run("sync")
    synced.revise("Mia", "Daughter Mia goes to Elm school")
    synced.run("sync")
    assert allergy not in synced.archive("forget", "school", "--yes").stdout


def test_it_shows_its_plan_and_changes_nothing_without_a_yes(shared):
    world = shared(spread)
    before = snapshot(world.root)
    plan = world.archive("forget", "Zelda", "--dry-run").stdout
    assert SECRET in plan and "the skill people" in plan
    assert "add --yes" in shell(ARCHIVE, "forget", "Zelda", code=3, input="y\n").stdout
    assert snapshot(world.root) == before


@pytest.mark.parametrize(("answer", "code"), [("y\n", 0), ("\n", 3)])
def test_on_a_terminal_it_asks(synced, answer, code):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer.encode())
    output = shell(ARCHIVE, "forget", "chess", stdin=terminal, code=code).stdout
    os.close(keyboard)
    os.close(terminal)
    assert output.index("Plays chess") < output.index("[y/N]")
    assert synced.memory() == (FOUR if code else FOUR[:3])


def test_text_that_is_in_two_entries_forgets_neither(synced):
    synced.forget("coffee")
    assert "is in 2 entries" in synced.archive("forget", "USER", "la", "--yes", code=1).stderr
    assert "Plays chess" in synced.memory()


WAYS = {
    "never synced": lambda w: w.learn(FIRST),
    "only in the backlog": lambda w: w.learn_for_backlog(FIRST),
    "removed": lambda w: (w.learn(FIRST), w.run("sync"), w.forget("Zelda"), w.run("sync")),
    "waiting in the note": lambda w: (w.append(FIRST), w.run("sync")),
    "edited in the note": lambda w: (w.learn(FIRST), w.run("sync"), w.edit("Malmö", "Lund")),
    "archived": lambda w: (w.learn(FIRST), w.archive("archive", "USER", "Zelda")),
    "in both stores": lambda w: (w.learn(FIRST), w.learn(FIRST, store="MEMORY"), w.run("sync")),
}


@pytest.mark.parametrize("way", WAYS)
def test_an_entry_goes_wherever_it_is(synced, way):
    WAYS[way](synced)
    output = synced.archive("forget", "zelda", "--yes").stdout
    assert synced.run("sync", "--two-way").stdout.startswith("Up to date")
    in_git = way not in ("never synced", "only in the backlog")
    assert traces(synced) == (["git"] if in_git else []) and ("filter-repo" in output) == in_git
    assert synced.memory() == synced.entries() == FOUR


def test_other_entries_keep_their_backups_even_if_they_contain_it(synced):
    synced.learn("Plays chess with Sari", CAT)
    synced.archive("archive", "USER", CAT)
    synced.archive("forget", "Plays chess", "--yes")
    assert synced.memory() == [*FOUR[:3], "Plays chess with Sari"]
    assert backups(synced.memory_file())[0].read_text().split("\n§\n") == [*synced.memory(), CAT]


@needs("git-filter-repo")
def test_an_old_password_goes_and_the_entry_with_the_new_one_stays(synced):
    synced.learn("wifi password: hunter2000")
    synced.run("sync", env={"HERMES_SYNC_SECRETS": "keep"})
    synced.run("sync")
    synced.revise("wifi", new := "wifi password: walrus3000")
    synced.run("sync")
    assert "history still has" in synced.run("doctor", code=3).stdout
    rewrite(synced, synced.archive("forget", "hunter2000", "--yes").stdout)
    assert traces(synced, b"hunter") == [] and synced.memory() == [*FOUR, new]
    assert "history still has" not in synced.run("doctor", code=3).stdout
    synced.assert_idle()


def test_a_credential_that_another_entry_has_stays_masked(synced):
    synced.learn("wifi password: hunter2000", other := "The printer wants hunter2000")
    synced.run("sync")
    synced.archive("forget", "wifi", "--yes")
    synced.archive("archive", "USER", "printer")
    assert not [path for path in traces(synced, b"hunter") if ".hermes/" not in path]
    synced.archive("promote", "USER", "printer")
    assert synced.memory() == [*FOUR, other]


def test_a_second_vault_drops_it_at_its_next_sync(synced):
    second = synced.but(vault="second")
    synced.learn(FIRST)
    for each in (synced, second):
        each.run("sync")
    second.edit("Entry 5", "Entry 5 #pin")
    assert "Other vaults" in synced.archive("forget", "Zelda", "--yes").stdout
    second.run("sync", "--two-way")
    assert synced.memory() == FOUR and traces(second) == ["git"]


def test_rescue_does_not_bring_it_back(synced):
    synced.set_limits(USER=synced.used())
    with chatting(synced) as chat:
        chat.turn(FIRST)
    synced.archive("rescue")
    synced.archive("forget", "Zelda", "--yes")
    shutil.rmtree(synced.vault / ".git")
    with chatting(synced, "later") as chat:
        chat.turn(FIRST)
    synced.archive("rescue")
    assert synced.archived() == []


def test_the_owner_or_the_agent_may_say_it_again(synced):
    synced.archive("forget", "chess", "--yes")
    synced.append("Plays chess")
    synced.run("import")
    synced.archive("forget", "coffee", "--yes")
    synced.learn(FOUR[2])
    synced.run("sync")
    assert synced.memory() == synced.entries() == [*FOUR[:2], FOUR[3], FOUR[2]]


def test_copies_that_are_not_ours_are_named(synced):
    copies = [synced.folder / "USER 2.md", synced.home / "memories/USER.md.bak.1767225600"]
    copies.append(add_skill(synced.home / "skills", "games"))
    for path in copies:
        path.write_text("Plays  *chess*")
    output = synced.archive("forget", "chess", "--yes", code=3).stdout
    assert [line.split(": ")[0] for line in output.splitlines() if "same words" in line] == sorted(
        map(str, copies)
    )
