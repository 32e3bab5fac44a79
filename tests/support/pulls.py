"""One pull with every kind of work in it, and what must hold after any fault in it."""

from support.world import FOUR, snapshot

JOB = ("sync", "--pull", "--two-way", "--push", "--quiet")
DIARY = "".join(f"Day {number}: nothing much happened\n" for number in range(1200))
BEFORE = {"Diary.md": DIARY, "Gone.md": "Old\n", "Trips": "A file\n"}
AFTER = {"Diary.md": f"First\n{DIARY}Last\n", "New/Idea.md": "New\n", "Trips/Bali.md": "Sun\n"}


def owners_files(world):
    files = {path.relative_to(world.vault): data for path, data in snapshot(world.vault).items()}
    return {str(p): data.decode() for p, data in files.items() if p.parts[0][0] not in "._"}


def write(world, files):
    for name, text in files.items():
        (world.vault / name).parent.mkdir(parents=True, exist_ok=True)
        (world.vault / name).write_text(text)


def prepare_pull(world):
    """The laptop has pushed, the hook has committed, and the agent has learned since."""
    world.learn(*FOUR)
    write(world, BEFORE)
    world.run("sync", "--whole-vault")
    laptop = world.clone(world.add_remote())
    laptop.git("rm", "Gone.md", "Trips")
    write(laptop, AFTER)
    laptop.edit("Surabaya", "Bandung")
    laptop.publish()
    world.learn("Owns a cat")
    world.run("sync")
    world.learn("Runs at dawn")
    write(world, {"Staged.md": "Mine\n"})
    world.git("add", "Staged.md")


def check_recovery(world):
    """The next run needs nobody, and leaves what an undisturbed one would have."""
    assert world.run(*JOB).stdout == ""
    memory = [FOUR[0], "Lives in Bandung", *FOUR[2:], "Owns a cat", "Runs at dawn"]
    assert world.memory() == world.entries() == memory
    assert owners_files(world) == {**AFTER, "Staged.md": "Mine\n"}
    assert world.git("status", "--porcelain", "--branch").splitlines()[1:] == ["A  Staged.md"]
    assert world.git("ls-remote", "origin", "HEAD").startswith(world.head())
    assert not list(world.vault.glob(".git/**/*.lock"))
