"""These tests give the readers of a sick GPU's signals what the real monitors write."""

from datetime import UTC, datetime, timedelta

import pytest

from plugins.module_utils._common.errors import AccessDenied, ApiError
from plugins.module_utils._common.times import timestamp
from plugins.module_utils._engine.conditions import Reason
from plugins.module_utils._fleet.gpu_faults.monitors import is_handled_by_nvsentinel
from plugins.module_utils._fleet.gpu_faults.reader import GpuFaultReader, gpu_faults
from plugins.module_utils._fleet.plugin_logs import PluginLog
from plugins.module_utils._host.xids import Action, look_up, root_causes
from plugins.module_utils._k8s.objects import Manifest
from plugins.module_utils._k8s.snapshot import EmptySnapshot
from plugins.module_utils._k8s.views import Node, Pod

NOW = datetime(2027, 1, 1, tzinfo=UTC)
GPU = "nvidia.com/gpu"
STARTED = "I0101 main.go:294] Starting Plugins.\n"


def ago(minutes):
    return timestamp(NOW - timedelta(minutes=minutes))


def node(*conditions, resources=None, ready="True", name="gpu-1", **metadata):
    resources = resources or {GPU: (8, 8)}
    status = {
        "allocatable": {resource: str(free) for resource, (free, _) in resources.items()},
        "capacity": {resource: str(total) for resource, (_, total) in resources.items()},
        "conditions": [{"type": "Ready", "status": ready, "lastTransitionTime": ago(600)}, *conditions],
    }
    return Node({"kind": "Node", "metadata": {"name": name, **metadata}, "status": status})


def marked(xid, gpu="GPU-1a2b"):
    return f"I0101 health.go:185] XidCriticalError: Xid={xid} on Device={gpu}; marking device as unhealthy.\n"


def verdicts(faults):
    return [(fault.condition.reason, fault.action, fault.is_fatal) for fault in faults]


@pytest.mark.parametrize(
    ("number", "text", "action"),
    [
        (43, "", Action.IGNORE),
        (94, "", Action.RESTART_JOB),
        (109, "", Action.RESET),
        (79, "", Action.REBOOT),
        (54, "", Action.CALL_A_PERSON),
        (999, "", None),
        (149, "NETIR_LINK_EVT Fatal XC0 i0 Link 02", Action.RESET),
        (145, "RLW_SRC_TRACK Nonfatal XC1 i0 Link 00", Action.IGNORE),
        (145, "pid=7, name=a, Fatal, b, RLW_SRC_TRACK Nonfatal XC1 i0 Link 00", Action.IGNORE),
        (145, "", None),
        (154, "GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)", Action.REBOOT),
        (154, "GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)", Action.IGNORE),
        (154, "", None),
    ],
)
def test_an_xid_has_nvidias_action_and_is_never_guessed(number, text, action):
    assert look_up(number, text).action == action


@pytest.mark.parametrize(
    ("numbers", "causes"), [([45], [45]), ([45, 62, 45], [62]), ([171, 48], [48]), ([13, 999, 79], [79, 999, 13])]
)
def test_an_xid_that_follows_from_another_is_left_out(numbers, causes):
    assert [xid.number for xid in root_causes(map(look_up, numbers))] == causes


@pytest.mark.parametrize(
    ("resources", "log", "expected"),
    [
        ({GPU: (8, 8), "nvidia.com/mig-1g.10gb": (0, 0), "cpu": (7, 8)}, marked(79), []),
        ({GPU: (0, 8)}, "", []),
        ({GPU: (0, 8), "nvidia.com/mig-1g.10gb": (56, 56)}, STARTED, []),
        ({GPU: (0, 8)}, marked(79) + STARTED, []),
        ({GPU: (0, 1)}, STARTED + marked(79), [(Reason.GPU_FAULT, Action.REBOOT, True)]),
        ({GPU: (7, 8)}, marked(63) + marked(64), [(Reason.GPU_FAULT, Action.RESET, True)]),
        ({GPU: (7, 8)}, marked(63), [(Reason.SOME_GPUS_UNALLOCATABLE, Action.IGNORE, False)]),
        ({GPU: (7, 8)}, marked(94), [(Reason.SOME_GPUS_UNALLOCATABLE, Action.RESTART_JOB, False)]),
        ({GPU: (7, 8)}, marked(999), [(Reason.SOME_GPUS_UNALLOCATABLE, None, False)]),
        ({GPU: (7, 8)}, marked(79) + STARTED, [(Reason.SOME_GPUS_UNALLOCATABLE, None, False)]),
        ({GPU: (999, "1k")}, "", [(Reason.GPU_FAULT, None, True)]),
    ],
)
def test_a_gpu_that_is_not_allocatable(resources, log, expected):
    assert verdicts(gpu_faults(node(resources=resources), NOW, plugin_log=PluginLog.parse(log))) == expected


