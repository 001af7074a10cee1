"""These tests check the state, link and reason that a GPU's fault gives a node, from the cluster and from the host."""

from dataclasses import replace

import pytest

from plugins.module_utils._engine.conditions import Condition, Reason
from plugins.module_utils._fleet.gpu_faults.reader import gpu_faults
from plugins.module_utils._fleet.plugin_logs import PluginLog
from plugins.module_utils._health.doctor.hosts import HostFacts, with_host_problems
from plugins.module_utils._health.doctor.machine import check_gpu_fault
from plugins.module_utils._health.doctor.standalone import Scheduling, diagnose_host
from plugins.module_utils._health.doctor.states import Diagnosis, Link
from plugins.module_utils._health.nodes import describe_node

from .test_gpu_faults import GPU, NOW, STARTED, eks, marked, node

CRASH = Condition.stalled(Reason.CONTAINER_FAILED, "", "CrashLoopBackOff.")
VALIDATOR, EXPORTER = Diagnosis.at(Link.VALIDATOR, CRASH), Diagnosis.at(Link.OPERANDS, CRASH)
NO_GPU = Diagnosis.at(Link.ALLOCATABLE, Condition.waiting(Reason.WAITING_FOR_DEVICE_PLUGIN, "", "no GPU."))


def host(*reasons):
    conditions = [{"reason": reason, "message": f"{reason}.", "remediation": "Mend it."} for reason in reasons]
    system = {"driver": {"loaded": "580.105.08"}, "nvml": {"state": "ok"}, "pci": {"gpus": []}}
    gpus = [{"state": "ok", "fabric": None}]
    return HostFacts.from_fact(
        "gpu-1", {"has_gpu": True, "working_gpus": 1, "conditions": conditions, "gpus": gpus, **system}
    )


def verdict(diagnosis):
    return diagnosis.health, diagnosis.link, diagnosis.condition.reason


@pytest.mark.parametrize(
    ("free", "marked_for", "monitor", "on_host", "cause", "expected"),
    [
        (7, 79, None, [], None, ("degraded", "allocatable", "GpuFault")),
        (7, 79, None, [], EXPORTER, ("degraded", "allocatable", "GpuFault")),
        (7, 79, None, [], VALIDATOR, ("broken", "allocatable", "GpuFault")),
        (0, 79, None, [], NO_GPU, ("broken", "allocatable", "GpuFault")),
        (7, 94, None, [], None, ("degraded", "allocatable", "SomeGpusUnallocatable")),
        (7, 94, None, [], VALIDATOR, ("broken", "validator", "ContainerFailed")),
        (0, 94, None, [], NO_GPU, ("broken", "allocatable", "NoGpuAllocatable")),
        (8, None, 79, [], None, ("degraded", "gpu", "GpuFault")),
        (7, None, 79, [], None, ("degraded", "allocatable", "GpuFault")),
        (8, None, 79, [], VALIDATOR, ("broken", "gpu", "GpuFault")),
        (8, None, None, ["Xid"], None, ("degraded", "host", "GpuFault")),
        (8, None, None, ["FabricUnhealthy", "Xid"], EXPORTER, ("degraded", "host", "GpuFault")),
        (8, None, None, ["Xid"], VALIDATOR, ("broken", "validator", "GpuFault")),
        (0, None, None, ["Xid"], NO_GPU, ("broken", "allocatable", "GpuFault")),
        (7, 154, None, ["Xid"], None, ("degraded", "allocatable", "GpuFault")),
        (8, None, None, ["FabricUnhealthy"], None, ("degraded", "host", "HostFault")),
        (8, None, 79, ["FabricUnhealthy"], None, ("degraded", "host", "GpuFault")),
    ],
)
def test_a_fault_breaks_only_a_node_that_takes_no_jobs(free, marked_for, monitor, on_host, cause, expected):
    sick = node(*([eks(f"NvidiaXID{monitor}Error")] if monitor else []), resources={GPU: (free, 8)})
    facts = describe_node(sick, "", [])
    faults = gpu_faults(sick, NOW, plugin_log=PluginLog.parse(STARTED + marked(marked_for) if marked_for else ""))

    of_cluster = check_gpu_fault(faults[0], facts, cause) if faults else cause
    diagnosis = with_host_problems(of_cluster, host(*on_host).problems, facts)

    assert verdict(diagnosis) == expected
    assert ("gpufleet.nvidia.quarantine" in diagnosis.condition.remediation) == (expected[2] == "GpuFault")


@pytest.mark.parametrize(("can_compute", "state"), [(True, "degraded"), (False, "broken")])
def test_a_host_outside_kubernetes_has_the_same_reason(can_compute, state):
    diagnosis = diagnose_host(replace(host("Xid"), can_compute=can_compute), Scheduling())
    assert verdict(diagnosis) == (state, "host", "GpuFault")
