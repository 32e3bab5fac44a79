"""The real formatters rewrite a vault of every sample, and none of that reaches Hermes."""

import pytest
from support.depth import slow, thorough
from support.inputs import SAMPLES
from support.programs import needs, shell
from support.world import add_skill, snapshot

import hermes_memory_sync as engine

FORMATTERS = {
    "prettier": "prettier --write .",
    "prettier, wrapping": "prettier --prose-wrap always --print-width 40 --write .",
    "markdownlint": "markdownlint --fix .",
    "mdformat": "mdformat .",
    "mdformat, wrapping": "mdformat --wrap 40 --number .",
}
AWKWARD = [
    "Imports go in __init__.py, and *never* in a_b_c.py",
    "Globs are *.md and *.txt",
    "Docs are at https://example.invalid/a_b?c=1&d=é, www.example.invalid and me@example.invalid",
    "Photos are in D:\\Photos\\2026 and [drafts] in E:\\",
    "#ops is the channel\n##Rules:\n* one\n+ two\n\n3) three\n7) four",
    "Title\n=====\nText with a break  \nand\ta tab, AT&amp;T, 5 * 3 and a ` tick",
    "| a | b |\n|-|:-:|\n| long cell | 茶 |",
    "> quoted\nlazily\n\n- [X] done\nand more\n\n    indented code",
    'Config:\n```json\n{"a":1,\n"b":[1,2]}\n```\n```js\nlet f = x => \'y\'\n```\n```sh\n$ ls\n```',
    "See [the page](<a b.md> 'its title') and ** spaced ** or ` code `",
    "2019. A year to remember",
]
SOUL = "# Who\nYou are __calm__.\n* Read *.md and *.txt\n* Keep D:\\Photos\n***\nAnswer in English."
JOB = ("sync", "--all-profiles", "--two-way", "--quiet")


def profiles(world):
    return [world, *(world.but(profile=f"sample{number}") for number in range(len(SAMPLES)))]


def prepare(world):
    memories = [engine.MEMORY.render(AWKWARD), *(sample.read_bytes() for sample in SAMPLES)]
    for profile, memory in zip(profiles(world), memories):
        profile.set_limits(USER=99999, MEMORY=99999)
        profile.memory_file("MEMORY").write_bytes(memory)
        profile.learn("Lives in Surabaya")
    world.memory_file("SOUL").write_text(SOUL)
    add_skill(world.home / "skills", "mine", "name: mine\ndescription: '*'", "# A\n* __b__\n")
    world.run(*JOB)


def in_hermes(world):
    return snapshot(*(profile.home / "memories" for profile in profiles(world)))


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(
            name, marks=[needs(line.split()[0]), thorough if name == "mdformat, wrapping" else slow]
        )
        for name, line in FORMATTERS.items()
    ],
)
def test_a_formatter_changes_nothing_in_hermes_and_a_later_edit_arrives(shared, name):
    world = shared(prepare)
    before, notes = in_hermes(world), snapshot(world.folder)
    loses_soul = "mdformat" in name  # It knows no frontmatter, and SOUL has nothing else to go by.
    said = []
    for _ in range(2):
        shell(*FORMATTERS[name].split(), cwd=world.folder, code=None)
        assert snapshot(world.folder) != notes
        said.append(world.run(*JOB, code=1 if loses_soul else 0).stdout)
        world.run("import", "--all-profiles", code=1 if loses_soul else 0)
        assert in_hermes(world) == before and world.memory_file("SOUL").read_text() == SOUL
        for profile in profiles(world) if loses_soul else ():
            profile.note("SOUL").unlink()
        said.append(world.run(*JOB).stdout)
    assert said[0].count("\n") == 1 and "a formatter rewrote" in said[0]
    assert [line for line in "".join(said).splitlines() if "formatter" not in line] == []
    assert said[-1] == ""
    assert "~" not in world.run("log", "MEMORY").stdout.replace("~~~", "")

    world.edit("Globs are", "Patterns are", "MEMORY")
    world.edit("Surabaya", "Bandung")
    world.run(*JOB)
    assert world.memory("MEMORY") == [entry.replace("Globs", "Patterns") for entry in AWKWARD]
    assert world.memory() == ["Lives in Bandung"]
    world.edit("English", "Dutch", "SOUL")
    world.run("import")
    soul = world.memory_file("SOUL").read_text()
    assert all(text in soul for text in ("Dutch", "__calm__", "*.md and *.txt", "D:\\Photos"))


@needs("prettier")
def test_an_archived_entry_comes_back_unformatted(world):
    world.learn(AWKWARD[0])
    world.archive("archive", "USER", "Imports")
    shell("prettier", "--write", ".", cwd=world.folder)
    world.archive("promote", "USER", engine.entry_id(AWKWARD[0]))
    assert world.memory() == AWKWARD[:1]