@pytest.mark.parametrize(
    "state",
    [
        {"ready": "Unknown"},
        {"labels": {"nvidia.com/gpu.deploy.device-plugin": "paused-for-driver-upgrade"}},
        {"labels": {"nvidia.com/mig.config.state": "pending"}},
    ],
)
def test_stale_numbers_are_no_fault(state):
    assert gpu_faults(node(resources={GPU: (7, 8)}, **state), NOW, plugin_log=PluginLog.parse(marked(79))) == []


def resource_slice(generation, *taints):
    devices = [{"name": f"gpu-{index}", "taints": list(taints)} for index in range(2)]
    return Manifest({"spec": {"pool": {"name": "gpu-1", "generation": generation}, "devices": devices}})


@pytest.mark.parametrize(
    ("key", "value", "effect", "age", "expected"),
    [
        ("xid", "79", "NoSchedule", 1, [(Reason.GPU_FAULT, Action.REBOOT, True)]),
        ("xid", "79", "NoSchedule", 601, [(Reason.GPU_FAULT, Action.REBOOT, True)]),
        ("xid", "63", "NoSchedule", 1, [(Reason.SOME_GPUS_UNALLOCATABLE, Action.IGNORE, False)]),
        ("xid", "109", "None", 1, [(Reason.GPU_WARNING, Action.RESET, False)]),
        ("xid", "13", "None", 1, []),
        ("gpu-lost", "", "NoSchedule", 1, [(Reason.GPU_FAULT, Action.REBOOT, True)]),
        ("unmonitored", "", "None", 1, []),
    ],
)
def test_a_device_taint_counts_in_the_newest_generation(key, value, effect, age, expected):
    taint = {"key": f"gpu.nvidia.com/{key}", "value": value, "effect": effect, "timeAdded": ago(age)}
    assert verdicts(gpu_faults(node(), NOW, [resource_slice(2, taint), resource_slice(1)])) == expected
    assert gpu_faults(node(), NOW, [resource_slice(2, taint), resource_slice(3)]) == []


def condition(kind, status, message, reason="", age=1):
    times = dict.fromkeys(("lastHeartbeatTime", "lastTransitionTime"), ago(age))
    return {"type": kind, "status": status, "reason": reason, "message": message, **times}


def nvsentinel_xid(number, action, process="python"):
    line = f"kernel: NVRM: Xid (PCI:0002:00:00): {number}, pid=7, name={process}, Ch 0e"
    return f"ErrorCode:{number} PCI:0002:00:00 GPU_UUID:GPU-22 {line} Recommended Action={action};"


def eks(reason, message="", age=1):
    return condition("AcceleratedHardwareReady", "False", message, reason, age)


