import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plugins.module_utils._api.cluster_policy import DEFAULT_DATA, ClusterPolicySpec
from plugins.module_utils._api.crd import schema_of
from plugins.module_utils._api.pins import POLICY_IMAGES, pin_images
from plugins.module_utils._api.problems import ProblemReason
from plugins.module_utils._api.warnings import NOT_USED, policy_warnings
from plugins.module_utils._common.data import nested
from plugins.module_utils._common.errors import SpecError
from plugins.module_utils._values.parse import SpecInput, parse, parse_leniently
from plugins.module_utils._values.sources import read_source

from ...shared import shared

DIGEST = "sha256:" + "a" * 64


def parse_policy(data):
    return parse(ClusterPolicySpec, SpecInput("spec", data))[0]


def problems_in(data):
    with pytest.raises(SpecError) as caught:
        parse_policy(data)
    return caught.value.details


@pytest.mark.upstream
def test_defaults_match_the_chart():
    chart, _ = parse(ClusterPolicySpec, read_source(str(shared("upstream/gpu-operator-values.yaml")), "values"))
    stored = chart.dump()

    # The two NFD values spell out our default behaviour, and the annotations are for NVIDIA's operator pod.
    assert stored["nfd"].pop("enabled") is True
    assert stored["nfd"]["serviceAccount"] == {"name": "node-feature-discovery", "create": True}
    del stored["nfd"]["serviceAccount"], stored["operator"]["annotations"]
    assert stored == DEFAULT_DATA


