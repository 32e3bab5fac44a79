"""What `forget` takes, and which copies it names."""

import shutil

import pytest
from support.chats import chatting, replace
from support.forgetting import CAT, FIRST, SECRET, for_good, spread, traces
from support.machines import settle
from support.programs import ARCHIVE, needs, rewrite, shell, typing
from support.world import FOUR, add_skill, backups, snapshot

import hermes_memory_sync as engine

HOME = "Lives with her family in a rented house in north Surabaya"


@needs("git-filter-repo")
@pytest.mark.parametrize("end", ["", ", next to the door of the garden shed"])
@pytest.mark.parametrize("beside", [False, True], ids=["shortened", "beside it"])
def test_an_entry_goes_though_one_that_stays_is_its_start(synced, end, beside):
    synced.learn(f"{HOME}; spare key under Zelda's pot{end}", *[HOME] * beside)
    synced.run("sync")
    if beside:
        synced.archive("archive", "USER", "Zelda")
    else:
        synced.revise("Zelda", HOME)
        synced.run("sync")
    rewrite(synced, synced.archive("forget", "Zelda", "--yes").stdout)
    assert traces(synced) == [] and synced.memory() == [*FOUR, HOME]
    synced.learn(CAT)
    synced.run("sync")
    assert CAT in synced.overview()


@needs("git-filter-repo")
def test_half_of_a_split_takes_the_wording_from_before_it_along(synced):
    first, second = f"{HOME} on weekdays", "Meets Zelda at the clinic in March and takes her home"
    synced.learn(f"{first}, and {second.lower()}")
    synced.run("sync")
    synced.revise("zelda", first)
    synced.learn(second)
    synced.run("sync")
    rewrite(synced, synced.archive("forget", engine.entry_id(second), "--yes").stdout)
    assert traces(synced) == [] and synced.memory() == [*FOUR, first]


def test_another_fact_in_the_same_place_is_no_earlier_wording(synced):
    synced.learn(allergy := "Daughter Mia is allergic to peanuts")
    synced.run("sync")
    synced.revise("Mia", "Daughter Mia goes to Elm school")
    synced.run("sync")
    assert allergy not in synced.archive("forget", "school", "--yes").stdout


def test_it_shows_its_plan_and_changes_nothing_without_a_yes(shared):
    world = shared(spread)
    before = snapshot(world.root)
    plan = world.archive("forget", "Zelda", "--dry-run").stdout
    assert SECRET in plan and "the skill people" in plan
    assert "add --yes" in shell(ARCHIVE, "forget", "Zelda", code=3, input="y\n").stdout
    assert snapshot(world.root) == before


@pytest.mark.parametrize(("answer", "code"), [("y\n", 0), ("\n", 3)])
def test_on_a_terminal_it_asks(synced, answer, code):
    with typing(answer) as terminal:
        output = shell(ARCHIVE, "forget", "chess", stdin=terminal, code=code).stdout
    assert output.index("Plays chess") < output.index("[y/N]")
    assert synced.memory() == (FOUR if code else FOUR[:3])


def test_the_plan_hides_a_typed_password_and_says_what_stands_for_it(synced):
    synced.learn("wifi password: hunter2000")
    plan = synced.archive("forget", "hunter2000", "--dry-run").stdout
    assert "- the credential that you typed" in plan and "hunter" not in plan


def test_text_that_is_in_two_entries_forgets_neither(synced):
    synced.forget("coffee")
    assert "is in 2 entries" in synced.archive("forget", "USER", "la", "--yes", code=1).stderr
    assert "Plays chess" in synced.memory()


WAYS = {
    "never synced": lambda w: w.learn(FIRST),
    "only in the backlog": lambda w: w.learn_for_backlog(FIRST),
    "removed": lambda w: (w.learn(FIRST), w.run("sync"), w.forget("Zelda"), w.run("sync")),
    "waiting in the note": lambda w: (w.append(FIRST), w.run("sync")),
    "edited in the note": lambda w: (w.learn(FIRST), w.run("sync"), w.edit("Malmö", "Lund")),
    "archived": lambda w: (w.learn(FIRST), w.archive("archive", "USER", "Zelda")),
    "in both stores": lambda w: (w.learn(FIRST), w.learn(FIRST, store="MEMORY"), w.run("sync")),
}


