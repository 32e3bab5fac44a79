"""Whatever a model answers, `tidy` loses no entry, and changes nothing before `--apply`.

ANSWERS=500 tests/run tests/promises/test_any_answer.py tries more seeds.
"""

import json
import random
import re

import pytest
from support.chats import chatting, replace
from support.depth import number_of
from support.inputs import PIECES
from support.tidy import answer
from support.world import FOUR, snapshot

PINNED, LOCAL, WAITING = FOUR[:3]
ENTRIES = [
    *FOUR,
    "Guest wifi password: hunter2000, on the fridge",
    "Never deploy on a Friday,\n- and not after 17:00",
    "To ship: 1) pull 2) run ~/bin/ship.sh 3) purge the cache",
    "旧项目的服务器在上海，已经关闭",
    "The shop opens at 8",
]
REFUSED = ["Keeps bees on the roof", "The shop opens at 9, and on Sundays"]
JUNK = [
    None,
    True,
    7,
    "",
    "../x",
    "a/b",
    "\ud800",
    [],
    [[]],
    {},
    "⟦credential-0a1b2c3d⟧",
    "x" * 999,
]


def prepare(world):
    for store in ("USER", "MEMORY"):  # The same entries, so that an id may mean either.
        world.learn(*ENTRIES, store=store)
    world.set_limits(USER=world.used(), MEMORY=world.used())
    world.run("sync")
    world.edit("## Entry 1\n", "## Entry 1 #pin\n")
    world.edit("## Entry 2\n", "## Entry 2 #local\n")
    world.edit(WAITING, "Drinks green tea")
    with chatting(world) as chat:
        chat.turn(REFUSED[0], replace("shop", REFUSED[1]))
    world.archive("rescue")


def random_change(rng, rows):
    chosen = rng.sample(rows, rng.choice([1, 1, 1, 2, 3]))
    words = [word for row in chosen for word in row["text"].split(" ") if rng.random() < 0.8]
    words += rng.choices(PIECES, k=rng.choice([0, 0, 0, 2]))
    kinds = [
        {"text": " ".join(words)},
        {"text": rng.choice([*chosen, rng.choice(rows)])["text"]},
        {"archive": " ".join(words[:3])},
        {"skill": rng.choice(["ship", "notes"]), "description": " ".join(words[:3])},
    ]
    change = {"entries": [row["id"] for row in chosen], **rng.choice(kinds)}
    if rng.random() < 0.2:
        change[rng.choice([*change, "text", "skill"])] = rng.choice(JUNK)
    return change


def random_answer(rng, prompt):
    rows = [json.loads(line) for line in re.findall(r'(?m)^\{"store": "\w+", "id".*', prompt)]
    text = json.dumps({"changes": [random_change(rng, rows) for _ in range(rng.randrange(12))]})
    cut = rng.randrange(len(text))
    return rng.choice([text] * 8 + [text[:cut], text[:cut] + rng.choice(PIECES) + text[cut:]])


def holdings(world, store):
    """Return what Hermes has of a store and what the archive has, with the real credential."""
    archived = (re.sub("⟦.*⟧", "hunter2000", e["text"]) for e in world.found("list", store))
    return world.memory(store), set(archived)


@pytest.mark.parametrize("seed", range(number_of("ANSWERS", quick=20, in_full=200)))
def test_every_original_is_in_memory_or_in_the_archive(shared, seed):
    world, rng = shared(prepare), random.Random(seed)
    before = snapshot(world.root)
    text = random_answer(rng, world.archive("tidy", "--prompt").stdout)
    found = json.loads(answer(world, text, "--json", code=None).stdout)
    assert {p: d for p, d in snapshot(world.root).items() if "tidy" not in p.parts} == before
    if not found.get("code"):
        return
    numbers = [each["number"] for each in found["changes"]]
    done = world.archive("tidy", "--apply", found["code"], *numbers[rng.randrange(len(numbers)) :])
    for store, originals in (("USER", [*ENTRIES, *REFUSED]), ("MEMORY", ENTRIES)):
        memory, archived = holdings(world, store)
        assert {*memory, *archived} >= set(originals) and world.used(store) <= len(
            "123".join(ENTRIES)
        )
    assert {PINNED, WAITING} <= set(world.memory()) and world.waiting() == 1
    assert b"hunter" not in world.git_objects()
    assert {path.name for path in world.home.glob("skills/*")} <= {"ship", "notes"}
    world.run("undo", re.search(r"To undo: .* undo (\w+)", done.stdout)[1])
    assert [holdings(world, s) for s in ("USER", "MEMORY")] == [
        (ENTRIES, {*REFUSED}),
        (ENTRIES, set()),
    ]
    assert re.findall(r"#(?:pin|local)\n(.*)", world.text()) == [PINNED, LOCAL]
