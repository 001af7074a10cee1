"""These tests cover an upgrade whose drain is blocked, refused or undone."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from ...lab.api import eventually
from ...lab.history import STATE
from ...lab.machines import change_machine
from ..support import (
    before_each_write,
    condition_of,
    cordoned,
    drivers,
    node_labels,
)
from .upgrades import CLIENT_LABEL, NEW, OLD, WITHOUT_GPU, driver_tags, pod_name, small_spec, spec

pytestmark = pytest.mark.usefixtures("no_grace_periods")


def test_blocked_node_keeps_its_driver_and_uses_only_one_slot(install, lab, api, policy, upgrade):
    install(3)
    guarded, bystander = lab.add_trainer("guarded", "gpu-0"), lab.add_trainer("bystander", "gpu-0")
    lab.protect("guarded")
    new_spec = spec(NEW, maxParallelUpgrades=2, podDeletion={"timeoutSeconds": 1})

    preview = policy(spec=new_spec, check=True)
    policy(spec=new_spec)
    with lab.history() as history:
        result = upgrade.fails("PodDisruptionBudget", order=["gpu-0"])

    for outcome in (preview, result):
        assert condition_of(outcome, "PodDisruptionBudget", "gpu-0")["pod"] == guarded
    assert "PodDisruptionBudget team-a/guarded" in preview["blockers"][0]
    assert all(sentence in result["msg"] for sentence in preview["blockers"][0].split(". "))
    assert drivers(api) == driver_tags(NEW, 3) | driver_tags(OLD, 1)
    assert node_labels(api, "gpu-0")[STATE] == "upgrade-failed"
    assert {f"team-a/{name}" for name in api.names("Pod", "team-a")} == {guarded, bystander}
    assert history.victims == []
    api.delete("PodDisruptionBudget", "guarded", "team-a")
    assert upgrade()["impact"]["evictions"] == sorted([guarded, bystander])
    assert (drivers(api), cordoned(api)) == (driver_tags(NEW, 3), set())


def test_run_makes_no_request_while_it_waits_for_a_disruption_budget(install, lab, api, policy, upgrade):
    install(1)
    guarded = lab.add_trainer("guarded", "gpu-0")
    lab.protect("guarded")
    policy(spec=spec(NEW))

    heartbeats = count()

    def is_quiet():
        """Send heartbeats, then listen for longer than the longest polling backoff."""
        with lab.audit() as requests:
            for _ in range(20):
                beat = f"{2000 + next(heartbeats)}-01-01T00:00:00Z"
                condition = {"type": "Ready", "status": "True", "lastHeartbeatTime": beat}
                api.patch("Node", "gpu-0/status", {"status": {"conditions": [condition]}}, strategic=True)
            time.sleep(2.5)
        return requests == []

    with ThreadPoolExecutor() as threads:
        run = threads.submit(upgrade)
        eventually(lambda: any(guarded in line for line in upgrade.progress))
        # A late event can spoil one attempt.
        assert any(is_quiet() for _ in range(4))
        assert not run.done()
        api.patch("PodDisruptionBudget", "guarded", {"spec": {"minAvailable": 0}}, "team-a")
        assert run.result()["ready"]


def test_pod_that_comes_back_is_evicted_only_once(install, lab, api, policy, upgrade):
    install(1)
    trainer = lab.add_trainer("trainer", "gpu-0", tolerations=[{"operator": "Exists"}])
    change_machine(api, "gpu-0", stop_seconds=600)
    warning = policy(spec=spec(NEW))["warnings"][0]
    assert trainer in warning
    assert "cordon" in warning

    with lab.history() as history, lab.audit() as requests:
        upgrade.until_reason("PodReturned", wait=False)

    assert (requests.written("pods"), history.restarts) == ([pod_name(trainer)], [])


def test_eviction_that_the_server_refuses_is_reported_and_retried(install, lab, api, policy, upgrade):
    install(1)
    trainer = lab.add_trainer("trainer", "gpu-0")
    policy(spec=spec(NEW))
    refusals = []

    def refuse_once(step):
        if step.verb == "evict" and not refusals:
            refusals.append(lab.protect("trainer"))

    with before_each_write(refuse_once):
        result = upgrade(wait=False)

    refusal = condition_of(result, "EvictionRefused", f"Pod {trainer}")
    assert refusal["pod"] == trainer
    # The message quotes the API server.
    assert "Cannot evict pod" in refusal["message"]
    api.delete("PodDisruptionBudget", "trainer", "team-a")
    assert upgrade()["impact"]["evictions"] == [trainer]


def test_undeclared_gpu_users_are_named_and_evicted_only_if_selected(install, lab, api, policy, upgrade):
    install(1, small_spec)
    lab.start_job(
        "by-runtime", "gpu-0", {"labels": {"drain": "yes"}}, containers=WITHOUT_GPU, runtimeClassName="nvidia"
    )
    lab.start_job("bare", "gpu-0", {"labels": {"drain": "yes"}})
    lab.start_job("web", "gpu-0", {"labels": {"drain": "yes"}}, containers=WITHOUT_GPU)
    exempt = {"drain": "yes", "nvidia.com/gpu-driver-upgrade-drain.skip": "true"}
    lab.start_job("exempt", "gpu-0", {"labels": exempt}, containers=WITHOUT_GPU)
    lab.start_job("other", "gpu-0", containers=WITHOUT_GPU)
    template = {
        "metadata": {"labels": {"app": "agent"}},
        "spec": {"containers": WITHOUT_GPU, "runtimeClassName": "nvidia"},
    }
    api.create(
        "DaemonSet", "agent", "team-a", spec={"selector": {"matchLabels": {"app": "agent"}}, "template": template}
    )
    eventually(lambda: api.get("DaemonSet", "agent", "team-a")["status"].get("numberReady"))

    blocked = policy(spec=small_spec(NEW), check=True)
    assert len(blocked["blockers"]) == 3
    assert condition_of(blocked, "PodWithoutController")["pod"] == "team-a/bare"
    assert condition_of(blocked, "UndeclaredGpuUse")["pod"] == "team-a/by-runtime"
    assert condition_of(blocked, "PodBoundToNode")["pod"].startswith("team-a/agent-")
    assert "DaemonSet agent" in condition_of(blocked, "PodBoundToNode")["message"]

    api.patch(
        "DaemonSet", "agent", {"spec": {"template": {"spec": {"nodeSelector": {CLIENT_LABEL: "true"}}}}}, "team-a"
    )
    policy(spec=small_spec(NEW, drain={"enable": True, "force": True, "podSelector": "drain in (yes)"}))
    preview = upgrade(check=True)
    with lab.history() as history:
        result = upgrade()

    assert preview["blockers"] == history.victims == []
    assert (
        preview["impact"]["evictions"]
        == result["impact"]["evictions"]
        == [f"team-a/{name}" for name in ("bare", "by-runtime", "web")]
    )
    assert {"exempt", "other"} <= api.names("Pod", "team-a")
    assert node_labels(api, "gpu-0")[CLIENT_LABEL] == "true"
