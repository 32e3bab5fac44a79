"""Seeded histories in which the features cross, checked by a witness that stands outside.

CROSSINGS=200 tests/run tests/promises/test_crossing.py runs more of them. A failure prints its
seed and its steps. CARRIED_CROSSINGS is for those over Syncthing. support/story.py has the steps.
"""

import pytest
from support.depth import number_of, thorough
from support.programs import git, needs
from support.story import Story, StoryOverSyncthing, places_in, unfinished_merge
from support.syncthing import carrying

import hermes_memory_sync as engine


@pytest.fixture
def household(shared):
    @shared
    def world(world):
        git(world.root, "init", "--bare", remote := world.root / "remote.git")
        for place in places_in(world):
            if not (place.vault / ".git").exists():
                place.git("clone", remote, ".")
            place.run(*Story.JOB, "--machine", place.name)
        world.but(vault="phone").git("clone", remote, ".")

    return world


@pytest.mark.parametrize("seed", range(number_of("CROSSINGS", quick=1, in_full=40)))
def test_no_entry_is_lost(household, seed):
    story = Story(household, seed)
    story.begin()
    story.live()
    story.settle()


@thorough
@needs("syncthing")
@pytest.mark.parametrize("seed", range(number_of("CARRIED_CROSSINGS", quick=1, in_full=2)))
def test_no_entry_is_lost_over_syncthing(world, seed):
    vaults = [place.vault for place in places_in(world)[:2]]
    for vault in vaults:
        (vault / ".stignore").write_text(".git\n.memory-sync-tmp-*\n")
    with carrying(*vaults) as syncthing:
        for place in places_in(world):
            place.run(*StoryOverSyncthing.JOB, "--machine", place.name)
            syncthing.deliver()
        story = StoryOverSyncthing(world, seed, syncthing)
        story.begin()
        story.live()
        story.settle()


def test_it_notices_a_request_that_a_removal_overrules(household, monkeypatch):
    monkeypatch.setattr(engine.Request, "asks_for", lambda *_: ())
    story = Story(household, 0)
    story.step(story.agent_adds, story.server, "USER")
    for place in (story.server, story.laptop):
        story.step(story.job, place, "USER")
    with pytest.raises(AssertionError, match="nobody removed is gone"):
        story.step(story.promotes_what_is_leaving, story.laptop, "USER")


def test_it_notices_a_backlog_that_another_store_has_cleared(household, monkeypatch):
    def finish(change, *arguments, finish=engine.Transaction.finish):
        finish(change, *arguments)
        for store in engine.STORES:
            for file in change.backlog.files(store):
                file.unlink()

    story = Story(household, 0)
    story.step(story.agent_adds, story.server, "MEMORY")
    with unfinished_merge(story.server):
        story.step(story.job, story.server, "MEMORY")
    story.step(story.agent_removes, story.server, "MEMORY")
    story.step(story.imports, story.server, "USER")
    monkeypatch.setattr(engine.Transaction, "finish", finish)
    with pytest.raises(AssertionError, match="in no file and no commit"):
        story.step(story.imports, story.server, "USER")


def test_it_notices_an_undo_that_restores_the_whole_store(household, monkeypatch):
    monkeypatch.setattr(engine.Transition, "taken_back", lambda change, *_: change.before)
    story = Story(household, 0)
    for action in (story.owner_types, story.imports, story.agent_adds):
        story.step(action, story.server, "USER")
    with pytest.raises(AssertionError, match="an undo took another entry"):
        story.step(story.undoes_a_command, story.server, "USER")
