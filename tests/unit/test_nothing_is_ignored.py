"""Every field of the spec changes what is deployed or labelled, or gives a warning."""

from plugins.module_utils._data import merged
from plugins.module_utils._errors import SpecError
from plugins.module_utils._operands.cluster_policy import operands_of
from plugins.module_utils._operands.operand import DriverPool, Facts
from plugins.module_utils._plan.node_labels import labelled
from plugins.module_utils._spec.cluster_policy import ClusterPolicySpec
from plugins.module_utils._spec.crd import schema_of
from plugins.module_utils._spec.notices import notices
from plugins.module_utils._spec.parse import Input, parse

ON = {"enabled": True}
# Switches on what other fields depend on.
EVERYTHING = {
    **dict.fromkeys(("dcgm", "nodeStatusExporter", "gds", "gdrcopy"), ON),
    "driver": {"rdma": ON, "licensingConfig": {"configMapName": "licence"}},
    "devicePlugin": {"config": {"name": "plugin", "create": True, "data": {"x": "1", "y": "2"}}},
    "dcgmExporter": {"hpcJobMapping": ON, "config": {"name": "metrics", "create": True, "data": "1"}},
    "migManager": {"config": {"name": "mig", "create": True, "data": {"config.yaml": "1"}}},
}
TEXTS = ["x", "/x", "7", "7s", "Always", "Default", "Local", "NodePort", "Unconfined"]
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


def effect(patch):
    try:
        spec, _ = parse(ClusterPolicySpec, Input("spec", merged(EVERYTHING, patch)))
    except SpecError:
        return None
    pools = [DriverPool("driver", "ubuntu24.04")]
    facts = Facts("ns", "containerd", spec.defined_config_maps, pools, spec.nfd.enabled is not False, True)
    return operands_of(spec, facts), labelled({"metadata": {"labels": LABELS}}, spec), notices(spec)


def test_every_field_has_an_effect_or_a_warning():
    fields = dict(samples(schema_of(ClusterPolicySpec)))
    unchanged = (effect({}), None)

    ignored = [".".join(path) for path, patches in fields.items() if all(effect(one) in unchanged for one in patches)]

    assert len(fields) > 500
    assert ignored == []
