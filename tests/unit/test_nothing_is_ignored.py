"""Every field of the spec changes what is deployed or labelled, or gives a warning."""

from dataclasses import replace

import pytest

from plugins.module_utils._api.cluster_policy import DEFAULT_DATA, DEFAULTS, ClusterPolicySpec
from plugins.module_utils._api.crd import schema_of
from plugins.module_utils._api.gpu_cluster import GpuClusterSpec
from plugins.module_utils._api.nvidia_driver import NvidiaDriverSpec, as_pool
from plugins.module_utils._api.warnings import policy_warnings, pool_warnings
from plugins.module_utils._common.data import merged
from plugins.module_utils._common.errors import SpecError
from plugins.module_utils._fleet.node_labels import with_deploy_labels
from plugins.module_utils._k8s.views import Node
from plugins.module_utils._operands.base.operand import DriverDaemonSet, Facts
from plugins.module_utils._operands.base.placement import POLICY_POOL, Placement
from plugins.module_utils._operands.cluster_policy import operands_of
from plugins.module_utils._operands.dra.controller import named_namespaces
from plugins.module_utils._operands.driver.pools import pool_driver
from plugins.module_utils._operands.gpu_cluster import dra_operands_of
from plugins.module_utils._values.parse import SpecInput, parse

ON = {"enabled": True}
# Switches on what other fields depend on.
EVERYTHING = {
    **dict.fromkeys(("dcgm", "nodeStatusExporter", "gds", "gdrcopy"), ON),
    "sandboxWorkloads": ON,
    # It has hundreds of entries to write out.
    "vgpuDeviceManager": {"config": {"name": "vgpus"}},
    "vgpuManager": {**ON, "repository": "mine", "version": "1"},
    "driver": {"rdma": ON, "licensingConfig": {"configMapName": "licence"}},
    "devicePlugin": {"config": {"name": "plugin", "create": True, "data": {"x": "1", "y": "2"}}},
    "dcgmExporter": {"hpcJobMapping": ON, "config": {"name": "metrics", "create": True, "data": "1"}},
    "migManager": {"config": {"name": "mig", "create": True, "data": {"config.yaml": "1"}}},
}
EVERYTHING_OF_DRA = {section: EVERYTHING[section] for section in ("dcgm", "dcgmExporter")}
OF_THE_CLUSTER = ("psa.", "operator.use_ocp_driver_toolkit")
TEXTS = ["x", "/x", "7", "7s", "Always", "Default", "Local", "NodePort", "Unconfined", "x.example"]
ITEMS = [
    {"name": "x"},
    {"name": "x", "value": "y"},
    {"key": "x"},
    {"regex": "x"},
    {"name": "x", "artifacts": {"url": "y"}},
]
LABELS = {"feature.node.kubernetes.io/pci-10de.present": "true", "nvidia.com/mig.capable": "true"}


def samples(schema, path=()):
    """Each field's path, with values to try in it."""
    if "properties" in schema:
        siblings = {"name": "x"} if path[-1:] == ("serviceAccount",) else {}
        siblings |= dict.fromkeys(schema.get("required", ()), "Localhost")
        for name, child in schema["properties"].items():
            for below, values in samples(child, (*path, name)):
                yield below, [{**siblings, name: value} for value in values]
        return
    by_type = {
        "boolean": [True, False],
        "integer": [7],
        "array": [[item] for item in ("x", 7, *ITEMS)],
        "object": [{"x": "1"}, {"x": True}, {"x": {"y": "1"}}],
    }
    yield path, schema.get("enum") or by_type.get(schema.get("type"), TEXTS)


def policy_effect(patch):
    spec, _ = parse(ClusterPolicySpec, SpecInput("spec", merged(EVERYTHING, patch)))
    sets = [DriverDaemonSet("driver", Placement(POLICY_POOL, "ubuntu24.04"))]
    facts = Facts("ns", "containerd", spec.defined_config_maps, sets, spec.nfd.enabled is not False, True)
    facts = replace(facts, vgpu_systems=["ubuntu24.04"])
    return operands_of(spec, facts), with_deploy_labels(Node(metadata={"labels": LABELS}), spec), policy_warnings(spec)


def pool_effect(patch):
    own, _ = parse(NvidiaDriverSpec, SpecInput("spec", merged(as_pool(merged(DEFAULT_DATA, EVERYTHING)), patch)))
    facts = Facts("ns", driver_sets=[DriverDaemonSet("driver", Placement("a", "ubuntu24.04"))])
    return pool_driver("a", own.driver_type, own.laid_over(DEFAULTS), facts), pool_warnings(own)


def dra_effect(patch):
    spec, _ = parse(GpuClusterSpec, SpecInput("spec", merged(EVERYTHING_OF_DRA, patch)))
    shared = spec.as_policy()
    facts = Facts("ns", "containerd", shared.defined_config_maps, (), spec.nfd.enabled is not False, True)
    facts = replace(facts, dra_version="resource.k8s.io/v1", daemon_namespaces=named_namespaces(spec))
    return dra_operands_of(spec, facts), policy_warnings(shared)


@pytest.mark.parametrize(
    ("section", "effect", "least", "planned"),
    [
        (
            ClusterPolicySpec,
            policy_effect,
            500,
            (
                "driver.upgradePolicy.",
                "driver.usePrecompiled",
                "driver.nodeSelector",
                "kataSandboxDevicePlugin.enabled",
                *OF_THE_CLUSTER,
            ),
        ),
        (NvidiaDriverSpec, pool_effect, 80, ("upgradePolicy.", "usePrecompiled", "default", "nodeSelector")),
        (GpuClusterSpec, dra_effect, 200, ("upgradePolicy.", *OF_THE_CLUSTER)),
    ],
    ids=["ClusterPolicy", "NVIDIADriver", "GPUCluster"],
)
def test_every_field_has_an_effect_or_a_warning(section, effect, least, planned):
    """The `planned` fields place nodes, label the namespace and steer upgrades, which the cluster tests show."""
    fields = {".".join(path): patches for path, patches in samples(schema_of(section))}
    unchanged = effect({})

    def matters(patch):
        try:
            return effect(patch) != unchanged
        except SpecError:
            return False

    ignored = [path for path, patches in fields.items() if not (path.startswith(planned) or any(map(matters, patches)))]

    assert len(fields) > least
    assert ignored == []


def test_katas_plugin_can_be_switched_off():
    kata = {"sandboxWorkloads": {"mode": "kata"}}
    assert policy_effect(kata) != policy_effect({**kata, "kataSandboxDevicePlugin": {"enabled": False}})
