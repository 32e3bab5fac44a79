"""The skills index and the copies of custom skills."""

import json
import os
import shutil

import pytest
from support.world import add_skill, snapshot

import hermes_memory_sync as engine


def rows(world):
    lines = (world.folder / "skills-index.md").read_text().splitlines()
    return [line[2:-2].split(" | ") for line in lines if line.startswith("| ")][2:]


def test_the_index_lists_what_hermes_finds(world):
    skills = world.home / "skills"
    add_skill(skills, "media/gif-folder", 'name: gifs\ndescription: "Find \\"GIFs\\""')
    add_skill(skills, "web/scrape", "name: scrape\ndescription: >\n  Folded\n  text")
    add_skill(skills, "a/deploy", "name: deploy\ndescription: Use: when <x> | y")
    add_skill(skills, "b/deep/deploy", "name: deploy\ndescription: 'It''s other'")
    bare = add_skill(world.root, "shared/bare", body="No frontmatter\r\n")
    add_skill(world.root, "linked", "name: ../../escape")
    for hidden in (".archive/old", "a/deploy/references/old", "web/node_modules/x"):
        add_skill(skills, hidden, "name: hidden")
    (skills / "link").symlink_to(world.root / "linked")
    (skills / "a/circle").symlink_to(skills)
    (skills / ".bundled_manifest").write_text("gifs:0123\n")
    (skills / ".hub").mkdir()
    lock = {"installed": {"scrape": {"install_path": "web/scrape"}}}
    (skills / ".hub/lock.json").write_text(json.dumps(lock))
    (world.home / "config.yaml").write_text("skills:\n  external_dirs:\n  - ~/shared\n  - /none\n")
    world.run("sync")
    assert rows(world) == [
        ["⭐ [../../escape](./skills/escape.md)", "", "", "custom"],
        ["⭐ [bare](./skills/bare.md)", "", "", "custom"],
        ["⭐ [deploy](./skills/a-deploy.md)", "a", r"Use: when \<x\> \| y", "custom"],
        ["⭐ [deploy](./skills/b-deep-deploy.md)", "b/deep", "It's other", "custom"],
        ["gifs", "media", 'Find "GIFs"', "bundled"],
        ["scrape", "web", "Folded text", "hub"],
    ]
    assert (world.folder / "skills/bare.md").read_bytes() == bare.read_bytes()
    copies = {"escape.md", "bare.md", "a-deploy.md", "a-deploy", "b-deep-deploy.md"}
    assert set(os.listdir(world.folder / "skills")) == copies
    world.assert_idle()


def test_only_our_copies_are_removed(world):
    skill = add_skill(world.home / "skills", "mine", "name: mine")
    world.run("sync")
    (world.folder / "skills/notes.md").write_text("The owner's")
    shutil.rmtree(world.records)
    skill.write_text("Changed")
    world.run("sync")
    assert (world.folder / "skills/mine.md").read_text() == "Changed"
    shutil.rmtree(skill.parent)
    world.run("sync")
    assert [path.name for path in world.folder.glob("skills/*")] == ["notes.md"]


def test_a_skill_that_cannot_be_read_keeps_its_copy_and_stops_no_other(world):
    add_skill(world.root, "disk/far")
    near = add_skill(world.home / "skills", "near")
    (world.home / "config.yaml").write_text("skills: {external_dirs: [~/disk]}\n")
    world.run("sync")
    shutil.rmtree(world.root / "disk")
    near.unlink()
    near.symlink_to("gone")
    (world.home / "skills/.hub").mkdir()
    (world.home / "skills/.hub/lock.json").write_text('{"installed": []}')
    add_skill(world.home / "skills", "new")
    output = world.run("sync").stdout
    assert "disk: is missing" in output and "links to a missing file" in output
    assert sorted(path.stem for path in world.folder.glob("skills/*")) == ["far", "near", "new"]


def test_two_homes_do_not_take_turns_on_the_copies(world):
    other = world.but(home="other")
    add_skill(world.home / "skills", "only-here")
    for each in (world, other):
        add_skill(each.home / "skills", "both", body=str(each.home))
        each.run("sync")
    for each in (world, other):
        each.assert_idle()
    assert (world.folder / "skills/only-here.md").exists()


