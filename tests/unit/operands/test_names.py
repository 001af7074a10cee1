"""These tests check that sanitized or shortened names stay valid, and differ for different inputs."""

import re

from hypothesis import given, settings
from hypothesis import strategies as st

from plugins.inventory.nodes import _group_names
from plugins.module_utils._api.scalars import DNS_NAME
from plugins.module_utils._operands.base.placement import (
    POLICY_POOL,
    Placement,
    distinct_name,
    kernel_label,
    policy_daemon_set_name,
)
from plugins.module_utils._operands.driver.pools import pool_operand_name

KERNEL_PARTS = st.sampled_from([".", "-", "_", "el9", "EL9", "x86_64", "aarch64", "aarch64_64k", "rt"])
KERNELS = (
    st.lists(KERNEL_PARTS, max_size=4)
    .map(lambda parts: "5.14" + "".join(parts))
    .filter(lambda text: text[-1].isalnum())
)


@settings(derandomize=True, deadline=None)
@given(st.lists(KERNELS, unique=True, max_size=6))
def test_each_kernel_has_its_own_daemon_set_and_label(kernels):
    names = []
    labels = set()
    for kernel in kernels:
        placement = Placement(POLICY_POOL, "rhel9", kernel)
        names.append(distinct_name(policy_daemon_set_name(placement), placement, names))
        labels.add(kernel_label(kernel, labels))

    assert len(set(names)) == len(labels) == len(kernels)
    assert all(re.fullmatch(DNS_NAME, name) for name in names)
    assert all(label[-1].isalnum() for label in labels)


def test_long_pool_names_stay_distinct():
    assert len({pool_operand_name("a" * 62 + ending) for ending in "bc"}) == 2


def test_inventory_groups_stay_distinct_and_keep_their_plain_names():
    names = _group_names(["gpu_pool_a.b", "gpu_pool_a-b", "gpu_pool_c-d"])

    assert (names["gpu_pool_a-b"], names["gpu_pool_c-d"]) == ("gpu_pool_a_b", "gpu_pool_c_d")
    assert len(set(names.values())) == 3
