import json

import pytest

from plugins.module_utils._api.cluster_policy import ClusterPolicySpec
from plugins.module_utils._common.errors import FleetError
from plugins.module_utils._values.parse import parse
from plugins.module_utils._values.sources import read_source

from ..shared import shared

CLEAN = "driver:\n  version: 580.10\ndaemonsets:\n  annotations:\n    note: café {{ x }}\n"
AS_JSON = {"driver": {"version": "580.10"}, "daemonsets": {"annotations": {"note": "café {{ x }}"}}}
POLICY = "apiVersion: nvidia.com/v1\nkind: ClusterPolicy\nmetadata: {name: mine}\nspec: {mig: {strategy: mixed}}\n"


@pytest.fixture
def source(tmp_path):
    def source(content):
        (tmp_path / "file").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_source(str(tmp_path / "file"), "values.yaml")

    return source


@pytest.fixture
def read(source):
    return lambda content: parse(ClusterPolicySpec, source(content))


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
def test_file_as_people_save_it_reads_like_a_clean_one(read, content):
    spec, warnings = read(content)
    assert (spec.driver.version, spec.daemonsets.annotations, warnings) == ("580.10", {"note": "café {{ x }}"}, [])


def test_json_escapes_beyond_the_basic_plane(read):
    spec, _ = read(json.dumps({"daemonsets": {"annotations": {"note": "🙂"}}}))
    assert spec.daemonsets.annotations == {"note": "🙂"}


@pytest.mark.parametrize("typed", ["620.10", "590", "0300", "1e3", "1_000", "0x1F", "2026-01-02", "on", "true"])
def test_text_keeps_what_was_typed(read, typed):
    spec, _ = read(f"gfd:\n  env: [{{name: A, value: {typed}}}]\n  enabled: no")
    assert (spec.gfd.env[0].value, spec.gfd.enabled) == (typed, False)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "is empty"),
        ("# nothing\n", "is empty"),
        ("- a\n", "not a list"),
        ("driver: {}\ngfd: {}\ndriver: {}\n", "line 3: the key 'driver' is repeated"),
        ("driver:\n\tversion: s3cr3t\n", "line 2: found character that cannot start any token. Indent with spaces"),
        ("driver:\n  version:\xa01\n  enabled: true\n", "no-break space"),
        ("```yaml\ndriver: {}\n```\n", "Markdown fence"),
        ("a: !!python/object:os.system x\n", "line 1"),
        ("a: \x01\n", "control character"),
        ("a: 1\nb: caf\xe9\n".encode("latin-1"), "line 2: not UTF-8"),
        (f"{POLICY}---\n{POLICY}", "holds 2 ClusterPolicies"),
        ("kind: HelmRelease\n", "holds only HelmRelease"),
        pytest.param("#" * 5_000_001, "larger than 5 MB", id="large"),
        pytest.param("a: " + "[" * 101 + "]" * 101, "nested more than 100", id="deep"),
        pytest.param(
            "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(200)),
            "nested more",
            id="deep aliases",
        ),
        pytest.param(
            "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60)),
            "aliases written out",
            id="bomb",
        ),
        ("a: &a [*a]\n", "contains itself"),
        ("gpuCluster: {deployCR: true}\n", "driver.nvidiaDriverCRD.enabled: must be true for a GPUCluster"),
        (POLICY + "driver: {}\n", "Settings belong under spec"),
        (
            "node-feature-discovery: {worker: {toleration: []}}\n",
            "Did you mean node-feature-discovery.worker.tolerations?",
        ),
        ("node-feature-discovery: {wroker: {a: 1}}\n", "Did you mean node-feature-discovery.worker?"),
        ("node-feature-discover: {}\n", "Did you mean node-feature-discovery?"),
        (
            "driver: {upgradePolicy: {gpuPodDeletion: {force: 3}}}\n",
            "driver.upgradePolicy.gpuPodDeletion.force: must be",
        ),
    ],
)
def test_bad_file_is_refused_with_its_name_and_the_cause(read, content, words):
    with pytest.raises(FleetError, match=r"^values\.yaml") as caught:
        read(content)
    assert words in str(caught.value)
    assert "s3cr3t" not in str(caught.value)


def test_chart_values_are_mapped_and_none_is_dropped_silently(read):
    spec, warnings = read("""
        driver: {upgradePolicy: {gpuPodDeletion: {force: true}}, certConfig: {name: extra}}
        operator: {runtimeClass: gpu, upgradeCRD: true}
        dcgmExporter: {config: {name: metrics, create: true, data: "a, gauge, b"}}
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
    assert spec.defined_config_maps == {"extra": {"a": "b"}, "metrics": {"dcgm-metrics.csv": "a, gauge, b\n"}}
    assert ["operator.upgradeCRD" in warnings[0], warnings[1].startswith("Secret pull in")] == [True, True]
    assert warnings[2].startswith("ConfigMap dashboard in values.yaml is not applied")
    assert "s3cr3t" not in str(spec.dump()) + str(warnings)


def test_resource_brings_its_name_and_the_config_maps_beside_it(source):
    policy = POLICY.replace("mig: {strategy: mixed}", "migManager: {config: {name: a}}")
    given = source(f"kind: ConfigMap\nmetadata: {{name: a}}\ndata: {{b: c}}\n---\n{policy}")
    assert (given.name, given.data["configMaps"]) == ("mine", {"a": {"b": "c"}})


@pytest.mark.parametrize(
    "name", ["aks-tainted-pool", "eks-hybrid", "gardenlinux-precompiled", "k3s-host-driver", "openshift-clusterpolicy"]
)
def test_real_users_file_is_accepted_and_can_be_stored(name):
    spec, _ = parse(ClusterPolicySpec, read_source(str(shared(f"wild/{name}.yaml")), name))
    assert ClusterPolicySpec.model_validate(json.loads(json.dumps(spec.dump()))).dump() == spec.dump()