MANY_MISTAKES = {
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


def test_all_problems_are_reported_at_once():
    assert [(problem.path, problem.reason, problem.suggestion) for problem in problems_in(MANY_MISTAKES)] == [
        ("daemonsets.tolerations[0].efect", ProblemReason.UNKNOWN_FIELD, "daemonsets.tolerations[0].effect"),
        ("driver.verison", ProblemReason.UNKNOWN_FIELD, "driver.version"),
        ("manager", ProblemReason.UNKNOWN_FIELD, "driver.manager"),
        ("daemonsets.labels.a", ProblemReason.INVALID_VALUE, ""),
        ("daemonsets.tolerations[0]", ProblemReason.INVALID_VALUE, ""),
        ("mig.strategy", ProblemReason.INVALID_VALUE, ""),
        ("driver.version", ProblemReason.INVALID_VALUE, ""),
        ("driver.env[0].name", ProblemReason.REQUIRED, ""),
        ("toolkit", ProblemReason.WRONG_TYPE, ""),
        ("gfd.resources.limits.memory", ProblemReason.INVALID_VALUE, ""),
        ("gfd.enabled", ProblemReason.WRONG_TYPE, ""),
    ]


def test_wording_of_problems():
    with pytest.raises(SpecError) as caught:
        parse_policy(MANY_MISTAKES)

    assert caught.value.problems == [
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
    ("path", "value", "mentioned"),
    [
        ("devicePlugin.config", {"create": True, "data": {"a": "x"}}, ["name"]),
        ("devicePlugin.config", {"create": True, "name": "a"}, ["data"]),
        (
            "devicePlugin.config",
            {"create": True, "name": "a", "default": "absent", "data": {"present": "x"}},
            ["absent", "present"],
        ),
        ("dcgmExporter.serviceAccount", {"create": False}, ["name", "ServiceAccount"]),
        ("dcgmExporter.serviceAccount.name", "Not_Valid", ["Not_Valid", "Kubernetes name"]),
        ("daemonsets.labels.pod-template-hash", "a", ["Kubernetes"]),
        ("gfd.resources", {"limits": {"cpu": "500m"}, "requests": {"cpu": 0.6}}, ["requests.cpu", "0.6", "500m"]),
        ("gfd.resources", {"limits": {"memory": "1G"}, "requests": {"memory": "1Gi"}}, ["limits.memory", "1Gi"]),
        ("driver.version", "${VERSION}", ["${VERSION}", "image tag"]),
        ("driver", {"image": "x/driver:1", "version": "2"}, ["image", "version"]),
        ("toolkit.installDir", "/opt/../etc", ["/opt/../etc", "absolute path"]),
        ("daemonsets.rollingUpdate.maxUnavailable", 0, ["0"]),
        ("daemonsets.labels.a", "b\n", ["label value"]),
    ],
)
def test_invalid_value_is_reported_at_its_path(path, value, mentioned):
    (problem,) = problems_in(nested(tuple(path.split(".")), value))

    assert (problem.path, problem.reason) == (path, ProblemReason.INVALID_VALUE)
    assert [term for term in mentioned if term not in problem.message] == []


def test_unknown_field_without_a_suggestion_lists_the_valid_fields():
    (problem,) = problems_in({"validator": {"enabled": False}})

    assert (problem.path, problem.reason, problem.suggestion) == ("validator.enabled", ProblemReason.UNKNOWN_FIELD, "")
    assert "affinity, args, " in problem.message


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
    assert parse_policy(parse_policy({"gfd": section}).dump()).gfd.reference == reference


def test_maps_merge_lists_replace_and_null_is_unset():
    parsed = parse_policy(
        {
            "driver": {"startupProbe": {"periodSeconds": 3}},
            "daemonsets": {"tolerations": [], "labels": {"a": None, "b": ""}},
            "devicePlugin": {"config": None},
            "migManager": {"config": {"default": ""}},
        }
    )
    reparsed = parse_policy(parsed.dump())

    assert (reparsed.driver.startup_probe.period_seconds, reparsed.driver.startup_probe.failure_threshold) == (3, 120)
    assert (reparsed.daemonsets.tolerations, reparsed.daemonsets.labels) == ([], {"b": ""})
    assert (reparsed.device_plugin.config.name, reparsed.mig_manager.config.default) == ("", "")


def test_scalars_are_converted_in_string_fields():
    env = [{"name": "A", "value": True}, {"name": "B", "value": 0}]
    parsed = parse_policy(
        {"gfd": {"env": env, "serviceAccount": {"name": 123}}, "dcgm": {"serviceAccount": {"name": True}}}
    )

    assert [variable.value for variable in parsed.gfd.env] == ["true", "0"]
    assert (parsed.gfd.service_account.name, parsed.dcgm.service_account.name) == ("123", "true")


def test_settings_without_effect_warn_and_defaults_do_not():
    assert policy_warnings(parse_policy({})) == policy_warnings(parse_policy(DEFAULT_DATA)) == []
    without_effect = {
        "psp": {"enabled": False},
        "operator": {"labels": {"a": "b"}},
        "migManager": {"config": {"create": True}},
    }
    assert policy_warnings(parse_policy(without_effect)) == [
        "psp is retired and has no effect: Kubernetes has no PodSecurityPolicy any more.",
        f"operator.labels is not used and has no effect: {NOT_USED['operator.labels']}.",
        "migManager.config.create has no effect without migManager.config.data.",
    ]


@pytest.mark.parametrize(
    ("driver", "stored", "reference"),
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
def test_unset_driver_image_fields_keep_their_stored_values(driver, stored, reference):
    pinned, _ = pin_images({"driver": driver}, {"driver": stored}, DEFAULT_DATA, POLICY_IMAGES)
    assert parse_policy(pinned).driver.reference == reference


def test_lenient_parsing_keeps_the_service_account_of_an_invalid_section():
    service_account = {"name": "mine", "create": False, "annotations": {"not a key": "x"}}
    parsed = parse_leniently(
        ClusterPolicySpec, {"gfd": {"image": "a/b:1", "version": "2", "serviceAccount": service_account}}
    )
    assert parsed.gfd.service_account.dump() == {"name": "mine", "create": False}


_ARBITRARY_VALUES = st.sampled_from(
    [None, "", "a", "A b", "/a", "1Gi", "on", 0, 1, -1, 1.5, True, False, [], {}, [None], {1: 2}]
)


def _data_resembling(schema):
    """Return a strategy for data that mostly follows the schema, with unknown fields and wrong types mixed in."""
    if "properties" in schema:
        names = st.lists(st.sampled_from([*schema["properties"], "typo"]), max_size=2)
        children = {**schema["properties"], "typo": {}}
        shaped = names.flatmap(
            lambda keys: st.fixed_dictionaries({key: _data_resembling(children[key]) for key in keys})
        )
    elif "items" in schema:
        shaped = st.lists(_data_resembling(schema["items"]), max_size=2)
    elif "additionalProperties" in schema:
        shaped = st.dictionaries(
            st.sampled_from(["a", "b c", 1, True]), _data_resembling(schema["additionalProperties"]), max_size=2
        )
    else:
        return _ARBITRARY_VALUES
    return st.integers(0, 5).flatmap(lambda draw: shaped if draw < 5 else _ARBITRARY_VALUES)


@settings(derandomize=True, database=None, deadline=None, max_examples=400)
@given(_data_resembling(schema_of(ClusterPolicySpec)).filter(lambda data: isinstance(data, dict)))
def test_any_input_parses_to_a_spec_that_survives_storage(data):
    try:
        parsed, _ = parse(ClusterPolicySpec, SpecInput("spec", data), strict=False)
    except SpecError:
        parsed = parse_leniently(ClusterPolicySpec, data)
    assert parse_policy(parsed.dump()).dump() == parsed.dump()