@pytest.mark.parametrize("way", WAYS)
def test_an_entry_goes_wherever_it_is(synced, way):
    WAYS[way](synced)
    output = synced.archive("forget", "zelda", "--yes").stdout
    assert synced.run("sync", "--two-way").stdout.startswith("Up to date")
    in_git = way not in ("never synced", "only in the backlog")
    assert traces(synced) == (["git"] if in_git else []) and ("filter-repo" in output) == in_git
    assert synced.memory() == synced.entries() == FOUR


def test_other_entries_keep_their_backups_even_if_they_contain_it(synced):
    synced.learn("Plays chess with Sari", CAT)
    synced.archive("archive", "USER", CAT)
    synced.archive("forget", "Plays chess", "--yes")
    assert synced.memory() == [*FOUR[:3], "Plays chess with Sari"]
    assert backups(synced.memory_file())[0].read_text().split("\n§\n") == [*synced.memory(), CAT]


@needs("git-filter-repo")
def test_an_old_password_goes_and_the_entry_with_the_new_one_stays(synced):
    synced.learn("wifi password: hunter2000")
    synced.run("sync", env={"HERMES_SYNC_SECRETS": "keep"})
    synced.run("sync")
    synced.revise("wifi", new := "wifi password: walrus3000")
    synced.run("sync")
    assert "history still has" in synced.run("doctor", code=3).stdout
    rewrite(synced, synced.archive("forget", "hunter2000", "--yes").stdout)
    assert traces(synced, b"hunter") == [] and synced.memory() == [*FOUR, new]
    assert "history still has" not in synced.run("doctor", code=3).stdout
    synced.assert_idle()


def test_a_credential_that_another_entry_has_stays_masked(synced):
    synced.learn("wifi password: hunter2000", other := "The printer wants hunter2000")
    synced.run("sync")
    synced.archive("forget", "wifi", "--yes")
    synced.archive("archive", "USER", "printer")
    assert not [path for path in traces(synced, b"hunter") if ".hermes/" not in path]
    synced.archive("promote", "USER", "printer")
    assert synced.memory() == [*FOUR, other]


def test_a_second_vault_drops_it_at_its_next_sync(synced):
    second = synced.but(vault="second")
    synced.learn(FIRST)
    for each in (synced, second):
        each.run("sync")
    second.edit("Entry 5", "Entry 5 #pin")
    assert "Other vaults" in synced.archive("forget", "Zelda", "--yes").stdout
    second.run("sync", "--two-way")
    assert synced.memory() == FOUR and traces(second) == ["git"]


def test_rescue_does_not_bring_it_back(synced):
    synced.set_limits(USER=synced.used())
    with chatting(synced) as chat:
        chat.turn(FIRST)
    synced.archive("rescue")
    synced.archive("forget", "Zelda", "--yes")
    shutil.rmtree(synced.vault / ".git")
    with chatting(synced, "later") as chat:
        chat.turn(FIRST)
    synced.archive("rescue")
    assert synced.archived() == []


def test_the_owner_or_the_agent_may_say_it_again(synced):
    synced.archive("forget", "chess", "--yes")
    synced.append("Plays chess")
    synced.run("import")
    synced.archive("forget", "coffee", "--yes")
    synced.learn(FOUR[2])
    synced.run("sync")
    assert synced.memory() == synced.entries() == [*FOUR[:2], FOUR[3], FOUR[2]]


def test_copies_that_are_not_ours_are_named(synced):
    copies = [synced.folder / "USER 2.md", synced.home / "memories/USER.md.bak.1767225600"]
    copies.append(add_skill(synced.home / "skills", "games"))
    for path in copies:
        path.write_text("Plays  *chess*")
    output = synced.archive("forget", "chess", "--yes", code=3).stdout
    assert [line.split(": ")[0] for line in output.splitlines() if "same words" in line] == sorted(
        map(str, copies)
    )


