"""These tests check that every field of a spec changes the objects or node labels, or causes a warning."""

import pytest

from plugins.module_utils._api.cluster_policy import DEFAULT_DATA, DEFAULTS, ClusterPolicySpec
from plugins.module_utils._api.crd import schema_of
from plugins.module_utils._api.gpu_cluster import GpuClusterSpec
from plugins.module_utils._api.nvidia_driver import NvidiaDriverSpec, pool_spec_from_policy
from plugins.module_utils._api.warnings import policy_warnings, pool_warnings
from plugins.module_utils._common.data import merged
from plugins.module_utils._common.errors import SpecError
from plugins.module_utils._fleet.node_labels import with_deploy_labels
from plugins.module_utils._k8s.views import Node
from plugins.module_utils._operands.base.operand import DriverDaemonSet, Facts
from plugins.module_utils._operands.base.placement import POLICY_POOL, Placement
from plugins.module_utils._operands.cluster_policy import cluster_policy_operands
from plugins.module_utils._operands.dra.controller import additional_namespaces
from plugins.module_utils._operands.driver.pools import pool_driver
from plugins.module_utils._operands.gpu_cluster import gpu_cluster_operands
from plugins.module_utils._values.parse import SpecInput, parse

ENABLED = {"enabled": True}
# This spec enables every feature that other fields depend on.
FULL_SPEC = {
    **dict.fromkeys(("dcgm", "nodeStatusExporter", "gds", "gdrcopy"), ENABLED),
    "sandboxWorkloads": ENABLED,
    # The default vGPU configuration has hundreds of entries and is slow to render.
    "vgpuDeviceManager": {"config": {"name": "vgpus"}},
    "vgpuManager": {**ENABLED, "repository": "mine", "version": "1"},
    "driver": {"rdma": ENABLED, "licensingConfig": {"configMapName": "licence"}},
    "devicePlugin": {"config": {"name": "plugin", "create": True, "data": {"x": "1", "y": "2"}}},
    "dcgmExporter": {"hpcJobMapping": ENABLED, "config": {"name": "metrics", "create": True, "data": "1"}},
    "migManager": {"config": {"name": "mig", "create": True, "data": {"config.yaml": "1"}}},
}
FULL_DRA_SPEC = {section: FULL_SPEC[section] for section in ("dcgm", "dcgmExporter")}
CLUSTER_WIDE_FIELDS = ("psa.", "operator.use_ocp_driver_toolkit")
SAMPLE_STRINGS = ["x", "/x", "7", "7s", "Always", "Default", "Local", "NodePort", "Unconfined", "x.example"]
SAMPLE_ITEMS = [
    {"name": "x"},
    {"name": "x", "value": "y"},
    {"key": "x"},
    {"regex": "x"},
    {"name": "x", "artifacts": {"url": "y"}},
]
NODE_LABELS = {"feature.node.kubernetes.io/pci-10de.present": "true", "nvidia.com/mig.capable": "true"}


def samples(schema, path=()):
    """Yield the path of each field in the schema, with sample patches that set it."""
    if "properties" in schema:
        siblings = {"name": "x"} if path[-1:] == ("serviceAccount",) else {}
        siblings |= dict.fromkeys(schema.get("required", ()), "Localhost")
        for name, child in schema["properties"].items():
            for field_path, values in samples(child, (*path, name)):
                yield field_path, [{**siblings, name: value} for value in values]
        return
    by_type = {
        "boolean": [True, False],
        "integer": [7],
        "array": [[item] for item in ("x", 7, *SAMPLE_ITEMS)],
        "object": [{"x": "1"}, {"x": True}, {"x": {"y": "1"}}],
    }
    yield path, schema.get("enum") or by_type.get(schema.get("type"), SAMPLE_STRINGS)


def facts_for(spec, **facts):
    needs_nfd = spec.nfd.enabled is not False
    return Facts("ns", config_maps=spec.defined_config_maps, needs_nfd=needs_nfd, has_service_monitors=True, **facts)


def policy_effect(patch):
    spec, _ = parse(ClusterPolicySpec, SpecInput("spec", merged(FULL_SPEC, patch)))
    driver_daemon_sets = [DriverDaemonSet("driver", Placement(POLICY_POOL, "ubuntu24.04"))]
    facts = facts_for(spec, driver_daemon_sets=driver_daemon_sets, vgpu_systems=["ubuntu24.04"])
    return (
        cluster_policy_operands(spec, facts),
        with_deploy_labels(Node(metadata={"labels": NODE_LABELS}), spec),
        policy_warnings(spec),
    )


def pool_effect(patch):
    pool_spec, _ = parse(
        NvidiaDriverSpec, SpecInput("spec", merged(pool_spec_from_policy(merged(DEFAULT_DATA, FULL_SPEC)), patch))
    )
    facts = Facts("ns", driver_daemon_sets=[DriverDaemonSet("driver", Placement("a", "ubuntu24.04"))])
    return pool_driver("a", pool_spec.driver_type, pool_spec.as_policy(DEFAULTS), facts), pool_warnings(pool_spec)


def dra_effect(patch):
    spec, _ = parse(GpuClusterSpec, SpecInput("spec", merged(FULL_DRA_SPEC, patch)))
    policy = spec.as_policy()
    facts = facts_for(policy, dra_version="resource.k8s.io/v1", daemon_namespaces=additional_namespaces(spec))
    return gpu_cluster_operands(spec, facts), policy_warnings(policy)


@pytest.mark.parametrize(
    ("model", "effect", "min_fields", "planner_fields"),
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
                *CLUSTER_WIDE_FIELDS,
            ),
        ),
        (NvidiaDriverSpec, pool_effect, 80, ("upgradePolicy.", "usePrecompiled", "default", "nodeSelector")),
        (GpuClusterSpec, dra_effect, 200, ("upgradePolicy.", *CLUSTER_WIDE_FIELDS)),
    ],
    ids=["ClusterPolicy", "NVIDIADriver", "GPUCluster"],
)
def test_every_field_has_an_effect_or_a_warning(model, effect, min_fields, planner_fields):
    """The `planner_fields` select nodes, label the namespace or control upgrades. The cluster tests cover them."""
    fields = {".".join(path): patches for path, patches in samples(schema_of(model))}
    baseline = effect({})

    def has_effect(patch):
        try:
            return effect(patch) != baseline
        except SpecError:
            return False

    checked = {path: patches for path, patches in fields.items() if not path.startswith(planner_fields)}
    ignored = [path for path, patches in checked.items() if not any(has_effect(patch) for patch in patches)]

    assert len(fields) > min_fields
    assert ignored == []


def test_kata_device_plugin_can_be_disabled():
    kata = {"sandboxWorkloads": {"mode": "kata"}}
    assert policy_effect(kata) != policy_effect({**kata, "kataSandboxDevicePlugin": {"enabled": False}})
