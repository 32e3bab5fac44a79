"""How deep the tests go. A plain run is quick, and THOROUGH=1, as in CI, leaves nothing out."""

import os

import pytest

THOROUGH = bool(os.environ.get("THOROUGH"))
thorough = pytest.mark.skipif(not THOROUGH, reason="slow: THOROUGH=1 tests/run")


def sample(points, step=20):
    """Return all the points of a sweep or, in a quick run, some that are spread over it."""
    return points if THOROUGH else points[min(step, len(points)) // 2 :: step]


def number_of(variable, quick, in_full):
    return int(os.environ.get(variable, in_full if THOROUGH else quick))
