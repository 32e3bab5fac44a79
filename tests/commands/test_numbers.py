"""An entry keeps the number in its heading, so that plain git can merge a phone's edits."""

import itertools
import re

import pytest
from support.pulls import JOB
from support.world import FOUR

CAT = "Owns a cat"
AGENT = {
    "adds": lambda world, _: world.learn(CAT),
    "edits": lambda world, entry: world.revise(entry, f"{entry} now"),
    "removes": lambda world, entry: world.forget(entry),
}


def numbers(world):
    world.run("sync")
    return {text: int(n) for n, text in re.findall(r"## Entry (\d+).*\n(.*)", world.text())}


def test_a_number_follows_its_entry_and_is_never_used_again(synced):
    synced.forget("Surabaya", "chess")
    synced.revise("coffee", "Drinks black coffee at noon")
    assert numbers(synced) == {FOUR[0]: 1, "Drinks black coffee at noon": 3}
    synced.learn(CAT)
    assert numbers(synced)[CAT] == 5 and "last_entry" not in synced.text()


def test_typed_headings_get_a_free_number_at_the_next_rewrite(synced):
    typed = {"Entry": "Swims", "Entry 2": "Sails", "Entry 3b": "Rows", "Entry 9": "Dives"}
    synced.note().write_text(synced.text() + "".join(f"## {k}\n{v}\n" for k, v in typed.items()))
    synced.run("import")
    assert list(numbers(synced).values()) == [1, 2, 3, 4, 10, 11, 12, 9]


def test_a_credential_is_named_by_the_number_in_the_note(synced):
    synced.forget("short")
    synced.run("sync")
    synced.edit("chess", "chess, password: hunter2000")
    assert "entry 4 seems to hold" in synced.run("sync").stdout


@pytest.mark.parametrize("action", AGENT)
def test_plain_git_merges_an_edit_with_the_agents_change_to_any_other_entry(synced, laptop, action):
    start = synced.save(synced.root.with_name(f"numbers-{action}"))
    pairs = itertools.permutations(FOUR, 2) if action != "adds" else zip(FOUR, FOUR[::-1])
    for agents, owners in pairs:
        synced.load(start)
        AGENT[action](synced, agents)
        expected = [f"{e} daily" if e == owners else e for e in synced.memory()]
        synced.run(*JOB)
        laptop.edit(owners, f"{owners} daily")
        laptop.commit_all()
        laptop.git("pull", "--no-rebase")
        laptop.git("push")
        assert synced.run(*JOB).stdout == "" and synced.memory() == expected


def test_our_own_merge_keeps_the_numbers_of_both_sides(synced, laptop):
    laptop.note().write_text(laptop.text() + "## Entry 5\nSwims\n")
    laptop.edit("Surabaya", "Bandung")
    laptop.publish()
    synced.learn(CAT, "Keeps bees")
    synced.run("sync")
    synced.forget("short", "bees")
    synced.run("sync")
    synced.run(*JOB)
    found = numbers(synced)
    assert [found[entry] for entry in ("Lives in Bandung", *FOUR[2:])] == [2, 3, 4]
    assert {found[CAT], found["Swims"]} == {5, 7}
