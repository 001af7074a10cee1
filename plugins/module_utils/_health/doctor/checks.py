"""Follows a node's chain to its first broken link."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..._common.data import Json
from ..._common.text import truncate_list
from ..._fleet.fleet import Fleet
from ..._fleet.node_labels import (
    ALL_OPERANDS,
    has_gpu,
    has_lost_its_gpu,
    has_nfd_labels,
    is_gpu_node,
    is_paused,
    wants_driver,
    with_deploy_labels,
)
from ..._fleet.pod_conditions import NODE_DOWN, UNCLAIMED, Trouble, paused_by
from ..._k8s.views import DaemonSet, Node
from ..._operands.base.daemon_set import DEPLOY_LABEL, GPU_PRESENT
from ..._operands.base.init_containers import DAEMONS_GATE
from ..._operands.base.placement import placement_of
from ..._operands.base.scripts import DAEMONS_SAY
from ..._operands.driver.daemon_set import DRIVER
from ..._operands.nfd import NFD
from ..._rollout.drain import plan_drain
from ..._rollout.failure import module_in_use, recovery_advice
from ..._rollout.node_state import NodeUpgradeState
from ..._rollout.record import Purpose, UpgradeState
from .operands import RECONCILE, Fault, Stages, link_of
from .states import Finding, Health, Link

_DRIVER_SWITCH = DEPLOY_LABEL + DRIVER
_CHAIN = list(Link)
# In containerd's words, and in CRI-O's.
_NO_RUNTIME = r"no runtime for|failed to find runtime handler"
_MANAGERS = (DRIVER, "mig-manager")
# By the container that waits, the link that it waits for.
_AWAITED = {
    "driver-validation": Link.DRIVER,
    DAEMONS_GATE: Link.SENTINEL,
    "toolkit-validation": Link.TOOLKIT,
    "plugin-validation": Link.ALLOCATABLE,
}
_NO_POLICY = Trouble("no ClusterPolicy or GPUCluster is stored.", "Install one with the cluster playbook.")
_OF_THE_HOST = {
    Link.DRIVER: Trouble(
        "it gets no driver pod, and the host has no working driver.",
        "Install one with the hosts playbook, or have the spec or an NVIDIADriver cover this node.",
    ),
    Link.SENTINEL: Trouble(
        "the driver's daemons, such as Fabric Manager, have not said Ready.",
        "Read Fabric Manager's log, on the host or in the driver pod.",
    ),
    Link.TOOLKIT: Trouble(
        "it gets no toolkit pod, and the host's runtime gives containers no GPU.",
        "Run the hosts playbook there, or enable the toolkit for this node.",
    ),
}


def may_have_gpus(node: Node) -> bool:
    """Until NFD has labelled it, any Linux worker may."""
    labels = node.labels
    if has_gpu(labels) or is_gpu_node(node):
        return True
    is_worker = "node-role.kubernetes.io/control-plane" not in labels and labels.get("kubernetes.io/os") != "windows"
    return is_worker and GPU_PRESENT not in labels and not has_nfd_labels(node)


class Chain:
    def __init__(self, fleet: Fleet, stages: Stages) -> None:
        self._fleet, self._stages = fleet, stages

    def follow(self, node: Node, facts: Json, site: NodeUpgradeState | None) -> Finding | None:
        """`facts` describe the node. None if all is well with it."""
        if not (has_gpu(node.labels) or is_gpu_node(node)):
            return self._undiscovered(node)
        faults = self._faults(node)
        essential = [one for one in faults if one.link != Link.OPERANDS]
        found = self._before_the_pods(node, faults) or self._among(essential, node) or self._unadvertised(node, facts)
        if site and site.is_under_way:
            return _in_an_upgrade(site, found)
        if site and site.jobs_holding_module and not node.is_not_ready:
            step = "Stop those pods, or run the upgrade playbook, which drains the node."
            return Finding(Health.BROKEN, Link.DRIVER, module_in_use(site), step, site.running[0].qualified_name)
        if found and found.health == Health.BROKEN and found.link != Link.NODE and has_lost_its_gpu(node):
            step = f"Look for it with lspci and in dmesg. If it was removed, label the node {ALL_OPERANDS}=false."
            return Finding(Health.BROKEN, Link.DISCOVERY, "NFD no longer finds an NVIDIA device on it.", step)
        if not found and node.is_cordoned:
            return Finding(Health.OFF, Link.NODE, "somebody has cordoned it.", "When they are done, uncordon it.")
        return found or _degraded(node, facts, faults)

    def _undiscovered(self, node: Node) -> Finding:
        if has_nfd_labels(node):
            step = "Have its worker report PCI vendors for the classes 0300 and 0302."
            return Finding(Health.BROKEN, Link.DISCOVERY, "the host has GPUs, and NFD reports none.", step)
        worker = next((one for one in self._fleet.scope.workloads_of(NFD) if isinstance(one, DaemonSet)), None)
        cause, pod = "NFD has not labelled it.", ""
        if node.is_not_ready:
            cause, step = f"{cause} Also, {NODE_DOWN.cause}", NODE_DOWN.step
        elif not self._fleet.policy.stored:
            cause, step = f"{cause} Also, {_NO_POLICY.cause}", _NO_POLICY.step
        elif worker is None:
            step = "Have the cluster's NFD cover it, or deploy ours with nfd.enabled: true."
        elif fault := self._stages.fault(worker, node, Link.DISCOVERY, "Its worker"):
            _, _, why, step, pod = fault.as_finding()
            cause = f"{cause} {why}"
        else:
            step = "Read the log of NFD's master."
        return Finding(
            Health.UNKNOWN, Link.DISCOVERY, cause, f"{step} Without GPUs, label it {GPU_PRESENT}=false.", pod
        )

    def _before_the_pods(self, node: Node, faults: Sequence[Fault]) -> Finding | None:
        policy, labels = self._fleet.policy, node.labels
        if node.is_not_ready:
            return Finding.of(Health.BROKEN, Link.NODE, NODE_DOWN)
        if not policy.stored:
            return Finding.of(Health.BROKEN, Link.LABELS, _NO_POLICY)
        if labels.get(ALL_OPERANDS) == "false":
            return Finding(Health.OFF, Link.LABELS, f"it is labelled {ALL_OPERANDS}=false.", "Remove the label.")
        due = with_deploy_labels(node, policy.spec, is_dra=bool(policy.dra)).labels
        switches = [key for key in (_DRIVER_SWITCH, *self._stages.wanted) if link_of(key) != Link.OPERANDS]
        if lacking := [key for key in (GPU_PRESENT, *switches) if due.get(key) and not labels.get(key)]:
            return Finding(Health.BROKEN, Link.LABELS, f"it lacks the label {truncate_list(lacking, 1)}.", RECONCILE)
        for key in switches:
            if is_paused(labels.get(key, "")):
                # The manager that would lift the pause is among the few pods that still run.
                failed = (one.as_finding() for one in faults if one.trouble.reason and one.name in _MANAGERS)
                return next(failed, Finding.of(Health.STARTING, Link.LABELS, paused_by(key, labels[key])))
        return self._without_a_driver(node) if wants_driver(node) else None

    def _without_a_driver(self, node: Node) -> Finding | None:
        fleet = self._fleet
        if self._stages.selecting(_DRIVER_SWITCH, node) or not (takers := fleet.takers(node)):
            return None
        if len(takers) > 1:
            cause = f"the NVIDIADrivers {' and '.join(pool.name for pool in takers)} select it."
            return Finding(Health.BROKEN, Link.LABELS, cause, "Narrow a nodeSelector, or relabel the node.")
        if takers[0].problem:
            return Finding(Health.BROKEN, Link.DRIVER, " ".join(takers[0].problem.split()), "Correct that spec.")
        if fleet.wanted(node) is None:
            cause = "NFD has not reported its system or its kernel, so no driver image can be chosen."
            return Finding(Health.BROKEN, Link.DISCOVERY, cause, "Check NFD's worker there.")
        if placement_of(node) is None:
            return Finding(Health.BROKEN, Link.LABELS, "it lacks the labels of its driver's pool.", RECONCILE)
        return self._stages.missing(Link.DRIVER, DRIVER).as_finding()

    def _faults(self, node: Node) -> list[Fault]:
        stages, faults = self._stages, list[Fault]()
        for switch, name in {_DRIVER_SWITCH: DRIVER, **stages.wanted}.items():
            if node.labels.get(switch) == "true":
                faults += stages.faults(node, switch, name)
                if switch != _DRIVER_SWITCH and not stages.has_daemon_set(switch):
                    faults.append(stages.missing(link_of(switch), name))
        return sorted(faults, key=lambda one: _CHAIN.index(one.link))

    def _among(self, faults: Sequence[Fault], node: Node) -> Finding | None:
        """A pod that waits for another is no cause. Where none is to come, it waits for the host."""
        own = [self._judged(one) for one in faults if not _awaited_by(one)]
        for fault in faults:
            link = _awaited_by(fault)
            if link in _OF_THE_HOST and not self._is_deployed(link, node):
                own.append(Finding.of(Health.BROKEN, link, _OF_THE_HOST[link]))
        if own:
            return min(own, key=lambda one: _CHAIN.index(one.link))
        waiting = [one for one in faults if _awaited_by(one) != Link.ALLOCATABLE]
        return waiting[0].as_finding() if waiting else None

    def _judged(self, fault: Fault) -> Finding:
        """A driver pod's probe reads the sentinel, and what it says shows only in an Event."""
        finding = fault.as_finding()
        if fault.pod and not fault.trouble.reason and DAEMONS_SAY in self._fleet.scope.last_warning(fault.pod):
            return Finding.of(Health.STARTING, Link.SENTINEL, _OF_THE_HOST[Link.SENTINEL])._replace(pod=finding.pod)
        return finding

    def _is_deployed(self, link: Link | None, node: Node) -> bool:
        switches = (key for key in (_DRIVER_SWITCH, *self._stages.wanted) if link_of(key) == link)
        return any(self._stages.selecting(switch, node) for switch in switches)

    def _unadvertised(self, node: Node, facts: Json) -> Finding | None:
        if facts["allocatable"]:
            return None
        labels = node.labels
        plugins = [key for key in self._stages.wanted if link_of(key) == Link.ALLOCATABLE and labels.get(key)]
        if off := [key for key in plugins if labels[key] != "true"]:
            cause = f"its label {off[0]} is {labels[off[0]]}, so no plugin offers its GPUs."
            return Finding(Health.OFF, Link.LABELS, cause, "Remove the label.")
        if not self._is_deployed(Link.ALLOCATABLE, node):
            step = "Enable the plugin, and see that its nodeSelector and affinity cover this node."
            return Finding(Health.BROKEN, Link.ALLOCATABLE, "no plugin is meant to run on it.", step)
        return Finding(
            Health.BROKEN,
            Link.ALLOCATABLE,
            "its plugin runs, and the node offers no GPU.",
            "Read the plugin's log. Check kubeletRootDir, and with MIG that there are instances.",
        )


