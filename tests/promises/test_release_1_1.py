"""What release 1.1.0 stored opens whole. The sample's README says what it holds."""

import shutil
import sys

import pytest
from support.chats import chatting
from support.phone import follow, send
from support.programs import PROJECT, shell
from support.releases import arguments_in, unpacked
from support.world import snapshot, tree

SAMPLE = PROJECT / "tests/samples/release-1.1.0"
WRAPPER = "scripts/hermes-memory-sync-1bb9e1bc.py"
JOB = ("sync", "--quiet", "--all-profiles", "--share", "--warn-at=85")  # As in the wrapper.
USER = [
    "Prefers short answers",
    "Lives in Bandung",
    "Plays chess",
    "Owns a kayak",
    "Drinks black coffee",
]
SHARED = [entry.replace("a kayak", "a red kayak") for entry in USER]  # With the laptop's edit.
MEMORY = ["Guest wifi password: hunter2000", "This machine runs Debian"]
FORGOTTEN = "Sees a doctor for migraines"


@pytest.fixture
def old():
    with unpacked(SAMPLE) as world:
        shutil.copytree(SAMPLE / "laptop", world.root / "laptop")
        (ours := world.vault / ".git/hermes-memory-sync").mkdir()
        shutil.copy(SAMPLE / "forgotten-blobs", ours)
        yield world


def story(world, *arguments):
    """Return what `log` tells, oldest first."""
    events = world.json("log", *arguments)["events"][::-1]
    return [(e["source"], e["machine"], e["change"], *e["old"], *e["new"]) for e in events]


def test_a_sync_rewrites_nothing_but_overviews(old):
    watched = [old.folder, old.home / "skills", *old.home.rglob("memories")]
    before = snapshot(*watched)
    assert old.run("sync", "--quiet", "--all-profiles", "--warn-at=85").stdout == ""
    after = snapshot(*watched)
    changed = {path for path in {*before, *after} if before.get(path) != after.get(path)}
    overviews = {old.folder / "overview.md", old.folder / "profiles/work/overview.md"}
    assert changed <= overviews
    assert "added from laptop: Owns a kayak" in old.overview()
    old.assert_idle()


def test_the_backlogs_version_reaches_git(old):
    assert story(old, "a cold") == []
    old.run("sync")
    assert story(old, "a cold") == [
        ("agent", None, change, "Has a cold this week") for change in ("added", "removed")
    ]
    assert old.memory() == USER and snapshot(old.records / "backlog") == {}


def test_the_waiting_edit_arrives_with_the_real_credential(old):
    old.run(*JOB)
    assert (old.memory("MEMORY"), old.waiting("MEMORY")) == (MEMORY, 1)
    old.run("import")
    assert old.memory("MEMORY") == ["Upstairs guest wifi password: hunter2000", MEMORY[1]]
    assert old.memory() == SHARED and "Plays chess\n%%rated 1500%%" in old.text()
    assert b"hunter2000" not in b"".join([old.git_objects(), *snapshot(old.folder).values()])


def test_the_pin_holds_and_a_deleted_note_gets_its_local_tag_back(old):
    old.run("sync")
    old.forget("short answers")
    old.note("MEMORY").unlink()
    assert "pinned entry" in old.run(*JOB).stdout
    assert "#pin\nPrefers short answers" in old.text()
    assert "#local\nThis machine runs Debian" in old.text("MEMORY")


def test_log_names_the_sources(old):
    assert [event for event in story(old, "USER") if event[:3] != ("agent", None, "added")] == [
        ("vault", None, "edited", "Lives in Surabaya", "Lives in Bandung"),
        ("share", "laptop", "added", "Owns a kayak"),
        ("agent", None, "removed", "Drinks black coffee"),
        ("restore", None, "added", "Drinks black coffee"),
        ("archive", None, "removed", "Collects stamps"),
        ("forget", None, "removed", FORGOTTEN),
    ]
    assert story(old, "stamps", "--machine", "laptop") == [
        ("share", "server", change, "Collects stamps") for change in ("added", "removed")
    ]


def test_a_commit_and_a_backup_can_be_restored(old):
    old.run("restore", "USER", "--entry", "Surabaya", "--from", "00f563a")
    assert old.memory() == [*USER, "Lives in Surabaya"]
    old.run("restore", "USER", "--from", "USER.md.bak.20261227T133907")
    assert sorted(old.memory()) == sorted([*USER, "Collects stamps"])


