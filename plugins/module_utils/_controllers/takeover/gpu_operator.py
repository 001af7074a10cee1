"""Stops the GPU Operator and puts its Helm release out of Helm's reach, in a way that can be undone."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from functools import cached_property

from ..._common.data import Json, dig, merged
from ..._common.text import truncate_list
from ..._engine.conditions import Condition, Reason, RefusedError
from ..._engine.guards import GPU_OPERATOR_DEPLOYMENTS, GPU_OPERATOR_LEASES, gpu_operator_lease_holder
from ..._engine.plan import Plan, delete_step, patch_step
from ..._k8s.kinds import POD
from ..._k8s.objects import Manifest
from ..._k8s.snapshot import Query, Snapshot
from ..workloads.helm import Release, decode_release, hide_release_content, is_current, records_of, release_of
from .gitops import gitops_owners

_HELM, _RETIRED = "helm", "gpufleet-retired"


class GpuOperatorInstall:
    """The GPU Operator's install, as far as it is still there."""

    def __init__(self, snapshot: Snapshot, resource: Manifest | None) -> None:
        snapshot.prefetch([GPU_OPERATOR_DEPLOYMENTS, GPU_OPERATOR_LEASES])
        self.snapshot, self.deployments = snapshot, snapshot.deployments(GPU_OPERATOR_DEPLOYMENTS)
        installed: Sequence[Manifest] = self.deployments or ([resource] if resource else [])
        self.release = next(filter(None, map(release_of, installed)), None)
        # What the chart calls the release, also where Argo CD only rendered it.
        self.instance = self.release.name if self.release else ""
        for one in self.deployments:
            self.instance = self.instance or one.labels.get("app.kubernetes.io/instance", "")

    def has_made(self, obj: Manifest) -> bool:
        if made_by := release_of(obj):
            return made_by == self.release
        return bool(self.instance) and obj.labels.get("app.kubernetes.io/instance") == self.instance

    def _records(self, owner: str) -> list[Manifest]:
        """Flux keeps them beside its HelmRelease."""
        if not self.release:
            return []
        others = (one.labels.get("helm.toolkit.fluxcd.io/namespace") for one in self.deployments)
        places = [self.release, *(Release(name, self.release.name) for name in others if name)]
        return next(filter(None, (records_of(self.snapshot, place, owner) for place in places)), [])

    @cached_property
    def content(self) -> Json:
        """Of the release's last revision. Empty where Helm did not install it."""
        records = filter(is_current, self._records(_HELM) or self._records(_RETIRED))
        last = max(records, key=lambda one: one.labels.get("version", "").zfill(9), default=None)
        try:
            return decode_release(last) if last else {}
        except ValueError:
            raise RefusedError.because(
                Reason.TAKEOVER_UNSUPPORTED, "", f"{last and last.key} cannot be read as a Helm release."
            ) from None

    def is_active(self, now: datetime) -> bool:
        """Whether it runs, or Helm could still remove it."""
        is_running = any(one["spec"].get("replicas") for one in self.deployments)
        return (
            is_running
            or any(gpu_operator_lease_holder(one, now) for one in self.snapshot.list(GPU_OPERATOR_LEASES))
            or bool(self._records(_HELM))
        )

    def stop(self, now: datetime) -> Plan:
        plan = Plan()
        for live in self.deployments:
            if keepers := gitops_owners(self.snapshot, live):
                raise RefusedError(*keepers)
            if live["spec"].get("replicas"):
                plan.steps.append(
                    patch_step(
                        live, merged(live, {"spec": {"replicas": 0}}), "the GPU Operator is stopped", any_version=True
                    )
                )
            selector = ",".join(f"{key}={value}" for key, value in live["spec"]["selector"]["matchLabels"].items())
            pods = self.snapshot.pods(Query(POD, live.key.namespace, selector))
            if running := [pod.name for pod in pods if not pod.has_finished]:
                plan.conditions.append(
                    Condition.settling(
                        Reason.POD_TERMINATING,
                        "",
                        f"Waiting for the GPU Operator's pod {truncate_list(running)} to stop.",
                    )
                )
        homes = {live.key.namespace for live in self.deployments}
        for lease in (one for one in self.snapshot.list(GPU_OPERATOR_LEASES) if gpu_operator_lease_holder(one, now)):
            if lease.key.namespace not in homes:
                plan.conditions.append(
                    Condition.settling(
                        Reason.GPU_OPERATOR_RUNNING,
                        lease.key,
                        f"{lease.key} is held by a GPU Operator that has no Deployment.",
                        "Stop that.",
                    )
                )
            else:
                # It does not free it, and the tasks that follow would take it for running.
                (plan.deferred if plan.steps or plan.is_settling else plan.steps).append(
                    delete_step(lease, "its holder has stopped")
                )
        return plan

    def retire(self) -> Plan:
        """The records stay, as the copy. Under another label Helm no longer finds them."""
        plan, chart = (
            _relabelled(self._records(_HELM), _RETIRED, "the Helm release is retired"),
            dig(self.content, "chart", "metadata", "name"),
        )
        if plan.steps and chart not in (None, "gpu-operator"):
            plan.sticky_warnings.append(
                f"The Helm release {self.instance} is of the chart {chart}. Retiring it takes its other parts out of "
                "Helm's hands too, though they go on running."
            )
        return plan

    def restore(self) -> Plan:
        return _relabelled(self._records(_RETIRED), _HELM, "the Helm release is restored")


def _relabelled(records: Sequence[Manifest], owner: str, why: str) -> Plan:
    return Plan(
        [hide_release_content(patch_step(one, one.with_metadata(labels={"owner": owner}), why)) for one in records]
    )
