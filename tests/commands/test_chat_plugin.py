"""`init --chat`, and the plugin in Hermes's real plugin manager."""

import fcntl
import json
import os
import sys
import threading
import time

import pytest
import yaml
from support import model
from support.depth import slow
from support.phone import inside_hermes, next_line, scripted_model
from support.programs import ARCHIVE, PROJECT, shell
from support.server import answering
from support.tidy import reword
from support.world import FOUR

ANSWER = json.dumps({"changes": [reword("Short answers", FOUR[0])]})
REMOVAL = {"tool_name": "memory", "args": {"action": "remove", "target": "user", "old_text": "cat"}}
CONFIGS = [
    "",
    "# Mine\nmodel: x  # the best",
    "plugins: {}  # none yet\n\n# Next\nmodel: x\n",
    "\ufeffplugins:\r\n    enabled:\r\n    - a  # first\r\n    # Later\r\n    - b\r\nmodel: x\r\n",
    "plugins:\n  enabled: [a, 'b c']  # two\n  entries:\n    a:\n      enabled: true\n",
    "plugins:\n  disabled:\n    - memory-sync\n    - z  # broken\n  enabled: []\n",
    "plugins:\n  entries:\n    a: {enabled: true}\nskills:\n  enabled: [x]\n",
]


def init(world, *options, **more):
    return world.run("init", "--no-cron", *options, **more).stdout


def plugin(world):
    return world.home / "plugins/memory-sync/__init__.py"


def lists_and_rest(config):
    settings = yaml.safe_load(config) or {}
    plugins = settings.pop("plugins", None) or {}
    lists = [set(plugins.pop(key, None) or ()) for key in ("enabled", "disabled")]
    return (
        *lists,
        settings,
        plugins,
        [line.partition("#")[2] for line in config.splitlines() if "#" in line],
    )


@pytest.mark.parametrize("config", CONFIGS)
def test_the_rest_of_the_config_stays_as_it_is(synced, config):
    (path := synced.home / "config.yaml").write_bytes(config.encode())
    enabled, disabled, *rest = lists_and_rest(config)
    for flags, ours in (["--chat"], {"memory-sync"}), ([], {"memory-sync"}), (["--no-chat"], set()):
        assert ("gateway restart" in init(synced, *flags)) == bool(flags)
        edited = path.read_bytes().decode()
        assert lists_and_rest(edited) == (enabled | ours, disabled - {"memory-sync"}, *rest)
        assert [mark in edited for mark in "\r\ufeff"] == [mark in config for mark in "\r\ufeff"]
        assert plugin(synced).parent.exists() == bool(ours)
    assert "plugin" not in init(synced) and not plugin(synced).exists()


@pytest.mark.parametrize(
    "config",
    [
        "plugins: {enabled: [a]}\n",
        "b: &b\n  enabled: [a]\nplugins:\n  <<: *b\n",
        "plugins:\n  enabled: [a,\n   b]\n",
    ],
)
def test_a_config_that_cannot_be_edited_safely_is_left_alone(synced, config):
    (synced.home / "config.yaml").write_text(config)
    assert "cannot be edited" in synced.run("init", "--no-cron", "--chat", code=1).stderr
    assert (synced.home / "config.yaml").read_text() == config
    assert "/mem does not work" in synced.run("doctor", code=3).stdout


def test_a_plugin_of_the_owners_with_our_name_is_left_alone(synced):
    plugin(synced).parent.mkdir(parents=True)
    plugin(synced).write_text("# Mine")
    assert "plugin" not in init(synced)
    for flag in ("--chat", "--no-chat"):
        assert "is another plugin" in synced.run("init", "--no-cron", flag, code=1).stderr
    assert plugin(synced).read_text() == "# Mine"


TROUBLES = {
    "edited": lambda w: plugin(w).write_text(plugin(w).read_text() + "#"),
    "half gone": lambda w: plugin(w).unlink(),
    "not listed": lambda w: w.set_limits(),
    "records lost": lambda w: (w.records / "chat.json").unlink(),
}


