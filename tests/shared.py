"""NVIDIA's CRDs and recorded behaviour, which are kept beside the checkout and not in it."""

import runpy

import pytest

from .lab.ansible import ROOT


def shared(path):
    file = ROOT.parent / "shared" / path
    if not file.exists():
        pytest.skip(f"needs ../shared/{path}")
    return file


def contract_differences(contract, objects):
    return sorted(runpy.run_path(str(shared("contract/compare.py")))["differences"](contract, objects))
