"""A credential that the agent wrote stays in Hermes, and the vault has a mark in its place."""

import re
import shutil

import pytest
from support.chats import chatting
from support.credentials import ENTRIES, KINDS, found_in
from support.world import FOUR, add_skill, snapshot

import hermes_memory_sync as engine

WIFI, MARK = "wifi password: hunter2000", r"⟦credential-\w{8}⟧"
KEEP = {"HERMES_SYNC_SECRETS": "keep"}


def in_vault(world):
    return b"".join([*snapshot(world.vault).values(), world.git_objects()])


@pytest.fixture
def wifi(synced):
    synced.learn(WIFI)
    synced.run("sync")
    return synced


def mark(world):
    return re.search(MARK, world.text())[0]


def test_no_file_and_no_blob_has_a_value_of_any_kind(world):
    world.set_limits(USER=8000)
    world.memory_file().write_text(engine.DELIMITER.join(ENTRIES))
    world.memory_file("SOUL").write_text("\n\n".join(ENTRIES))
    skill = add_skill(world.home / "skills", "api", f"description: {WIFI}", "\n\n".join(ENTRIES))
    (skill.parent / "call.py").write_bytes("\r\n".join(ENTRIES).encode() + b"\n# caf\xe9")
    (skill.parent / "call.ps1").write_text(WIFI, "utf-16")
    world.run("sync")
    remote, files = world.add_remote(), snapshot(skill.parent)
    world.archive("archive", "USER", *ENTRIES, "--reason", WIFI)
    assert world.memory() == []
    assert "Pushed" in world.run("sync", "--push").stdout
    assert found_in(in_vault(world), world.but(vault=remote.name).git_objects()) == []
    assert found_in(world.run("log").stdout.encode(), world.archive("list").stdout.encode()) == []
    assert "holds a credential" in (world.folder / "skills-index.md").read_text()
    for archived in world.found("list"):
        world.archive("promote", "USER", archived["id"], "--trust")
    assert sorted(world.memory()) == sorted(ENTRIES)
    shutil.rmtree(skill.parent)
    world.run("restore", "--skill", "api", "--trust")
    assert snapshot(skill.parent) == {p: data for p, data in files.items() if p.suffix != ".ps1"}
    assert found_in(in_vault(world)) == []
    world.assert_idle()


def test_an_edit_beside_each_mark_imports_with_the_real_value(world):
    world.set_limits(USER=8000)
    world.memory_file().write_text(engine.DELIMITER.join(ENTRIES))
    world.run("sync")
    world.note().write_text(re.sub(MARK, r"(new) \g<0>", world.text()))
    world.run("import", "--trust")
    assert world.memory() == [text.format(f"(new) {value}") for text, value in KINDS]
    assert found_in(in_vault(world)) == []
    world.assert_idle()


def test_the_value_stays_masked_when_its_label_goes(wifi):
    wifi.edit("wifi password: ", "The router wants ")
    wifi.run("sync", "--two-way")
    wifi.learn("Owns a cat")
    wifi.run("sync")
    assert "The router wants hunter2000" in wifi.memory() and b"hunter" not in in_vault(wifi)


def test_deleting_the_mark_deletes_the_value_and_restore_brings_it_back(wifi):
    wifi.edit(mark(wifi), "in the safe")
    wifi.run("import")
    assert wifi.memory() == [*FOUR, "wifi password: in the safe"]
    wifi.run("restore", "USER", "--entry", "hunter")
    assert wifi.memory()[-1] == WIFI and b"hunter" not in in_vault(wifi)


def test_the_limit_counts_the_value_and_not_the_mark(wifi):
    wifi.set_limits(USER=wifi.used() + 1)
    wifi.edit("wifi", "wifis")
    wifi.run("import")
    assert wifi.used() == wifi.limits["USER"]


@pytest.mark.parametrize(
    "spoil", [lambda m: "⟦credential-0123abcd⟧", lambda m: m[:-1], lambda m: m[1:-1]]
)
def test_a_mark_that_this_home_does_not_know_is_never_imported(wifi, spoil):
    wifi.append(f"Door code {spoil(mark(wifi))}")
    assert "does not know" in wifi.run("import", "--trust", "--force", code=3).stdout
    assert wifi.memory() == [*FOUR, WIFI]


@pytest.mark.parametrize("lost", ["secrets.json", ""])
def test_lost_records_do_not_double_the_entry(wifi, lost):
    (shutil.rmtree if not lost else type(wifi.records).unlink)(wifi.records / lost)
    wifi.run("sync", "--two-way")
    assert wifi.memory() == [*FOUR, WIFI] and len(wifi.entries()) == 5 and wifi.waiting() == 0
    wifi.assert_idle()


