import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from plugins.module_utils._api.cluster_policy import DEFAULT_DATA, ClusterPolicySpec
from plugins.module_utils._api.crd import cluster_policy_crd, gpu_cluster_crd, nvidia_driver_crd, schema_of
from plugins.module_utils._api.pins import POLICY_IMAGES, with_pins
from plugins.module_utils._api.warnings import NOT_USED, RETIRED, policy_warnings
from plugins.module_utils._common.errors import SpecError
from plugins.module_utils._values.parse import SpecInput, parse, parse_leniently
from plugins.module_utils._values.sources import read_source

from ..shared import shared

DIGEST = "sha256:" + "a" * 64


def spec(data):
    return parse(ClusterPolicySpec, SpecInput("spec", data))[0]


def problems(data):
    with pytest.raises(SpecError) as caught:
        spec(data)
    return caught.value.problems


def fields(schema, path=""):
    """Each path of a schema, with its type and its choices."""
    yield path, (schema.get("type") or schema["x-kubernetes-int-or-string"], set(schema.get("enum", ())))
    for name, child in schema.get("properties", {}).items():
        yield from fields(child, f"{path}.{name}")
    for key in ("items", "additionalProperties"):
        if key in schema:
            yield from fields(schema[key], f"{path}.*")


def crd_fields(crd):
    return dict(fields(crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]))


@pytest.mark.parametrize(
    "crd",
    [cluster_policy_crd(), nvidia_driver_crd(), gpu_cluster_crd()],
    ids=["ClusterPolicy", "NVIDIADriver", "GPUCluster"],
)
def test_every_field_of_nvidias_crd_is_in_ours_with_its_type_and_choices(crd):
    recorded = yaml.safe_load(shared(f"upstream/nvidia.com_{crd['spec']['names']['plural']}.yaml").read_text())
    # Whatever is below nodeAffinity is stored as it is.
    theirs = {path: one for path, one in crd_fields(recorded).items() if not path.startswith(".spec.nodeAffinity.")}
    ours = crd_fields(crd)

    assert len(theirs) > 150
    assert {path: ours.get(path, [None])[0] for path in theirs} == {path: kind for path, (kind, _) in theirs.items()}
    assert [path for path in theirs if ours[path][1] and not set() < theirs[path][1] <= ours[path][1]] == []


def test_defaults_are_the_charts():
    chart, _ = parse(ClusterPolicySpec, read_source(str(shared("upstream/gpu-operator-values.yaml")), "values"))
    stored = chart.dump()

    # These three say what we do by default in other words, or are about NVIDIA's own pod.
    assert stored["nfd"].pop("enabled") is True
    assert stored["nfd"]["serviceAccount"] == {"name": "node-feature-discovery", "create": True}
    del stored["nfd"]["serviceAccount"], stored["operator"]["annotations"]
    assert stored == DEFAULT_DATA


def test_all_problems_come_at_once_with_their_paths():
    assert problems(
        {
            "driver": {"verison": "1", "version": 580.10, "env": [{"value": "x"}]},
            "manager": {},
            "mig": {"strategy": "both"},
            "gfd": {"enabled": "maybe", "resources": {"limits": {"memory": "1 GB"}}},
            "toolkit": [],
            "daemonsets": {
                "labels": {"a": "${TEAM}"},
                "tolerations": [{"key": "a", "efect": "x", "tolerationSeconds": 1}],
            },
        }
    ) == [
        "daemonsets.tolerations[0].efect: unknown field. Did you mean daemonsets.tolerations[0].effect?",
        "driver.verison: unknown field. Did you mean driver.version?",
        "manager: unknown field. Did you mean driver.manager?",
        "daemonsets.labels.a: '${TEAM}' is not a label value (letters, digits, '-', '_' and '.').",
        "daemonsets.tolerations[0]: tolerationSeconds needs effect NoExecute.",
        "mig.strategy: must be 'none', 'single' or 'mixed'.",
        "driver.version: YAML read this as a decimal number, which drops digits (580.10 becomes 580.1). Quote it.",
        "driver.env[0].name: is required.",
        "toolkit: must be a mapping.",
        "gfd.resources.limits.memory: '1 GB' is not a quantity such as 500m or 1Gi.",
        "gfd.enabled: must be true or false.",
    ]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ({"devicePlugin": {"config": {"create": True, "data": {"a": "x"}}}}, "needs a name"),
        ({"devicePlugin": {"config": {"create": True, "name": "a"}}}, "needs data"),
        ({"devicePlugin": {"config": {"create": True, "name": "a", "default": "b", "data": {"a": "x"}}}}, "only has a"),
        ({"dcgmExporter": {"serviceAccount": {"create": False}}}, "needs the name of an existing"),
        ({"dcgmExporter": {"serviceAccount": {"name": "Not_Valid"}}}, "not a Kubernetes name"),
        ({"daemonsets": {"labels": {"pod-template-hash": "a"}}}, "Kubernetes sets this label"),
        ({"gfd": {"resources": {"limits": {"cpu": "500m"}, "requests": {"cpu": 0.6}}}}, "requests.cpu (0.6) is above"),
        ({"gfd": {"resources": {"limits": {"memory": "1G"}, "requests": {"memory": "1Gi"}}}}, "is above"),
        ({"validator": {"enabled": False}}, "validator.enabled: unknown field. Valid here: affinity, args, "),
        ({"driver": {"version": "${VERSION}"}}, "not an image tag"),
        ({"driver": {"image": "x/driver:1", "version": "2"}}, "whole reference"),
        ({"toolkit": {"installDir": "/opt/../etc"}}, "absolute path"),
        ({"daemonsets": {"rollingUpdate": {"maxUnavailable": 0}}}, "must not be 0"),
        ({"daemonsets": {"labels": {"a": "b\n"}}}, "not a label value"),
    ],
)
def test_mistake_is_named(data, words):
    assert [words in problem for problem in problems(data)] == [True]


