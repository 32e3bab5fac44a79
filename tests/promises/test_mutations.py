"""Show that the tests can fail: take a safeguard out of the engine, and see the right check fail.

A safeguard that was renamed cannot be patched, and one that is no longer used fails no check.
"""

from contextlib import nullcontext
from functools import partial

import pytest
import test_concurrency
import test_faults
import test_histories
import test_unreliable_machines

import hermes_memory_sync as engine


def test_without_hermess_lock(synced, monkeypatch):
    monkeypatch.setattr(engine.Profile, "lock", lambda *_: nullcontext())
    with pytest.raises(AssertionError, match="Hermes could have written"):
        test_concurrency.test_hermes_cannot_write_between_our_read_and_our_write(
            synced, monkeypatch
        )


def test_without_the_backup(shared, tmp_path, monkeypatch):
    world = shared(test_faults.prepare)
    command, _ = test_faults.COMMANDS["import"]
    check = partial(test_faults.check_next_run, world, "import")
    monkeypatch.setattr(engine, "back_up", lambda path, data: path)
    with pytest.raises(AssertionError, match="there is no backup"):
        test_faults.sweep(world, tmp_path / "saved", "kill", command, check, full_in_ci=True)


@pytest.mark.parametrize(
    ("base_for", "failure"),
    [(lambda hermes: [], "an entry came back"), (lambda hermes: hermes, "an entry was lost")],
    ids=["the union", "Hermes as the base"],
)
def test_without_the_merge_base(world, monkeypatch, base_for, failure):
    def merge(_store, _base, hermes, note):
        return engine.merge(base_for(hermes), hermes, note)

    monkeypatch.setattr(engine.EntryStore, "merge", merge)
    with pytest.raises(AssertionError, match=failure):
        test_histories.test_the_promises_hold(world, seed=0)


def test_when_an_entry_that_did_not_fit_counts_as_removed(world, monkeypatch):
    ledger_after = engine.Exchange.ledger_after

    def as_if_all_had_fitted(exchange, applied, order):
        additions = [change for change in exchange.changes if change.kind == "added"]
        return ledger_after(exchange, [*applied, *additions], order)

    monkeypatch.setattr(engine.Exchange, "ledger_after", as_if_all_had_fitted)
    with pytest.raises(AssertionError, match="an entry was lost"):
        test_unreliable_machines.test_no_entry_is_lost_and_all_converge(world, 0, lambda *_: None)
