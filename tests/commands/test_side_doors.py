"""Ways into the vault other than a labelled entry: settings, skills, names, reasons and ids."""

import json
import os
import shutil
import stat

import pytest
from support.chats import chatting, remove, replace
from support.phone import send
from support.world import FOUR, add_skill, snapshot, tree

import hermes_memory_sync as engine

VALUE, WIFI = "zq81kkd02ma", "wifi password: hunter2000"


def shows(world, text):
    """Tell whether a file of the vault, its name or an object of git has a text."""
    files = snapshot(world.vault)
    everything = [*files.values(), *map(os.fsencode, files), world.git_objects()]
    return any(text.encode() in data for data in everything)


@pytest.mark.parametrize("profile", [None, "work"])
@pytest.mark.parametrize(
    ("file", "text"), [(".env", "NAS_TOKEN={}\n"), ("config.yaml", "model:\n  api_key: {}\n")]
)
def test_a_value_from_the_settings_needs_no_label(world, file, text, profile):
    (world.home / file).write_text(
        text.format(VALUE) + text.format("unused1234").replace("_", "2_")
    )
    settings, own = snapshot(world.home), world.but(profile=profile)
    own.learn(f"The NAS wants {VALUE}")
    add_skill(own.home / "skills", "nas", body=f"nas-login {VALUE}")
    own.run("sync")
    assert not shows(own, VALUE) and settings.items() <= snapshot(world.home).items()
    assert not any(b"unused" in data for data in snapshot(own.records).values())
    own.edit("wants", "needs")
    own.run("import")
    assert own.memory() == [f"The NAS needs {VALUE}"]


def test_a_short_word_from_the_settings_is_masked_only_after_a_label(chat_home):
    with open(chat_home.home / ".env", "a") as settings:
        settings.write("SUDO_PASSWORD=raspberry\nNAS_PASSWORD=correcthorsebattery\n")
    chat_home.learn("Makes raspberry jam", "(Password: **raspberry**!)", "correcthorsebattery")
    chat_home.run("sync")
    for shown in (chat_home.text(), send(chat_home, "show")):
        assert shown.count("raspberry") == 1 and "raspberry jam" in shown and "horse" not in shown


@pytest.mark.parametrize("password", ["hermes-agent", "homeassistant", "agent007"])
def test_a_password_that_our_own_text_has_stops_nothing(world, password):
    (world.home / ".env").write_text(f"MQTT_PASSWORD={password}\n")
    for each in (world, world.but(profile=password)):
        each.learn(f"The broker wants {password}", *FOUR)
    world.run("sync", "--all-profiles")
    world.archive("archive", "USER", "broker")
    assert world.run("sync", "--all-profiles", "--quiet").stdout == ""
    assert not shows(world, f"wants {password}")


def test_a_label_in_a_new_skill_counts_for_a_new_entry(synced):
    synced.learn("The TV joins with hunter2000")
    add_skill(synced.home / "skills", "net", body=WIFI)
    synced.run("sync")
    assert not shows(synced, "hunter")


def test_a_value_that_is_recognised_later_leaves_every_file(synced):
    synced.learn(old := f"The old NAS wanted {VALUE}", f"The printer wants {VALUE}")
    add_skill(synced.home / "skills", "nas", body=VALUE)
    synced.archive("archive", "USER", "old NAS", "--reason", f"Not {VALUE} any more")
    (synced.home / ".env").write_text(f"NAS_TOKEN={VALUE}")
    synced.run("sync")
    files = snapshot(synced.folder)
    for text in (VALUE, engine.entry_id(old)):
        assert not any(text.encode() in os.fsencode(path) + files[path] for path in files)
    synced.assert_idle()
    synced.archive("promote", "USER", "old NAS")
    assert synced.memory()[-1] == old


def test_an_undo_does_not_bring_back_an_archive_file_from_before_the_value_was_known(synced):
    synced.learn(f"The old NAS wanted {VALUE}")
    synced.archive("archive", "USER", "NAS")
    key = synced.archive("promote", "USER", "NAS").stdout.split()[-1]
    (synced.home / ".env").write_text(f"NAS_TOKEN={VALUE}")
    synced.run("undo", key)
    assert len(synced.archived()) == 1
    assert not any(VALUE.encode() in data for data in snapshot(synced.folder).values())


@pytest.mark.parametrize(
    "calls",
    [
        [replace("hunter20", "wifi password: ask Sari")],
        [remove("password: hunt")],
        [{"operations": [replace("coffee", "pwd=hunter3000"), replace("chess", "Use hunter3000")]}],
        [replace("password: hunter3000", "The TV wants hunter3000")],
        ["The door wants hunter3000", "door password: hunter3000"],
    ],
)
def test_a_staged_write_shows_no_part_of_a_credential(synced, calls):
    synced.learn(WIFI)
    synced.set_limits(more="  write_approval: true\n")
    with chatting(synced) as chat:
        chat.turn(*calls)
    synced.run("sync")
    assert "awaiting approval" in synced.overview() and not shows(synced, "hunt")
    assert "hunter3000" not in (synced.records / "secrets.json").read_text()