@pytest.mark.parametrize("trouble", TROUBLES)
def test_doctor_finds_it_and_a_later_init_mends_it(chat_home, trouble):
    def findings():
        rows = chat_home.json("doctor", code=3)["findings"]
        return [row["remedy"] for row in rows if row["check"] == "plugin" and row["grade"] != "ok"]

    assert findings() == []
    TROUBLES[trouble](chat_home)
    assert findings()[0].endswith(" --chat")
    init(chat_home)
    assert findings() == []


def test_a_later_init_leaves_it_off_where_hermes_was_told_to(chat_home):
    chat_home.set_limits(config := "plugins:\n  disabled:\n  - memory-sync\n")
    init(chat_home)
    assert (chat_home.home / "config.yaml").read_text().endswith(config)


def test_it_follows_a_vault_that_has_moved(chat_home):
    chat_home.vault.rename(chat_home.root / "Moved")
    init(moved := chat_home.but(vault="Moved"))
    moved.append("Owns a cat")
    moved.run("sync")
    assert "send `/mem import`" in moved.overview()


def test_the_installed_file_uses_no_name_that_it_lacks(chat_home):
    shell("ruff", "check", "--isolated", "--no-cache", "--select", "F821", plugin(chat_home))
    assert "hermes_memory_sync" not in plugin(chat_home).read_text()


def test_every_command_works_through_the_plugin_manager(chat_home):
    chat_home.append("Owns a cat")
    chat_home.but(profile="work").learn("Runs the payroll")
    init(chat_home, "--all-profiles")
    with scripted_model(chat_home, lambda _: ANSWER), inside_hermes(chat_home) as hermes:
        for line, expected in {
            "": "USER (about you) is 5% full",
            "show user": "Plays chess",
            "archive “chess”.": "Moved into the archive",
            "find chess": "In the archive",
            "promote chess": "USER, added: Plays chess",
            "why chess": "removed by archive",
            "sync": "Nothing new has reached the agent",
            "in work show": "Runs the payroll",
        }.items():
            assert expected in hermes("line", line)
        for line, memory in {
            "import": [*FOUR, "Owns a cat"],
            "tidy user": ["Short answers", *FOUR[1:], "Owns a cat"],
            "log short answers": [*FOUR, "Owns a cat"],
        }.items():
            hermes("line", next_line(hermes("line", line)).removeprefix("/mem "))
            assert set(chat_home.memory()) == set(memory)


@slow
def test_the_same_words_work_after_hermes_mem(chat_home):
    (work := chat_home.but(profile="work")).learn(*FOUR)
    init(chat_home, "--all-profiles")
    hermes = [sys.executable, PROJECT / "tests/support/inside_hermes.py", "command"]
    with scripted_model(work, lambda _: ANSWER):
        done = shell(*hermes, "-p", "work", "mem", "Tidy", "user")
    assert done.stderr == "" and "/mem" not in done.stdout
    shell(*hermes, *done.stdout.rpartition("To apply, run hermes ")[2].split())
    assert work.memory()[0] == "Short answers" and chat_home.memory() == FOUR
    assert "no command" in shell(*hermes, "mem", "frobnicate", "--all", code=1).stdout


def test_a_model_that_is_down_slow_or_silent_gets_a_plain_reply(chat_home):
    released, replies = threading.Event(), []

    def in_turn(_messages):
        return [None, ""][len(replies)] if len(replies) < 2 else released.wait(60) and ANSWER

    with scripted_model(chat_home, in_turn), inside_hermes(chat_home) as hermes:
        for seconds in (60, 60, 0.5):
            hermes("set_model_limit", seconds)
            replies.append(hermes("line", "tidy").partition(", so nothing was changed")[0])
        released.set()
    assert replies == [
        "The model could not be reached",
        "The model's answer could not be understood",
        "The model took too long",
    ]
    assert chat_home.memory() == FOUR and not list(chat_home.records.glob("tidy/*"))


def eventually(condition):
    for _ in range(600):
        if condition():
            return True
        time.sleep(0.1)
    return False


