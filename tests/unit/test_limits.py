import json

import pytest

from plugins.module_utils._api.cluster_policy import ClusterPolicySpec
from plugins.module_utils._common.errors import FleetError, SpecError
from plugins.module_utils._values.parse import parse
from plugins.module_utils._values.sources import given_input, read_source

TEXT = "x" * 200_000


def read(tmp_path, text):
    (tmp_path / "values.yaml").write_text(text)
    return given_input({"src": str(tmp_path / "values.yaml")}, read_source)


@pytest.mark.parametrize("anchored", [TEXT, f"[{TEXT}]", f"{{a: {TEXT}}}"], ids=["text", "list", "mapping"])
def test_aliases_count_with_their_bytes(tmp_path, anchored):
    with pytest.raises(FleetError, match="5 MB"):
        read(tmp_path, f"driver: {{args: [&a {anchored}{', *a' * 1000}]}}")
    assert len(read(tmp_path, f"driver: {{args: [&a {anchored}, *a]}}").data["driver"]["args"]) == 2


def test_spec_that_repeats_one_text_counts_it_each_time():
    with pytest.raises(FleetError, match="5 MB"):
        given_input({"src": None, "spec": {"driver": {"args": [TEXT] * 1000}}}, read_source)


def test_values_that_a_release_names_again_and_again_are_refused(tmp_path):
    spec = {"chart": {"spec": {"chart": "gpu-operator"}}, "valuesFrom": [{"kind": "ConfigMap", "name": "v"}] * 1000}
    config_map = {
        "kind": "ConfigMap",
        "metadata": {"name": "v"},
        "data": {"values.yaml": f"driver: {{version: {TEXT}}}"},
    }

    with pytest.raises(FleetError, match="valuesFrom"):
        read(tmp_path, "\n---\n".join(map(json.dumps, [{"kind": "HelmRelease", "spec": spec}, config_map])))


@pytest.mark.parametrize("section", ["driver", "node-feature-discovery", None])
def test_only_the_first_mistakes_are_listed(tmp_path, section):
    unknown = {f"unknown{index}": 1 for index in range(3000)}
    given = read(tmp_path, json.dumps({section: unknown} if section else unknown))

    with pytest.raises(SpecError) as refusal:
        parse(ClusterPolicySpec, given, strict=True)

    assert (len(refusal.value.problems), len(str(refusal.value)) < 20_000) == (3000, True)
