"""Git merges our files by entry: in `--pull`, and in a clone that has the merge driver."""

import shutil
import sys

import pytest
from support.depth import slow
from support.programs import SYNC, needs, shell
from support.pulls import JOB, write
from support.world import FOUR, add_skill, snapshot


@pytest.fixture(params=["--pull", "pull --no-rebase", pytest.param("pull --rebase", marks=slow)])
def meet(request, synced, laptop):
    """Return a function that brings two diverged sides together, on the server or the laptop."""

    def meet():
        synced.run("sync", "--defer-alerts")
        laptop.commit_all()
        if request.param != "--pull":
            shell(SYNC, "merge-driver", "--install", cwd=laptop.vault, env={"HOME": laptop.vault})
            synced.run("sync", "--push", "--defer-alerts")
            laptop.git(*request.param.split(), "--no-edit")
        laptop.git("push")
        said = synced.run(*JOB).stdout
        laptop.git("pull", "--ff-only")
        assert laptop.head() == synced.head() and synced.git("status", "--porcelain") == ""
        return said

    return meet


def test_both_sides_entries_and_all_around_them_survive(synced, laptop, meet):
    synced.edit("black coffee", "black coffee %%two cups%%")
    synced.edit("type: user\n", "type: user\ntags:\n  - server\nseen: 1\n")
    synced.edit("## Entry 1", "Above.\n\n## Entry 1")
    synced.append("Typed on the server")
    synced.learn("Owns a cat")
    synced.revise("coffee", "Drinks white coffee")
    synced.forget("chess")
    laptop.edit("## Entry 3", "## Entry 3: Coffee")
    laptop.edit("black coffee", "black coffee %%no sugar%% ^tea")
    laptop.edit("Plays chess", "Plays chess\n%%since 2019%%")
    laptop.edit("type: user\n", "type: user\ntags:\n  - laptop\nseen: 2\n")
    laptop.edit("Surabaya", "Bandung")
    laptop.append("Runs at dawn")
    assert meet() == ""
    added = {"Typed on the server", "Owns a cat", "Runs at dawn"}
    assert synced.memory()[:3] == [FOUR[0], "Lives in Bandung", "Drinks white coffee"]
    assert set(synced.memory()[3:]) == added and laptop.entries() == synced.memory()
    kept = ["3: Coffee\nDrinks white", "%%two cups%%", "%%no sugar%%", "^tea", "%%since 2019%%"]
    kept += ["Above.", "tags:\n", "  - server\n", "  - laptop\n", "seen:"]
    assert [text for text in kept if laptop.text().count(text) != 1] == []


def test_rival_edits_stay_side_by_side_until_the_owner_chooses(synced, laptop, meet):
    synced.revise("Surabaya", "Lives in Malang")
    laptop.edit("Surabaya", "Bandung")
    assert "conflict: you and the agent" in meet()
    assert laptop.entries() == [FOUR[0], "Lives in Malang", "Lives in Bandung", *FOUR[2:]]
    synced.learn("Owns a cat")
    laptop.edit("short", "brief")
    assert meet() == "" and "Lives in Bandung" not in synced.memory()
    assert laptop.text().count("conflict") == 1
    synced.edit("Lives in Malang", "")
    synced.run("import")
    assert synced.memory()[1:] == ["Lives in Bandung", *FOUR[2:], "Owns a cat"]
    assert "conflict" not in synced.text()


def test_generated_files_never_conflict(synced, laptop, meet):
    skill = add_skill(synced.home / "skills", "mine", body="One\n")
    skill.with_name("more.txt").write_text("One\n")
    meet()
    for path in skill.parent.iterdir():
        path.write_text("Two\n")
    write(laptop, {"_hermes/skills/mine/more.txt": "My own words\n"})
    synced.learn("Owns a cat")
    write(
        laptop, dict.fromkeys(["_hermes/overview.md", "_hermes/skills/mine.md"], "My own words\n")
    )
    laptop.edit("state: ", "tags: x\nstate: x", "skills-index")
    meet()
    assert "Owns a cat" in (laptop.folder / "overview.md").read_text()
    for name in ("mine.md", "mine/more.txt"):
        assert (laptop.folder / "skills" / name).read_text() == "Two\n"


