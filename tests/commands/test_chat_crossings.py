"""/mem together with profiles, credentials, sharing, encryption, a backlog and the job's alerts."""

import re
import shutil
import time

import pytest
from support import credentials
from support.chats import chatting, replace
from support.machines import memories, settle
from support.phone import follow, next_line, request, send
from support.programs import needs
from support.tidy import archive, reword
from support.world import FOUR

import hermes_memory_sync as engine

LINES = ["", "show", "log", "log removed", "find", "sync", "import", "why e", "archive e", "tidy"]


def alert(world, *options):
    return world.run("sync", "--quiet", *options).stdout


def as_read(world):
    """Return the plugin's request before an edit or a removal in USER."""
    return {"store": "USER", "file": world.memory_file().read_text(), "read_at": time.time()}


def drop(world, *pieces):
    """Have the agent remove entries, with the plugin's request before each."""
    for piece in pieces:
        request(world, **as_read(world))
        world.forget(piece)


@pytest.fixture
def work(chat_home):
    """A second profile, which the root's job covers."""
    work = chat_home.but(profile="work")
    work.learn("Runs the payroll", "Keeps the ledger")
    chat_home.run("init", "--no-cron", "--all-profiles")
    return work


def test_a_profiles_chat_shows_nothing_of_another(chat_home, work):
    chat_home.forget("chess")
    chat_home.archive("archive", "USER", "coffee")
    chat_home.append("Owns a cat")
    proposal = send(chat_home, "import")
    undo = next_line(send(chat_home, "log"))
    lines = [
        *LINES,
        undo,
        next_line(proposal),
        "in default show",
        "in nobody",
        "in work in default",
    ]
    replies = "".join(send(work, line, []) for line in lines)
    assert "payroll" in replies and not re.search("chess|coffee|Surabaya|a cat|nobody", replies)
    assert chat_home.memory() == FOUR[:2]


def test_the_root_looks_after_another_profile_whichever_is_active(chat_home, work):
    (chat_home.home / "active_profile").write_text("work")
    work.set_limits((work.home / "config.yaml").read_text(), USER=work.used())
    reply = send(chat_home, "")
    assert "The profile work: USER 100%, MEMORY 0%. To make room, send /mem in work tidy" in reply
    proposal = follow(chat_home, reply, [archive("Keeps the ledger")])
    done = follow(chat_home, send(chat_home, next_line(proposal).replace(" in work", ""), code=1))
    assert "Send /new in any chat of work" in done and work.memory() == ["Runs the payroll"]
    assert follow(chat_home, done).startswith("Undone.") and chat_home.memory() == FOUR
    assert "name one of: default, work" in send(chat_home, "in wrok show", code=1)


def test_the_roots_sync_covers_the_profiles_that_its_job_does(chat_home, work):
    chat_home.run("init", "--no-cron", "--two-way")
    work.append("Flies on Mondays")
    reply = send(chat_home, "sync", code=0)
    assert "Flies on Mondays" in work.memory() and next_line(reply).startswith("/mem in work undo")
    chat_home.but(profile="new").learn("Swims")
    assert "The profile new has no /mem" in send(chat_home, "sync")


def test_a_cloned_profile_does_not_use_the_plugin_that_it_inherited(chat_home):
    shutil.copytree(chat_home.home, chat_home.root / "copy")
    (twin := chat_home.but(profile="twin")).home.rmdir()
    (chat_home.root / "copy").rename(twin.home)
    assert "not set up for the profile twin" in send(twin, "show", code=1)
    assert request(twin, **as_read(twin)) is None and not twin.folder.exists()
    assert "/mem does not work" in twin.run("doctor", code=3).stdout


def test_the_gateways_hindsight_is_not_that_of_another_profile(chat_home, work, monkeypatch):
    monkeypatch.setenv("HERMES_ARCHIVE_TO", "hindsight")
    assert "names no Hindsight" in send(chat_home, "archive chess", code=1)
    send(chat_home, "in work archive ledger", code=0)


@pytest.mark.parametrize("setting", ["mask", "keep"])
def test_no_reply_has_a_credential_or_an_id_made_from_one(chat_home, setting):
    (chat_home.home / ".env").write_text(f"HERMES_SYNC_SECRETS={setting}\n")
    chat_home.set_limits(USER=9000)
    texts = [f"{'Far from the start, ' * (n % 6)}{e}" for n, e in enumerate(credentials.ENTRIES)]
    with chatting(chat_home) as chat:
        chat.say(texts[0])
        chat.turn(*texts[:24], "The router takes hunter2000 too")
    replies = [send(chat_home, line, [archive(text) for text in texts]) for line in LINES]
    chat_home.append(*texts[24:])
    chat_home.edit("## Entry 1\n", f"{texts[1]}\n\n## Entry 1\n")
    chat_home.forget(*texts[:6])
    for words in ("postgres", "redis", "wifi password", "router takes", texts[14], "hunter2"):
        replies += [
            send(chat_home, f"{name} {words}") for name in ("why", "archive", "find", "log")
        ]
    replies += [send(chat_home, line, [archive(text) for text in texts]) for line in LINES]
    replies.append(follow(chat_home, send(chat_home, "import")))
    said = "\n".join(replies)
    assert credentials.found_in(said.encode()) == [] and said.count("⟦credential⟧") > 50
    assert [text for text in texts if engine.entry_id(text) in said] == []


