"""The merge and the admission of changes, as pure functions."""

import random

import pytest
from support.programs import shell

from hermes_memory_sync import (
    USER,
    Change,
    Proposal,
    find_changes,
    is_mass_removal,
    merge,
    merge_lines,
)

A, B, C = "Lives in Surabaya", "Drinks black coffee daily", "Plays chess"
B1, B2, X, Y = "Drinks white coffee daily", "Drinks black tea daily", "Owns a cat", "Runs at dawn"


@pytest.mark.parametrize(
    ("hermes", "note", "merged"),
    [
        ([A, B1, X], [A, B, C], [A, B1, X]),
        ([A, B, C], [X, B1, A], [X, B1, A]),
        ([A, B1, C], [A, B1, C], [A, B1, C]),
        ([A, C], [A, C], [A, C]),
        ([A, C], [A, B2, C], [A, B2, C]),
        ([A, B1, C], [A, C], [A, B1, C]),
        ([A, B, C, X], [A, B, C, Y], [A, B, C, Y, X]),
        ([A, B1, C], [C, B, A], [C, B1, A]),
        ([C, B, A], [A, B2, C], [C, B2, A]),
        ([C, B, A], [B, A, C], [B, A, C]),
    ],
)
def test_merge_without_conflict(hermes, note, merged):
    assert merge([A, B, C], hermes, note) == (merged, [])


@pytest.mark.parametrize(("agent", "owner"), [(B1, B2), ("Gave up coffee", "Drinks only water")])
def test_rival_edits_stand_side_by_side(agent, owner):
    merged = merge([A, B, C], [A, agent, C], [A, owner, C])
    assert merged == ([A, agent, owner, C], [(agent, owner)])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Drinks tea", "Server reboots on Sundays"),
        ("User prefers tea with the meal", "User wants the server rebooted with care on Sundays"),
    ],
)
def test_an_unrelated_entry_in_the_same_place_is_no_edit(old, new):
    for before, after in [([A, old], [A, new]), ([old, A], [new, A]), ([old], [new])]:
        assert find_changes(before, after) == [Change((), (new,)), Change((old,), ())]
    assert merge([A, old], [A, new], [A, f"{old} daily"]) == ([A, f"{old} daily", new], [])


def test_a_held_rewrite_leaves_the_old_text_whatever_its_words():
    for wanted in ([A, "Z" * 80, C], [A, C, "Z" * 80]):
        hermes = [B if entry[0] == "Z" else entry for entry in wanted]
        assert decide(hermes, wanted, 90).entries == hermes
    assert decide([B, A, C], [A, C, "Z" * 80], 90).entries == [A, C]


def test_condensing_entries_is_no_mass_removal():
    old = [
        "Likes short answers in chat",
        "Wants metric units everywhere",
        "Prefers dark themes in editors",
    ]
    condensed = "Style: short answers, metric units, dark themes"
    assert not is_mass_removal(find_changes([*old, C], [C, condensed]), 4)
    assert is_mass_removal(find_changes([*old, C], [C, "Likes dark chocolate in units of six"]), 4)


def test_no_base_is_the_union():
    assert merge([], [A, B], [B, C]) == ([A, B, C], [])


def test_a_split_and_a_join_are_single_edits():
    whole = "Keeps bees on the roof, sells honey at the market, and teaches on Sundays"
    parts = ("Keeps bees on the roof", "Sells honey at the market", "Teaches on Sundays")
    assert find_changes([whole, C], [C, *parts]) == [Change((whole,), parts)]
    assert find_changes([*parts, C], [C, whole]) == [Change(parts, (whole,))]
    assert not is_mass_removal(find_changes([*parts, C], [C, whole]), 4)


def test_an_edit_in_a_script_without_spaces_is_found_after_a_move():
    old, new = "喜欢清晨散步，回答请尽量简短", "喜欢傍晚散步，回答请尽量简短"
    assert find_changes([old, A, C], [A, new, C]) == [Change((old,), (new,))]