def test_the_archive_lists_and_promotes(old):
    listed = [(e["id"], e["store"], e["reason"]) for e in old.found("list", "--all-profiles")]
    assert sorted(listed) == [
        ("065be286", "USER", "gave it up"),
        ("2de63fff", "USER", "refused by a full memory"),
        ("821c449e", "MEMORY", ""),
    ]
    old.archive("promote", "MEMORY", "821c449e")
    assert old.memory("MEMORY") == [*MEMORY, "Old router password: Tr0ub4dor1"]
    index = (old.folder / "archive-index.md").read_text()
    assert old.archived() == ["Collects stamps"] and "stamps" in index and "router" not in index


def test_the_skill_is_restored_whole_after_its_copy_has_gone(old):
    skills = tree(old.home / "skills")
    del skills["ops/deploy/.env"]
    assert len(skills) == 5 and skills["ops/deploy/scripts/run.sh"][1]
    shutil.rmtree(old.home / "skills/ops")
    old.run("sync")
    assert not list(old.folder.glob("skills/deploy*"))
    old.run("restore", "--skill", "deploy")
    assert tree(old.home / "skills") == skills


def test_rebuild_finds_the_entries_the_limits_and_the_skill(old):
    plan = old.but(home="new").run("rebuild", "--dry-run", code=3).stdout
    assert "memory_char_limit 3000" in plan and "user_char_limit 60" in plan
    assert "USER: would add 5 entries" in plan and "work/USER: would add 2 entries" in plan
    assert "skill deploy: would add 5 files" in plan and "mark of a credential" in plan


def test_an_old_note_does_not_bring_the_forgotten_entry_back(old):
    old.git("checkout", "ef69abd~", "--", "_hermes/USER.md")
    assert FORGOTTEN in old.text()
    old.append("Swims on Sundays")
    assert "a forgotten entry into git again" in old.run("import", "USER", code=3).stdout
    assert old.memory() == [*SHARED, "Swims on Sundays"]
    assert b"migraines" not in b"".join(snapshot(old.folder).values())


def test_rescue_does_not_bring_the_forgotten_entry_back(old):
    old.set_limits(USER=old.used())
    with chatting(old) as chat:
        chat.turn(FORGOTTEN, "Grows tomatoes")
    old.archive("rescue")
    rescued = {entry["text"] for entry in old.found("list", "USER")} - {"Collects stamps"}
    assert rescued == {"Grows tomatoes"}


def test_alerts_that_were_said_are_not_said_again(old):
    assert old.run(*JOB).stdout == ""
    [record] = old.but(profile="work").records.glob("alerts-*.json")
    record.unlink()
    alerts = old.run(*JOB).stdout
    assert "work/USER: 88% full" in alerts and "work/MEMORY: conflict" in alerts


def test_the_chat_can_be_turned_on_and_its_history_undone_from_there(old):
    old.run("init", "--no-cron", "--chat", code=None)
    before = old.memory()
    assert "MEMORY: conflict" in send(old, "in work") and old.run(*JOB).stdout == ""
    follow(old, send(old, "log kayak"))
    assert old.memory() != before and USER[3] in old.memory()


def test_sharing_goes_on_in_both_directions(old):
    laptop = old.but(home="laptop")
    (laptop.home / ".env").unlink()  # So only its records have its name.
    old.forget("coffee")
    old.learn("Backups run nightly", store="MEMORY")
    assert old.run(*JOB).stdout == ""
    assert story(old, "red kayak") == [("share", "laptop", "edited", USER[3], SHARED[3])]
    laptop.forget("Bandung")
    assert laptop.run("sync", "--share", "--quiet").stdout + old.run(*JOB).stdout == ""
    assert set(old.memory()) == set(laptop.memory()) == {USER[0], USER[2], SHARED[3]}
    assert laptop.memory("MEMORY") == ["Backups run nightly"]
    machines = {(m["name"], m["this"]) for m in old.json("status")["machines"]}
    assert machines == {("server", True), ("laptop", False)}


def test_the_wrapper_rescues_and_syncs_with_todays_programs(old):
    [alert] = shell(sys.executable, old.home / WRAPPER).stdout.splitlines()
    assert alert.startswith("work/USER is 88% full, and 1 fact was refused")
    rescued = ["Keeps bees on the office roof", "Takes the early train on Mondays"]
    assert old.but(profile="work").archived() == rescued
    assert old.memory() == SHARED


def test_init_keeps_the_wrappers_options(old):
    before = arguments_in(old.home / WRAPPER)
    old.run("init", "--no-cron", "--two-way", code=3)  # The conflict is still there.
    [wrapper] = old.home.glob("scripts/hermes-memory-sync-*.py")
    assert wrapper == old.home / WRAPPER
    assert sorted(arguments_in(wrapper)) == sorted([*before, "--two-way"])
    assert old.memory("MEMORY")[0] == "Upstairs guest wifi password: hunter2000"
