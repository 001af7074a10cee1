"""These tests check which pinned images are refused, and that no image is made up."""

import re
from pathlib import Path

import pytest

from plugins.module_utils._api import image_versions
from plugins.module_utils._api.cluster_policy import DEFAULT_DATA, ClusterPolicySpec
from plugins.module_utils._api.gpu_cluster import GpuClusterSpec
from plugins.module_utils._api.problems import ProblemReason, SpecValidationError
from plugins.module_utils._api.warnings import policy_warnings
from plugins.module_utils._common.data import merged
from plugins.module_utils._values.parse import SpecInput, parse, parse_leniently

from ..test_airgap import airgap_info
from .test_operands import build_objects

NVIDIA, CLOUD_NATIVE = "nvcr.io/nvidia", "nvcr.io/nvidia/cloud-native"
OLD_VALIDATOR = "gpu-operator-validator"
DIGEST = "sha256:" + "a" * 64
NO_CDI = {"cdi": {"enabled": False}}
SANDBOX = {"sandboxWorkloads": {"enabled": True}}


def pins(**versions):
    return {section: {"version": version} for section, version in versions.items()}


def refusals(spec, model=ClusterPolicySpec):
    try:
        parse(model, SpecInput("spec", spec))
    except SpecValidationError as error:
        assert {problem.reason for problem in error.details} == {ProblemReason.IMAGE_TOO_OLD}  # noqa: PT017
        return {problem.path: problem.message for problem in error.details}
    return {}


@pytest.mark.parametrize(
    ("spec", "oldest"),
    [
        (
            pins(toolkit="v1.11.0-ubuntu20.04", devicePlugin="v0.13.0-ubi8"),
            {"toolkit.version": "v1.18.0", "devicePlugin.version": "v0.15.0"},
        ),
        (pins(toolkit="v1.11.0-ubuntu20.04") | NO_CDI, {"toolkit.version": "v1.13.0"}),
        (pins(toolkit="v1.17.8-ubuntu20.04"), {"toolkit.version": "v1.18.0"}),
        (pins(toolkit="v1.17.8", devicePlugin="v0.17.4"), {"toolkit.version": "v1.18.0"}),
        (pins(toolkit="v1.17.4", devicePlugin="v0.17.0", migManager="v0.12.1"), {"toolkit.version": "v1.17.5"}),
        (pins(toolkit="v1.18.1") | {"cdi": {"nriPluginEnabled": True}}, {"toolkit.version": "v1.19.0"}),
        (pins(validator="v24.3.0"), {"validator.version": "v24.6.0"}),
        ({"validator": {"image": f"{NVIDIA}/gpu-operator:v25.3.4"}}, {"validator.image": "v25.10.0"}),
        (pins(dcgmExporter="2.4.5-2.6.7-ubuntu20.04"), {"dcgmExporter.version": "3.0.4-3.0.0"}),
        (pins(migManager="v0.5.5-ubuntu20.04"), {"migManager.version": "v0.8.0"}),
        (pins(vfioManager="v0.9.1") | SANDBOX, {"vfioManager.version": "v0.10.0"}),
        ({"driver": pins(manager="v0.5.1")}, {"driver.manager.version": "v0.6.0"}),
        ({"nfd": {"image": {"tag": "v0.14.2"}}}, {"nfd.image.tag": "v0.16.0"}),
        ({"toolkit": {"repository": "mirror:5000/x", "version": "v1.11.0"}}, {"toolkit.version": "v1.18.0"}),
        ({"devicePlugin": {"image": f"m.io/my-k8s-device-plugin:v0.13.0@{DIGEST}"}}, {"devicePlugin.image": "v0.15.0"}),
    ],
)
def test_refusal_names_each_pin_and_the_oldest_version_that_works(spec, oldest):
    messages = refusals(spec)
    assert messages.keys() == oldest.keys()
    assert all(version in messages[path] for path, version in oldest.items())


def test_switching_cdi_off_is_offered_and_works():
    spec = pins(toolkit="v1.17.8-ubuntu20.04", devicePlugin="v0.13.0-ubi8")
    assert ["cdi.enabled: false" in message for message in refusals(spec).values()] == [True, True]
    assert refusals(spec | NO_CDI) == {}


@pytest.mark.parametrize(
    "spec",
    [
        {"toolkit": {"version": "v1.11.0", "enabled": False}},
        {"driver": {"enabled": False, **pins(manager="v0.1.0")}},
        {"nfd": {"enabled": False, "image": {"tag": "v0.10.1"}}},
        pins(dcgm="2.2.3-ubuntu20.04", nodeStatusExporter="v22.9.0", vgpuDeviceManager="v0.1.0"),
        pins(toolkit="v1.17.8", devicePlugin="v0.17.4") | {"migManager": {"enabled": False}},
        pins(toolkit=DIGEST, devicePlugin="5eae3e70-ubi8", migManager="latest", dcgmExporter="4.9.0"),
        {"toolkit": {"repository": "corp.example", "version": "1.0.3"}},
        {"devicePlugin": {"image": "corp.example/gpu-plugin:0.10.0"}},
    ],
)
def test_image_that_is_not_deployed_or_has_no_known_version_is_accepted(spec):
    assert refusals(spec) == {}


def test_nfd_without_its_api_is_refused():
    with pytest.raises(SpecValidationError) as error:
        parse(ClusterPolicySpec, SpecInput("spec", {"nfd": {"featureGates": {"NodeFeatureAPI": False}}}))
    assert [problem.reason for problem in error.value.details] == [ProblemReason.CONFLICT]


def image(repository=None, name=None, version=None):
    return {"repository": repository, "image": name, "version": version}


