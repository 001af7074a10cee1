"""This module reads NVIDIA's CRDs and recordings of the GPU Operator, which are kept beside the checkout.

A test that uses them has the marker `upstream`, and `make test-upstream` runs it.
"""

import runpy

import pytest

from .lab.ansible import ROOT


def shared(path):
    """Return the file at `path` in ../shared, or skip the test if it is missing."""
    file = ROOT.parent / "shared" / path
    if not file.exists():
        pytest.skip(f"needs ../shared/{path}")
    return file


def contract_differences(contract, objects):
    return sorted(runpy.run_path(str(shared("contract/compare.py")))["differences"](contract, objects))