@pytest.fixture
def skill(synced):
    """A skill has a password with no label, which memory no longer has."""
    synced.learn(WIFI)
    skill = add_skill(synced.home / "skills", "net", body="Join it:\n\nconnect office hunter2000\n")
    synced.run("sync")
    synced.forget("wifi")
    synced.run("sync")
    return skill


@pytest.mark.parametrize("damage", [None, b"", b'{"format": 1, "data": {"values": {"'])
@pytest.mark.parametrize("text", ["", "connect home hunter2000\n", "hunter2000 opens the door\n"])
def test_a_mark_never_turns_back_into_its_value(synced, skill, damage, text):
    (secrets := synced.records / "secrets.json").unlink()
    if damage is not None:
        secrets.write_bytes(damage)
    skill.write_text(text or f"{skill.read_text()}More\n")
    alerts = synced.run("sync", "--quiet").stdout
    assert not shows(synced, "hunter") and ("was damaged" in alerts) == (damage is not None)
    assert [p.read_bytes() for p in synced.records.glob("secrets.json.*")] == [damage] * (
        damage is not None
    )
    assert ("stays as it is" in alerts) == bool(text)
    assert synced.run("sync", "--quiet").stdout == ""


def test_a_copy_that_stays_is_written_again_once_it_is_deleted(synced, skill):
    (synced.records / "secrets.json").unlink()
    skill.write_text("No password now")
    synced.run("sync")
    (copy := synced.folder / "skills/net.md").unlink()
    assert "stays as it is" not in synced.run("sync").stdout
    assert copy.read_text() == "No password now"


def test_an_entry_that_is_edited_while_all_records_are_lost_keeps_a_mark(synced):
    synced.learn(WIFI)
    synced.run("sync")
    synced.revise("wifi", "The router in the hall wants hunter2000")
    synced.run("sync")
    shutil.rmtree(synced.records)
    synced.revise("router", "The new router in the hall wants hunter2000.")
    synced.run("sync")
    assert "new router" in synced.text() and not shows(synced, "hunter")


def test_no_name_of_a_skill_or_of_its_files_shows_a_credential(synced):
    folder = add_skill(synced.home / "skills", "db-Tr0ub4dor9", body="Log in").parent
    (folder / "login-Tr0ub4dor9.md").write_text("How")
    (folder / "notes.md").write_text("password: Tr0ub4dor9")
    before = tree(folder)
    synced.run("sync")
    assert not shows(synced, "Tr0ub4dor9")
    assert "its name has a credential" in (synced.folder / "skills-index.md").read_text()
    synced.assert_idle()
    (folder / "notes.md").unlink()
    synced.run("restore", "--skill", "db--credential")
    assert tree(folder) == before


def test_what_a_skills_gitignore_covers_is_left_out_and_named(synced):
    folder = add_skill(synced.home / "skills", "shop").parent
    (folder / "cache").mkdir()
    (folder / ".gitignore").write_text("*.jar\n!tool.jar\ncache/\n")
    for name in ("shop.jar", "cache/page", "tool.jar"):
        (folder / name).write_text(f"In {name}")
    synced.run("sync")
    assert shows(synced, "In tool.jar")
    assert not shows(synced, "In shop.jar") and not shows(synced, "In cache")
    assert (synced.folder / "skills-index.md").read_text().count(".gitignore covers it |") == 2


def test_the_reason_of_a_suggestion_has_no_id_of_a_real_text(synced):
    synced.learn(
        "The office router is in the hall", longer := f"The office router is in the hall; {WIFI}"
    )
    synced.archive("suggest", "USER", "--apply", "--target", "1")
    assert shows(synced, "near duplicate of") and not shows(synced, engine.entry_id(longer))


def test_an_alert_shows_no_credential(synced):
    synced.learn(WIFI)
    (synced.folder / "USER (conflict hunter2000).md").write_text("Old")
    alerts = synced.run("sync", "--quiet").stdout
    assert "a conflict copy" in alerts and "hunter" not in alerts


def test_the_gate_stops_a_write_that_some_other_part_has_failed_to_mask(synced, monkeypatch):
    synced.learn(WIFI)
    add_skill(synced.home / "skills", "net", body="connect hunter2000")
    monkeypatch.setattr(engine.SkillCopier, "masked", lambda _, data: data)
    assert "would show a credential" in synced.run("sync", code=1).stderr
    assert not shows(synced, "hunter") and len(synced.entries()) == len(FOUR) + 1


def test_a_known_value_that_the_owner_types_without_a_label_is_not_pushed(synced, remote):
    (synced.home / ".env").write_text(f"NAS_TOKEN={VALUE}")
    synced.edit("Plays chess", f"Plays chess %%{VALUE}%%")
    assert "holds a credential" in synced.run("sync", "--push", code=1).stderr
    assert "still has a credential" in json.dumps(synced.json("doctor", code=3))


def test_a_new_repository_is_private(world):
    usual = os.umask(0o022)
    try:
        world.run("init", "--no-cron")
    finally:
        os.umask(usual)
    assert stat.S_IMODE((world.vault / ".git").stat().st_mode) == 0o700
