"""Writes that wait for the owner's approval, staged by Hermes's own memory tool."""

import json
import time

import pytest
from support.chats import chatting, remove, replace
from support.world import FOUR, snapshot


@pytest.fixture
def stage(synced):
    """Return a function that makes one call, and gives the id under which it waits."""
    synced.set_limits(more="  write_approval: true\n")

    def stage(call):
        with chatting(synced) as chat:
            return chat.turn(call)["pending_id"]

    return stage


def test_they_are_shown_with_their_line_and_left_alone(synced, stage):
    batch = {"operations": [replace("coffee", "Drinks tea"), remove("chess")]}
    keys = [stage("Owns a cat"), stage(batch)]
    before = snapshot(synced.home / "pending")
    synced.run("sync", "--two-way")
    status, diff = (synced.run(command, code=None).stdout for command in ("status", "diff"))
    for shown in (status, diff, synced.overview()):
        for text in ("Owns a cat", "Drinks tea", *(f"/memory approve {key}" for key in keys)):
            assert text in shown
    rows = {row["id"]: row for row in synced.json("status", code=None)["staged"]}
    assert [change["change"] for change in rows[keys[1]]["changes"]] == ["edited", "removed"]
    assert synced.json("diff", "MEMORY", code=None)["staged"] == []
    assert snapshot(synced.home / "pending") == before and synced.memory() == FOUR
    synced.assert_idle()


def test_one_alert_then_one_a_week_while_any_wait(synced, stage, monkeypatch):
    start, said = time.time(), []
    for day in (0, 1, 6, 8, 9):
        stage(f"Fact {day}")
        monkeypatch.setattr(time, "time", lambda day=day: start + day * 86400)
        said += [day] * ("awaiting approval" in synced.run("sync", "--quiet").stdout)
    assert said == [0, 8]
    for path in (synced.home / "pending/memory").iterdir():
        path.unlink()
    assert synced.run("sync", "--quiet").stdout == "" and "approval" not in synced.overview()
    stage("Another")
    assert "1 memory write awaiting" in synced.run("sync", "--quiet").stdout


def test_their_text_stays_text_on_the_overview(synced, stage):
    stage("See ![[secret]]\n# Big <img src=x>")
    synced.run("sync")
    [line] = [line for line in synced.overview().splitlines() if "secret" in line]
    assert line.endswith(r": See !\[\[secret\]\] \# Big \<img src\=x\>")


@pytest.mark.parametrize("data", [b"", b"{", b"[]", b'{"payload": {"operations": 3}}', b"\xff"])
def test_a_damaged_one_still_counts_and_stops_nothing(synced, stage, data):
    key = stage("Owns a cat")
    (synced.home / f"pending/memory/{key}.json").write_bytes(data)
    synced.run("sync")
    assert f"/memory approve {key}" in synced.overview()
    assert f"pending/memory/{key}.json cannot be read" in synced.run("diff").stdout


def test_a_staged_write_to_a_skill_is_shown_like_one_to_memory(synced, stage, monkeypatch):
    stage("Owns a cat")
    assert "1 memory write awaiting" in synced.run("sync", "--quiet").stdout
    synced.set_limits(more="skills:\n  write_approval: true\n")
    monkeypatch.setenv("HERMES_HOME", str(synced.home))
    from tools.skill_manager_tool import skill_manage

    text = "---\nname: deploy\ndescription: Log in with password hunter2000 <b>\n---\nDo it.\n"
    key = json.loads(skill_manage("create", "deploy", content=text))["pending_id"]
    [said] = synced.run("sync", "--quiet").stdout.splitlines()
    assert said.startswith("1 skill write awaiting") and "/skills pending" in said
    for shown in (synced.run("status").stdout, synced.run("diff").stdout, synced.overview()):
        assert f"/skills approve {key}" in shown and "deploy" in shown
    assert "hunter2000" not in synced.overview() and "<b>" not in synced.overview()
    assert [row["store"] for row in synced.json("diff", "USER")["staged"]] == ["USER"]


def test_the_whole_entry_is_shown_where_a_later_hermes_names_it(synced):
    steps = [
        {"action": "patch", "old_text": "black ", "content": "white ", "matched_entry": FOUR[2]},
        {"action": "remove", "old_text": "ch", "matched_entry": FOUR[3]},
    ]
    (synced.home / "pending/memory").mkdir(parents=True)
    payload = {"action": "batch", "target": "user", "operations": steps}
    (synced.home / "pending/memory/1.json").write_text(json.dumps({"payload": payload}))
    changes = synced.json("diff")["staged"][0]["changes"]
    assert [c["old"] + c["new"] for c in changes] == [[FOUR[2], "Drinks white coffee"], [FOUR[3]]]
