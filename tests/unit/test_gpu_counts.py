"""These tests compare a node's capacity with GPU feature discovery's labels and with its quarantine's record."""

import pytest

from plugins.module_utils._fleet.gpu_counts import IGNORE_COUNT_LABEL, expected_gpus
from plugins.module_utils._fleet.gpu_faults.reader import GpuFaultReader, gpu_faults
from plugins.module_utils._fleet.quarantine import Quarantine, with_quarantine

from .test_gpu_faults import GPU, NOW, Plugins, node, resource_slice

SHARED, MIG = f"{GPU}.shared", "nvidia.com/mig-1g.10gb"
MIXED = {"mig.strategy": "mixed", "mig.capable": "true"}


def counted(capacity, labels):
    """A capacity can also be a pair of the allocatable number and the capacity."""
    resources = {name: count if isinstance(count, tuple) else (count, count) for name, count in capacity.items()}
    labels = {f"nvidia.com/{key}": str(value) for key, value in {"gpu.count": 8, **labels}.items()}
    return node(resources=resources, labels=labels)


@pytest.mark.parametrize(
    ("capacity", "labels", "expected"),
    [
        ({GPU: 7}, {}, {GPU: 8}),
        ({GPU: 7}, {"gpu.replicas": 0}, {GPU: 8}),
        ({GPU: 28}, {"gpu.replicas": 4}, {GPU: 32}),
        ({GPU: 0, SHARED: 28}, {"gpu.replicas": 4}, {SHARED: 32}),
        ({GPU: 49}, {"gpu.count": 56, "mig.strategy": "single"}, {GPU: 56}),
        ({GPU: 4, MIG: 21}, {**MIXED, "mig-1g.10gb.count": 28}, {GPU: 4, MIG: 28}),
        ({GPU: 7}, {**MIXED, "mig.config": "all-disabled", "mig.config.state": "success"}, {GPU: 8}),
        ({GPU: 7}, {**MIXED, "mig.capable": "false"}, {GPU: 8}),
    ],
)
def test_fewer_gpus_than_gfd_has_counted_is_a_fault_but_not_fatal(capacity, labels, expected):
    short = counted(capacity, labels)
    (fault,) = gpu_faults(short, NOW)
    assert (fault.is_fatal, fault.missing) == (False, sum(expected.values()) - sum(capacity.values()))
    assert expected_gpus(short) == expected


@pytest.mark.parametrize(
    ("capacity", "labels"),
    [
        ({GPU: 8}, {}),
        ({GPU: 7}, {"gpu.count": "eight"}),
        ({GPU: (0, 7)}, {}),
        # GFD counts only one of a node's models.
        ({GPU: 8}, {"gpu.count": 3}),
        # Only GFD has taken up the new sharing, or only the plugin.
        ({GPU: 8}, {"gpu.replicas": 4}),
        ({GPU: 16}, {"gpu.replicas": 4}),
        ({GPU: (0, 8), SHARED: 32}, {}),
        # Only some of the GPUs are shared or renamed.
        ({GPU: 4, SHARED: 12}, {"gpu.replicas": 3}),
        ({GPU: 14}, {"gpu.replicas": 4}),
        ({GPU: 6, "nvidia.com/a100": 2}, {}),
        ({GPU: 4, MIG: 28}, {**MIXED, "mig-1g.10gb.count": 28}),
        # A GPU in MIG mode has no instance.
        ({GPU: 7}, MIXED),
        ({GPU: 8}, {"gpu.count": 56, "mig.config.state": "pending"}),
        ({GPU: 8}, {"gpu.count": 56, "mig.config.state": "failed"}),
        ({GPU: 7}, {"gpu.deploy.gpu-feature-discovery": "false"}),
        ({GPU: 7}, {"gpu.deploy.device-plugin": "paused-for-driver-upgrade"}),
    ],
)
def test_nothing_is_claimed_where_the_numbers_cannot_be_compared(capacity, labels):
    other = counted(capacity, labels)
    assert gpu_faults(other, NOW) == []
    assert expected_gpus(other) == {name: int(count) for name, count in other.capacity.items()}


def test_a_user_can_say_that_it_is_on_purpose():
    restricted = counted({GPU: 4}, {}).with_metadata(labels={IGNORE_COUNT_LABEL: "true"})
    assert (gpu_faults(restricted, NOW), expected_gpus(restricted)) == ([], {GPU: 4})


@pytest.mark.parametrize(("layout", "expected"), [("", [True]), ("all-1g.10gb", [])])
def test_fewer_gpus_than_the_quarantine_has_on_record_is_fatal(layout, expected):
    record = Quarantine(gpus={GPU: 8}, gpu_layout={"nvidia.com/mig.config": layout})
    quarantined = with_quarantine(counted({GPU: 7}, {"gpu.count": 7}), record)
    assert [fault.is_fatal for fault in gpu_faults(quarantined, NOW)] == expected


@pytest.mark.parametrize(("recorded", "expected"), [(2, []), (3, [1])])
def test_the_devices_of_the_dra_driver_are_compared_with_the_record(recorded, expected):
    quarantined = with_quarantine(node(resources={"cpu": (8, 8)}), Quarantine(gpus={"gpu.nvidia.com": recorded}))
    assert [fault.missing for fault in gpu_faults(quarantined, NOW, [resource_slice(1)])] == expected


@pytest.mark.parametrize(
    ("labels", "plugin", "faults"),
    [
        ({}, {"age": 0}, 1),
        ({}, {"ready": "False"}, 0),
        ({"mig.config": "all-disabled"}, {"age": 0}, 0),
        ({"mig.config": "all-disabled"}, {"age": 5}, 1),
    ],
)
def test_the_reader_waits_for_the_plugin_and_for_the_labels_of_a_new_layout(labels, plugin, faults):
    snapshot = Plugins(["gpu-1"], "", **plugin)
    found = GpuFaultReader(snapshot, "gpu-operator", NOW).faults_of(counted({GPU: 7}, labels))
    assert (len(found), snapshot.reads) == (faults, 0)