@pytest.mark.parametrize(
    ("merged", "words", "left"),
    [
        ("Drinks black coffee, plays chess", "black coffee", [FOUR[3]]),
        ("Has coffee over a game, and plays chess", "coffee", [FOUR[3]]),
        ("Has coffee over a game, and plays chess", "a game", FOUR[2:]),
    ],
)
def test_of_a_merged_entry_only_the_originals_with_the_words_go(synced, merged, words, left):
    synced.archive("archive", "USER", "coffee", "chess", "--add", merged)
    synced.archive("forget", words, "--yes")
    assert (synced.memory(), synced.archived()) == (FOUR[:2], left)
    assert traces(synced, words.encode()) == ["git"]


@needs("git-filter-repo")
@pytest.mark.parametrize("stays", ["Blood type A-", "Blood type A"])
def test_an_entry_that_differs_only_in_a_sign_stays_with_its_history(synced, stays):
    synced.learn("Blood type A+", stays)
    synced.run("sync")
    for_good(synced, "type A+")
    synced.run("sync", "--two-way")
    assert synced.memory() == synced.entries() == [*FOUR, stays] and traces(synced, b"e a+") == []
    assert "⟦" not in synced.git("log", "-p") and stays in synced.git("show", ":/Agent: USER .2")


@needs("git-filter-repo")
def test_an_entry_with_a_mark_leaves_git_in_one_run(synced):
    synced.learn("Bank login is Zelda, password: Tr0ub4dor9")
    synced.run("sync")
    for_good(synced, "Bank")
    assert traces(synced) == traces(synced, b"tr0ub") == []


@needs("git-filter-repo")
def test_after_an_id_the_remedy_has_the_text_and_the_id_gives_no_all_clear(synced):
    synced.memory_file("SOUL").write_text("Mind that the owner plays chess.\n")
    key = engine.entry_id(FOUR[3])
    output = for_good(synced, key, code=3)
    assert "gone" not in for_good(synced, key, code=None)
    rewrite(synced, output)
    assert traces(synced, b"chess") == []


@needs("git-filter-repo")
def test_part_of_a_word_gives_no_all_clear(synced):
    synced.memory_file("SOUL").write_text("Never mention the miscarriages.\n")
    synced.run("sync")
    assert "SOUL.md: has the same words" in for_good(synced, "miscarriage", code=3)


@pytest.mark.parametrize("word", ["local", "pin", "revision"])
def test_words_are_not_taken_out_of_tags_or_properties(synced, word):
    synced.edit("Entry 4", "Entry 4: Games #local #pin")
    synced.memory_file("SOUL").write_text(f"Prefer {word} things.\n")
    synced.archive("forget", word, "--yes", code=None)
    assert "⟦" not in synced.text() and "Prefer ⟦forgotten⟧ things" in synced.text("SOUL")


@pytest.mark.parametrize("words", [["Zelda2000"], ["wifi", "--everywhere"]])
def test_an_entry_that_was_typed_goes_whole_though_its_words_go_too(synced, words):
    synced.append("wifi password: Zelda2000")
    synced.archive("forget", *words, "--yes")
    assert synced.entries() == FOUR and traces(synced) == ["git"]


def test_an_entry_that_was_forgotten_makes_no_second_match(synced):
    synced.learn("Plays chess with Sari")
    synced.archive("forget", "Sari", "--yes")
    synced.archive("forget", "chess", "--yes")
    assert synced.memory() == FOUR[:3]


def test_a_refused_fact_goes_before_any_rescue(synced):
    synced.set_limits(USER=synced.used())
    with chatting(synced) as chat:
        chat.turn(FIRST)
    synced.archive("forget", "Zelda", "--yes")
    synced.archive("rescue")
    assert synced.archived() == []


def type_into_soul(world, text):
    world.memory_file("SOUL").write_text("Be kind.\n\nBe brief.\n")
    world.run("sync")
    world.edit("Be kind.", f"Be kind. {text}", "SOUL")


def into_an_old_skill(world, text):
    skill = add_skill(world.home / "skills", "people", body=text)
    world.run("sync", env={"HERMES_SYNC_SECRETS": "keep"})
    skill.write_text("Nothing")