@pytest.mark.parametrize(
    ("section", "given", "expected"),
    [
        ("validator", image(CLOUD_NATIVE, OLD_VALIDATOR), f"{NVIDIA}/gpu-operator:v26.7.0"),
        ("validator", image(CLOUD_NATIVE), f"{NVIDIA}/gpu-operator:v26.7.0"),
        ("validator", image(CLOUD_NATIVE, OLD_VALIDATOR, "v25.10.1"), f"{NVIDIA}/gpu-operator:v25.10.1"),
        ("validator", image(version="v25.3.4"), f"{CLOUD_NATIVE}/{OLD_VALIDATOR}:v25.3.4"),
        ("validator", image(None, OLD_VALIDATOR, "v24.9.2"), f"{CLOUD_NATIVE}/{OLD_VALIDATOR}:v24.9.2"),
        ("validator", image("m.io/nvidia/cloud-native", OLD_VALIDATOR), "m.io/nvidia/gpu-operator:v26.7.0"),
        ("validator", image("m.io/flat", OLD_VALIDATOR), "m.io/flat/gpu-operator:v26.7.0"),
        ("validator", image("m.io/nvidia", None, "v25.3.4"), f"m.io/nvidia/{OLD_VALIDATOR}:v25.3.4"),
        ("nodeStatusExporter", image(CLOUD_NATIVE, OLD_VALIDATOR), f"{NVIDIA}/gpu-operator:v26.7.0"),
        ("gfd", image(NVIDIA, "gpu-feature-discovery"), f"{NVIDIA}/k8s-device-plugin:v0.20.0"),
        ("gfd", image(version="v0.8.2-ubi8"), f"{NVIDIA}/gpu-feature-discovery:v0.8.2-ubi8"),
        ("vfioManager", image(NVIDIA, "cuda"), f"{CLOUD_NATIVE}/k8s-driver-manager:v0.12.0"),
        ("vfioManager", image("m.io/nvidia", "cuda"), "m.io/nvidia/cloud-native/k8s-driver-manager:v0.12.0"),
        ("vfioManager", image(version="12.6.3-base-ubi9"), f"{NVIDIA}/cuda:12.6.3-base-ubi9"),
    ],
)
def test_version_gets_the_name_that_it_was_published_with(section, given, expected):
    enabled = {**SANDBOX, "nodeStatusExporter": {"enabled": True}}
    spec, _ = parse(ClusterPolicySpec, SpecInput("spec", merged(enabled, {section: given})))
    stored = ClusterPolicySpec.model_validate(spec.dump())

    assert "{repository}/{image}:{version}".format(**spec.dump()[section]) == expected
    assert [expected in warning for warning in policy_warnings(spec)] == [True]
    assert (stored, policy_warnings(stored)) == (spec, [])


@pytest.mark.parametrize(
    ("section", "given"),
    [
        ("validator", image(CLOUD_NATIVE, OLD_VALIDATOR, "v25.3.4")),
        ("validator", image(CLOUD_NATIVE, OLD_VALIDATOR, DIGEST)),
        ("validator", image("m.io/nvidia/cloud-native", "gpu-operator", "v26.7.0")),
        ("validator", image("corp.example", "gpu-operator", "2.0.0")),
        ("validator", image("corp.example", "checker", "v25.3.4")),
        ("validator", {"image": f"m.io/{OLD_VALIDATOR}:v26.7.0"}),
        ("gfd", image("corp.example", "gpu-feature-discovery", "1.0.0")),
        ("vfioManager", image("corp.example", "k8s-driver-manager", "12.0.0")),
    ],
)
def test_published_or_private_image_stays_as_it_is(section, given):
    spec, _ = parse(ClusterPolicySpec, SpecInput("spec", {section: given}))
    assert spec.dump()[section].items() >= given.items()
    assert policy_warnings(spec) == []


def test_list_for_a_mirror_has_the_published_image_and_the_notice():
    result = airgap_info(spec={"validator": image("m.io/flat", OLD_VALIDATOR), "driver": {"enabled": False}})
    assert "m.io/flat/gpu-operator:v26.7.0" in [entry["source"] for entry in result["images"]]
    assert ["m.io/flat/gpu-operator:v26.7.0" in warning for warning in result["warnings"]] == [True]


def test_made_up_image_that_the_first_release_stored_is_healed():
    made_up = image(CLOUD_NATIVE, OLD_VALIDATOR, "v26.7.0")
    stored = merged(
        DEFAULT_DATA, {"validator": made_up, "nodeStatusExporter": made_up, "vfioManager": image(NVIDIA, "cuda")}
    )
    assert parse(ClusterPolicySpec, SpecInput("stored", stored))[0].dump() == DEFAULT_DATA
    assert build_objects(stored) == build_objects({})


def test_stored_pin_that_is_too_old_can_still_be_read_for_an_uninstall():
    assert parse_leniently(ClusterPolicySpec, pins(toolkit="v1.11.0")).toolkit.version == "v1.11.0"


def test_gpu_cluster_has_the_same_rules():
    spec, _ = parse(GpuClusterSpec, SpecInput("spec", {"validator": image(CLOUD_NATIVE, OLD_VALIDATOR)}))
    assert spec.validator.reference == f"{NVIDIA}/gpu-operator:v26.7.0"
    assert len(policy_warnings(spec.as_policy())) == 1
    assert refusals(pins(validator="v23.9.0"), GpuClusterSpec).keys() == {"validator.version"}


def test_docs_show_the_oldest_version_of_every_image():
    text = (Path(__file__).parents[3] / "docs/takeover.md").read_text()
    documented = set(re.findall(r"\| `([-\w]+)` \| `([-\w.]+)` \|\n", text))
    programs = [value for value in vars(image_versions).values() if isinstance(value, image_versions.Program)]
    assert documented == {(program.name, program.oldest) for program in programs}
