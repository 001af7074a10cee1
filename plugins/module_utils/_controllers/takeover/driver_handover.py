"""This module prepares the driver DaemonSets and their pods for the returning GPU Operator.

It takes a driver pod for outdated unless the pod's hash label is that of its DaemonSet's newest revision. While the
driver's settings are those of the takeover, it will build its old template again. So that template is put back, and
our pods of the same driver get its hash. Then no node is drained, even if Helm or GitOps switches autoUpgrade on early.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from ..._common.data import Json, compact, merged
from ..._common.text import truncate_list
from ..._engine.conditions import Reason, RefusedError
from ..._engine.plan import Plan, Step, patch_step
from ..._fleet.fleet import Fleet
from ..._fleet.ownership import APPLIED_HASH_ANNOTATION
from ..._k8s.objects import Manifest
from ..._k8s.views import DaemonSet, Pod, PodTemplate
from ..._operands.base.placement import DAEMON_SET_NAME, POLICY_POOL, Placement, node_placement, pod_placement
from ..._operands.driver.adopted import ADOPTED_CONFIG, AdoptedDriverConfig
from ..._operands.driver.install import installs_same_driver
from .original_spec import OriginalSpec
from .settings import CHART_LABELS

_HASH_LABEL = "controller-revision-hash"
_MAX_NAMED_NODES = 10


class DriverHandover:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._nodes = {node.name: node for node in fleet.scope.snapshot.nodes()}

    def stages(self) -> Iterator[Plan]:
        """The pods come first, because a DaemonSet that has its old template again no longer counts as ours."""
        relabels, templates = Plan(), Plan()
        for placement, live in self._fleet.daemon_sets.items():
            if revision := self._revision_to_restore(placement, live):
                relabels.steps += [
                    _relabel(pod, revision)
                    for pod in self._pods_of_same_driver(live)
                    if pod.labels.get(_HASH_LABEL) != revision.labels[_HASH_LABEL]
                ]
                templates.steps.append(_restore_template(live, revision))
        yield relabels
        yield templates

    @cached_property
    def outdated_nodes(self) -> list[str]:
        """Return the nodes whose driver pod differs from what the GPU Operator will build, or may."""
        names = set()
        for placement, live in self._fleet.daemon_sets.items():
            revision = self._revision_to_restore(placement, live)
            current = self._pods_of_same_driver(live) if revision else []
            names |= self._fleet.live_workload(live).node_names - {pod.node_name for pod in current}
        return sorted(names)

    def describe(self) -> list[str]:
        if not self._fleet.driver_pods:
            return []
        line = "the GPU Operator will restart no driver and evict no pod"
        if self.outdated_nodes:
            nodes = truncate_list(self.outdated_nodes, _MAX_NAMED_NODES)
            return [
                f"{line} while autoUpgrade is off",
                f"expect it to report notReady until autoUpgrade is on, and then to drain {nodes} for new driver pods",
            ]
        return [line]

    def warnings(self) -> list[str]:
        warnings = []
        if self.outdated_nodes:
            warnings.append(
                "The drivers are not as the GPU Operator left them. Before `helm upgrade` or a GitOps sync, put the "
                "present driver settings and driver.upgradePolicy.autoUpgrade: false into the chart's values."
            )
        for placement, live in self._fleet.daemon_sets.items():
            is_for_another_system = not (placement.kernel or placement.rhcos or live.name == DAEMON_SET_NAME)
            if placement.pool == POLICY_POOL and is_for_another_system:
                warnings.append(
                    f"{live.key} keeps running, and nothing updates it. The GPU Operator gives all nodes of a "
                    f"ClusterPolicy the image for one system, so {placement.os_tag} needs an NVIDIADriver."
                )
        return warnings

    def refuse_unfinished_moves(self) -> None:
        """The GPU Operator deletes a driver DaemonSet that the specs no longer call for, without draining its nodes."""
        nodes = [self._nodes[name] for name in sorted(self._fleet.nodes_running()) if name in self._nodes]
        if moving := [
            node.name for node in nodes if not _is_same_kind(node_placement(node), self._fleet.wanted_placement(node))
        ]:
            raise RefusedError.because(
                Reason.UPGRADE_REQUIRED,
                "",
                f"{truncate_list(moving, _MAX_NAMED_NODES)} has yet to move to another pool or kind of driver, and the "
                "GPU Operator would remove its driver under its jobs.",
                "Finish that with driver_upgrade, or undo the edit. "
                "To go ahead, set operands_force=true (force in a module).",
            )

    def chart_labels_patch(self) -> Json:
        """Return a patch for the policy's spec with the labels that the chart adds, which a reset has dropped."""
        for placement, live in self._fleet.daemon_sets.items():
            if placement.pool == POLICY_POOL and (revision := self._their_last_revision(live)):
                labels = PodTemplate.of(revision).labels
                return compact(daemonsets=compact(labels={key: labels[key] for key in CHART_LABELS if key in labels}))
        return {}

    def _their_last_revision(self, live: DaemonSet) -> Manifest | None:
        """The GPU Operator's templates are those that do not select on a placement."""
        revisions = self._fleet.live_workload(live).revisions.values()
        theirs = (revision for revision in revisions if not pod_placement(PodTemplate.of(revision).spec))
        return max(theirs, key=lambda revision: int(revision["revision"]), default=None)

    def _revision_to_restore(self, placement: Placement, live: DaemonSet) -> Manifest | None:
        pool, revision = self._fleet.pools_by_name.get(placement.pool), self._their_last_revision(live)
        if not (pool and pool.stored and revision and OriginalSpec.of(pool.stored).has_same_driver_pod(pool.spec)):
            return None
        # A ConfigMap that the driver reads may have changed, which no spec shows.
        theirs = AdoptedDriverConfig.of(live).complete_pod_spec(PodTemplate.of(revision).spec)
        is_same = installs_same_driver(theirs, live.pod_spec)
        return revision if is_same and self._selects_all_nodes(live, revision) else None

    def _pods_of_same_driver(self, live: DaemonSet) -> list[Pod]:
        workload, config = self._fleet.live_workload(live), AdoptedDriverConfig.of(live)
        return [
            pod
            for pod in workload.pods
            if installs_same_driver(config.complete_pod_spec(workload.spec_of(pod)), live.pod_spec)
        ]

    def _selects_all_nodes(self, live: DaemonSet, revision: Manifest) -> bool:
        """A pool's old template selects on NFD's labels. A node that lacks them just now would lose its driver."""
        pod_spec = PodTemplate.of(revision).spec
        names = self._fleet.live_workload(live).node_names & self._nodes.keys()
        return all(self._nodes[name].is_selected_by(pod_spec) for name in names)


def _is_same_kind(current: Placement | None, wanted: Placement | None) -> bool:
    if not (current and wanted):
        return current == wanted
    return (current.pool, bool(current.kernel)) == (wanted.pool, bool(wanted.kernel))


def _relabel(pod: Pod, revision: Manifest) -> Step:
    relabelled = pod.with_metadata(labels={_HASH_LABEL: revision.labels[_HASH_LABEL]})
    return patch_step(pod, relabelled, "it has the driver that the GPU Operator would give it", any_version=True)


def _restore_template(live: DaemonSet, revision: Manifest) -> Step:
    # A revision holds a patch, with a directive beside the template's fields.
    template = merged(revision["data"]["spec"]["template"], {"$patch": None})
    restored = Manifest(live, spec={**live["spec"], "template": template})
    # Any value marks the DaemonSet as the GPU Operator's, and this one makes it write the DaemonSet anew.
    restored = restored.with_metadata(annotations={APPLIED_HASH_ANNOTATION: "released", ADOPTED_CONFIG: None})
    return patch_step(live, restored, "it has the GPU Operator's template again", any_version=True)
