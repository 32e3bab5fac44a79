"""Which folder a home gets, two homes in one, and the commands that reach other machines."""

import shutil

import pytest
from support.machines import Machine, machines, memories, settle
from support.programs import SYNC, call, git, needs, printed_command, rewrite, shell
from support.world import FOUR, add_skill, snapshot

import hermes_memory_sync as engine

CAT = "Owns a cat"


def init(home, *options, **more):
    return home.run("init", "--no-cron", *options, **more).stdout


def job(home):
    return engine.Job(engine.Profile(home.home), home.vault).arguments()


def folder(home):
    return home.json("status")["folder"].removeprefix(f"{home.vault}/")


@pytest.fixture(autouse=True)
def host(monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "Sari's MacBook.local")


def test_the_first_home_keeps_the_folder_and_others_get_one_by_the_hosts_name(synced):
    second, third = (synced.but(home=name) for name in ("second", "third"))
    second.learn(CAT)
    init(second, "--share")
    shutil.copy(second.home / ".env", third.home)  # For its keys.
    for home in (third, synced, second, third, synced):
        init(home, "--share")
    assert list(map(folder, (synced, second, third))) == [
        "_hermes",
        "_hermes/machines/sari-s-macbook",
        "_hermes/machines/sari-s-macbook-2",
    ]
    assert memories(synced, second, third) == [{*FOUR, CAT}] * 3
    rows = second.json("status")["machines"]
    assert [(row["name"][-2:], row["this"]) for row in rows] == [
        ("ok", True),
        ("-3", False),
        ("-2", False),
    ]
    assert all(row["ledger_changed"] for row in rows)


def test_no_home_writes_a_file_of_anothers(trio):
    server, laptop, desk = trio
    laptop.learn(CAT)
    laptop.share()
    before = snapshot(server.vault / "_hermes/machines")
    server.share()
    assert snapshot(server.vault / "_hermes/machines") == before
    before = snapshot(server.vault / "_hermes").items()
    desk.share()
    changed = dict(snapshot(server.vault / "_hermes").items() - before)
    assert {path.parent for path in changed} == {desk.folder}


def test_init_pins_keeps_and_drops_the_sharing(synced):
    def flags(*options):
        init(synced, *options)
        return [word for word in job(synced) if word.startswith("--share")]

    ledger = synced.folder / "shared.md"
    expected = ["--share-only=USER"]
    assert flags("--share-only", "user", "--machine", "Server") == flags() == expected
    assert "blog" not in ledger.read_text()
    assert flags("--share") == ["--share"] and "blog" in ledger.read_text()
    synced.assert_idle()
    assert flags("--no-share") == [] and not ledger.exists()
    synced.run("import")
    assert not ledger.exists() and (synced.home / ".env").read_text().count("MACHINE") == 1


def test_a_home_that_joins_with_a_removed_entry_loses_it_and_is_told(trio):
    server, *_ = trio
    server.forget("chess")
    settle(*trio)
    new = Machine(server.root, "new")
    new.learn(FOUR[3], CAT)
    output = init(new, "--share")
    assert "loses 1 entry" in output and set(new.memory()) == {*FOUR[:3], CAT}
    assert "- Plays chess" in shell("sh", "-c", printed_command(output, "keeps them")).stdout


@pytest.mark.parametrize("reachable", [True, False])
def test_a_clone_that_is_behind_does_not_take_the_first_folder(world, reachable):
    git(world.root, "init", "--bare", "remote.git")
    server, laptop = (world.but(home=name, vault=f"{name}-vault") for name in ("server", "laptop"))
    for home in (server, laptop):
        home.git("clone", world.root / "remote.git", ".")
    init(server, "--share", "--pull", "--push", "--machine", "server")
    if not reachable:
        laptop.git("remote", "set-url", "origin", world.root / "gone")
    init(laptop, "--share", "--pull", "--push", "--machine", "laptop", code=0 if reachable else 1)
    assert (folder(server), folder(laptop)) == ("_hermes", "_hermes/machines/laptop")


