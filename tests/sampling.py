import pytest


def sampled(cases):
    """`make test` runs the first, and `make test-thorough` the others."""
    first, *others = cases
    return [first, *(pytest.param(case, marks=pytest.mark.thorough) for case in others)]
