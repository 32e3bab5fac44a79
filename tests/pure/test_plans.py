"""From a snapshot to a plan, with no home, vault or git."""

import copy
from pathlib import Path

from hermes_memory_sync import (
    SOUL,
    USER,
    Import,
    LastSync,
    Note,
    NoteState,
    Pause,
    Planner,
    Repair,
    Request,
    Revision,
    Snapshot,
    UnattendedImport,
    Verdict,
    compare,
)

OLD, NEW = "r0000000000", "r1111111111"
A, B, C = "Lives in Surabaya", "Drinks black coffee", "Plays chess"


def found(base, hermes, note, store=USER, **more):
    """Return how a store stands that was last synced with `base`."""
    revision = Revision(base).with_version(base)
    snapshot = Snapshot(
        store=store,
        memory_path=Path("nowhere/memory"),
        memory_data=store.render(hermes),
        note_path=Path("nowhere/note"),
        note_data=store.render_note(Note([], []), note, OLD, (), "then"),
        revision_name=OLD,
        revision=revision,
        last=LastSync(OLD, base, []),
        last_revision=revision,
    )
    return compare(snapshot._replace(**more))


def plan(before, request, findings=None):
    proposal = request.propose(before)
    verdict = (
        request.judge(before, proposal, findings or {}) if proposal else Verdict(before.hermes)
    )
    return Planner(before, request, verdict).plan(NEW, "now")


def test_an_idle_sync_plans_no_change():
    idle = plan(found([A], [A], [A]), Request())
    assert (idle.memory_data, idle.note_data, idle.after) == (None, None, idle.before)


def test_a_sync_plans_only_the_note_and_leaves_the_edit_waiting():
    sync = plan(found([A], [A, B], [C, A]), Request())
    assert sync.memory_data is None and sync.after.note.entries == [C, A, B]
    assert sync.revision.base == [A, B] and sync.after.state is NoteState.CURRENT
    assert [change.new for change in sync.after.waiting] == [(C,)]


def test_an_import_plans_both_sides_and_holds_what_the_scanner_blocks():
    done = plan(found([A], [A], [A, B, C]), Import(), {B: ["some_pattern"], C: []})
    assert done.memory_data == f"{A}\n§\n{C}".encode() and done.after.note.entries == [A, B, C]
    assert ["some_pattern" in hold.cause for hold in done.verdict.held.values()] == [True]


def test_planning_gives_the_same_every_time_and_changes_no_input():
    before, request = found([A, B], [A, "Drinks tea"], [C, A, "Drinks milk"]), Import(trust=True)
    as_it_was = copy.deepcopy(before, {id(USER): USER})
    assert plan(before, request) == plan(before, request) and before == as_it_was


def test_a_pause_stops_the_job_and_ends_with_an_import():
    paused = found([A], [A], [A, B], last=LastSync(OLD, [A], [Pause.CONFLICT.value]))
    unattended, by_hand = (
        plan(paused, UnattendedImport(trust=True)),
        plan(paused, Import(trust=True)),
    )
    assert unattended.memory_data is None and unattended.after.pauses == [Pause.CONFLICT]
    assert by_hand.after.hermes == [A, B] and by_hand.after.snapshot.last.pauses == []


def test_a_collision_freezes_both_sides():
    frozen = plan(found(["calm"], ["kind"], ["bold"], SOUL), Import(trust=True))
    assert (frozen.memory_data, frozen.note_data, frozen.revision) == (None, None, None)


def test_a_repair_plans_the_memory_file_alone():
    repair = plan(found([A], [], [A], memory_data=f"\ufeff{A} \n§\n".encode()), Repair())
    assert (repair.memory_data, repair.note_data, repair.revision) == (A.encode(), None, None)
