"""Ways to take `tidy` through its steps, and the model-written stores and answers for it."""

import json
import re

import hermes_memory_sync as engine
from support.chats import chatting
from support.programs import PROJECT
from support.world import add_skill

SAMPLES = PROJECT / "tests/samples/tidy"


def fill_from_sample(world, name):
    """Give a world a sample's store, pins, skills and refused facts, and return the sample.

    Marks are random, and its answer has them, so they are recorded here as the prompt had them.
    """
    sample = json.loads((SAMPLES / name / "store.json").read_text())
    store, entries = sample["store"], sample["entries"]
    world.set_limits(**{store: sample["limit"]})
    world.memory_file(store).write_text("\n§\n".join(entries))
    engine.RecordFile(world.records / "secrets.json").save(engine.SecretsRecord(sample["marks"]))
    for skill, description in sample["skills"].items():
        add_skill(world.home / "skills", skill, f"name: {skill}\ndescription: {description}")
    world.run("sync", code=None)  # If the store had other entries, that is a mass removal.
    headings = re.findall(r"(?m)^## Entry \d+$", world.text(store))
    for index in sample["pinned"]:
        world.edit(f"{headings[index]}\n", f"{headings[index]} #pin\n", store)
    with chatting(world) as chat:
        for fact in sample["refused"]:
            assert not chat.turn(fact, target=store.lower())["success"]
    return sample


def ids(*entries):
    return [engine.entry_id(entry) for entry in entries]


def reword(text, *entries):
    return {"entries": ids(*entries), "text": text}


def archive(*entries):
    return {"entries": ids(*entries), "archive": "It is over"}


def to_skill(name, *entries, description=""):
    return {"entries": ids(*entries), "skill": name, "description": description}


def answer(world, text, *options, code=0):
    """Give `tidy` an answer, which is a list of changes, a text or bytes."""
    path = world.root.parent / "answer.txt"
    text = json.dumps({"changes": text}) if isinstance(text, list) else text
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return world.archive("tidy", "--answer", path, *options, code=code)


def propose(world, text, *options, code=0):
    return json.loads(answer(world, text, *options, "--json", code=code).stdout)


def tidy(world, changes, *options):
    """Propose these changes and apply the sound ones. Returns what that prints."""
    return world.archive("tidy", "--apply", propose(world, changes, *options)["code"]).stdout
