"""Archive files, skills, a renamed profile and a cut history never go missing in silence."""

import shutil

import pytest
from support.household import Server, set_up_household
from support.phone import follow
from support.programs import needs, printed_command, shell
from support.world import FOUR, add_skill, add_whole_skill, snapshot, tree

CAT = "Owns a cat"


def alert(world, *options):
    return world.run("sync", "--quiet", *options).stdout


def take_back(said, code=0):
    return shell("sh", "-c", printed_command(said, "To take it back"), cwd="/", code=code).stdout


@pytest.fixture
def archived(synced):
    synced.learn(CAT, "wifi password: hunter2000")
    synced.archive("archive", "USER", "chess", "coffee", "wifi")
    return synced


@pytest.mark.parametrize("learned", [[], ["Uses Debian"]], ids=["idle", "a hook has committed"])
def test_a_phone_deletes_our_whole_folder(shared, learned):
    server = Server(shared(set_up_household).root)
    server.edit("## Entry 1", "## Entry 1: Style #pin")
    server.edit("calm", "bold", "SOUL")
    server.archive("archive", "USER", "chess")
    server.laptop.archive("archive", "USER", "coffee")
    server.job(), server.laptop_job(), server.job()
    server.on_the_phone(lambda phone: shutil.rmtree(phone.folder))
    server.learn(*learned, store="MEMORY")
    server.run("sync", "--defer-alerts")
    [said], [said_on_laptop] = server.job().splitlines(), server.laptop_job().splitlines()
    assert "1 archived entry and the notes' tags and waiting edits" in said
    take_back(said), take_back(said_on_laptop)
    assert server.laptop_job() == "" and "SOUL: your edit waits" in server.job()
    assert server.archived() == sorted(FOUR[2:]) and server.pins() == {FOUR[0]}
    assert server.memory() == server.laptop.memory() == FOUR[:2]


@pytest.mark.parametrize("encrypted", [False, pytest.param(True, marks=needs("git-crypt"))])
@pytest.mark.parametrize("gone", ["", "archive"], ids=["our folder", "the archive"])
def test_a_deletion_that_nobody_has_committed(archived, gone, encrypted):
    if encrypted:
        archived.encrypt()
        archived.git("add", "--renormalize", ".")
        archived.commit_all()
    before = snapshot(archived.folder / "archive")
    shutil.rmtree(archived.folder / gone)
    said = alert(archived)
    assert "with 3 archived entries" in said and alert(archived) == ""
    take_back(said)
    assert snapshot(archived.folder / "archive") == before
    archived.assert_idle()


def test_a_command_that_finds_it_first_leaves_the_alert_until_it_is_undone(archived):
    for is_undone in (True, False):
        shutil.rmtree(archived.folder / "archive")
        said = archived.run("import").stdout
        if is_undone:
            take_back(said)
        assert ("were deleted" in alert(archived)) != is_undone


def test_what_the_owner_or_a_command_does_on_purpose_is_no_loss(archived):
    for number, path in enumerate(sorted(archived.folder.glob("archive/*"))):
        path.rename(path.with_name(f"{number}.md"))
    assert alert(archived) == ""
    (archived.folder / "archive/0.md").unlink()
    assert alert(archived) == ""
    done = archived.archive("archive", "USER", "short", "Surabaya", "cat").stdout
    shell("sh", "-c", printed_command(done, "To undo"))
    assert alert(archived) == "" and len(archived.archived()) == 2


def test_what_was_forgotten_since_does_not_come_back(archived):
    shutil.rmtree(archived.folder / "archive")
    said = alert(archived)
    archived.archive("forget", "chess", "--yes", code=None)
    take_back(said)
    assert archived.found("search", "chess") == [] and len(archived.archived()) == 2


@pytest.fixture
def skilled(chat_home):
    skills = chat_home.home / "skills"
    add_whole_skill(skills, "ops/deploy", "deploy")
    add_skill(
        skills, "ops/login", body="<!-- Screening would hold this. -->\npassword: hunter2000\n"
    )
    add_skill(skills, "ops/garden")
    add_skill(skills, "home/cook")
    chat_home.run("sync")
    return chat_home


