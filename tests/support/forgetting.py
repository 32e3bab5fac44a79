"""An entry to forget, and the search for what is left of it."""

from support.world import FOUR, snapshot

FIRST = "Meets Zelda_Quist in Malmö *secretly*"
SECRET = f"{FIRST} on Fridays, " + "and has told nobody " * 5 + "yet"
CAT = "Owns a cat"


def traces(world, word=b"zelda"):
    files = snapshot(world.home, world.vault) | {"git": world.git_objects()}
    return [str(path) for path, data in files.items() if word in data.lower()]


def spread(world):
    """Put the entry, in two wordings, wherever we keep text. The owner keeps a diary meanwhile."""
    world.learn(*FOUR)
    for day, step in enumerate([
        lambda: world.learn(FIRST),
        lambda: world.revise("Zelda", SECRET),
        lambda: world.archive("archive", "USER", "Zelda", "--to-skill", "people"),
        lambda: world.archive("promote", "USER", "Zelda"),
        lambda: (world.learn(CAT), world.run("export")),
        lambda: world.edit("Entry 5", "Entry 5 #pin"),
    ]):  # fmt: skip
        world.run("sync", "--whole-vault")
        (world.vault / "Diary.md").write_text(f"Day {day}")
        step()
    world.run("sync", "--whole-vault")


def for_good(world, *words, code=0):
    """Forget with a rewrite of the history, and return what that prints."""
    output = world.archive("forget", *words, "--rewrite-history", "--yes", code=code).stdout
    assert code is None or ("It is gone" in output) == (code == 0), output
    return output
