"""The figures of docs/development.md for `tidy`, from model-written stores and answers."""

import json
import re
from collections import Counter

import pytest
from support.manual import section
from support.tidy import SAMPLES, fill_from_sample, propose

NAMES = sorted(path.name for path in SAMPLES.iterdir() if path.is_dir())
REVIEW = json.loads((SAMPLES / "review.json").read_text())


def measure(world, name):
    """Apply the sound changes of a sample's answer, and count what came of it."""
    sample = fill_from_sample(world, name)
    found = propose(world, (SAMPLES / name / "answer.txt").read_text())
    sound = [change["entries"] for change in found["changes"] if change["verdict"] == "sound"]
    world.archive("tidy", "--apply", found["code"])
    store, marks = sample["store"], sample["marks"]
    archived = {re.sub("⟦.*?⟧", lambda mark: marks[mark[0]], text) for text in world.archived()}
    assert {*world.memory(store), *archived} >= set(sample["entries"])
    assert world.used(store) == found["stores"][0]["after"]
    return Counter(
        stores=1,
        relieved=world.used(store) < 0.8 * sample["limit"],
        changes=len(found["changes"]) + len(found["refused"]),
        sound=len(sound),
        harmful=sum(each["sample"] == name and each["entries"] in sound for each in REVIEW),
        refused=len(sample["refused"]),
        back=len(set(sample["refused"]).intersection(world.memory(store))),
    )


@pytest.mark.parametrize(
    ("label", "names"), [("Tuned on", NAMES[:12]), ("Not tuned on", NAMES[12:])]
)
def test_the_manual_has_the_figures(world, label, names):
    total = Counter()
    for name in names:
        total.update(measure(world.but(home=name, vault=f"{name}-vault"), name))
    row = "{relieved} of {stores} | {sound} of {changes} | {harmful} | {back} of {refused}"
    table = section("docs/development.md", "How well tidy works")
    assert f"| {label} | {row.format_map(total)} |" in table
    if label == "Tuned on":
        assert total["relieved"] >= 10 and total["sound"] >= 0.85 * total["changes"]
        assert not total["harmful"]