@pytest.mark.parametrize(
    ("section", "reference"),
    [
        ({"version": 590}, "nvcr.io/nvidia/k8s-device-plugin:590"),
        ({"version": DIGEST}, f"nvcr.io/nvidia/k8s-device-plugin@{DIGEST}"),
        ({"repository": "mirror:5000/nv", "version": "", "image": None}, "mirror:5000/nv/k8s-device-plugin:v0.20.0"),
        ({"image": "mirror:5000/plugin:v1"}, "mirror:5000/plugin:v1"),
    ],
)
def test_image_reference_survives_storage(section, reference):
    assert spec(spec({"gfd": section}).dump()).gfd.reference == reference


def test_maps_merge_lists_replace_and_null_is_unset():
    parsed = spec(
        {
            "driver": {"startupProbe": {"periodSeconds": 3}},
            "daemonsets": {"tolerations": [], "labels": {"a": None, "b": ""}},
            "devicePlugin": {"config": None},
            "migManager": {"config": {"default": ""}},
        }
    )
    again = spec(parsed.dump())

    assert (again.driver.startup_probe.period_seconds, again.driver.startup_probe.failure_threshold) == (3, 120)
    assert (again.daemonsets.tolerations, again.daemonsets.labels) == ([], {"b": ""})
    assert (again.device_plugin.config.name, again.mig_manager.config.default) == ("", "")


def test_scalars_become_text_where_text_is_wanted():
    env = [{"name": "A", "value": True}, {"name": "B", "value": 0}]
    parsed = spec({"gfd": {"env": env, "serviceAccount": {"name": 123}}, "dcgm": {"serviceAccount": {"name": True}}})

    assert [variable.value for variable in parsed.gfd.env] == ["true", "0"]
    assert (parsed.gfd.service_account.name, parsed.dcgm.service_account.name) == ("123", "true")


def test_settings_without_effect_warn_and_defaults_do_not():
    assert policy_warnings(spec({})) == policy_warnings(spec(DEFAULT_DATA)) == []
    assert policy_warnings(
        spec(
            {"psp": {"enabled": False}, "operator": {"labels": {"a": "b"}}, "migManager": {"config": {"create": True}}}
        )
    ) == [
        "psp is retired and has no effect: Kubernetes has no PodSecurityPolicy any more.",
        f"operator.labels is not used and has no effect: {NOT_USED['operator.labels']}.",
        "migManager.config.create has no effect without migManager.config.data.",
    ]
    assert {f".{path}" for path in RETIRED | NOT_USED} <= dict(fields(schema_of(ClusterPolicySpec))).keys()


@pytest.mark.parametrize(
    ("chosen", "stored", "reference"),
    [
        ({}, {}, "nvcr.io/nvidia/driver:595.91.07"),
        ({}, {"version": "550"}, "nvcr.io/nvidia/driver:550"),
        ({"repository": "mirror"}, {"version": "550"}, "mirror/driver:550"),
        ({"version": "600"}, {"version": "550"}, "nvcr.io/nvidia/driver:600"),
        ({}, {"image": "x/y:1"}, "x/y:1"),
        ({"version": "600"}, {"image": "x/y:1"}, "nvcr.io/nvidia/driver:600"),
        ({"image": "x/y:1"}, {"version": "550"}, "x/y:1"),
    ],
)
def test_driver_image_that_is_left_out_is_kept(chosen, stored, reference):
    assert (
        spec(with_pins({"driver": chosen}, {"driver": stored}, DEFAULT_DATA, POLICY_IMAGES)[0]).driver.reference
        == reference
    )


def test_mistake_beside_an_account_does_not_hide_whose_it_is():
    account = {"name": "mine", "create": False, "annotations": {"not a key": "x"}}
    kept = parse_leniently(ClusterPolicySpec, {"gfd": {"image": "a/b:1", "version": "2", "serviceAccount": account}})
    assert kept.gfd.service_account.dump() == {"name": "mine", "create": False}


_SCALARS = st.sampled_from(
    [None, "", "a", "A b", "/a", "1Gi", "on", 0, 1, -1, 1.5, True, False, [], {}, [None], {1: 2}]
)


def _roughly(schema):
    """Data of about the schema's shape, with anything at all in places."""
    if "properties" in schema:
        names = st.lists(st.sampled_from([*schema["properties"], "typo"]), max_size=2)
        children = {**schema["properties"], "typo": {}}
        shaped = names.flatmap(lambda some: st.fixed_dictionaries({name: _roughly(children[name]) for name in some}))
    elif "items" in schema:
        shaped = st.lists(_roughly(schema["items"]), max_size=2)
    elif "additionalProperties" in schema:
        shaped = st.dictionaries(
            st.sampled_from(["a", "b c", 1, True]), _roughly(schema["additionalProperties"]), max_size=2
        )
    else:
        return _SCALARS
    return st.integers(0, 5).flatmap(lambda draw: shaped if draw < 5 else _SCALARS)


@settings(derandomize=True, database=None, deadline=None, max_examples=400)
@given(_roughly(schema_of(ClusterPolicySpec)).filter(lambda data: isinstance(data, dict)))
def test_any_input_is_explained_or_stored_so_that_it_reads_back_the_same(data):
    try:
        parsed, _ = parse(ClusterPolicySpec, SpecInput("spec", data), strict=False)
    except SpecError:
        parsed = parse_leniently(ClusterPolicySpec, data)
    assert spec(parsed.dump()).dump() == parsed.dump()
