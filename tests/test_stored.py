"""What earlier releases stored must still open. These samples never change."""

import json

NOTE = """---
source: hermes-agent
type: user
last_synced: 2026-12-25T11:12:46+00:00
entries: 2
revision: r3a4c543089
---

## Entry 1
```verbatim
100%% sure
```
"""
REVISION = (
    '{"format": 1, "checksum": "bf3850a25357bd49", "data": {"base": ["100%% sure", "Plays chess"], '
    '"follows": "", "seen": [], "dropped": [], "conflicts": [], "written": "", "source": "agent", '
    '"summary": ""}}'
)
ARCHIVED = """---
source: hermes-agent
type: archive
store: USER
id: "29e195cf"
archived: 2026-12-25T11:41:38+00:00
reason: "gave it up"
---

## Entry
Drinks coffee without sugar
"""
WRAPPER = """# Part of hermes-memory-sync
ARGUMENTS = [
    'sync',
    '--quiet',
    '--folder=_hermes',
    '--two-way',
]
"""


def test_format_1_note_revision_archive_file_and_trailer(world):
    world.learn("100%% sure", "Plays chess")
    (world.folder / "archive").mkdir(parents=True)
    (world.records / "revisions").mkdir(parents=True)
    world.note().write_text(NOTE)
    (world.records / "revisions/USER-r3a4c543089.json").write_text(REVISION)
    (world.folder / "archive/20261225T114138-USER-29e195cf.md").write_text(ARCHIVED)
    world.git("init")
    world.git("add", ".")
    world.git("commit", "-m", "Restore: USER +1\n\nHermes-Sync-Source: restore")
    assert world.json("log")["events"][0]["source"] == "restore"
    assert (
        json.loads(world.archive("list", "--json").stdout)["entries"][0]["reason"] == "gave it up"
    )
    world.run("import")
    world.archive("promote", "USER", "29e195cf")
    assert world.memory() == ["100%% sure", "Drinks coffee without sugar"]


def test_format_1_wrapper_keeps_its_options(world):
    world.run("init", "--no-cron")
    [wrapper] = world.home.glob("scripts/hermes-memory-sync-*.py")
    wrapper.write_text(WRAPPER)
    world.run("init", "--no-cron")
    assert "--two-way" in wrapper.read_text() and "import main" in wrapper.read_text()