FATAL_RESET, FATAL_PERSON = (Reason.GPU_FAULT, Action.RESET, True), (Reason.GPU_FAULT, Action.CALL_A_PERSON, True)


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (condition("SysLogsXIDError", "False", "No Health Failures"), []),
        (
            condition("SysLogsXIDError", "True", nvsentinel_xid(45, "NONE") + nvsentinel_xid(119, "COMPONENT_RESET")),
            [FATAL_RESET],
        ),
        (
            condition("SysLogsXIDError", "True", nvsentinel_xid(94, "CONTACT_SUPPORT", ";ErrorCode:79 ")),
            [(Reason.GPU_WARNING, Action.RESTART_JOB, False)],
        ),
        (condition("SysLogsXIDError", "True", nvsentinel_xid(999, "CONTACT_SUPPORT")), [FATAL_PERSON]),
        (
            condition("SysLogsXIDError", "True", nvsentinel_xid(79, "RESTART_BM"), age=601),
            [(Reason.GPU_FAULT, Action.REBOOT, True)],
        ),
        (
            condition("GpuMemWatch", "True", "ErrorCode:DCGM_FR_X GPU:0 A Recommended Action=COMPONENT_RESET;"),
            [FATAL_RESET],
        ),
        (condition("GpuMemWatch", "True", ""), [FATAL_PERSON]),
        (condition("GpuDcgmConnectivityFailure", "True", "Recommended Action=CONTACT_SUPPORT;"), []),
        (eks("NvidiaXID63Error"), [(Reason.GPU_WARNING, Action.IGNORE, False)]),
        (
            eks("NvidiaXID63Error", "detected XID-64 on the instance; detected XID-63 on the instance"),
            [FATAL_RESET, (Reason.GPU_WARNING, Action.IGNORE, False)],
        ),
        (eks("NvidiaDoubleBitError"), [FATAL_RESET]),
        (eks("NvidiaDoubleBitError", age=20), [(Reason.GPU_WARNING, Action.RESET, False)]),
        (eks("DCGMError", "connection refused"), [(Reason.GPU_WARNING, None, False)]),
        (eks("NeuronDMAError"), []),
    ],
)
def test_a_monitors_condition(entry, expected):
    assert verdicts(gpu_faults(node(entry), NOW)) == expected


class Reboots(EmptySnapshot):
    def __init__(self, *reboots):
        self.reboots = reboots

    def list(self, query):
        return [
            Manifest(message=f"Node {name} has been rebooted, boot id: {boot}", firstTimestamp=ago(age))
            for name, boot, age in self.reboots
        ]


@pytest.mark.parametrize(
    "signal", [eks("NvidiaXID79Error", age=3), condition("SysLogsXIDError", "True", nvsentinel_xid(79, "NONE"), age=3)]
)
@pytest.mark.parametrize(
    ("reboots", "is_fatal"),
    [([], True), ([("gpu-1", "b", 2)], False), ([("gpu-1", "b", 30)], True), ([("gpu-2", "b", 2)], True)],
)
def test_only_a_reboot_outdates_a_signal(signal, reboots, is_fatal):
    flapped = node(signal)
    flapped["status"]["conditions"][0]["lastTransitionTime"] = ago(1)
    flapped["status"]["nodeInfo"] = {"bootID": "b"}
    (fault,) = GpuFaultReader(Reboots(*reboots), "gpu-operator", NOW).faults_of(flapped)
    assert (fault.is_fatal, fault.may_be_outdated) == (is_fatal, True)
    assert ("gpufleet.nvidia.quarantine" in fault.condition.remediation) == is_fatal


def test_a_fault_names_its_gpu_and_xid_and_not_the_process():
    (fault,) = gpu_faults(node(condition("SysLogsXIDError", "True", nvsentinel_xid(79, "RESTART_BM", "train"))), NOW)
    assert (fault.gpu, fault.xid.number, timestamp(fault.at), fault.condition.nodes) == (
        "GPU-22",
        79,
        ago(1),
        ("gpu-1",),
    )
    assert "train" not in str(fault.condition)
    assert "-e quarantine_nodes=gpu-1 -e quarantine_reason=xid-79" in fault.condition.remediation


def test_another_monitors_harmless_xid_explains_a_withdrawn_gpu():
    faults = gpu_faults(node(eks("NvidiaXID63Error"), resources={GPU: (7, 8)}), NOW)
    assert [fault.is_fatal for fault in faults] == [False, False]


@pytest.mark.parametrize(
    ("metadata", "is_handled"),
    [
        ({"labels": {"dgxc.nvidia.com/nvsentinel-state": "draining"}}, True),
        ({"annotations": {"quarantineHealthEvent": '[{"agent": "gpu-health-monitor"}]'}}, True),
        ({"annotations": {"quarantineHealthEvent": "[]"}}, False),
    ],
)
def test_nvsentinel_marks_the_nodes_that_it_handles(metadata, is_handled):
    assert is_handled_by_nvsentinel(node(**metadata)) == is_handled


