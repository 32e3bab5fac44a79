"""How often the job speaks of full stores, and of the facts that they refuse."""

import random
import time

import pytest
from support.chats import chatting
from support.depth import number_of
from support.programs import printed_command, shell


def fill(world, percent, store="USER"):
    world.set_limits(USER=1000, MEMORY=1000)
    world.memory_file(store).write_text("x" * int(percent * 10))


@pytest.fixture
def job_on(world, monkeypatch):
    """Return a function that takes the job's two steps on some day, and returns its message."""
    start = time.time()

    def run(day, *options):
        monkeypatch.setattr(time, "time", lambda: start + day * 86400)
        world.archive("rescue", "--defer-alerts", "--all-profiles")
        return world.run("sync", "--quiet", "--all-profiles", *options).stdout

    return run


@pytest.mark.parametrize(
    ("percents", "expected"),
    [
        ({0: 89, 1: 91, 2: 93, 16: 86, 17: 92, 18: 85, 19: 90}, [1, 19]),
        ({0: 91, 1: 99, 13: 99, 15: 99, 16: 91, 30: 91, 31: 99}, [0, 15]),
        ({0: 99, 15: 91, 29: 99, 31: 95, 60: 95, 62: 95, 99: 89}, [0, 31, 62]),
        ({0: 95, 1: 70, 2: 95, 13: 95, 15: 95}, [0, 15]),
        ({3000: 99, 1: 99, 2: 99, 32: 99}, [3000, 1, 32]),
    ],
    ids=["first threshold", "second threshold", "monthly", "refilled", "wrong clock"],
)
def test_the_days_on_which_fullness_is_said(world, job_on, percents, expected):
    said = []
    for day, percent in percents.items():
        fill(world, percent)
        said += [day] * bool(job_on(day))
    assert said == expected


def test_warn_at_and_a_sync_by_hand_in_between(world, job_on):
    fill(world, 75)
    assert "250 characters left" in job_on(0, "--warn-at", "70")
    world.run("sync")
    assert job_on(15, "--warn-at", "70") == ""


def test_a_home_has_one_message_with_the_command_for_its_fullest_store(world, job_on):
    fill(world, 91)
    assert job_on(0)
    for profile, percent in (("home", 95), ("work", 99), ("code", 92)):
        fill(world.but(profile=profile), percent)
    assert job_on(13) == ""
    as_the_job = ["--hermes-home", world.home, "--vault", world.vault, "--folder", "_hermes"]
    [said] = job_on(15, *as_the_job).splitlines()
    command = printed_command(said, "To make room")
    assert said.startswith("Nearly full: work/USER 99%, home/USER 95%, code/USER 92%, USER 91%. ")
    assert command.endswith(" tidy --profile work") and len(said) - len(command) < 120
    assert "tidy --prompt --profile work" in shell("sh", "-c", command).stdout


def hovering(rng, runs):
    """Yield for each run the fullness of four stores, which now and then moves within 90 to 100."""
    percents = [rng.uniform(90, 93) for _ in range(4)]
    for _ in range(runs):
        steps = (rng.uniform(-3, 4) * (rng.random() < 30 / runs) for _ in percents)
        percents = [min(max(old + step, 90), 100) for old, step in zip(percents, steps)]
        yield percents


def one_after_another(_rng, runs):
    """Yield the worst case: a store passes 98% as soon as a message may come again."""
    for run in range(runs):
        yield [100 if 100 * run // runs // 14 % 5 == store + 1 else 90 for store in range(4)]


@pytest.mark.parametrize("history", [hovering, one_after_another])
def test_four_full_stores_give_fewer_than_7_messages_in_100_days(world, job_on, history):
    per_day, days = number_of("RUNS_A_DAY", 1, 4), []
    stores = [(world.but(profile=p), s) for p in (None, "work") for s in ("USER", "MEMORY")]
    for run, percents in enumerate(history(random.Random(1), 100 * per_day)):
        for (profile, store), percent in zip(stores, percents):
            fill(profile, percent, store)
        if said := job_on(run / per_day):
            assert said.startswith("Nearly full") and said.count("%") == 4
            days.append(run / per_day)
    gaps = [later - earlier for earlier, later in zip(days, [*days[1:], 100])]
    assert len(days) < 7 and min(gaps[:-1]) >= 14 and max(gaps) <= 31


def refuse(world, *facts):
    with chatting(world) as chat:
        for fact in facts:
            assert not chat.turn(fact)["success"]


def test_refused_facts_are_told_at_the_next_run_and_at_most_once_a_day(world, job_on):
    fill(world, 100)
    fill(work := world.but(profile="work"), 100)
    refuse(world, "Keeps bees", "Sails a dinghy")
    first, full = job_on(0).splitlines()
    assert first.startswith("USER is 100% full, and 2 facts were refused. To make room: ")
    assert full.startswith("work/USER: 100% full")
    refuse(world, "Owns a cat")
    refuse(work, "Runs at dawn")
    assert job_on(0.25) == "" and work.archived() == ["Runs at dawn"]
    refuse(world, "Reads poetry")
    assert job_on(0.75) == ""
    assert [line.partition(".")[0] for line in job_on(1).splitlines()] == [
        "USER is 100% full, and 2 facts were refused",
        "work/USER is 100% full, and 1 fact was refused",
    ]
    assert job_on(2) == ""


def test_a_fact_that_has_come_in_meanwhile_is_not_told(world, job_on):
    fill(world, 100)
    refuse(world, "Keeps bees")
    job_on(0)
    refuse(world, "Owns a cat")
    job_on(0.5)
    world.set_limits(USER=2000)
    world.archive("promote", "USER", "cat")
    assert job_on(1) == ""
