import base64
import json

import pytest

from plugins.module_utils._api.cluster_policy import ClusterPolicySpec
from plugins.module_utils._api.problems import ProblemReason, SourceFileError
from plugins.module_utils._common.errors import SpecError
from plugins.module_utils._values.parse import parse
from plugins.module_utils._values.sources import input_from_params, read_source

from ...shared import shared

CLEAN = "driver:\n  version: 580.10\ndaemonsets:\n  annotations:\n    note: café {{ x }}\n"
AS_JSON = {"driver": {"version": "580.10"}, "daemonsets": {"annotations": {"note": "café {{ x }}"}}}
POLICY = "apiVersion: nvidia.com/v1\nkind: ClusterPolicy\nmetadata: {name: mine}\nspec: {mig: {strategy: mixed}}\n"


@pytest.fixture
def read_input(tmp_path):
    def read_input(content):
        (tmp_path / "file").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_source(str(tmp_path / "file"), "values.yaml")

    return read_input


@pytest.fixture
def read(read_input):
    return lambda content: parse(ClusterPolicySpec, read_input(content))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.rstrip(),
        f"---\n# values\n{CLEAN}---\n",
        f"USER-SUPPLIED VALUES:\n{CLEAN}",
        json.dumps(AS_JSON),
        json.dumps(AS_JSON, indent="\t"),
    ],
)
def test_encoding_line_endings_and_format_do_not_change_the_spec(read, content):
    spec, warnings = read(content)
    assert (spec.driver.version, spec.daemonsets.annotations, warnings) == ("580.10", {"note": "café {{ x }}"}, [])


def test_json_surrogate_pairs_are_decoded(read):
    spec, _ = read(json.dumps({"daemonsets": {"annotations": {"note": "🙂"}}}))
    assert spec.daemonsets.annotations == {"note": "🙂"}


@pytest.mark.parametrize("spelling", ["620.10", "590", "0300", "1e3", "1_000", "0x1F", "2026-01-02", "on", "true"])
def test_string_field_keeps_the_spelling_of_a_scalar(read, spelling):
    spec, _ = read(f"gfd:\n  env: [{{name: A, value: {spelling}}}]\n  enabled: no")
    assert (spec.gfd.env[0].value, spec.gfd.enabled) == (spelling, False)


DEEP_ALIASES = "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(200))
ALIAS_BOMB = "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60))


@pytest.mark.parametrize(
    ("content", "reason", "line", "mentioned"),
    [
        ("", ProblemReason.EMPTY_FILE, 0, "{}"),
        ("# nothing\n", ProblemReason.EMPTY_FILE, 0, "{}"),
        ("- a\n", ProblemReason.WRONG_TYPE, 0, "list"),
        ("driver: {}\ngfd: {}\ndriver: {}\n", ProblemReason.DUPLICATE_KEY, 3, "'driver'"),
        ("driver:\n\tversion: s3cr3t\n", ProblemReason.SYNTAX_ERROR, 2, "tabs"),
        ("driver:\n  version:\xa01\n  enabled: true\n", ProblemReason.SYNTAX_ERROR, 3, "no-break space"),
        ("```yaml\ndriver: {}\n```\n", ProblemReason.SYNTAX_ERROR, 1, "Markdown"),
        ("a: !!python/object:os.system x\n", ProblemReason.SYNTAX_ERROR, 1, "line 1"),
        ("a: !!bool [1]", ProblemReason.SYNTAX_ERROR, 1, "scalar"),
        ("a: \x01\n", ProblemReason.CONTROL_CHARACTER, 0, "control character"),
        ("a: 1\nb: caf\xe9\n".encode("latin-1"), ProblemReason.WRONG_ENCODING, 2, "line 2"),
        (f"{POLICY}---\n{POLICY}", ProblemReason.SEVERAL_RESOURCES, 6, "2 ClusterPolicies"),
        ("kind: HelmRelease\n", ProblemReason.NO_RESOURCE, 0, "HelmRelease"),
        pytest.param("#" * 5_000_001, ProblemReason.TOO_MANY_BYTES, 0, "5 MB", id="large"),
        pytest.param("a: " + "[" * 101 + "]" * 101, ProblemReason.TOO_DEEP, 1, "100", id="deep"),
        pytest.param(DEEP_ALIASES, ProblemReason.TOO_DEEP, 100, "100", id="deep aliases"),
        pytest.param(ALIAS_BOMB, ProblemReason.TOO_MANY_VALUES, 16, "aliases", id="alias bomb"),
        ("a: &a [*a]\n", ProblemReason.RECURSIVE_ALIAS, 1, "alias"),
    ],
)
def test_unusable_file_is_rejected_with_its_name_reason_and_line(read, content, reason, line, mentioned):
    with pytest.raises(SourceFileError, match=r"^values\.yaml") as caught:
        read(content)

    assert (caught.value.reason, caught.value.line) == (reason, line)
    assert mentioned in str(caught.value)
    assert "s3cr3t" not in str(caught.value)


