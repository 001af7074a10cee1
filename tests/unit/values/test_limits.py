import json

import pytest

from plugins.module_utils._api.cluster_policy import ClusterPolicySpec
from plugins.module_utils._common.errors import FleetError, SpecError
from plugins.module_utils._values.parse import parse
from plugins.module_utils._values.sources import input_from_params, read_source

LONG_TEXT = "x" * 200_000


def read(tmp_path, text):
    (tmp_path / "values.yaml").write_text(text)
    return input_from_params({"src": str(tmp_path / "values.yaml")}, read_source)


@pytest.mark.parametrize(
    "anchored", [LONG_TEXT, f"[{LONG_TEXT}]", f"{{a: {LONG_TEXT}}}"], ids=["text", "list", "mapping"]
)
def test_each_use_of_an_alias_counts_toward_the_size_limit(tmp_path, anchored):
    with pytest.raises(FleetError, match="5 MB"):
        read(tmp_path, f"driver: {{args: [&a {anchored}{', *a' * 1000}]}}")
    assert len(read(tmp_path, f"driver: {{args: [&a {anchored}, *a]}}").data["driver"]["args"]) == 2


def test_each_use_of_a_shared_string_counts_toward_the_size_limit():
    with pytest.raises(FleetError, match="5 MB"):
        input_from_params({"src": None, "spec": {"driver": {"args": [LONG_TEXT] * 1000}}}, read_source)


def test_too_many_values_from_entries_are_rejected(tmp_path):
    spec = {"chart": {"spec": {"chart": "gpu-operator"}}, "valuesFrom": [{"kind": "ConfigMap", "name": "v"}] * 1000}
    config_map = {
        "kind": "ConfigMap",
        "metadata": {"name": "v"},
        "data": {"values.yaml": f"driver: {{version: {LONG_TEXT}}}"},
    }

    with pytest.raises(FleetError, match="valuesFrom"):
        read(tmp_path, "\n---\n".join(map(json.dumps, [{"kind": "HelmRelease", "spec": spec}, config_map])))


@pytest.mark.parametrize("section", ["driver", "node-feature-discovery", None])
def test_message_lists_only_the_first_problems(tmp_path, section):
    unknown = {f"unknown{index}": 1 for index in range(3000)}
    spec_input = read(tmp_path, json.dumps({section: unknown} if section else unknown))

    with pytest.raises(SpecError) as caught:
        parse(ClusterPolicySpec, spec_input, strict=True)

    assert len(caught.value.problems) == 3000
    assert len(str(caught.value)) < 20_000
