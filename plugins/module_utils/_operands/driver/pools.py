"""An NVIDIADriver's one operand. Each operating system in the pool has its own account and rights."""

from __future__ import annotations

from ..._api.cluster_policy import ClusterPolicySpec
from ..._common.data import checksum
from ..._k8s.objects import Manifest
from ..base.operand import Facts, Layer, Operand, WantedServiceAccount
from ..base.placement import as_name
from .daemon_set import DRIVER, daemon_sets, driver_rights, kept_sets, obstacle

_LONGEST_LABEL = 63


def pool_operand_name(pool: str) -> str:
    name = f"{DRIVER}.{pool}"
    return name if len(name) <= _LONGEST_LABEL else f"{name[: _LONGEST_LABEL - 9]}-{checksum(pool)[:8]}"


def is_pool_operand(operand: str) -> bool:
    return operand.startswith(f"{DRIVER}.")


def pool_driver(pool: str, driver_type: str, spec: ClusterPolicySpec, facts: Facts) -> Operand:
    """`spec` is the pool's, laid over the policy's."""
    stem = f"nvidia-{driver_type}-driver-{pool}"
    identities = {one.name: f"{stem}-{as_name(one.placement.os_tag)}" for one in facts.driver_sets}
    # A pool without nodes still names an account, so that its earlier ones are removed or handed back.
    accounts = {
        name: WantedServiceAccount.chosen("", spec.driver.service_account, name)
        for name in sorted(identities.values()) or [stem]
    }
    rights: list[Manifest] = [obj for name in accounts for obj in driver_rights(name, facts)]
    return Operand(
        pool_operand_name(pool),
        [*rights, *daemon_sets(spec, facts)],
        list(accounts.values()),
        enabled=bool(identities),
        layer=Layer.DRIVER,
        blocked=obstacle(spec.driver, facts),
        kept=kept_sets(facts),
        runs_as={obj.name: accounts[obj.name] for obj in rights}
        | {name: accounts[identity] for name, identity in identities.items()},
    )
