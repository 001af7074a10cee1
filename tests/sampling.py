import pytest


def sampled(cases, count=1):
    """Return the cases, with the marker `thorough` on all except the first `count`."""
    cases = list(cases)
    return [*cases[:count], *(pytest.param(case, marks=pytest.mark.thorough) for case in cases[count:])]