class Plugins(EmptySnapshot):
    def __init__(self, names, log, ready="True", age=60):
        self.names, self.log, self.ready, self.age, self.reads = names, log, ready, age, 0

    def list(self, query):
        status = {"conditions": [{"type": "Ready", "status": self.ready, "lastTransitionTime": ago(self.age)}]}
        containers = [{"name": "nvidia-device-plugin"}]
        return [
            Pod(kind="Pod", metadata={"name": name}, spec={"nodeName": name, "containers": containers}, status=status)
            for name in self.names
        ]

    def log_of(self, pod, container, lines):
        self.reads += 1
        if isinstance(self.log, ApiError):
            raise self.log
        return "".join(self.log.splitlines(keepends=True)[-lines:])


def test_the_reader_takes_the_xid_from_a_running_plugin():
    sick = node(resources={GPU: (7, 8)})
    assert (
        GpuFaultReader(Plugins(["gpu-1"], marked(63)), "gpu-operator", NOW).faults_of(sick)[0].action == Action.IGNORE
    )
    assert GpuFaultReader(Plugins(["gpu-1"], marked(79), ready="False"), "gpu-operator", NOW).faults_of(sick) == []


@pytest.mark.parametrize(
    ("free", "log", "reads", "fatal"),
    [
        (8, "", 0, 0),
        (7, "", 50, 50),
        (7, marked(94), 50, 0),
        (7, ApiError("no answer"), 2, 2),
        (7, AccessDenied("forbidden", 403), 1, 200),
    ],
)
def test_the_reader_reads_few_logs_and_one_that_it_skips_makes_nothing_fatal(free, log, reads, fatal):
    snapshot = Plugins([f"gpu-{index}" for index in range(200)], log)
    reader = GpuFaultReader(snapshot, "gpu-operator", NOW)
    nodes = [node(resources={GPU: (free, 8)}, name=name) for name in snapshot.names]
    faults = [fault for sick in nodes for fault in reader.faults_of(sick)]
    assert (snapshot.reads, sum(fault.is_fatal for fault in faults)) == (reads, fatal)


def test_cordoned_nodes_do_not_keep_the_log_of_another_from_being_read():
    snapshot = Plugins([f"gpu-{index}" for index in range(60)], marked(79))
    reader = GpuFaultReader(snapshot, "gpu-operator", NOW)
    *cordoned, last = (node(resources={GPU: (7, 8)}, name=name) for name in snapshot.names)
    for sick in cordoned:
        reader.faults_of(Node(sick, spec={"unschedulable": True}))
    assert reader.faults_of(last)[0].is_fatal


@pytest.mark.parametrize(
    ("xid", "later_lines", "width", "expected"),
    [
        (94, 3000, 10, (Action.RESTART_JOB, False)),
        (79, 3000, 10, (Action.REBOOT, True)),
        (94, 30_000, 10, (None, False)),
        (94, 5000, 1000, (None, False)),
    ],
)
def test_a_mark_far_back_in_the_log_is_found_or_else_is_not_fatal(xid, later_lines, width, expected):
    snapshot = Plugins(["gpu-1"], STARTED + marked(xid) + ("x" * width + "\n") * later_lines)
    (fault,) = GpuFaultReader(snapshot, "gpu-operator", NOW).faults_of(node(resources={GPU: (7, 8)}))
    assert (fault.action, fault.is_fatal) == expected


@pytest.mark.parametrize(
    ("log", "is_advised"),
    [
        (STARTED + marked(94), True),
        (STARTED + marked(154), False),
        (STARTED + marked(149), False),
        (STARTED + marked(999), False),
        (STARTED + marked(94) + marked(154), False),
        (STARTED + marked(94) + marked(154, "GPU-2"), False),
        (STARTED, False),
        (marked(94), False),
    ],
)
def test_a_restart_of_the_plugin_is_advised_only_if_every_mark_is_harmless(log, is_advised):
    faults = gpu_faults(node(resources={GPU: (6, 8)}), NOW, plugin_log=PluginLog.parse(log))
    assert {"Delete the plugin's pod" in fault.condition.remediation for fault in faults} == {is_advised}