@pytest.mark.parametrize("setting", ["mask", "keep"])
def test_a_credential_cannot_be_guessed_and_its_entry_has_an_id_that_lasts(chat_home, setting):
    (chat_home.home / ".env").write_text(f"HERMES_SYNC_SECRETS={setting}\n")
    chat_home.learn(entry := "wifi password: hunter2000", "wifi password: swordfish9")
    chat_home.learn("The printer takes hunter2000 too")
    key = re.search(r"(\w+): wifi", send(chat_home, "show"))[1]
    chat_home.run("sync")
    assert "wifi" not in "".join(send(chat_home, f"{c} hunter") for c in ("why", "log", "archive"))
    send(chat_home, f"archive {key}", code=0)
    assert "wifi" not in send(chat_home, "find hunter") + send(chat_home, "promote hunter")
    assert "The printer takes ⟦credential⟧ too" in send(chat_home, "show")
    follow(chat_home, send(chat_home, "find wifi"))
    assert entry in chat_home.memory()


def test_changes_from_the_chat_reach_other_machines_and_theirs_can_be_confirmed(trio):
    server, laptop, _ = trio
    server.run("init", "--no-cron", "--chat", "--share")
    follow(server, send(server, "tidy user", [reword("Short answers", FOUR[0])]))
    send(server, "sync", code=0)
    settle(laptop, server)
    assert memories(laptop) == [{"Short answers", *FOUR[1:]}]
    laptop.forget("Short", "coffee", "chess")
    laptop.share()
    reply = follow(server, server.share())
    assert "USER would get this from laptop:" in reply and "another machine removed most" in reply
    follow(server, reply)
    assert server.memory() == [FOUR[1]] and server.share() == ""


@needs("git-crypt")
def test_it_works_under_git_crypt(world):
    world.encrypt()
    world.learn(*FOUR)
    world.run("init", "--no-cron", "--chat", "--whole-vault")
    send(world, "archive coffee", code=0)
    world.forget("chess")
    follow(world, send(world, "log chess"))
    assert "Plays chess" in world.memory() and not re.search(b"chess|coffee", world.git_objects())


def test_a_version_from_before_a_write_outlasts_a_git_that_cannot_commit(chat_home):
    (merge := chat_home.vault / ".git/MERGE_HEAD").write_text(chat_home.head())
    chat_home.learn("Owns a cat")
    before = as_read(chat_home)
    chat_home.forget("a cat")
    request(chat_home, **before)
    assert "merge is in progress" in send(chat_home, "archive chess", code=1)
    merge.unlink()
    follow(chat_home, send(chat_home, "log removed"))
    assert chat_home.memory() == [*FOUR, "Owns a cat"]


@pytest.mark.parametrize("overtaken_by", ["sync", "forget"])
def test_a_request_that_comes_late_adds_only_what_git_has_never_had(chat_home, overtaken_by):
    chat_home.learn("Owns a cat")
    late = as_read(chat_home) | {"read_at": time.time() - 1}
    chat_home.forget("a cat")
    if overtaken_by == "forget":
        chat_home.archive("forget", "chess", "--yes")
    else:
        chat_home.forget("chess")
        chat_home.run("sync")
    request(chat_home, **late)
    events = [(e["change"], *e["old"], *e["new"]) for e in chat_home.json("log", "-n", 3)["events"]]
    assert events == [("removed", "Owns a cat"), ("added", "Owns a cat"), ("removed", FOUR[3])]


def test_removals_among_additions_are_still_one_mass_removal_and_no_entry_is_missed(chat_home):
    drop(chat_home, "short")
    for fleeting, piece in (("Owns a cat", "coffee"), ("Keeps bees", "chess")):
        chat_home.learn(fleeting)
        drop(chat_home, piece, fleeting)
    assert "the agent dropped 3 of 4" in alert(chat_home)
    assert all(entry in send(chat_home, "log removed") for entry in ("Owns a cat", "Keeps bees"))


