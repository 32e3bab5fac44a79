"""`#no-secret` takes a wrong mask off one entry."""

import re

import pytest
from support.chats import chatting, replace
from support.machines import memories, settle
from support.phone import send
from support.world import FOUR, snapshot

RULE, WIFI = "The password is 8chars!min", "wifi password: hunter2000"


def tag(world, start="The password"):
    world.note().write_text(re.sub(rf"\n(?={start})", " #no-secret\n", world.text()))


@pytest.fixture
def tagged(chat_home):
    chat_home.learn(RULE, WIFI)
    chat_home.run("sync")
    assert RULE not in chat_home.text()
    tag(chat_home)
    assert chat_home.run("sync", "--two-way", "--quiet").stdout == ""
    return chat_home


def test_the_entry_is_plain_is_pushed_and_is_rebuilt(tagged, remote):
    assert f"#no-secret\n{RULE}" in tagged.text() and RULE in send(tagged, "show")
    assert tagged.memory() == [*FOUR, RULE, WIFI] and "hunter" not in tagged.text()
    assert tagged.run("sync", "--push", "--quiet").stdout == ""
    assert "credential" not in tagged.run("doctor", code=3).stdout
    tagged.assert_idle()
    (new := tagged.but(home="new")).run("rebuild", code=3)
    assert new.memory() == [*FOUR, RULE]


def test_taking_the_tag_off_puts_the_mark_back(tagged):
    tagged.edit(" #no-secret", "")
    tagged.run("sync")
    assert RULE not in tagged.text()


def test_another_entry_with_the_same_value_and_a_key_from_the_settings_stay_masked(tagged):
    (tagged.home / ".env").write_text("NAS_TOKEN=zq81kkd02ma")
    tagged.learn("Drives a hunter2000 bike", "The NAS wants zq81kkd02ma")
    tagged.run("sync")
    tag(tagged, "Drives|The NAS")
    tagged.run("sync")
    assert tagged.text().count("hunter2000") == 1 and "zq81" not in tagged.text()
    (tagged.home / ".env").write_text("NAS_TOKEN=another1234")
    tagged.learn("Drives a hunter2000 bike to work")
    tagged.run("sync")
    assert tagged.text().count("hunter2000") == 1 and "zq81" not in tagged.text()
    tagged.assert_idle()


def test_a_credential_that_is_typed_into_the_entry_later_stops_the_push(tagged, remote):
    tagged.edit(RULE, f"{RULE}; door password: walrus3000")
    assert "holds a credential" in tagged.run("sync", "--two-way", "--push", code=1).stderr
    assert RULE in tagged.text() and "walrus" not in tagged.text()


def test_a_long_entry_can_be_archived_and_have_a_staged_edit(chat_home):
    chat_home.learn(entry := f"{RULE}\n- at the bank" + ", and so on" * 20)
    chat_home.run("sync")
    tag(chat_home)
    chat_home.run("sync")
    chat_home.set_limits(more="  write_approval: true\n")
    with chatting(chat_home) as chat:
        chat.turn(replace("bank", f"{RULE} everywhere"))
    assert "credential" not in chat_home.run("sync").stdout and entry in chat_home.text()
    chat_home.archive("archive", "USER", "bank")
    chat_home.assert_idle()


def test_it_follows_an_edit_that_adds_no_credential(tagged):
    tagged.revise("8chars", edited := f"{RULE} at the bank")
    tagged.run("sync")
    assert f"#no-secret\n{edited}" in tagged.text()


@pytest.mark.parametrize("by", ["agent", "archive", "merge"])
def test_it_never_passes_to_a_text_with_another_credential(tagged, laptop, by):
    if by == "archive":
        tagged.archive("archive", "USER", "8chars", "wifi", "--add", f"{RULE}; {WIFI}")
    else:
        tagged.revise("8chars", f"{RULE}, and mine is hunter2000")
    if by == "merge":
        laptop.edit("Surabaya", "Bandung")
        laptop.publish()
    for options in ([], ["--pull", "--push"], []):
        tagged.run("sync", *options)
    assert RULE not in tagged.memory() and "#no-secret" not in tagged.text()
    assert b"hunter" not in b"".join([tagged.git_objects(), *snapshot(tagged.folder).values()])


def test_it_comes_back_from_the_archive_and_after_a_deleted_note(tagged):
    tagged.archive("archive", "USER", "8chars")
    assert tagged.archived() == [RULE]
    tagged.archive("promote", "USER", "8chars")
    tagged.note().unlink()
    tagged.run("sync")
    assert f"#no-secret\n{RULE}" in tagged.text()


def test_the_entry_is_shared_with_its_tag(trio):
    server, laptop, _ = trio
    server.learn(RULE)
    settle(*trio)
    assert RULE not in laptop.memory()
    tag(server)
    assert settle(*trio) == "" and memories(*trio) == [{*FOUR, RULE}] * 3
    assert f"#no-secret\n{RULE}" in laptop.text()
    laptop.forget("8chars")
    assert settle(*trio) == "" and memories(*trio) == [set(FOUR)] * 3
