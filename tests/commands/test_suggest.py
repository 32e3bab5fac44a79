"""`suggest`: what it offers, what `--apply` moves, and what it leaves alone."""

import json

import pytest
from support.programs import PROJECT, printed_command, shell
from support.world import snapshot

from hermes_memory_sync import entry_id

FINISHED = "The shop migration is finished, and its ticket is closed"
ALLERGY = "Severe peanut allergy, carries an EpiPen"
TASTES = ["Prefers dark themes in the editor", "Likes jazz records", "Enjoys sourdough baking"]


def suggested(world, *arguments):
    return json.loads(world.archive("suggest", *arguments, "--json").stdout)


def make_full(world, *entries):
    """Give USER these entries, and a limit that leaves no room."""
    world.learn(*entries)
    world.set_limits(USER=world.used())
    world.run("sync")


@pytest.mark.parametrize(
    ("name", "found"), [("suggest.tsv", 10), ("suggest-fresh.tsv", 7), ("suggest-larger.tsv", 14)]
)
def test_labelled_entries(world, name, found):
    """The word lists are tuned on the first set alone. Most misses have a clause that lasts."""
    lines = (PROJECT / "tests/samples" / name).read_text().splitlines()[2:]
    labelled = {"protect": set(), "keep": set(), "move": set()}
    world.set_limits(USER=8000, MEMORY=8000)
    for store, label, text in (line.split("\t") for line in lines):
        world.learn(text, store=store)
        labelled[label].add(text)
    protect, keep, move = labelled.values()
    offered = {entry["text"] for entry in suggested(world, "--target", 1)["entries"]}
    world.archive("suggest", "--target", 1, "--apply")
    moved, left = set(world.archived()), {*world.memory(), *world.memory("MEMORY")}
    assert protect and not offered & protect
    assert keep and not moved & keep
    assert len(moved & move) == found, move - moved
    assert left == (protect | keep | move) - moved


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ("Dentist appointment on 2020-04-17", 'a date that has passed ("2020-04-17")'),
        ("Rapat tim pada 3 Maret 2021", 'a date that has passed ("3 maret 2021")'),
        ("2022年5月1日去上海出差", "a date that has passed"),
        ("Dentist appointment on 2099-04-17", None),
        ("Has had this phone since 2020-04-17", None),
        (FINISHED, 'finished work ("finished")'),
        ("The shop migration is not finished", None),
        ("Completed the cloud certification, and answers the team's questions", None),
        ("Uses a spare laptop for now", 'temporary ("for now")'),
        ("To deploy: 1) git pull 2) make 3) rsync", "procedure that belongs in a skill"),
        ("Likes jazz", f"near duplicate of {entry_id(TASTES[1])}"),
        ("Never likes jazz", None),
        ("Allergy test finished on 2020-01-05: peanuts", None),
    ],
)
def test_evidence(world, entry, reason):
    make_full(world, *TASTES, entry)
    found = {e["text"]: e["reason"] for e in suggested(world)["entries"] if e["evidence"]}
    assert list(found) == ([entry] if reason else [])
    assert not reason or found[entry].startswith(reason)


@pytest.mark.parametrize(
    "entry",
    [
        "User had a heart attack on 12 May 2025 during a marathon",
        "User is on lithium for now",
        "Pengguna kena serangan jantung pada 3 Maret 2025 saat liburan",
        "用户2025年3月4日下午中风住院",
        "Leo can't eat peanuts, reaction at a party on 2025-04-05",
        "Gas leak: turn off the valve, then open the windows, then call 112",
        "User is Dana Example, a nurse, temporarily on night shifts",
        "Ask me before sending any email for now",
        "Only deploy after approval: open a PR, then wait for review, then merge",
        "Dana Example (Berlin)",
        "Uses they/them",
        "Uses a screen reader",
        "Reply in German",
    ],
)
def test_what_is_protected_is_not_offered_even_with_evidence(world, entry):
    world.learn(entry, *TASTES)
    assert {e["text"] for e in suggested(world, "--target", 1)["entries"]} == set(TASTES)


@pytest.mark.parametrize(
    "entries",
    [
        ["Repo is at ~/code/app", "Backup repo is at ~/code/app-old"],
        ["Speaks French", "Speaks English and wants to learn French"],
        ["Likes coffee", "Likes tea more than coffee"],
        ["Project is written in C", "Project is written in C++ with CMake"],
        ["Port 22 on the NAS is closed; use port 2222", "The rate limit is fixed, 100 a minute"],
        ["Prefers a summary of what was done.", "Wedding date: 14 June 2019"],
        ["The version header is 2023-06-01, required by the gateway", "用户每天想看今天的天气"],
        ["Renders end with ping_on_complete.", "The move is finished. The key is under the mat."],
        ["Postgres upgrade finished, it listens on 5434", "Likes jazz"],
        ["Uses Next.js; run next dev to start, next build to deploy", "Likes jazz"],
        ["Stack: Vue -> FastAPI -> Postgres; build with make, test with pytest", "Likes jazz"],
    ],
    ids=lambda entries: entries[0],
)
def test_what_only_looks_like_evidence(world, entries):
    world.learn(*entries)
    assert [e for e in suggested(world, "--target", 1)["entries"] if e["evidence"]] == []


