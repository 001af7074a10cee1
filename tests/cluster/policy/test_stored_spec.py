"""These tests cover what happens when somebody else stores a spec, or runs a newer release."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from ...lab.api import Refused, eventually
from ...lab.machines import add_node, change_machine
from ..operators import state_of
from ..support import DRIVER_ONLY, FEW_OPERANDS, Module, cordoned, drivers, with_driver

POLICY = ("ClusterPolicy", "cluster-policy")
# No schema can compare two quantities.
REQUEST_ABOVE_LIMIT = {"resources": {"requests": {"cpu": "2"}, "limits": {"cpu": "1"}}}


def test_crd_refuses_the_mistakes_that_a_schema_can_detect(api, policy):
    policy(spec=FEW_OPERANDS)
    mistakes = [
        {"daemonsets": {"labels": {"bad key": "x"}}},
        {"daemonsets": {"labels": {"team": "bad value"}}},
        {"driver": {"version": "580 latest"}},
        {"driver": {"upgradePolicy": {"maxUnavailable": "half"}}},
        {"driver": {"upgradePolicy": {"maxParallelUpgrades": -1}}},
        {"toolkit": {"imagePullPolicy": "Sometimes"}},
        {"toolkit": {"resources": {"limits": {"memory": "much"}}}},
    ]

    for spec in mistakes:
        with pytest.raises(Refused) as refusal:
            api.patch(*POLICY, {"spec": spec})
        assert refusal.value.status == 422
    api.patch(*POLICY, {"spec": {"daemonsets": {"labels": {"example.com/team": ""}}, "driver": {"version": ""}}})


def test_last_valid_spec_serves_new_nodes_and_the_mistake_is_reported(lab, api, policy, upgrade):
    lab.add_gpu_nodes(1)
    policy(spec=with_driver("1"), wait=True)
    api.patch(*POLICY, {"spec": {"driver": {"version": "2"}, "devicePlugin": REQUEST_ABOVE_LIMIT}})
    stored = api.get(*POLICY)["spec"]
    add_node(api, "gpu-1")

    message = policy.fails("InvalidStoredSpec", state="reconciled")["msg"]
    eventually(lambda: len(drivers(api)) == 2)

    assert "devicePlugin.resources" in message
    assert "devicePlugin.resources" in api.get(*POLICY)["status"]["conditions"][1]["message"]
    assert upgrade.attempt()["changed"] is False
    assert (set(drivers(api).values()), api.get(*POLICY)["spec"]) == ({"1-ubuntu24.04"}, stored)
    assert policy(spec=with_driver("1"), wait=True)["ready"]


def test_last_valid_spec_of_a_pool_serves_new_nodes(lab, api, policy, pool):
    policy(spec={**DRIVER_ONLY, "driver": {"useNvidiaDriverCRD": True}})
    pool(name="a", spec={"version": "1"})
    api.patch("NVIDIADriver", "a", {"spec": {"version": "2", **REQUEST_ABOVE_LIMIT}})
    lab.add_gpu_nodes(1)

    assert "resources" in pool.fails("InvalidStoredSpec", state="reconciled")["msg"]
    assert eventually(lambda: drivers(api).get("gpu-0")) == "1-ubuntu24.04"


def test_run_fails_if_its_spec_is_replaced_while_it_waits(lab, api, policy):
    lab.add_gpu_nodes(1, stuck="nvidia-driver-ctr")
    with ThreadPoolExecutor() as threads:
        run = threads.submit(policy.fails, "SpecReplaced", spec=with_driver("1"), wait=True)
        eventually(lambda: drivers(api))
        api.patch(*POLICY, {"spec": {"mig": {"strategy": "mixed"}}})
        # A reconcile that began before the edit must not find the driver ready.
        eventually(lambda: run.done() or state_of(api), "the run to see the new spec")
        change_machine(api, "gpu-0", stuck="")

        assert not run.result()["ready"]
    assert api.get(*POLICY)["spec"]["mig"] == {"strategy": "mixed"}


def test_later_task_of_the_role_fails_if_the_spec_was_replaced_in_between(lab, api):
    operands = Module("_operands", lab)
    stored = operands(spec=FEW_OPERANDS)["stored_specs"]
    assert operands(state="reconciled", stored_specs=stored)["stored_specs"] == stored

    api.patch(*POLICY, {"spec": {"mig": {"strategy": "mixed"}}})

    assert (
        "ClusterPolicy cluster-policy" in operands.fails("SpecReplaced", state="reconciled", stored_specs=stored)["msg"]
    )


def test_upgrade_whose_driver_is_replaced_finishes_its_node_and_starts_no_other(lab, api, policy, upgrade):
    lab.add_gpu_nodes(2)
    policy(spec=with_driver("1"), wait=True)
    lab.start_job("bare", "gpu-0")
    policy(spec=with_driver("2"))
    with ThreadPoolExecutor() as threads:
        run = threads.submit(upgrade.fails, "SpecReplaced", order=["gpu-0"], rollback=True)
        eventually(lambda: cordoned(api))
        policy(spec=with_driver("3"))
        api.delete_all("Pod", "team-a")

        run.result()
    assert (drivers(api), cordoned(api)) == ({"gpu-0": "3-ubuntu24.04", "gpu-1": "1-ubuntu24.04"}, set())


def test_no_module_writes_to_a_cluster_that_a_newer_release_runs(lab, api, policy, upgrade, node):
    lab.add_gpu_nodes(1)
    policy(spec=with_driver("1"), wait=True)
    policy(spec=with_driver("2"))
    account = {"namespace": "gpu-operator", "name": "mine", "owner": {"kind": "ClusterPolicy", "name": POLICY[1]}}
    attempts = [
        (upgrade, {}),
        (upgrade, {"check": True}),
        (node, {"name": "gpu-0", "state": "drained"}),
        (policy, {"state": "absent"}),
        (policy, {"state": "released"}),
        (Module("service_account", lab), account),
    ]
    crd = ("CustomResourceDefinition", "clusterpolicies.nvidia.com")
    before = {"annotations": api.get(*crd)["metadata"]["annotations"]}
    api.patch(*crd, {"metadata": {"annotations": {"gpufleet.nvidia/version": "99.0.0"}}})
    try:
        with lab.audit() as requests:
            refusals = [module.fails("NewerRelease", **options)["msg"] for module, options in attempts]
    finally:
        api.patch(*crd, {"metadata": before})

    assert all("99.0.0" in refusal for refusal in refusals)
    assert requests.writes == []


def test_service_monitor_without_its_crd_gives_a_warning_only_if_the_user_set_it(policy):
    chosen = {**FEW_OPERANDS, "dcgmExporter": {"serviceMonitor": {"enabled": True}}}

    def warnings(spec):
        return [warning for warning in policy(spec=spec, check=True)["warnings"] if "serviceMonitor" in warning]

    assert (len(warnings(chosen)), warnings(FEW_OPERANDS)) == (1, [])
