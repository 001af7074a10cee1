"""What it takes to get the GPU pods off one node, and what stands in the way."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..._objects import DAEMON_SET, NODE, Manifest, controller_of, is_terminating, labels_of
from ..._operands.daemon_set import DEPLOY_LABEL
from ..._selectors import Selector
from ..._spec.driver import PodDeletion
from ..diagnosis import is_ready
from ..gpu_pods import Use, pod_name
from .record import SKIP_DRAIN
from .site import Site, Tenant


@dataclass
class Clearance:
    # The pods that have to be evicted, and those of them that can be now.
    due: list[Manifest] = field(default_factory=list)
    evictions: list[Manifest] = field(default_factory=list)
    # The deploy labels to pause now, and the pods that are on their way out.
    switches: set[str] = field(default_factory=set)
    leaving: list[Manifest] = field(default_factory=list)
    # One line for each pod that the policy does not let us evict, and for each that a disruption budget protects.
    refusals: list[str] = field(default_factory=list)
    protections: list[str] = field(default_factory=list)

    @property
    def blockers(self) -> list[str]:
        return self.refusals + self.protections

    @property
    def is_done(self) -> bool:
        return not (self.due or self.switches or self.leaving or self.blockers)


def foresee(site: Site) -> Clearance:
    plain = clearance_of(site, draining=False)
    return clearance_of(site, draining=True) if plain.blockers and site.policy.drain.enable else plain


def clearance_of(site: Site, *, draining: bool) -> Clearance:
    found, free = Clearance(), []
    for tenant in site.surroundings.gpu_users(site.name):
        pod, subject = tenant.pod, f"{site.name}: {pod_name(tenant.pod)}"
        switches = [key for key in tenant.switches if labels_of(site.node).get(key) == "true"]
        if is_terminating(pod) or (tenant.switches and not switches):
            found.leaving.append(pod)
        elif switches:
            found.switches.update(switches)
        elif refusal := _refusal(site, tenant, draining=draining):
            found.refusals.append(f"{subject} {refusal}")
            if tenant.use == Use.ASKED and not _is_bound_to_node(pod):
                found.due.append(pod)
        elif tenant.protection:
            found.protections.append(f"{subject} {tenant.protection}")
            found.due.append(pod)
        else:
            found.due.append(pod)
            free.append(pod)
    if draining and found.due:
        others = (one for one in site.surroundings.tenants(site.name) if one.use == Use.NONE and not one.protection)
        drained = [one.pod for one in others if not is_terminating(one.pod) and not _refusal(site, one, draining=True)]
        found.due, free = found.due + drained, free + drained
    # No job is ended for a node that stays blocked. One that is not ready may be what keeps a budget exhausted.
    if not found.refusals:
        found.evictions = [pod for pod in free if not (found.protections and is_ready(pod))]
    # Jobs need the DaemonSets, such as a DRA plugin, to stop cleanly.
    if found.due or found.blockers or any(not _is_bound_to_node(pod) for pod in found.leaving):
        found.switches.clear()
    return found


def _is_bound_to_node(pod: Manifest) -> bool:
    return controller_of(pod).get("kind") in (DAEMON_SET.name, NODE.name)


def _refusal(site: Site, tenant: Tenant, *, draining: bool) -> str:
    pod, drain = tenant.pod, site.policy.drain
    if _is_bound_to_node(pod):
        owner = controller_of(pod)
        if owner["kind"] == NODE.name:
            return "is a static pod that uses a GPU. Remove its manifest from the host."
        return (
            f"uses a GPU, and DaemonSet {owner['name']} would put it back. Give that the node selector "
            f'{DEPLOY_LABEL}client: "true", which is paused for an upgrade.'
        )
    if site.record.has_come_back(pod):
        return "has come back in spite of the cordon. Take away its toleration or its nodeName, or scale it down."
    rules: dict[str, PodDeletion] = {"podDeletion": site.policy.pod_deletion} if tenant.use == Use.ASKED else {}
    if (
        draining
        and labels_of(pod).get(SKIP_DRAIN) != "true"
        and Selector.parse(drain.pod_selector).selects(labels_of(pod))
    ):
        rules["drain"] = drain
    if not rules:
        return (
            "can reach a GPU without asking for one, so it is not evicted. Stop it, or have upgradePolicy.drain "
            "select it. If it needs no GPU, give it NVIDIA_VISIBLE_DEVICES=void."
        )
    objections = [_objection(pod, f"upgradePolicy.{name}", rule) for name, rule in rules.items()]
    return objections[0] if all(objections) else ""


def _objection(pod: Manifest, option: str, rule: PodDeletion) -> str:
    if not controller_of(pod) and not rule.force:
        return f"has no controller to start it again. Let it finish, delete it, or set {option}.force."
    if any("emptyDir" in volume for volume in pod["spec"].get("volumes", [])) and not rule.delete_empty_dir:
        return f"would lose the data in its emptyDir. Let it finish, delete it, or set {option}.deleteEmptyDir."
    return ""