def test_the_printed_commands_do_what_they_say(world):
    make_full(world, ALLERGY, FINISHED, *TASTES)
    before = snapshot(world.root)
    output = world.archive("suggest", "USER", "--target", 45).stdout
    assert snapshot(world.root) == before and "peanut" not in output
    shell("sh", "-c", printed_command(output, "To archive those that are over, run"))
    assert world.archived() == [FINISHED] and world.memory() == [ALLERGY, *TASTES]
    assert world.found("list")[0]["reason"] == 'finished work ("finished")'
    assert "--prompt" in shell("sh", "-c", printed_command(output, "shorten it")).stdout
    assert world.entries() == world.memory()
    world.assert_idle()


def test_an_entry_without_evidence_gets_no_command_and_is_listed_only_in_json(world):
    make_full(world, *(entries := [*TASTES, "**Role:** Head of Purchasing."]))
    output, found = world.archive("suggest", "--apply").stdout, suggested(world)
    assert "tidy USER" in output and not any(entry_id(entry) in output for entry in entries)
    assert [e["evidence"] for e in found["entries"]] == [False] and found["commands"] == []
    assert world.memory() == entries and not world.archived()


def test_a_store_under_the_target_keeps_everything(world):
    world.learn(FINISHED, *TASTES)
    assert "nothing needs to move" in world.archive("suggest", "--apply").stdout
    assert world.memory() == [FINISHED, *TASTES]


def test_a_dry_run_writes_nothing(world):
    make_full(world, FINISHED, *TASTES)
    before = snapshot(world.root)
    assert FINISHED in world.archive("suggest", "--apply", "--dry-run").stdout
    assert snapshot(world.root) == before


def test_a_contradiction_is_shown_and_both_stay(world):
    pair = ["Backups run at 02:00 to the attic disk", "Backups run at 03:00 to the attic disk"]
    make_full(world, *pair, FINISHED)
    [found] = suggested(world)["contradictions"]
    assert sorted(found["texts"]) == pair and found["store"] == "USER"
    assert "a possible contradiction" in world.archive("suggest", "--apply").stdout
    assert world.memory() == pair


@pytest.mark.parametrize(
    "pair",
    [
        ["Office printer: 10.4.0.21", "Scans from the office printer land in Dropbox as PDF."],
        ["The NAS has 4 disks", "The NAS has disks of 8 TB from Seagate"],
        ["The bot for Slack runs on port 81", "The bot for Signal runs on port 82"],
    ],
)
def test_two_facts_on_one_subject_are_no_contradiction(world, pair):
    make_full(world, *pair)
    assert suggested(world)["contradictions"] == []


def test_the_entry_that_contains_another_stays(world):
    make_full(world, "Likes jazz", "Likes jazz records", "Likes jazz records from Japan")
    assert "stays: Likes jazz records from Japan" in world.archive("suggest", "--target", 1).stdout
    world.archive("suggest", "--target", 1, "--apply")
    assert world.memory() == ["Likes jazz records from Japan"]


def test_the_only_entry_is_not_offered(world):
    make_full(world, FINISHED)
    assert "no entry is plainly over" in world.archive("suggest", "--apply").stdout
    assert world.memory() == [FINISHED]


@pytest.mark.parametrize("edit", [f"## Entry #pin\n{FINISHED}", f"## Entry\n{FINISHED}, or so"])
def test_an_entry_that_the_owner_pinned_or_is_editing_is_not_offered(world, edit):
    make_full(world, FINISHED, *TASTES)
    world.retype([FINISHED, *TASTES])
    world.edit(f"## Entry\n{FINISHED}", edit)
    assert FINISHED not in [e["text"] for e in suggested(world, "--target", 1)["entries"]]


def test_a_broken_profile_does_not_stop_the_others(world):
    broken, work = world.but(profile="broken"), world.but(profile="work")
    make_full(work, FINISHED, *TASTES)
    broken.memory_file().write_bytes(b"caf\xe9")
    done = world.archive("suggest", "--apply", "--all-profiles", code=1)
    assert str(broken.memory_file()) in done.stderr and work.memory() == TASTES