def test_a_formatter_on_the_laptop_is_no_rival_of_the_agent(synced, laptop, meet):
    synced.learn("Edits __init__.py", "Reads __main__.py daily")
    meet()
    synced.revise("__main__", "Reads __main__.py weekly")
    laptop.note().write_text(laptop.text().replace("__", "**"))
    assert meet() == ""
    assert synced.memory() == [*FOUR, "Edits __init__.py", "Reads __main__.py weekly"]


def test_taking_back_a_formatters_work_does_not_undo_a_removal(synced, laptop, meet):
    synced.learn("Edits __init__.py")
    meet()
    laptop.edit("__init__", "**init**")
    laptop.publish()
    synced.run("sync", "--pull")
    laptop.edit("Edits **init**.py", "")
    meet()
    assert synced.memory() == FOUR


def test_the_owners_files_are_merged_by_gits_rules_whatever_their_names(synced, laptop, meet):
    names = ["_hermes/skills/ideas.md", "_hermes/notes/overview.md", "Journal.md"]
    (laptop.vault / ".gitattributes").write_text("Journal.md merge=union\n")
    write(laptop, dict.fromkeys(names, "a\nb\nc\n"))
    meet()
    write(synced, dict.fromkeys(names[:2], "top\na\nb\nc\n") | {names[2]: "a\nb\nc\ntop\n"})
    write(laptop, dict.fromkeys(names, "a\nb\nc\nend\n"))
    synced.commit_all()
    meet()
    assert all({"top", "end"} < set((synced.vault / name).read_text().split()) for name in names)


def test_soul_merges_by_lines_and_a_collision_is_left_to_the_owner(synced, laptop, meet):
    soul = synced.memory_file("SOUL")
    soul.write_text("Be calm.\n\nBe brief.\n\nBe kind.")
    meet()
    soul.write_text("Be very calm.\n\nBe brief.\n\nBe kind.")
    laptop.edit("kind", "warm", "SOUL")
    assert "import SOUL\n" in meet()
    assert laptop.entries("SOUL") == ["Be very calm.\n\nBe brief.\n\nBe warm."]
    soul.write_text("Be very calm.\n\nBe terse.\n\nBe kind.")
    laptop.edit("brief", "thorough", "SOUL")
    assert "changed the same lines" in meet()
    assert all(word in laptop.text("SOUL") for word in ("terse", "thorough", "warm"))


def test_a_file_of_ours_that_one_side_deleted_keeps_the_others_change(synced, laptop):
    synced.archive("archive", "USER", "chess")
    synced.run(*JOB)
    laptop.git("pull")
    [archived] = laptop.folder.glob("archive/*")
    archived.write_text(archived.read_text() + "%%mine%%\n")
    laptop.note().unlink()
    laptop.publish()
    synced.archive("promote", "USER", archived.stem)
    synced.archive("archive", "USER", "coffee")
    synced.run(*JOB)
    assert synced.entries() == synced.memory() == [*FOUR[:2], FOUR[3]]
    texts = snapshot(synced.folder / "archive").values()
    assert sorted((b"chess" in text, b"mine" in text) for text in texts) == [(0, 0), (1, 1)]


def test_a_conflict_in_the_owners_notes_stops_the_pull_and_touches_nothing(synced, laptop):
    for side in (synced, laptop):
        (side.vault / "Diary.md").write_text(f"Written in {side.vault.name}\n")
    laptop.append("Runs at dawn")
    laptop.publish()
    synced.learn("Owns a cat")
    errors = synced.run(*JOB, "--whole-vault", code=1).stderr
    assert "conflict in Diary.md" in errors and synced.git("status", "--porcelain") == ""
    assert synced.entries() == synced.memory() == [*FOUR, "Owns a cat"]
    shell("sh", "-c", errors.split("Run ")[1], cwd="/", code=1)
    assert synced.git("diff", "--name-only", "--diff-filter=U") == "Diary.md"