@pytest.mark.parametrize("name", ["skills/mine.md", "skills-index.md"])
def test_an_edit_to_a_generated_file_is_committed_and_reported_first(world, name):
    add_skill(world.home / "skills", "mine", "name: mine")
    world.run("sync")
    generated = (world.folder / name).read_text()
    (world.folder / name).write_text(generated + "My edit")
    assert "your edit was replaced" in world.run("sync").stdout
    assert world.git("show", f"HEAD~:_hermes/{name}").endswith("My edit")
    assert (world.folder / name).read_text() == generated
    world.assert_idle()


def test_a_file_of_the_owners_is_never_replaced(world):
    add_skill(world.home / "skills", "mine", "name: mine")
    (world.folder / "skills").mkdir(parents=True)
    (world.folder / "skills/mine.md").write_text("The owner's")
    assert "not made by this tool" in world.run("sync", code=3).stdout
    assert (world.folder / "skills/mine.md").read_text() == "The owner's"


def test_a_reverted_or_deleted_copy_is_generated_again(world):
    skill, copy = add_skill(world.home / "skills", "mine"), world.folder / "skills/mine.md"
    world.run("sync")
    skill.write_text("Changed")
    world.run("sync")
    current = snapshot(world.folder)
    for spoil in (lambda: world.git("revert", "--no-edit", "HEAD"), copy.unlink):
        spoil()
        assert snapshot(world.folder) != current
        world.run("sync")
        assert snapshot(world.folder) == current
        world.assert_idle()


def test_a_deleted_copy_comes_back_while_the_index_is_another_homes(world):
    add_skill(world.home / "skills", "mine")
    other = world.but(home="other")
    for each in (world, other):
        each.run("sync")
    (world.folder / "skills/mine.md").unlink()
    world.run("sync")
    assert (world.folder / "skills/mine.md").exists()
    for each in (other, world):
        each.assert_idle()


def test_an_idle_sync_reads_no_skill_yet_sees_an_edit_that_keeps_size_and_date(world, monkeypatch):
    skill = add_skill(world.home / "skills", "mine", body="Do this.")
    world.run("sync")
    with monkeypatch.context() as patches:
        patches.setattr(engine.InstalledSkills, "read", lambda _: pytest.fail("it read them"))
        world.assert_idle()
    before = skill.stat()
    skill.write_text("Do that.")
    os.utime(skill, ns=(before.st_atime_ns, before.st_mtime_ns))
    world.run("sync")
    assert (world.folder / "skills/mine.md").read_text() == "Do that."


def test_a_copy_that_a_revert_brought_back_is_removed_again(world):
    skill = add_skill(world.home / "skills", "mine")
    world.run("sync")
    shutil.rmtree(skill.parent)
    world.run("sync")
    world.git("revert", "--no-edit", "HEAD")
    assert (world.folder / "skills/mine.md").exists()
    world.run("sync")
    assert not (world.folder / "skills/mine.md").exists() and rows(world) == []


def test_the_same_skill_found_from_another_folder_gets_its_new_category(world):
    add_skill(world.root, "shared/ops/deploy")
    for folder, category in [("shared", "ops"), ("shared/ops", "")]:
        (world.home / "config.yaml").write_text(f"skills: {{external_dirs: [~/{folder}]}}")
        world.run("sync")
        assert rows(world)[0][1] == category


def test_skills_that_the_agent_creates_in_another_folder_are_copied(world):
    (world.home / "config.yaml").write_text("skills:\n  create_dir: ~/made\n")
    assert world.run("sync", "--quiet").stdout == ""
    for folder in ("mine", ".curator_backups/old"):
        add_skill(world.root / "made", folder)
    world.run("sync")
    assert os.listdir(world.folder / "skills") == ["mine.md"]


def test_no_copy_has_a_name_that_windows_keeps_for_a_device(world):
    for name in ("con", "NUL", "aux.x", "console"):
        add_skill(world.home / "skills", name)
    world.run("sync")
    copies = {"con_.md", "NUL_.md", "aux_.x.md", "console.md"}
    assert set(os.listdir(world.folder / "skills")) == copies