def _awaited_by(fault: Fault) -> Link | None:
    # A kubelet starts no container of a pod whose RuntimeClass has no handler yet.
    if fault.trouble.cause.startswith("FailedCreatePodSandBox") and re.search(_NO_RUNTIME, fault.trouble.cause):
        return Link.TOOLKIT
    if fault.trouble == UNCLAIMED:
        return Link.ALLOCATABLE
    return None if fault.trouble.reason else _AWAITED.get(fault.trouble.container)


def _degraded(node: Node, facts: Json, faults: Sequence[Fault]) -> Finding | None:
    if facts["allocatable"] < facts["gpus"]:
        cause = f"only {facts['allocatable']} of its {facts['gpus']} GPUs are allocatable."
        return Finding(Health.DEGRADED, Link.ALLOCATABLE, cause, "Look for an Xid in the plugin's log and in dmesg.")
    if node.labels.get("nvidia.com/mig.config.state") == "failed":
        cause = f"its MIG layout {node.labels.get('nvidia.com/mig.config')} could not be applied."
        return Finding(Health.DEGRADED, Link.ALLOCATABLE, cause, "Read the log of its MIG manager.")
    return faults[0].as_finding(faults[0].link)._replace(health=Health.DEGRADED) if faults else None


def _in_an_upgrade(site: NodeUpgradeState, found: Finding | None) -> Finding:
    """Its operands are expected to be down, so only a real failure is news."""
    has_failed = site.state == UpgradeState.FAILED
    if found and (found.link == Link.NODE or (found.health == Health.BROKEN and (found.pod or has_failed))):
        way = f" {recovery_advice(site)}" if site.record.failed else ""
        return found._replace(cause=f"{found.cause} It is in state {site.state}.", step=found.step + way)
    if site.record.purpose == Purpose.MAINTENANCE and site.state == UpgradeState.MAINTENANCE:
        return Finding(Health.OFF, Link.UPGRADE, "it is drained for maintenance.", "Set it to serving with gpu_node.")
    if blockers := plan_drain(site).blockers if not site.record.doomed else []:
        cause, _, step = blockers[0].removeprefix(f"{site.node.name}: ").partition(". ")
        return Finding(Health.BROKEN, Link.UPGRADE, f"it cannot be emptied: {cause}.", step)
    if site.record.failed:
        return Finding(Health.BROKEN, Link.UPGRADE, "its new driver was not ready in time.", recovery_advice(site))
    if has_failed:
        return Finding(Health.BROKEN, Link.UPGRADE, "its upgrade has failed.", "Run the upgrade playbook again.")
    step = "Wait. If nothing is upgrading it, run the upgrade playbook."
    return Finding(Health.UPGRADING, Link.UPGRADE, f"it is in mid-upgrade ({site.state}).", step)