def test_the_owners_other_work_is_merged_or_left_as_it_was(synced, laptop):
    (synced.vault / "Diary.md").write_text("a\nb\nc\nd\ne\n")
    synced.run(*JOB, "--whole-vault")
    laptop.git("pull")
    laptop.git("mv", "Diary.md", "Journal.md")
    (laptop.vault / "Draft.md").write_text("Theirs")
    laptop.publish()
    (synced.vault / "Diary.md").write_text("a\nb\nc\nd\nE\n")
    synced.commit_all()
    for name in ("Draft.md", "Staged.md"):
        (synced.vault / name).write_text("Mine")
    synced.git("add", "Staged.md")
    assert "Draft.md: the pull would overwrite this" in synced.run(*JOB, code=1).stderr
    (synced.vault / "Draft.md").rename(synced.vault / "Loose.md")
    synced.run(*JOB)
    assert (synced.vault / "Journal.md").read_text().endswith("E\n")
    assert synced.git("status", "--porcelain") == "A  Staged.md\n?? Loose.md"


def test_a_damaged_note_is_never_merged(synced, laptop):
    synced.learn("Owns a cat")
    synced.run("sync")
    laptop.edit("Lives", "%% Lives")
    laptop.publish()
    errors = synced.run("sync", "--pull", code=1).stderr
    assert errors.startswith("error: origin/") and "comment is still open" in errors
    laptop.run("merge-driver", "--install")
    laptop.git("pull", "--no-rebase", synced.vault, code=1)
    assert all(text in laptop.text() for text in ("<<<<<<<", "%% Lives", "Owns a cat"))


@needs("git-crypt")
def test_encrypted_notes_are_merged_and_stay_encrypted(world):
    world.git("init")
    shell("sh", "-ec", "git-crypt init; git-crypt export-key ~/key", cwd=world.vault)
    (world.vault / ".gitattributes").write_text("_hermes/** filter=git-crypt\n")
    world.learn(*FOUR)
    world.commit_all()
    laptop = world.clone(world.add_remote())
    shell("git-crypt", "unlock", world.root / "key", cwd=laptop.vault)
    laptop.run("merge-driver", "--install")
    for number in range(2):
        laptop.append(f"Laptop {number}")
        laptop.commit_all()
        laptop.git("pull", "--no-rebase", "--no-edit")
        laptop.git("push")
        world.learn(f"Server {number}")
        world.run("sync")
        world.run(*JOB)
    assert len(world.memory()) == 8
    assert b"chess" not in world.git_objects() + laptop.git_objects()


def test_installing_needs_a_clone_and_can_be_repeated(synced, laptop):
    assert "Run this in a clone" in shell(SYNC, "merge-driver", "--install", code=1).stderr
    attributes = laptop.vault / ".git/info/attributes"
    attributes.write_text("*.png binary")
    (laptop.vault / "_hermes").rename(laptop.vault / "My [AI]")
    for _ in range(2):
        laptop.run("merge-driver", "--install", "--folder", "My [AI]")
    assert attributes.read_text().count("USER.md") == attributes.read_text().count("binary\n") == 1
    paths = ["My [AI]/profiles/work/USER.md", "My [AI]/skills/a.md", "USER.md"]
    assert laptop.git("check-attr", "merge", *paths).count(": hermes-memory-sync") == 2


def test_a_pin_on_one_side_outlasts_a_removal_on_the_other(synced, laptop, meet):
    synced.forget("chess")
    laptop.edit("## Entry 4", "## Entry 4 #pin")
    meet()
    assert synced.memory() == FOUR and "#pin\nPlays chess" in laptop.text()


def test_the_driver_runs_from_cached_bytecode(synced):
    copy = shutil.copy(SYNC.with_name("hermes_memory_sync.py"), synced.root)
    shell(sys.executable, copy, "merge-driver", "--install", cwd=synced.vault)
    driver = synced.git("config", "merge.hermes-memory-sync.driver").partition(" merge-driver")[0]
    shell("sh", "-c", f"{driver} --version", env={"PYTHONDONTWRITEBYTECODE": 1})
    loading = shell("sh", "-c", f"{driver} --version".replace(" -I ", " -I -v ")).stderr
    assert f"code object from '{synced.root}/__pycache__/hermes_memory_sync." in loading
