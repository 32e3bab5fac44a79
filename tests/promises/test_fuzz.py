"""Seeded damage to each kind of file that we parse: no crash, and no entry is lost.

FUZZ=500 tests/run tests/promises/test_fuzz.py damages each kind that often.
"""

import json
import random

import pytest
from support.chats import chatting
from support.depth import number_of
from support.machines import machines, settle
from support.tidy import archive, propose, reword
from support.world import FOUR, add_whole_skill

ROUNDS = number_of("FUZZ", quick=2, in_full=20)
SIGNS = "--- \n \r \t \0 : - # | \\ \" ' ` ``` %% § { } [ ] , = $ ${ & * \ufeff \uff0b ⟦ 0 -1 1e999"
PIECES = [
    *(sign.encode() for sign in SIGNS.split(" ")),
    *(b"\xff", b"\\ud800", b"\n## Entry\n", b"\n<<<<<<< a\n", b"null", b"9" * 5000, b"[" * 3000),
]
VALUES = [None, True, -1, 1.5, 10**30, "", "a b", "\ud800", "../x", [], [[]], [""], {}, {"": 1}]
STATUS, SYNC, LIST = ("run", "status"), ("run", "sync", "--share"), ("archive", "list")
FOLDER = "Documents/*/_hermes"
KINDS = {  # The files, and the commands that read them.
    "note": (f"{FOLDER}/USER.md", [("run", "diff"), SYNC, ("run", "log")]),
    "SOUL note": (f"{FOLDER}/SOUL.md", [("run", "diff"), SYNC]),
    "overview": (f"{FOLDER}/overview.md", [SYNC]),
    "archive index": (f"{FOLDER}/archive-index.md", [SYNC]),
    "skills index": (f"{FOLDER}/skills-index.md", [("run", "rebuild", "--dry-run"), SYNC]),
    "archive file": (f"{FOLDER}/archive/*", [LIST, SYNC]),
    "ledger": (f"{FOLDER}/**/shared.md", [STATUS, SYNC]),
    "record": ("server/memory-sync/**/*.json", [STATUS, ("archive", "rescue"), SYNC]),
    "undo record": ("server/memory-sync/undo/*.json", [("run", "undo"), SYNC]),
    "memory file": ("server/memories/MEMORY.md", [("archive", "suggest", "--target=1"), SYNC]),
    "answer": ("answer.txt", [("archive", "tidy", "MEMORY", "--answer", "answer.txt")]),
    "proposal": ("server/memory-sync/tidy/*", [("archive", "tidy", "--apply", "0000")]),
    "config.yaml": ("server/config.yaml", [STATUS, SYNC, ("run", "init", "--no-cron")]),
    # Its path, if cut short, could name a real folder, so the sync is given the vault.
    ".env": ("server/.env", [STATUS, (*SYNC, "--vault", "Documents/Obsidian Vault")]),
    "skill": ("server/skills/*/SKILL.md", [SYNC]),
    "hub lock": ("server/skills/.hub/lock.json", [SYNC]),
    "waiting write": ("server/pending/memory/*", [STATUS, SYNC]),
    "wrapper": ("server/scripts/hermes-memory-sync-*.py", [("run", "init", "--no-cron")]),
    "state.db": ("server/state.db", [("archive", "rescue"), ("archive", "why", "chess")]),
}


def prepare(world):
    server, laptop, _ = machines(world)
    server.learn(*FOUR, "Collects `stamps`", "Wifi password: hunter2000")
    server.learn("The blog deploys with make", "Backups run nightly", store="MEMORY")
    server.memory_file("SOUL").write_text("Be calm.\n\nBe brief.\n")
    add_whole_skill(server.home / "skills", "deploy", "deploy")
    (server.home / "skills/.hub").mkdir()
    (server.home / "skills/.hub/lock.json").write_text(
        '{"installed": {"a": {"install_path": "a"}}}'
    )
    server.archive("archive", "USER", "stamps", "--reason", "gave it up")
    server.run("init", "--no-cron", "--share", "--warn-at", "80", "--machine", "server", "--chat")
    settle(server, laptop)
    laptop.revise("blog", "The blog deploys with just", store="MEMORY")
    laptop.share()
    with chatting(server) as chat:
        chat.turn("Keeps bees. " * 200)
        server.set_limits(USER=2000, more="  write_approval: true\n")
        chat.turn("Owns a cat")
    server.archive("rescue")
    server.share()
    server.set_limits()
    changes = [
        archive("The blog deploys with just"),
        reword("Nightly backups", "Backups run nightly"),
    ]
    (world.root / "answer.txt").write_text(json.dumps({"changes": changes}))
    code = propose(server, changes, "MEMORY")["code"]
    (server.records / f"tidy/{code}.json").rename(server.records / "tidy/0000.json")


def damaged(data, rng):
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(data) + 1)
        end = start + rng.choice([0, 0, 1, 8, 80, len(data)])
        other = data[rng.randrange(len(data) + 1) :][:40]
        data = data[:start] + rng.choice([b"", other, *rng.sample(PIECES, 2)]) + data[end:]
    return data


def spoil_a_value(data, rng):
    """Replace one value, at any depth."""
    key = rng.choice(list(data) if isinstance(data, dict) else range(len(data)))
    if isinstance(data[key], (dict, list)) and data[key] and rng.random() < 0.8:
        spoil_a_value(data[key], rng)
    else:
        data[key] = json.loads(json.dumps(rng.choice(VALUES)))


def survives(server, commands):
    """A crash fails the call itself."""
    for program, *arguments in commands:
        getattr(server, program)(*arguments, code=None)
    assert set(FOUR) <= set(server.memory_file().read_text().split("\n§\n"))


@pytest.mark.parametrize("kind", KINDS)
def test_damaged_bytes(shared, kind):
    pattern, commands = KINDS[kind]
    for seed in range(ROUNDS):
        print("seed", seed)
        world, rng = shared(prepare), random.Random(f"{kind} {seed}")
        path = rng.choice(sorted(world.root.glob(pattern)))
        path.write_bytes(damaged(path.read_bytes(), rng))
        survives(machines(world)[0], commands)


@pytest.mark.parametrize("kind", ["hub lock", "record", "waiting write", "overview"])
def test_what_is_too_deep_or_too_long_for_python(shared, kind):
    pattern, commands = KINDS[kind]
    world = shared(prepare)
    for path in world.root.glob(pattern):
        path.write_text("[" * 9999 if kind != "overview" else f"---\nstate: s-{'9' * 9999}\n---\n")
    survives(machines(world)[0], commands)


def test_a_ledger_with_wrong_values_and_the_right_checksum(shared):
    for seed in range(3 * ROUNDS):
        print("seed", seed)
        server, laptop, _ = machines(shared(prepare))
        laptop.rewrite_ledger(lambda data, seed=seed: spoil_a_value(data, random.Random(seed)))
        survives(server, [STATUS, SYNC])
