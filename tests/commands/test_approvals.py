"""Writes that wait for the owner's approval, staged by Hermes's own memory tool."""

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
    assert f"cannot read pending/memory/{key}.json" in synced.run("diff").stdout