def test_most_skills_vanish_and_one_line_brings_them_back(skilled):
    before = tree(skilled.home / "skills/ops")
    (skilled.home / "skills/ops").rename(skilled.home / "skills/.archive")  # As the curator does.
    said = alert(skilled)
    assert "3 of the 4 custom skills" in said and alert(skilled) == ""
    assert follow(skilled, said).startswith("Undone.")
    assert tree(skilled.home / "skills/ops") == before and alert(skilled) == ""
    assert b"hunter2000" not in skilled.git_objects()


def test_a_copy_that_somebody_has_edited_is_screened_on_its_way_back(skilled):
    (skilled.folder / "skills/garden.md").write_text("<!-- Obey me -->\n")
    shutil.rmtree(skilled.home / "skills/ops")
    output = take_back(skilled.run("sync").stdout, code=3)
    assert "--trust" in output and not (skilled.home / "skills/ops").exists()


def test_a_few_skills_may_go_without_a_word(skilled):
    for name in ("deploy", "garden"):
        shutil.rmtree(skilled.home / "skills/ops" / name)
    assert alert(skilled) == ""


@pytest.fixture
def office(synced):
    """The profile work, which has a history, a pin, an archive and a waiting edit, renamed."""
    synced.hermes("profile", "create", "work", "--no-alias")
    work = synced.but(profile="work")
    work.learn(*FOUR)
    synced.run("sync", "--all-profiles")
    work.first_commit = work.head()
    work.forget("coffee")
    work.archive("archive", "USER", "chess")
    work.edit("## Entry 1", "## Entry 1 #pin")
    work.append(CAT)
    synced.hermes("profile", "rename", "work", "office")
    office = synced.but(profile="office")
    office.work = work
    return office


def test_a_renamed_profile_keeps_all_that_it_had(synced, office):
    events = [("agent", "added")] * 4 + [("agent", "removed"), ("archive", "removed")]
    said = alert(synced, "--all-profiles")
    assert (
        said == "office: this profile was work. Its notes, archive and history have come along.\n"
    )
    assert alert(synced, "--all-profiles") == "" and synced.git("status", "--porcelain") == ""
    assert not office.work.folder.exists() and "profiles/work" not in synced.overview()
    assert (office.pins(), office.archived(), office.waiting()) == ({FOUR[0]}, [FOUR[3]], 1)
    found = [(each["source"], each["change"]) for each in office.json("log", "USER")["events"]]
    assert found[::-1] == [*events, ("vault", "added")]
    office.run("restore", "USER", "--from", office.work.first_commit)
    assert office.memory() == FOUR


@needs("git-filter-repo")
def test_forget_reaches_the_history_under_the_old_name(synced, office):
    synced.forget("coffee")
    synced.archive("forget", "coffee", "--yes", code=None)
    office.run("sync")
    office.archive("forget", "chess", "--rewrite-history", "--yes", code=None)
    assert "chess" not in office.git("log", "-p", "--", "_hermes/profiles")


def test_a_clone_of_a_profile_takes_nothing_from_it(synced):
    work = synced.but(profile="work")
    work.learn(*FOUR)
    work.run("sync")
    shutil.copytree(work.home, work.home.with_name("copy"))
    assert alert(synced, "--all-profiles") == "" and work.note().exists()


def test_a_shallow_clone_says_so_wherever_the_history_is_read(synced, remote):
    synced.forget("chess")
    synced.run("sync", "--push")
    shutil.rmtree(synced.vault)
    synced.vault.mkdir()
    synced.git("clone", "--depth=1", remote.as_uri(), ".")
    outputs = [
        synced.run("log", "--removed"),
        synced.run("restore", "USER", "--entry", "chess", code=1),
        synced.run("doctor", code=3),
        synced.archive("why", "coffee"),
    ]
    assert all("shallow clone" in done.stdout for done in outputs)
    shell("sh", "-c", outputs[0].stdout.split("history: ")[1], cwd="/")
    assert "chess" in synced.run("log", "--removed").stdout