OUTSIDE_ENTRIES = {
    "SOUL's note": type_into_soul,
    "SOUL itself": lambda w, text: (type_into_soul(w, text), w.run("import")),
    "a comment": lambda w, text: w.edit("Plays chess", f"Plays chess\n%%{text}%%"),
    "a title": lambda w, text: w.edit("Entry 4", f"Entry 4: {text}"),
    "an old skill": into_an_old_skill,
    "a reason": lambda w, text: (
        w.learn(CAT),
        w.archive("archive", "USER", CAT, "--reason", text, env={"HERMES_SYNC_SECRETS": "keep"}),
    ),
}


@needs("git-filter-repo")
@pytest.mark.parametrize("text", ["Ask Zelda9 first", "The password is Zelda9"])
@pytest.mark.parametrize("way", OUTSIDE_ENTRIES)
def test_words_that_are_in_no_entry_go_and_the_pushes_go_on(synced, remote, way, text):
    OUTSIDE_ENTRIES[way](synced, text)
    refused = synced.run("sync", "--push", "--quiet", code=None).returncode
    assert refused == ("password" in text)
    assert "⟦forgotten⟧" in for_good(synced, "Zelda9")
    assert "credential" not in synced.run("sync", "--two-way", "--push", "--quiet").stdout
    assert traces(synced) == [] and b"Zelda" not in synced.but(vault=remote.name).git_objects()
    assert synced.memory() == FOUR and text[:3] in synced.git("log", "-p")
    assert "SOUL" not in way or "⟦forgotten⟧" in synced.text("SOUL")
    synced.assert_idle()


@pytest.mark.parametrize("words", ["Entry", "hermes-agent", "nowhere"])
def test_the_markup_of_a_note_is_never_taken(synced, words):
    synced.archive("forget", words, "--yes", code=None)
    assert synced.entries() == FOUR and "⟦" not in synced.text()
    synced.assert_idle()


def test_the_typed_words_are_only_named_where_an_entry_has_them_too(synced):
    synced.memory_file("SOUL").write_text(soul := "Never suggest chess.\n")
    skill = add_skill(synced.home / "skills", "games", body="Open with chess")
    output = synced.archive("forget", "chess", "--yes", code=3).stdout
    assert f"{skill}: has the same" in output and "SOUL.md: has the same" in output
    assert synced.memory_file("SOUL").read_text() == soul and "Forgotten" not in output


@needs("git-filter-repo")
def test_a_credential_typed_into_another_machines_note_goes(trio):
    server, laptop, _ = trio
    remote = server.add_remote()
    laptop.append("wifi password: Zelda2000")
    assert "holds a credential" in server.run("sync", "--share", "--push", code=1).stderr
    assert "desk, laptop" in for_good(server, "Zelda2000", code=3)
    assert settle(*trio, options=["--push"]) == "" and laptop.entries() == FOUR
    assert traces(server) == [] and b"Zelda" not in server.but(vault=remote.name).git_objects()


def test_another_profile_is_named_with_a_command_that_clears_it(synced):
    work = synced.but(profile="work")
    work.learn("Coaches the office chess club", CAT)
    synced.run("sync", "--all-profiles")
    output = synced.archive("forget", "chess", "--yes", code=3).stdout
    assert output.count("The profile work") == 1 and "memory provider" in output
    rewrite(synced, output)
    assert work.memory() == [CAT] and traces(synced, b"chess") == ["git"]


@needs("git-filter-repo")
def test_a_write_that_awaits_approval_is_named_and_once_rejected_leaves_git_too(synced):
    synced.set_limits(more="  write_approval: true\n")
    with chatting(synced) as chat:
        key = chat.turn(replace("chess", "Has chess lessons"))["pending_id"]
    assert f"/memory reject {key}" in for_good(synced, "chess", code=3)
    shutil.rmtree(synced.home / "pending")
    synced.run("sync")
    for_good(synced, "chess")
    assert b"chess" not in synced.git_objects()


def test_words_that_are_nowhere_are_an_error_and_no_all_clear(synced):
    errors = synced.archive("forget", "kayak", "--yes", code=1).stderr
    assert "in none of this tool's files" in errors and "--rewrite-history" in errors
