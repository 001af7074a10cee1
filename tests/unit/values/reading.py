"""These helpers read text as a task reads its `src`."""

import pytest

from plugins.module_utils._api.cluster_policy import ClusterPolicySpec
from plugins.module_utils._api.problems import SpecValidationError
from plugins.module_utils._values.parse import parse
from plugins.module_utils._values.sources import read_source


def read_input(text):
    return read_source(text if isinstance(text, bytes) else text.encode(), "file.yaml")


def read(text, *, strict=True):
    return parse(ClusterPolicySpec, read_input(text), strict=strict)


def problems_in(text, *, strict=True):
    with pytest.raises(SpecValidationError) as caught:
        read(text, strict=strict)
    return caught.value.details


def refusals(text, *, strict=True):
    return [(problem.path, problem.reason) for problem in problems_in(text, strict=strict)]