def test_error_in_a_vaulted_file_does_not_quote_a_password_that_looks_like_a_tag():
    params = {"src": "values.yaml", "vaulted": {"src": base64.b64encode(b"password: !s3cr3t\n")}}

    with pytest.raises(SourceFileError, match=r"^values\.yaml") as caught:
        input_from_params(params, read_source)

    assert (caught.value.reason, caught.value.line) == (ProblemReason.SYNTAX_ERROR, 1)
    assert "s3cr3t" not in str(caught.value)


@pytest.mark.parametrize(
    ("content", "path", "reason", "suggestion"),
    [
        ("gpuCluster: {deployCR: true}\n", "driver.nvidiaDriverCRD.enabled", ProblemReason.CONFLICT, ""),
        (POLICY + "driver: {}\n", "driver", ProblemReason.UNKNOWN_FIELD, ""),
        (
            "node-feature-discovery: {worker: {toleration: []}}\n",
            "node-feature-discovery.worker.toleration",
            ProblemReason.UNKNOWN_FIELD,
            "node-feature-discovery.worker.tolerations",
        ),
        (
            "node-feature-discovery: {wroker: {a: 1}}\n",
            "node-feature-discovery.wroker",
            ProblemReason.UNKNOWN_FIELD,
            "node-feature-discovery.worker",
        ),
        ("node-feature-discover: {}\n", "node-feature-discover", ProblemReason.UNKNOWN_FIELD, "node-feature-discovery"),
        (
            "driver: {upgradePolicy: {gpuPodDeletion: {force: 3}}}\n",
            "driver.upgradePolicy.gpuPodDeletion.force",
            ProblemReason.WRONG_TYPE,
            "",
        ),
    ],
)
def test_problem_uses_the_path_as_the_file_spells_it(read, content, path, reason, suggestion):
    with pytest.raises(SpecError, match=r"^values\.yaml") as caught:
        read(content)

    (problem,) = caught.value.details
    assert (problem.path, problem.reason, problem.suggestion) == (path, reason, suggestion)


def test_setting_outside_a_resources_spec_points_to_the_spec(read):
    with pytest.raises(SpecError, match="Settings belong under spec"):
        read(POLICY + "driver: {}\n")


def test_chart_values_are_mapped_and_none_is_dropped_silently(read):
    spec, warnings = read("""
        driver: {upgradePolicy: {gpuPodDeletion: {force: true}}, certConfig: {name: extra}}
        operator: {runtimeClass: gpu, upgradeCRD: true}
        dcgmExporter: {config: {name: metrics, create: true, data: "DCGM_FI_A, gauge, b"}}
        node-feature-discovery:
          worker: &shared {tolerations: [{operator: Exists}], config: {core: {sleepInterval: 5s}}}
          master: {<<: *shared, serviceAccount: {name: nfd}}
        extraObjects:
          - {kind: ConfigMap, metadata: {name: extra}, data: {a: b}}
          - {kind: Secret, metadata: {name: pull}, stringData: {a: s3cr3t}}
          - {kind: ConfigMap, metadata: {name: dashboard, namespace: monitoring}}
    """)

    assert spec.driver.upgrade_policy.pod_deletion.force
    assert (spec.operator.runtime_class, spec.nfd.service_account.name) == ("gpu", "nfd")
    assert spec.nfd.worker.config.keys() == {"core", "sources"}
    assert spec.defined_config_maps == {"extra": {"a": "b"}, "metrics": {"dcgm-metrics.csv": "DCGM_FI_A, gauge, b\n"}}
    assert "operator.upgradeCRD" in warnings[0]
    assert "Secret pull" in warnings[1]
    assert warnings[2].startswith("ConfigMap dashboard in values.yaml is not applied")
    assert "s3cr3t" not in str(spec.dump()) + str(warnings)


def test_warnings_about_nfd_are_also_listed_separately(read_input):
    spec_input = read_input("operator: {upgradeCRD: true}\nnode-feature-discovery: {tls: {enable: true}}\n")

    _, nfd_warning = spec_input.warnings
    assert spec_input.nfd_warnings == [nfd_warning]
    assert "node-feature-discovery.tls" in nfd_warning


def test_input_has_the_resources_name_and_the_config_maps_from_its_file(read_input):
    policy = POLICY.replace("mig: {strategy: mixed}", "migManager: {config: {name: a}}")
    spec_input = read_input(f"kind: ConfigMap\nmetadata: {{name: a}}\ndata: {{b: c}}\n---\n{policy}")
    assert (spec_input.name, spec_input.data["configMaps"]) == ("mine", {"a": {"b": "c"}})


@pytest.mark.upstream
@pytest.mark.parametrize(
    "name", ["aks-tainted-pool", "eks-hybrid", "gardenlinux-precompiled", "k3s-host-driver", "openshift-clusterpolicy"]
)
def test_real_world_file_is_accepted_and_survives_storage(name):
    spec, _ = parse(ClusterPolicySpec, read_source(str(shared(f"wild/{name}.yaml")), name))
    assert ClusterPolicySpec.model_validate(json.loads(json.dumps(spec.dump()))).dump() == spec.dump()
