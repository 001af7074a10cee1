"""This module builds the operand of an NVIDIADriver, with a ServiceAccount and RBAC for each operating system."""

from __future__ import annotations

from ..._api.cluster_policy import ClusterPolicySpec
from ..._common.data import checksum
from ..base.operand import Facts, Layer, Operand, WantedServiceAccount
from ..base.placement import sanitize_name
from .daemon_set import DRIVER, blocked_reason, daemon_sets, driver_rbac, kept_daemon_sets

_MAX_LABEL_LENGTH = 63


def pool_operand_name(pool: str) -> str:
    """Return the name of the pool's operand, shortened if necessary to fit in a label value."""
    name = f"{DRIVER}.{pool}"
    if len(name) <= _MAX_LABEL_LENGTH:
        return name
    suffix = f"-{checksum(pool)[:8]}"
    return name[: _MAX_LABEL_LENGTH - len(suffix)] + suffix


def is_pool_operand(operand: str) -> bool:
    return operand.startswith(f"{DRIVER}.")


def pool_driver(pool: str, driver_type: str, spec: ClusterPolicySpec, facts: Facts) -> Operand:
    """Return the pool's driver. `spec` is the NVIDIADriver's spec merged over the policy's."""
    prefix = f"nvidia-{driver_type}-driver-{pool}"
    service_account_names = {
        driver_set.name: f"{prefix}-{sanitize_name(driver_set.placement.os_tag)}"
        for driver_set in facts.driver_daemon_sets
    }
    # A pool without nodes still lists a ServiceAccount, so that its earlier ones are deleted or handed over.
    service_accounts = {
        name: WantedServiceAccount.from_spec("", spec.driver.service_account, name)
        for name in sorted(service_account_names.values()) or [prefix]
    }
    rbac = [obj for name in service_accounts for obj in driver_rbac(name, facts)]
    runs_as = {obj.name: service_accounts[obj.name] for obj in rbac}
    runs_as |= {workload_name: service_accounts[name] for workload_name, name in service_account_names.items()}
    return Operand(
        pool_operand_name(pool),
        [*rbac, *daemon_sets(spec, facts)],
        list(service_accounts.values()),
        enabled=bool(service_account_names),
        layer=Layer.DRIVER,
        blocked_reason=blocked_reason(spec.driver, facts),
        kept_workloads=kept_daemon_sets(facts),
        runs_as=runs_as,
    )
