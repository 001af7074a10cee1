"""These tests check what is said of a node that is down or in quarantine."""

from dataclasses import replace

import pytest

from plugins.module_utils._engine.conditions import Reason
from plugins.module_utils._fleet.gpu_faults.reader import gpu_faults
from plugins.module_utils._fleet.pod_conditions import untolerated_taint
from plugins.module_utils._fleet.quarantine import Quarantine, with_quarantine
from plugins.module_utils._health.doctor.machine import check_gpu_fault, check_taken_away
from plugins.module_utils._health.nodes import describe_node
from plugins.module_utils._k8s.views import Node

from .test_gpu_faults import NOW, eks, node


@pytest.mark.parametrize(
    ("key", "reason", "is_advised"),
    [
        ("node.kubernetes.io/not-ready", Reason.NODE_NOT_READY, False),
        ("node.kubernetes.io/unreachable", Reason.NODE_NOT_READY, False),
        ("node.kubernetes.io/out-of-service", Reason.UNTOLERATED_TAINT, False),
        ("node.kubernetes.io/network-unavailable", Reason.UNTOLERATED_TAINT, False),
        ("node.cloudprovider.kubernetes.io/shutdown", Reason.UNTOLERATED_TAINT, False),
        ("node.cloudprovider.kubernetes.io/uninitialized", Reason.UNTOLERATED_TAINT, False),
        ("team", Reason.UNTOLERATED_TAINT, True),
    ],
)
def test_nobody_is_told_to_tolerate_a_nodes_state(key, reason, is_advised):
    tainted = Node(node(), spec={"taints": [{"key": key, "effect": "NoSchedule"}]})
    (taint,) = tainted.untolerated_taints([])
    condition = untolerated_taint(taint, "driver")
    assert (condition.reason, "tolerations" in condition.remediation) == (reason, is_advised)
    assert bool(tainted.taints_to_tolerate([])) == is_advised
    assert ("gpufleet.nvidia.quarantine" in condition.remediation) == (reason == Reason.NODE_NOT_READY)


@pytest.mark.parametrize("is_automatic", [True, False])
def test_a_quarantined_nodes_fault_is_given_once(is_automatic):
    sick = node(eks("NvidiaXID79Error"))
    (fault,) = gpu_faults(sick, NOW)
    quarantined = with_quarantine(sick, Quarantine(reason=fault.summary if is_automatic else "fan noise"))
    cause = check_gpu_fault(fault, describe_node(sick, "", []), None)
    message = check_taken_away(quarantined, cause).condition.message
    assert (message.count(fault.summary), fault.action.advice in message) == (1, True)


def test_a_release_that_is_half_done_is_told_from_a_plain_quarantine():
    quarantine = Quarantine(reason="fan noise")
    plain, half_done = (
        check_taken_away(with_quarantine(node(), replace(quarantine, is_being_released=flag)), None).condition
        for flag in (False, True)
    )
    assert "release" in half_done.message.removeprefix(plain.message)
    assert half_done.remediation.endswith("quarantine_state=released")
