"""The two directions: taking a cluster over from the GPU Operator, and releasing it to that again."""

from __future__ import annotations

from collections.abc import Sequence

from ..._data import Json, compact, dig, some
from ..._errors import FleetError
from ..._objects import (
    DAEMON_SET,
    Manifest,
    annotations_of,
    finalizers_of,
    is_terminating,
    key_of,
    pod_spec_of,
    with_metadata,
    without_finalizer,
)
from ..._operands.driver_install import CONTAINER, settings_of
from ..._operands.inherited import Inheritance
from ..._operands.placement import placement_in
from ..._spec.component import IMAGE_FIELDS, is_whole_reference
from ..._spec.values import from_values
from ..._spec.yaml_file import Document, Places
from ..fleet import Fleet
from ..pools import POOLS, Pool
from ..resource import FINALIZER
from ..steps import Plan, edit
from ..teardown import in_stages
from ..workloads import Template, Workload, node_of
from .retirement import Upstream
from .upstream import APPLIED_HASH, RELEASED


def chart_settings(upstream: Upstream) -> Json:
    """What the release's values say that the GPU Operator's resource has no place for."""
    values = dig(upstream.content, "config") or {}
    nfd = from_values(Document(values, Places()), f"The Helm release {upstream.instance}").data.get("nfd")
    return compact(nfd=nfd)


def running_driver(adopted: Fleet, specs: Sequence[Json | None]) -> Json:
    """Where none of the `specs` names the driver's version, the GPU Operator's own default is what runs."""
    if any(dig(spec, "driver", "version") or is_whole_reference(dig(spec, "driver", "image")) for spec in specs):
        return {}
    own = (live for placement, live in adopted.daemon_sets.items() if placement.pool == adopted.policy.name)
    settings = next((settings_of(Inheritance.of(live).completed(pod_spec_of(live))) for live in own), {})
    return compact(driver={name: settings[name] for name in IMAGE_FIELDS if name in settings})


def has_anything_to_take(upstream: Upstream, policy: Pool) -> bool:
    is_ours = policy.stored and FINALIZER in finalizers_of(policy.stored)
    is_theirs = any(APPLIED_HASH in annotations_of(live) for live in policy.scope.live(DAEMON_SET))
    is_theirs = is_theirs or any(RELEASED in annotations_of(pool) for pool in policy.scope.snapshot.list(POOLS))
    return bool(is_theirs or upstream.is_active(policy.scope.now) or (policy.stored and not is_ours))


def refuse_new_upgrades(fleet: Fleet, upgrades: Sequence[str]) -> None:
    """`fleet` is as it was found. A node that the GPU Operator was about to upgrade is none of our doing."""
    current = set()
    for live in fleet.scope.live(DAEMON_SET):
        if APPLIED_HASH in annotations_of(live):
            workload = Workload(fleet.scope, live)
            current |= {
                node_of(pod)
                for pod in workload.pods
                if _is_driver(pod) and workload.spec_of(pod) == Template.of(live).spec
            }
    if nodes := sorted(current.intersection(upgrades)):
        raise FleetError(
            f"This spec does not describe the driver that runs on {some(nodes, 10)}, so the takeover would lead to an "
            "upgrade. Nothing was changed. Take over with the values that are in use, or with none, and change them "
            "afterwards. To go ahead all the same, set force: true (operands_force)."
        )


def _is_driver(pod: Manifest) -> bool:
    return any(one["name"] == CONTAINER for one in pod["spec"]["containers"])


def let_go(pools: Sequence[Pool]) -> Plan:
    """Everything keeps running, and keeps its owner."""
    plan = Plan()
    for pool in pools:
        if pool.stored and is_terminating(pool.stored):
            raise FleetError(
                f"{pool.scope.owner} is being deleted, and would take its operands along at once. Nothing was changed."
            )
        if pool.stored and RELEASED not in annotations_of(pool.stored):
            after = with_metadata(without_finalizer(pool.stored, FINALIZER), annotations={RELEASED: "true"})
            plan.steps.append(edit(pool.stored, after, "released"))
    return plan


def release_all(fleet: Fleet) -> Plan:
    """The policy comes first, since no run of ours goes on once that is released."""
    upstream = Upstream(fleet.scope.snapshot, fleet.policy.stored)
    plan = in_stages([let_go([fleet.policy]), let_go(fleet.pools), upstream.restore()])
    if not plan.steps:
        return plan
    if ours := sorted(
        name for name, pods in fleet.driver_pods.items() if any(placement_in(one.pod["spec"]) for one in pods)
    ):
        plan.notices.append(
            f"The driver on {some(ours)} was started by us, and the GPU Operator will take it for outdated. Unless its "
            "upgradePolicy.autoUpgrade is off, it then drains those nodes."
        )
    plan.notices += [
        f"To start the GPU Operator: kubectl scale deployment {key.name} --namespace {key.namespace} --replicas 1"
        for key in (key_of(one) for one in upstream.deployments if not one["spec"].get("replicas"))
    ]
    return plan