def test_a_sync_that_overtakes_a_request_does_not_make_its_entry_known(chat_home):
    read_at = time.time() - 1
    chat_home.revise("chess", "Plays chess daily")
    chat_home.run("sync")
    chat_home.learn("Owns a cat")
    request(chat_home, **as_read(chat_home) | {"read_at": read_at})
    chat_home.forget("a cat")
    assert "Owns a cat" in send(chat_home, "log removed")


def collide(world):
    world.memory_file("SOUL").write_text("Be calm.")
    world.run("sync")
    world.edit("calm", "brief", "SOUL")
    world.memory_file("SOUL").write_text("Be loud.")


def lose_a_pin(world):
    world.edit("## Entry 4\n", "## Entry 4 #pin\n")
    world.run("sync")
    world.forget("chess")


def refuse(world):
    world.learn("The audit ended in March")
    world.set_limits((world.home / "config.yaml").read_text(), USER=world.used())
    with chatting(world) as chat:
        chat.turn(replace("chess", "Plays chess, go"))
    world.archive("rescue", "--defer-alerts")


CURES = {  # What brings an alert about, and USER once its lines have been sent.
    "conflict": (
        lambda w: (w.edit("chess", "go"), w.revise("chess", "Plays bridge")),
        [*FOUR[:3], "Plays bridge", "Plays go"],
    ),
    "a mass removal is held": (lambda w: w.retype(FOUR[:1]), FOUR[:1]),
    "the agent dropped 3 of 4": (lambda w: drop(w, "short", "coffee", "chess"), FOUR),
    "no such file": (lambda w: w.memory_file().unlink(), FOUR),
    "changed the same lines": (collide, FOUR),
    "pinned entry": (lose_a_pin, FOUR),
    "was refused": (refuse, [*FOUR[2:3], "Plays chess, go"]),
}


@pytest.mark.parametrize("left_by_a_hook", [False, True])
@pytest.mark.parametrize("trouble", CURES)
def test_an_alert_names_a_line_that_cures_it(chat_home, trouble, left_by_a_hook):
    bring_about, cured = CURES[trouble]
    bring_about(chat_home)
    if left_by_a_hook:
        chat_home.run("sync", "--defer-alerts")
    [said] = alert(chat_home).splitlines()
    assert trouble in said and "hermes-memory" not in said
    stale = [archive("The audit ended in March", *FOUR[:2])]
    reply = follow(chat_home, said, stale)
    follow(chat_home, reply)
    assert sorted(chat_home.memory()) == sorted(cured) and alert(chat_home) == ""


def test_the_alert_about_a_store_with_some_room_names_that_store(chat_home):
    with chatting(chat_home) as chat:
        chat.turn("Keeps bees. " * 110)
    assert "Keeps bees" in follow(chat_home, send(chat_home, ""))
    chat_home.archive("rescue", "--defer-alerts")
    assert next_line(alert(chat_home)) == "/mem tidy USER"


def test_the_archives_index_has_a_line_that_works_for_as_long_as_the_plugin_is_on(chat_home):
    send(chat_home, "archive chess")
    index = chat_home.folder / "archive-index.md"
    line, key = re.search(r"(?s)send `(.*?)`.*\[(\w{8})\]\(./archive/", index.read_text()).groups()
    send(chat_home, line.replace("STORE ID", f"USER {key}"), code=0)
    chat_home.run("init", "--no-cron", "--no-chat")
    assert chat_home.memory() == FOUR and "/mem" not in index.read_text()


def test_alerts_and_callouts_say_which_profile_a_line_is_for(chat_home, work):
    work.set_limits((work.home / "config.yaml").read_text(), USER=work.used())
    work.edit("payroll", "pay")
    chat_home.retype([])
    said = alert(chat_home, "--all-profiles")
    assert re.findall("send (.*)", said) == ["/mem import", "/mem in work tidy"]
    assert re.findall("send `(.*?)`", chat_home.overview()) == ["/mem", "/mem"]
    assert re.findall("send `(.*?)`", work.overview()) == [
        "/mem in work tidy USER",
        "/mem in work import",
    ]
    work.run("init", "--no-cron")  # Now its alerts go to a chat of its own.
    assert "send `/mem import`" in work.overview()
    assert "/mem" not in chat_home.run("status").stdout


@pytest.mark.parametrize("how", ["removed", "disabled", "another vault"])
def test_no_line_is_named_where_it_would_not_work(chat_home, how):
    if how == "removed":
        chat_home.run("init", "--no-cron", "--no-chat")
    elif how == "disabled":
        chat_home.set_limits("plugins: {enabled: [memory-sync], disabled: [memory-sync]}\n")
    else:
        (chat_home := chat_home.but(vault="Other")).run("init", "--no-cron")
    chat_home.retype([])
    assert "import USER --force" in alert(chat_home) and "/mem" not in chat_home.overview()
