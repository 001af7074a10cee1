"""These tests upgrade a cluster whose admission control refuses or rewrites the new pods."""

import pytest

from ...lab.api import NAMESPACE, Refused, eventually
from ...lab.webhook import MIRROR, mirroring_images
from ..support import DRIVER, DRIVER_ONLY, condition_of, cordoned, drivers, jobs, pod_spec, with_driver

OLD, NEW = ({"gpu-0": f"{version}-ubuntu24.04"} for version in "12")


@pytest.fixture
def installed_node(lab, policy):
    lab.add_gpu_nodes(1)
    policy(spec=with_driver("1"), wait=True)


@pytest.fixture
def trainer(installed_node, lab):
    return lab.add_trainer("trainer", "gpu-0")


def enforce_baseline(api):
    api.patch("Namespace", NAMESPACE, {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "baseline"}}})
    eventually(lambda: isinstance(api.try_pod(NAMESPACE, securityContext={"privileged": True}), Refused))


def limit_pods(api, count):
    api.create("ResourceQuota", "pods", spec={"hard": {"pods": str(count)}})
    eventually(lambda: "exceeded quota" in str(api.try_pod(NAMESPACE)))


def test_pod_security_blocks_the_node_before_it_is_cordoned(trainer, lab, api, policy, upgrade, node):
    enforce_baseline(api)

    preview = policy(spec=with_driver("2"), check=True)
    policy(spec=with_driver("2"))
    with lab.history() as history:
        refused = upgrade.fails("AdmissionDenied")

    assert list(preview["refusals"]) == ["gpu-0"]
    assert "PodSecurity" in condition_of(preview, "AdmissionDenied", "gpu-0")["message"]
    assert "PodSecurity" in preview["blockers"][0]
    assert upgrade(check=True)["blockers"] == refused["blockers"] == preview["blockers"]
    assert (history.cordons, drivers(api), jobs(api)) == ([], OLD, {trainer})
    assert "PodSecurity" in node(name="gpu-0", state="drained", check=True)["warnings"][0]

    allowed = {**with_driver("2"), "psa": {"enabled": True}}
    assert policy(spec=allowed, check=True)["blockers"] == []
    policy(spec=allowed)
    eventually(lambda: not upgrade(check=True)["blockers"])
    assert (upgrade()["ready"], drivers(api)) == (True, NEW)


def test_operand_is_not_rolled_to_a_pod_that_admission_refuses(installed_node, lab, api, policy):
    enforce_baseline(api)
    pods, edit = lab.pods(), {**with_driver("1"), "devicePlugin": {"version": "v9"}}

    preview, result = policy(spec=edit, check=True), policy(spec=edit)

    assert preview["impact"]["restarts"] == result["impact"]["restarts"] == {}
    assert "PodSecurity" in condition_of(preview, "AdmissionDenied", "device-plugin")["message"]
    assert (result["ready"], lab.pods()) == (False, pods)


def test_quota_that_only_the_old_pod_fills_is_a_warning(installed_node, lab, api, policy, upgrade):
    limit_pods(api, len(lab.pods()))
    policy(spec=with_driver("2"))

    result = upgrade()

    assert (result["blockers"], drivers(api)) == ([], NEW)
    assert "exceeded quota" in result["warnings"][0]


def test_quota_that_stays_full_without_the_old_pod_blocks(trainer, lab, api, policy, upgrade):
    limit_pods(api, 1)
    policy(spec=with_driver("2"))

    assert "exceeded quota" in upgrade.fails("AdmissionDenied")["refusals"]["gpu-0"]
    assert (cordoned(api), jobs(api)) == (set(), {trainer})


def test_install_and_upgrade_work_where_admission_rewrites_the_images(lab, api, policy, upgrade):
    lab.add_gpu_nodes(1)
    with mirroring_images(lab):
        policy(spec=DRIVER_ONLY | with_driver("1"), wait=True)
        with lab.audit() as requests:
            policy(spec=DRIVER_ONLY | with_driver("1"), wait=True)
            upgrade()
        upgrades = policy(spec=DRIVER_ONLY | with_driver("2"))["impact"]["upgrades"]
        upgrade()

        assert (requests.writes, upgrades, drivers(api)) == ([], ["gpu-0"], NEW)
        assert pod_spec(api, DRIVER)["containers"][0]["image"].startswith(MIRROR)
        assert policy(wait=True)["impact"]["upgrades"] == []