def test_a_write_never_waits_for_a_lock_and_its_old_version_is_kept(chat_home):
    with inside_hermes(chat_home) as hermes:
        fcntl.flock(vault := os.open(chat_home.vault, os.O_RDONLY), fcntl.LOCK_EX)
        chat_home.learn("Owns a cat")
        assert hermes("hook", "pre_tool_call", REMOVAL) == []
        chat_home.forget("a cat")
        assert eventually(lambda: any(chat_home.records.glob("backlog/place*")))
        os.close(vault)
        assert eventually(lambda: "USER -1" in chat_home.subjects()[0])
        assert "USER, removed: Owns a cat" in hermes("line", "log")


@slow
def test_every_wording_of_a_burst_of_edits_reaches_git(chat_home):
    wordings = [f"Has a cat of {number} years" for number in range(20)]
    chat_home.learn(wordings[0])
    with inside_hermes(chat_home) as hermes:
        for wording in wordings[1:]:
            hermes("hook", "pre_tool_call", REMOVAL)
            chat_home.revise("a cat", wording)

        def all_are_in_git():
            chat_home.run("sync")
            history = chat_home.git("log", "-p", "--", chat_home.note())
            return all(wording in history for wording in wordings)

        assert eventually(all_are_in_git)


def test_only_an_edit_or_a_removal_starts_a_script(chat_home):
    (chat_home.home / "scripts" / ARCHIVE.name).write_text("open('ran', 'a').write('x')")
    add, ran = {"action": "add", "content": "x"}, chat_home.home / "scripts/ran"
    batch = {"target": "memory", "operations": [add, {"action": "patch"}]}
    with inside_hermes(chat_home) as hermes:
        for tool, args in ("terminal", REMOVAL["args"]), ("memory", add), ("memory", 7):
            call = {"tool_name": tool, "args": args, "result": '{"success": true}'}
            assert (
                hermes("hook", "pre_tool_call", call) + hermes("hook", "post_tool_call", call) == []
            )
        hermes("hook", "pre_tool_call", {"tool_name": "memory", "args": batch})
        assert eventually(lambda: ran.exists() and ran.read_text())
    assert ran.read_text() == "x"


WAITING = "import os, time\nopen('mark', 'w')\nwhile os.path.exists('mark'): time.sleep(0.01)\n"


def test_scripts_that_hang_or_fail_stop_neither_a_write_nor_the_event_loop(chat_home):
    script, mark = chat_home.home / "scripts" / ARCHIVE.name, chat_home.home / "scripts/mark"
    refusal = {**REMOVAL, "result": '{"success": false}'}
    with inside_hermes(chat_home) as hermes:
        script.write_text(WAITING)
        assert "doctor" in hermes("line_that_waits_for_the_loop", "show", str(mark))
        assert hermes("hook", "pre_tool_call", REMOVAL) == []
        assert hermes("hook", "post_tool_call", refusal) == []
        assert eventually(mark.exists)
        for spoil in (
            lambda: script.write_text("raise OSError('hunter2000')"),
            lambda: script.write_text("print('hunter2000')\ndef main(): pass"),
            lambda: script.parent.rename(chat_home.root / "away"),
        ):
            spoil()
            assert hermes("hook", "pre_tool_call", REMOVAL) == []
            reply = hermes("line", "show")
            assert "doctor" in reply and "hunter" not in reply
    (chat_home.root / "away/mark").unlink()


@slow
@pytest.mark.parametrize("more", [[], ["--hook"]])
def test_it_hears_what_the_background_review_is_refused(synced, more):
    synced.set_limits(USER=synced.used())
    init(synced, "--chat", *more)
    with answering(model.saving("Keeps bees")) as address:
        review = sys.executable, PROJECT / "tests/support/review.py", address
        shell(*review, env={"HERMES_HOME": synced.home, "HERMES_DISABLE_LAZY_INSTALLS": 1})
    heard = synced.records / "rescue.json"
    assert eventually(lambda: heard.exists() and heard.read_text().count("bees") == 1 + len(more))
    synced.archive("rescue", "--defer-alerts")
    assert synced.archived() == ["Keeps bees"]
    assert "1 fact was refused" in synced.run("sync", "--quiet").stdout
