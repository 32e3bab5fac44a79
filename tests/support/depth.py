"""How deep the tests go: a plain run is quick, CI adds to it, and THOROUGH=1 leaves nothing out."""

import os
import random

import pytest

THOROUGH = bool(os.environ.get("THOROUGH"))
QUICK = not THOROUGH and not os.environ.get("CI")
SEED = os.environ.get("SWEEP_SEED") or "1"
SUMMARY = (
    "Every sweep is full."
    if THOROUGH
    else f"Sweeps are sampled with SWEEP_SEED={SEED}. THOROUGH=1 runs everything in full."
)

thorough = pytest.mark.skipif(not THOROUGH, reason="slow: runs with THOROUGH=1")
slow = pytest.mark.skipif(QUICK, reason="slow: runs in CI, and with THOROUGH=1")


def sample(points, step=20, full_in_ci=False):
    """Return the points of a sweep to try, in order: all, or one of about every `step` in a row.

    A plain run takes a third as many of a sweep that even CI only samples.
    The choice depends on the seed and the test alone, so a test that is run by itself repeats it.
    """
    if THOROUGH or full_in_ci and not QUICK:
        return points
    test = os.environ["PYTEST_CURRENT_TEST"].partition("::")[2]
    rng = random.Random(f"{SEED} {test}")
    step *= 3 if QUICK and not full_in_ci else 1
    count = max(1, round(len(points) / step))
    edges = [len(points) * part // count for part in range(count + 1)]
    return [rng.choice(points[start:end]) for start, end in zip(edges, edges[1:])]


def number_of(variable, quick, in_full):
    return int(os.environ.get(variable, in_full if THOROUGH else quick))
