"""These tests read the keys that only earlier charts and CRDs had."""

import pytest
import yaml

from plugins.module_utils._api.cluster_policy import DEFAULT_DATA, ClusterPolicySpec
from plugins.module_utils._api.problems import ProblemReason
from plugins.module_utils._values.parse import SpecInput, parse

from .reading import read, refusals

NFD = "node-feature-discovery"


@pytest.mark.parametrize(
    ("earlier", "today"),
    [
        ("driver: {use_ocp_driver_toolkit: true}", "operator: {use_ocp_driver_toolkit: true}"),
        (f"{NFD}: {{topologyGC: {{interval: 2h, rbac: {{}}}}}}", f"{NFD}: {{gc: {{interval: 2h}}}}"),
        (f"{NFD}: {{topologyGC: {{interval: 2h}}, gc: {{interval: 3h}}}}", f"{NFD}: {{gc: {{interval: 3h}}}}"),
        (f"{NFD}: {{config: 'core: {{a: b}}'}}", f"{NFD}: {{worker: {{config: {{core: {{a: b}}}}}}}}"),
        (f"{NFD}: {{worker: {{config: 'core: {{a: b}}'}}}}", f"{NFD}: {{worker: {{config: {{core: {{a: b}}}}}}}}"),
        (f"{NFD}: {{serviceAccount: {{name: a}}}}", f"{NFD}: {{master: {{serviceAccount: {{name: a}}}}}}"),
    ],
)
def test_earlier_key_keeps_its_meaning(earlier, today):
    spec, warnings = read(earlier)
    assert (spec.dump(), warnings) == (read(today)[0].dump(), [])
    assert spec.dump() != DEFAULT_DATA


@pytest.mark.parametrize(
    ("text", "path"),
    [
        ("driver: {rollingUpdate: {maxUnavailable: '2'}}", "driver.rollingUpdate"),
        ("driver: {repoConfig: {destinationDir: /etc/apt}}", "driver.repoConfig.destinationDir"),
        ("operator: {migStrategy: mixed}", "operator.migStrategy"),
        ("gfd: {env: [{name: A, valueFrom: {fieldRef: {fieldPath: a}}}]}", "gfd.env[0].valueFrom"),
    ],
)
def test_retired_field_gives_a_warning_in_values_in_a_resource_and_in_a_stored_spec(text, path):
    resource = f"apiVersion: nvidia.com/v1\nkind: ClusterPolicy\nspec: {{{text}}}"
    stored = SpecInput("The stored spec", yaml.safe_load(text))
    for _, (warning,) in (read(text), read(resource), parse(ClusterPolicySpec, stored, strict=True)):
        assert f"{path}: is retired" in warning


def test_retired_values_of_nfd_share_one_warning():
    spec, (warning,) = read(f"{NFD}: {{nodeFeatureRule: {{createCRD: true}}, master: {{resourceLabels: [a]}}}}")
    assert spec.dump() == DEFAULT_DATA
    assert "nodeFeatureRule" in warning
    assert "master.resourceLabels" in warning


def test_retired_key_that_is_empty_or_off_gives_no_warning():
    text = f"""
        driver: {{use_ocp_driver_toolkit: false, repoConfig: {{destinationDir: ""}}}}
        {NFD}: {{sources: [], config: "# nothing", tls: {{enable: false}}, topologyUpdater: {{enable: false}}}}
    """
    spec, warnings = read(text)
    assert (spec.dump(), warnings) == (DEFAULT_DATA, [])


def test_worker_config_that_is_no_yaml_is_refused():
    assert refusals(f"{NFD}: {{worker: {{config: 'a: ['}}}}") == [(f"{NFD}.worker.config", ProblemReason.WRONG_TYPE)]
