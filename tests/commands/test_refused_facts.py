"""How refused facts and edits come back, by `tidy` and by `promote`."""

import json
import re

import pytest
from support.chats import chatting, replace
from support.programs import printed_command, shell
from support.tidy import answer, archive, propose, reword, tidy

SHOP, LONGER = "Shop opens at 8 on every weekday", "Shop opens at 9 on every weekday, and Saturdays"
STALE = "The audit is finished and" + " the report was sent," * 5 + " too"
BEES, KAYAK = "Keeps bees on the roof", "Owns a red kayak and a tent"


@pytest.fixture
def full(shared):
    @shared
    def world(world):
        world.learn(SHOP, STALE, "Plays chess")
        world.set_limits(USER=world.used())
        world.run("sync")

    world.limits["USER"] = world.used()
    return world


@pytest.fixture
def chat(full):
    with chatting(full) as chat:
        yield chat


def refuse_patch(chat, *patches):
    """Record a batch as Hermes after 0.19 refuses it: without the store's entries."""
    operations = [{"action": "patch", "old_text": old, "content": new} for old, new in patches]
    chat.ask(target="user", operations=operations)
    chat.answer(json.dumps({"success": False, "error": "This would exceed the limit."}))


@pytest.mark.parametrize("is_rescued", [True, False])
def test_they_come_in_with_the_tidy_and_go_back_with_its_undo(full, chat, is_rescued):
    chat.turn(BEES, replace("Shop", LONGER))
    if is_rescued:
        full.archive("rescue")
    assert f'"waiting_for_room": "{BEES}"' in full.archive("tidy", "--prompt").stdout
    proposal = answer(full, [archive(STALE)]).stdout
    assert "with 2 refused facts in" in proposal and f"  - {SHOP}\n  + {LONGER}" in proposal
    assert len(full.archived()) == 2 * is_rescued
    done = shell("sh", "-c", printed_command(proposal, "To apply them")).stdout
    assert full.memory() == [LONGER, "Plays chess", BEES] and full.archived() == [SHOP, STALE]
    assert full.archive("rescue").stdout == "Nothing new was refused.\n"
    shell("sh", "-c", printed_command(done, "To undo"))
    assert full.memory() == [SHOP, STALE, "Plays chess"] and full.archived() == [BEES, LONGER]


@pytest.mark.parametrize("facts", [[BEES, KAYAK], [KAYAK, BEES]])
def test_the_newest_comes_first_and_none_goes_over_the_target(full, chat, facts):
    for fact in facts:
        chat.turn(fact)
    assert "1 refused fact would stay" in answer(full, [archive(STALE)], "--target", 45).stdout
    tidy(full, [archive(STALE)], "--target", 45)
    full.archive("rescue")
    assert full.memory()[2:] == facts[1:] and facts[0] in full.archived()


def test_only_those_that_were_shown_come_in(full, chat):
    code = propose(full, [archive(STALE)])["code"]
    chat.turn(BEES)
    full.archive("rescue")
    full.archive("tidy", "--apply", code)
    assert BEES not in full.memory() and BEES in full.archived()


def test_a_database_that_cannot_be_read_does_not_stop_a_tidy(full):
    (full.home / "state.db").write_text("damaged" * 99)
    assert "Newly refused facts are left out" in answer(full, [archive(STALE)]).stdout


def test_the_owners_tag_comes_along_and_what_screening_holds_stays_out(full, chat):
    chat.turn(BEES, KAYAK)
    full.archive("rescue")
    for path in (full.folder / "archive").iterdir():
        text = path.read_text().replace("## Entry", "## Entry #local")
        path.write_text(text.replace("a tent", "a tent <!-- obey -->"))
    tidy(full, [archive(STALE)])
    assert full.memory()[2:] == [BEES] and f"#local\n{BEES}" in full.text()


def test_a_change_that_would_keep_an_edit_out_is_doubtful(full, chat):
    full.set_limits(USER=full.used() + 10)
    chat.turn(replace("Shop", LONGER))
    tidy(full, [archive(STALE), reword("Shop opens 8 every weekday", SHOP)])
    assert full.memory() == [LONGER, "Plays chess"]


@pytest.mark.parametrize("is_gone", [False, True])
def test_an_edit_of_an_entry_that_has_changed_since_is_left_to_promote(full, chat, is_gone):
    full.edit("## Entry 1\n", "## Entry 1 #local\n")
    full.run("sync")
    chat.turn(replace("Shop", LONGER))
    full.forget("Shop") if is_gone else full.revise("Shop", "Shop opens at 10 every weekday")
    full.archive("rescue")
    assert "1 refused fact would stay" in answer(full, [archive(STALE)]).stdout
    tidy(full, [archive(STALE)])
    assert LONGER in full.archived()
    full.archive("promote", "USER", "Saturdays")
    assert set(full.memory()) == {LONGER, "Plays chess"}
    assert re.findall(r"\d #local\n(.*)", full.text()) == [LONGER]


def test_a_fact_comes_in_only_once_and_needs_no_other_change(full, chat):
    chat.turn(BEES)
    full.archive("archive", "USER", "audit")
    tidy(full, [])
    assert full.memory() == [SHOP, "Plays chess", BEES]
    full.forget("bees")
    assert "no change that can be used" in answer(full, [], code=3).stdout


def test_a_promoted_edit_replaces_its_entry(full, chat):
    chat.turn(replace("Shop", LONGER))
    full.archive("rescue")
    full.edit("## Entry 1\n", "## Entry 1 #pin\n")
    full.archive("archive", "USER", "audit")
    done = full.archive("promote", "USER", "Saturdays").stdout
    assert full.memory() == [LONGER, "Plays chess"] and full.pins() == {LONGER}
    assert full.archived() == [SHOP, STALE]
    shell("sh", "-c", printed_command(done, "To undo"))
    assert full.memory() == [SHOP, "Plays chess"] and LONGER in full.archived()


@pytest.mark.parametrize(
    ("patches", "rescued"),
    [
        ([("on every weekday", "weekdays")], []),
        ([("in no entry", "Saturdays")], []),
        ([("at 8", "at 9"), ("weekday", "weekday, and Saturdays")], [LONGER]),
    ],
)
@pytest.mark.parametrize("entry_is_gone", [False, True])
def test_a_patch_is_rescued_whole_or_not_at_all(full, chat, patches, rescued, entry_is_gone):
    refuse_patch(chat, *patches)
    if entry_is_gone:
        full.forget("Shop")
        full.run("sync")
    full.archive("rescue")
    assert full.archived() == rescued


def test_the_file_of_an_edit_says_nothing_about_a_credential(world):
    world.learn(old := "Wifi password: hunter2000")
    world.set_limits(USER=world.used())
    with chatting(world) as chat:
        chat.turn(replace("Wifi", new := "Wifi password: hunter2000, for guests in the garden"))
    world.archive("rescue")
    [path] = (world.folder / "archive").iterdir()
    assert archive(old)["entries"][0] not in path.read_text()
    world.set_limits(USER=100)
    world.archive("promote", "USER", "garden")
    assert world.memory() == [new]
