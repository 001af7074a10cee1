import pytest


def sampled(cases, count=1):
    """`make test` runs the first `count`, and `make test-thorough` the others."""
    cases = list(cases)
    return [*cases[:count], *(pytest.param(case, marks=pytest.mark.thorough) for case in cases[count:])]
