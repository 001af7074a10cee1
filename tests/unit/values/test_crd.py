import pytest
import yaml

from plugins.module_utils._api.cluster_policy import ClusterPolicySpec
from plugins.module_utils._api.crd import cluster_policy_crd, gpu_cluster_crd, nvidia_driver_crd, schema_of
from plugins.module_utils._api.warnings import NOT_USED, RETIRED

from ...shared import shared


def schema_fields(schema, path=""):
    """Yield the path and the schema of every field."""
    yield path, schema
    for name, child in schema.get("properties", {}).items():
        yield from schema_fields(child, f"{path}.{name}")
    for key in ("items", "additionalProperties"):
        if key in schema:
            yield from schema_fields(schema[key], f"{path}.*")


def crd_fields(crd):
    return dict(schema_fields(crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]))


def field_type(schema):
    return schema.get("type") or schema["x-kubernetes-int-or-string"]


@pytest.mark.upstream
@pytest.mark.parametrize(
    "crd",
    [cluster_policy_crd(), nvidia_driver_crd(), gpu_cluster_crd()],
    ids=["ClusterPolicy", "NVIDIADriver", "GPUCluster"],
)
def test_crd_has_every_upstream_field_with_its_type_and_enum_values(crd):
    upstream_crd = yaml.safe_load(shared(f"upstream/nvidia.com_{crd['spec']['names']['plural']}.yaml").read_text())
    # Our CRD preserves the fields under nodeAffinity without describing them.
    upstream_fields = {
        path: schema for path, schema in crd_fields(upstream_crd).items() if not path.startswith(".spec.nodeAffinity.")
    }
    our_fields = crd_fields(crd)

    assert len(upstream_fields) > 150
    assert upstream_fields.keys() - our_fields.keys() == set()
    for path, upstream_schema in upstream_fields.items():
        assert field_type(our_fields[path]) == field_type(upstream_schema), path
        if our_fields[path].get("enum"):
            assert upstream_schema.get("enum"), path
            assert set(upstream_schema["enum"]) <= set(our_fields[path]["enum"]), path


def test_settings_without_effect_are_fields_of_the_schema():
    fields = dict(schema_fields(schema_of(ClusterPolicySpec)))
    assert {f".{path}" for path in RETIRED | NOT_USED} <= fields.keys()
