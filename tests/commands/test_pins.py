"""`#pin` in an entry's heading."""

import pytest
from support.world import FOUR

CHESS = FOUR[3]


@pytest.fixture
def pinned(synced):
    synced.edit("## Entry 4", "## Entry 4 #pin")
    synced.run("sync")
    return synced


def test_a_pin_is_no_edit_and_never_reaches_the_agent(pinned):
    assert not pinned.waiting() and pinned.pins() == {CHESS}
    pinned.run("import")
    assert pinned.memory() == FOUR
    pinned.assert_idle()


@pytest.mark.parametrize(
    ("title", "is_pin"),
    [("#pin", True), ("4: Games #Pin #fun", True), ("4 #pinball", False), ("4 #pin/no", False)],
)
def test_archive_needs_force(synced, title, is_pin):
    synced.edit("## Entry 4", f"## Entry {title}")
    synced.archive("archive", "USER", "chess", "coffee", code=3 if is_pin else 0)
    if is_pin:
        assert synced.memory() == FOUR and not synced.archived()
        synced.archive("archive", "USER", "chess", "coffee", "--force")
    assert synced.memory() == synced.entries() == FOUR[:2] and not synced.waiting()


def test_what_the_agent_removes_waits_with_one_alert(pinned):
    pinned.forget("chess", "coffee")
    assert "removed 1 pinned entry" in pinned.run("sync", "--quiet").stdout
    pinned.learn("Owns a cat")
    assert pinned.run("sync", "--quiet").stdout == ""
    assert set(pinned.entries()) == {*FOUR[:2], CHESS, "Owns a cat"}
    assert CHESS not in pinned.memory() and pinned.waiting()
    pinned.run("import")
    assert pinned.memory() == pinned.entries() and pinned.pins() == {CHESS}


def test_two_way_puts_it_back(pinned):
    pinned.forget("chess")
    pinned.run("sync", "--two-way", "--quiet")
    assert pinned.memory() == FOUR and pinned.pins() == {CHESS}
    pinned.assert_idle()


def test_the_owner_lets_it_go_by_deleting_it(pinned):
    pinned.forget("chess")
    pinned.run("sync", "--quiet")
    pinned.edit(f"## Entry 4 #pin\n{CHESS}", "")
    pinned.run("sync", "--two-way")
    assert pinned.memory() == pinned.entries() == FOUR[:3]


def test_an_edit_by_the_agent_keeps_the_pin(pinned):
    pinned.revise("chess", "Plays chess on Sundays")
    assert "is pinned" in pinned.archive("archive", "USER", "chess", code=3).stdout
    assert pinned.run("sync", "--quiet").stdout == ""
    assert pinned.pins() == {"Plays chess on Sundays"} and CHESS not in pinned.entries()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("User is allergic to peanuts", "User is learning to sail"),
        ("The user is vegetarian", "The user is left-handed"),
        ("用户对花生过敏", "用户在学帆船"),
    ],
)
def test_an_unrelated_text_in_its_place_is_a_removal(synced, old, new):
    synced.learn(old)
    synced.run("sync")
    synced.edit("## Entry 5", "## Entry 5 #pin")
    synced.revise(old, new)
    assert "pinned" in synced.run("sync", "--quiet").stdout
    assert synced.pins() == {old} and new in synced.entries()


def test_a_join_by_the_agent_keeps_the_pin(pinned):
    pinned.forget("chess")
    pinned.revise("coffee", "Drinks black coffee. Plays chess")
    pinned.run("sync")
    assert pinned.pins() == {"Drinks black coffee. Plays chess"} and not pinned.waiting()