def test_one_edit_does_not_excuse_the_removal_of_its_lookalikes():
    trails = [f"Trail {n} is best walked before the midday heat" for n in range(8)]
    changes = find_changes(trails, [trails[3] + " in June"])
    assert Change((trails[3],), (trails[3] + " in June",)) in changes
    assert is_mass_removal(changes, 8)


@pytest.mark.parametrize(("total", "gone", "mass"), [(2, 2, 0), (6, 3, 0), (5, 3, 1), (3, 3, 1)])
def test_mass_removal_is_at_least_three_and_more_than_half(total, gone, mass):
    entries = [f"word{n}" for n in range(total)]
    assert is_mass_removal(find_changes(entries, entries[gone:]), total) == mass


def size(entries):
    return len("\n§\n".join(entries))


def decide(hermes, wanted, limit):
    return USER.admit(hermes, Proposal(wanted, find_changes(hermes, wanted)), limit)


def test_exactly_the_limit_fits():
    assert decide([A], [A, C], size([A, C])).entries == [A, C]
    assert decide([], [A], len(A)).entries == [A]
    refused = decide([A], [A, C], size([A, C]) - 1)
    assert refused.entries == [A]
    assert refused.held[Change((), (C,))].remedy == "Free 1 character"


def test_trimming_takes_shorter_edits_then_longer_ones_then_what_still_fits():
    longer, big = f"{A}, in the east", "Z" * 30
    verdict = decide([A, B, C], [big, longer, "Drinks coffee", C, "Swims"], 68)
    assert verdict.entries == [longer, "Drinks coffee", C, "Swims"]
    assert list(verdict.held) == [Change((), (big,))]


def test_a_store_over_its_limit_may_shrink_but_not_grow():
    assert decide([A, B, C], [A, "Drinks coffee", C], 30).entries == [A, "Drinks coffee", C]
    assert decide([A, B, C], [A, B, C, X], 30).entries == [A, B, C]


def test_random_merges_keep_exactly_what_nobody_removed():
    rng = random.Random(1)
    pool = list({" ".join(rng.choices("abcdefgh", k=3)) for _ in range(14)})
    for _ in range(3000):
        base, hermes, note = (rng.sample(sorted(pool), rng.randrange(8)) for _ in range(3))
        merged = merge(base, hermes, note).entries
        removed = (set(base) - set(hermes)) | (set(base) - set(note))
        assert sorted(merged) == sorted({*hermes, *note} - removed)
        limit = rng.randrange(5, 60)
        verdict = decide(hermes, merged, limit)
        assert size(verdict.entries) <= max(limit, size(hermes))
        assert set(hermes) & set(merged) <= set(verdict.entries)
        assert all(set(change.old) <= set(verdict.entries) for change in verdict.held)


def git_merge(folder, base, hermes, note):
    for name, lines in {"hermes": hermes, "base": base, "note": note}.items():
        (folder / name).write_text("\n".join(lines) + "\n")
    done = shell("git", "merge-file", "-p", "hermes", "base", "note", cwd=folder, code=None)
    return None if done.returncode else done.stdout.strip()


def test_free_text_merges_as_git_merges_it(tmp_path):
    """The lines are distinct here. Where they repeat, a change can be read in more than one way."""
    rng, base, outcomes = random.Random(5), [f"line {n}" for n in range(7)], set()

    def changed(side):
        start = rng.randrange(len(base) + 1)
        new = [rng.choice([side, "both"])] * rng.randrange(2)
        return base[:start] + new + base[start + rng.randrange(3) :]

    for _ in range(150):
        sides = base, changed("agent"), changed("owner")
        merged, collided = merge_lines(*map("\n".join, sides))
        assert (None if collided else merged) == git_merge(tmp_path, *sides), sides
        assert {*sides[1], *sides[2]} - set(base) <= set(merged.split("\n"))
        outcomes.add(collided)
    assert outcomes == {True, False}