def test_lost_records_do_not_bring_out_a_value_that_has_no_label(wifi):
    wifi.edit("wifi password: ", "The router wants ")
    wifi.run("import")
    shutil.rmtree(wifi.records)
    wifi.learn("Owns a cat")
    wifi.run("sync")
    assert wifi.waiting() == 0 and b"hunter" not in in_vault(wifi)


def test_two_homes_with_the_same_credential_agree_on_a_mark(wifi):
    other = wifi.but(home="other")
    other.learn(*wifi.memory())
    other.learn(*wifi.memory("MEMORY"), store="MEMORY")
    for each in (other, wifi, other):
        each.run("sync")
    for each in (wifi, other):
        each.assert_idle()
    assert len(wifi.entries()) == 5 and b"hunter" not in in_vault(wifi)


def test_a_comment_a_pin_and_a_conflict_survive_and_show_no_digest_of_the_value(wifi):
    wifi.edit(
        f"Entry 5\nwifi password: {mark(wifi)}",
        f"Entry 5 #pin\nHome wifi password: {mark(wifi)} %%old%%",
    )
    wifi.revise("wifi", rival := "Office wifi password: hunter2000")
    assert "conflict" in wifi.run("sync", code=3).stdout
    assert "%%old%%" in wifi.text() and "#pin" in wifi.text()
    assert engine.entry_id(rival).encode() not in in_vault(wifi) and b"hunter" not in in_vault(wifi)
    wifi.assert_idle(code=3)


def test_what_the_owner_types_is_committed_as_typed_but_never_quoted(synced):
    synced.append(WIFI)
    assert "seems to hold a credential" in synced.run("sync").stdout
    assert WIFI in synced.git("show", "HEAD:_hermes/USER.md") and "hunter" not in synced.overview()
    assert "history still has the value" in synced.run("import").stdout
    assert synced.memory()[-1] == WIFI and "hunter" not in synced.text()
    synced.assert_idle()
    synced.edit(f"wifi password: {mark(synced)}", "")
    synced.run("import")
    assert "hunter" not in synced.overview()


def test_a_key_that_an_excerpt_would_cut_leaves_no_start_behind(synced):
    key = KINDS[0][1]
    synced.learn(f"{'word ' * 7}{key}", f"{'more ' * 16}{key}")
    synced.archive("archive", "USER", "word word", "--to-skill", "calls", "--trust")
    assert key in (synced.home / "skills/calls/SKILL.md").read_text()
    assert key[:14].encode() not in in_vault(synced)


def test_a_refused_fact_and_a_write_awaiting_approval_are_masked(synced):
    synced.set_limits(USER=synced.used())
    with chatting(synced) as chat:
        chat.turn(WIFI)
    synced.archive("rescue")
    pending = synced.home / "pending/memory/a1.json"
    pending.parent.mkdir(parents=True)
    pending.write_text('{"payload": {"action": "add", "content": "pwd=hunter3000"}}')
    synced.set_limits(USER=1000)
    synced.archive("promote", "USER", "wifi")
    assert synced.memory()[-1] == WIFI and "pwd" in synced.overview()
    assert b"hunter" not in in_vault(synced)


def test_versions_that_waited_for_git_are_masked_too(synced):
    synced.learn_for_backlog(WIFI)
    synced.run("sync")
    assert b"hunter" not in in_vault(synced)
    synced.run("restore", "USER", "--entry", "wifi")
    assert synced.memory()[-1] == WIFI


def test_masking_can_be_turned_off_and_on_and_neither_is_an_edit(wifi):
    add_skill(wifi.home / "skills", "api", body="pwd=hunter3000")
    assert "git will keep" in wifi.run("sync", "--two-way", env=KEEP).stdout
    assert WIFI in wifi.text() and "hunter" in (wifi.folder / "skills/api.md").read_text()
    wifi.run("sync", "--two-way")
    assert b"hunter" not in b"".join(snapshot(wifi.folder).values())
    assert wifi.memory() == [*FOUR, WIFI] and len(wifi.json("log", "wifi")["events"]) == 1
    wifi.assert_idle()


def test_a_note_with_a_mark_pauses_only_a_release_that_cannot_read_it(wifi):
    [record] = map(engine.RecordFile, wifi.records.glob("place-*.json"))
    pauses = [record.get(engine.LastSync, store).pauses for store in ("USER", "MEMORY")]
    assert pauses == [[engine.PAUSE_OLD_RELEASES], []]
    wifi.edit("chess", "go")
    wifi.run("sync", "--two-way")
    assert "Plays go" in wifi.memory()


def test_a_placeholder_in_a_skill_does_not_stop_a_push(synced, remote):
    body = '{"token": "<YOUR_TOKEN_1>"}\nAPI_KEY=your_32_char_key\n'
    add_skill(synced.home / "skills", "api", body=body)
    synced.learn("DB password: $DB_PASS2", "Its password: my_db2_password")
    assert "Pushed" in synced.run("sync", "--push").stdout
    assert (synced.folder / "skills/api.md").read_text() == body