def test_the_owners_edit_of_another_machines_note_goes_through_git(world):
    git(world.root, "init", "--bare", "remote.git")
    server, laptop = pair = [Machine(world.root, n, f"{n}-vault") for n in ("server", "laptop")]
    options = ["--pull", "--push", "--two-way"]
    server.learn(*FOUR)
    for machine in pair:
        machine.git("clone", world.root / "remote.git", ".")
        machine.share(*options)
    for editor, owner, old, new in ((*pair, "chess", "go"), (*pair[::-1], "black", "white")):
        settle(*pair, options=options)
        note = editor.vault / owner.note().relative_to(owner.vault)
        note.write_text(note.read_text().replace(old, new))
        owner.learn(f"Fact about {new}")
        assert settle(owner, editor, owner, options=options) == ""
    assert all({"Plays go", "Drinks white coffee"} < memory for memory in memories(*pair))


@pytest.mark.parametrize("share", [[], ["--share"]], ids=["alone", "sharing"])
@pytest.mark.parametrize("copied", [False, True], ids=["a second home", "a copy"])
def test_two_homes_in_one_folder_get_one_alert_with_the_line_that_parts_them(synced, share, copied):
    init(synced, *share)
    synced.edit("Entry 4", "Entry 4 #local")
    synced.run("sync", *share)
    if copied:
        shutil.copytree(synced.home, synced.root / "other")
    other, alerts = synced.but(home="other"), []
    for number, home in enumerate([other, synced] * 3):
        home.learn(f"Fact {number}")
        if number == 5:
            assert all(
                "another Hermes" in home.run(c, code=None).stdout for c in ("status", "doctor")
            )
        alerts += [home.run("sync", "--quiet", *share * (copied or home is synced)).stdout]
        assert home.run("sync", "--quiet").stdout == ""
    assert ["another Hermes seems" in alert for alert in alerts] == [0, 1, 1, 0, 0, 0]
    shell("sh", "-c", printed_command(alerts[2], r"memory\)") + " --no-cron", code=None)
    assert folder(other) != folder(synced) == "_hermes"
    for number, home in enumerate([synced, other] * 2):
        home.learn(f"Later {number}")
        assert "another Hermes seems" not in home.run("sync", *share, code=None).stdout
    assert (FOUR[3] in other.memory()) == copied
    assert not any("chess" in path.read_text() for path in synced.vault.rglob("shared.md"))


@pytest.mark.parametrize("lost", ["memory-sync", ".env"])
def test_a_machine_that_loses_records_or_settings_keeps_its_folder_in_silence(trio, lost):
    for machine in trio:
        shell("rm", "-r", machine.home / lost)
        machine.learn(f"Fact of {machine.name}")
    assert settle(*trio) == ""
    assert list(map(folder, trio))[:2] == ["_hermes", "_hermes/machines/laptop"]
    assert [len(machine.memory()) for machine in trio] == [7] * 3


def test_neither_a_second_vault_nor_anothers_env_moves_a_machine(trio):
    server, laptop, desk = trio
    init(laptop, "--share")
    init(other := laptop.but(vault="Other"), "--share", "--machine", "elsewhere")
    assert folder(other) == "_hermes"
    shutil.copy(server.home / ".env", desk.home)
    assert [folder(laptop), folder(desk)] == ["_hermes/machines/laptop", "_hermes/machines/desk"]
    assert settle(*trio) == ""


def test_a_new_home_takes_no_name_that_is_in_use(trio):
    new = trio[0].but(home="new")
    for name in ("server", "laptop"):
        refusal = new.run("init", "--no-cron", "--share", "--machine", name, code=1).stderr
        assert f"another machine called {name}" in refusal
    shutil.copy(trio[1].home / ".env", new.home)
    init(new)
    assert folder(new) == "_hermes/machines/sari-s-macbook"


def test_a_renamed_machine_does_not_take_a_first_folder_that_has_not_arrived(trio):
    _, laptop, _ = trio
    for path in [*laptop.vault.glob("_hermes/*.md"), laptop.records / "machines.json"]:
        path.unlink()
    init(laptop, "--share", "--machine", "new")
    assert folder(laptop) == "_hermes/machines/new"


def test_a_new_name_moves_every_profiles_job(synced):
    work = synced.but(profile="work")
    work.learn(CAT)
    for profile in (synced, work):
        init(profile, "--share")
    init(synced, "--machine", "new")
    call(SYNC, *engine.Job(engine.Profile(synced.home, "work"), synced.vault).arguments())
    assert CAT in (synced.folder / "machines/new/profiles/work/shared.md").read_text()


