"""New certificates and repository files wait for a driver pod's next restart. Module parameters need an upgrade."""

import time
from contextlib import contextmanager
from unittest.mock import patch

import pytest

from plugins.module_utils._operands.driver import daemon_set as driver
from plugins.module_utils._operands.driver import files as driver_files

from ...lab.api import eventually
from ...lab.machines import change_machine
from ..support import DRIVER, DRIVER_ONLY, env_of, jobs, pod_spec, with_driver

FILES = {"certConfig": {"name": "certs"}, "repoConfig": {"configMapName": "repos"}}
MODULE = {"kernelModuleConfig": {"name": "module"}}


@pytest.fixture(autouse=True)
def _config_maps(lab, api):
    lab.add_namespace("gpu-operator")
    lab.add_gpu_nodes(1)
    for name in ("certs", "repos", "module"):
        api.create("ConfigMap", name, data={f"{name}.conf": "1"})


@contextmanager
def as_release_0_1_0():
    """Release 0.1.0 included certificates and repository files in the checksum, and wrote no annotation."""
    with (
        patch.object(driver_files, "replace", lambda mount, **_: mount),
        patch.object(driver, "is_package_source", lambda _path: False),
    ):
        yield


def test_new_certificate_and_repository_evict_nothing(lab, api, policy, upgrade):
    policy(spec=with_driver("1", **FILES), wait=True)
    trainer, pods = lab.add_trainer("trainer", "gpu-0"), lab.pods()

    api.patch("ConfigMap", "certs", {"data": {"second.crt": "2"}})
    api.patch("ConfigMap", "repos", {"data": {"repos.conf": "2"}})
    result = policy(wait=True)

    assert result["impact"]["upgrades"] == []
    assert not upgrade()["changed"]
    assert (lab.pods(), jobs(api)) == (pods, {trainer})
    assert "second.crt" in str(pod_spec(api, DRIVER))


@pytest.mark.parametrize("settings", [FILES, FILES | MODULE | {"rdma": {"enabled": True}}], ids=["alone", "with more"])
def test_pods_of_release_0_1_0_need_no_upgrade(lab, api, policy, upgrade, settings):
    spec = DRIVER_ONLY | with_driver("1", **settings) | {"gds": {"enabled": True}}
    with as_release_0_1_0():
        policy(spec=spec, wait=True)
    env = env_of(api, DRIVER)
    api.patch("ConfigMap", "certs", {"data": {"certs.conf": "2"}})

    assert upgrade(check=True)["impact"]["upgrades"] == []
    assert policy(wait=True)["impact"]["upgrades"] == []
    assert "GPUFLEET_CONFIG_CHECKSUM" in env
    assert env_of(api, DRIVER) == env
    api.patch("ConfigMap", "certs", {"data": {"certs.conf": "3"}})
    assert policy()["impact"]["upgrades"] == []
    api.patch("ConfigMap", "module", {"data": {"module.conf": "2"}})
    assert policy()["impact"]["upgrades"] == (["gpu-0"] if "rdma" in settings else [])


def test_module_parameters_that_changed_since_release_0_1_0_last_ran_need_an_upgrade(api, policy):
    with as_release_0_1_0():
        policy(spec=DRIVER_ONLY | with_driver("1", **FILES, **MODULE), wait=True)
    # The API server records the time of a write in whole seconds.
    time.sleep(1.1)
    api.patch("ConfigMap", "module", {"data": {"module.conf": "2"}})

    assert policy()["impact"]["upgrades"] == ["gpu-0"]


def test_driver_that_cannot_start_is_replaced_once_it_has_a_new_certificate(api, policy):
    change_machine(api, "gpu-0", crashing="nvidia-driver-ctr")
    policy(spec=DRIVER_ONLY | with_driver("1", **FILES))
    assert policy.until_reason("ContainerFailed")["impact"]["upgrades"] == []

    api.patch("ConfigMap", "certs", {"data": {"second.crt": "2"}})

    assert eventually(lambda: policy()["impact"]["upgrades"]) == ["gpu-0"]