def test_another_machines_folder_is_only_read(trio):
    server, laptop, _ = trio
    laptop.learn(CAT)
    laptop.share()
    before = snapshot(laptop.folder)
    assert "by the agent\n  + Owns a cat" in server.run("log", "--machine", "laptop").stdout
    for command in ("import", "sync", "status"):
        assert "another machine" in server.run(command, "--machine", "laptop", code=1).stderr
    assert "one of: server, desk, laptop" in server.run("log", "--machine", "x", code=1).stderr
    server.run("sync", "--machine", "../x", code=2)
    assert snapshot(laptop.folder) == before


@pytest.mark.parametrize("number", [0, 1], ids=["the first", "another"])
def test_a_rebuilt_machine_carries_on_sharing(trio, number):
    dead, desk = trio[number], trio[2]
    dead.learn("Runs Ubuntu")
    skill = add_skill(dead.home / "skills", "deploy")
    dead.run("sync")
    dead.tag("Runs Ubuntu", "#local")
    dead.share()
    shutil.rmtree(dead.home)
    desk.forget("chess")
    desk.share()
    dead.add_remote()
    output = dead.run("rebuild", "--machine", dead.name).stdout
    assert dead.memory() == [*FOUR, "Runs Ubuntu"] and skill.exists()
    assert " --share --pull --push " in printed_command(output, "then run")
    dead.learn(CAT)
    init(dead, "--share")
    assert dead.json("status")["folder"] == str(dead.folder)
    assert settle(*trio) == "" and set(desk.memory()) == {*FOUR[:3], CAT}
    assert set(dead.memory()) == {*FOUR[:3], CAT, "Runs Ubuntu"}


def test_skills_and_archives_of_other_machines_are_within_reach(trio):
    server, laptop, _ = trio
    add_skill(server.home / "skills", "deploy")
    server.archive("archive", "USER", "chess")
    settle(*trio)
    before = snapshot(server.folder / "archive", server.folder / "skills")
    assert [row["machine"] for row in laptop.found("search", "chess", "--screened")] == ["server"]
    assert "USER on server" in laptop.archive("list").stdout
    laptop.archive("promote", "USER", "chess")
    said = laptop.archive("promote", "USER", "chess", "--dry-run").stdout
    assert said == "The file is in the archive of server, and stays there.\n"
    laptop.run("restore", "--skill", "deploy", code=1)
    laptop.run("restore", "--skill", "deploy", "--machine", "server")
    assert (laptop.folder / "skills/deploy.md").exists()
    assert settle(*trio) == "" and memories(*trio) == [set(FOUR)] * 3
    assert snapshot(server.folder / "archive", server.folder / "skills") == before


@needs("git-filter-repo")
def test_forget_clears_the_ledger_and_the_entry_leaves_every_machine(trio):
    server, laptop, desk = trio
    laptop.learn("Meets Zelda in Malmö\non <Fridays>")
    settle(*trio)
    shutil.rmtree(laptop.records)
    assert "server, desk" in laptop.archive("forget", "Zelda", "--yes").stdout
    assert not any(b"Zelda" in data for data in snapshot(laptop.home, laptop.folder).values())
    assert settle(*trio) == "" and memories(*trio) == [set(FOUR)] * 3
    desk.archive("forget", "Zelda", "--yes")
    output = server.archive("forget", "Zelda", "--yes").stdout
    assert "desk, laptop" in rewrite(server, output, code=3)
    files = snapshot(server.vault, *(machine.home for machine in trio))
    assert b"Zelda" not in b"".join([*files.values(), server.git_objects()])
    assert settle(*trio) == ""


@pytest.mark.parametrize(
    ("rules", "warns"),
    [("", True), ("// .git\n.gitignore", True), ("(?d)/Notes/.git\r\n", False), (".*", False)],
)
def test_init_warns_if_syncthing_would_carry_git(world, rules, warns):
    (world.vault.parent / ".stfolder").mkdir()
    (world.vault.parent / ".stignore").write_text(rules)
    assert ("Syncthing carries" in init(machines(world)[0], "--share")) == warns


def test_a_new_machine_is_told_of_the_profiles_that_it_lacks(world):
    server, laptop, _ = machines(world)
    server.but(profile="work").learn(CAT)
    server.share("--all-profiles")
    assert "also share the profiles work" in laptop.run("init", "--share", "--no-cron").stdout
    assert "is imported on that machine" in laptop.run("import").stdout
