"""This module stops the GPU Operator and hides its release from Helm. Both can be undone."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from functools import cached_property

from ..._common.data import Json, dig, merged
from ..._common.text import truncate_list
from ..._engine.conditions import Condition, Reason, RefusedError
from ..._engine.guards import GPU_OPERATOR_DEPLOYMENTS, GPU_OPERATOR_LEASES, gpu_operator_lease_holder
from ..._engine.plan import Plan, delete_step, patch_step
from ..._fleet.scope import Scope
from ..._k8s.kinds import POD, WORKLOADS
from ..._k8s.objects import Manifest
from ..._k8s.snapshot import Query, Snapshot
from ..._k8s.views import Deployment, Workload
from ..._operands.nfd import INSTANCE_LABEL, NFD_APP_NAME
from ..workloads.helm import Release, decode_release, hide_release_content, is_current, records_of, release_of
from .gitops import gitops_owners

# These are the values of a release record's `owner` label. Helm finds only the records that have its own.
_HELM_OWNER = "helm"
_RETIRED_OWNER = "gpufleet-retired"
_NFD_ROLES = ("master", "worker", "gc")


class GpuOperatorInstall:
    """This class reads whatever is left of the GPU Operator's Deployment and Helm release."""

    def __init__(self, snapshot: Snapshot, resource: Manifest | None) -> None:
        snapshot.prefetch([GPU_OPERATOR_DEPLOYMENTS, GPU_OPERATOR_LEASES])
        self.snapshot = snapshot
        self.deployments = snapshot.deployments(GPU_OPERATOR_DEPLOYMENTS)
        self.release = self._find_release(resource)
        self.release_name = self._find_release_name()

    def _find_release(self, resource: Manifest | None) -> Release | None:
        if resource and not self.deployments:
            return release_of(resource)
        return next(filter(None, map(release_of, self.deployments)), None)

    def _find_release_name(self) -> str:
        if self.release:
            return self.release.name
        # Argo CD only renders the chart, so the name is in a label and there is no Helm release.
        names = (deployment.labels.get(INSTANCE_LABEL) for deployment in self.deployments)
        return next(filter(None, names), "")

    def has_installed(self, obj: Manifest) -> bool:
        """Return whether the object comes from the GPU Operator's chart."""
        if release := release_of(obj):
            return release == self.release
        return bool(self.release_name) and obj.labels.get(INSTANCE_LABEL) == self.release_name

    def unadopted_nfd_workloads(self, scope: Scope) -> list[Workload]:
        """Return the chart's NFD workloads that are not ours yet, of the roles that we deploy too."""
        workloads = [live for kind in WORKLOADS for live in scope.list_objects(kind) if isinstance(live, Workload)]
        return [live for live in workloads if _is_nfd(live) and self.has_installed(live) and not live.operand]

    @property
    def current_records(self) -> list[Manifest]:
        """Return the records of the revisions that `helm upgrade` may start from."""
        return list(filter(is_current, self._records(_HELM_OWNER) or self._records(_RETIRED_OWNER)))

    @cached_property
    def content(self) -> Json:
        """Return the last revision of the Helm release. It is empty if Helm did not install the GPU Operator."""
        latest = max(self.current_records, key=lambda record: record.labels.get("version", "").zfill(9), default=None)
        if latest is None:
            return {}
        try:
            return decode_release(latest)
        except ValueError:
            message = f"{latest.key} cannot be read as a Helm release."
            raise RefusedError.because(Reason.TAKEOVER_UNSUPPORTED, "", message) from None

    def _records(self, owner: str) -> list[Manifest]:
        if not self.release:
            return []
        # Flux keeps the records in the namespace of its HelmRelease.
        flux_namespaces = [deployment.labels.get("helm.toolkit.fluxcd.io/namespace") for deployment in self.deployments]
        for namespace in (self.release.namespace, *filter(None, flux_namespaces)):
            if records := records_of(self.snapshot, Release(namespace, self.release.name), owner):
                return records
        return []

    def _held_leases(self, now: datetime) -> list[Manifest]:
        return [lease for lease in self.snapshot.list(GPU_OPERATOR_LEASES) if gpu_operator_lease_holder(lease, now)]

    def is_active(self, now: datetime) -> bool:
        """Return whether the GPU Operator runs, or Helm could still uninstall it."""
        has_replicas = any(deployment.replicas for deployment in self.deployments)
        return bool(has_replicas or self._held_leases(now) or self._records(_HELM_OWNER))

    def stop(self, now: datetime) -> Plan:
        """Scale the GPU Operator to zero, wait for its pods, then delete its leader election Lease."""
        plan = Plan()
        for deployment in self.deployments:
            plan += self._scale_to_zero(deployment)
        namespaces = {deployment.namespace for deployment in self.deployments}
        for lease in self._held_leases(now):
            if lease.namespace not in namespaces:
                message = "it is held by a GPU Operator that has no Deployment."
                remediation = "Stop that GPU Operator."
                plan.conditions.append(Condition.settling(Reason.GPU_OPERATOR_RUNNING, lease.key, message, remediation))
                continue
            # The GPU Operator does not release its Lease, so later tasks would think that it still runs.
            deletion = delete_step(lease, "its holder has stopped")
            if plan.steps or plan.is_settling:
                plan.deferred.append(deletion)
            else:
                plan.steps.append(deletion)
        return plan

    def _scale_to_zero(self, deployment: Deployment) -> Plan:
        if owners := gitops_owners(self.snapshot, deployment):
            raise RefusedError(*owners)
        plan = Plan()
        if deployment.replicas:
            stopped = merged(deployment, {"spec": {"replicas": 0}})
            plan.steps.append(patch_step(deployment, stopped, "the GPU Operator is stopped", any_version=True))
        selector = ",".join(f"{key}={value}" for key, value in deployment.match_labels.items())
        pods = self.snapshot.pods(Query(POD, deployment.namespace, selector))
        if running := [pod.name for pod in pods if not pod.has_finished]:
            message = f"Waiting for the GPU Operator's pod {truncate_list(running)} to stop."
            plan.conditions.append(Condition.settling(Reason.POD_TERMINATING, "", message))
        return plan

    def retire(self) -> Plan:
        """Relabel the release records so that Helm no longer finds them. They stay as the backup for `restore`."""
        plan = _set_owner_label(self._records(_HELM_OWNER), _RETIRED_OWNER, "the Helm release is retired")
        chart = dig(self.content, "chart", "metadata", "name")
        if plan.steps and chart not in (None, "gpu-operator"):
            plan.sticky_warnings.append(
                f"The Helm release {self.release_name} is of the chart {chart}. Once it is retired, Helm no longer "
                "manages the chart's other parts either. They keep running."
            )
        return plan

    def restore(self) -> Plan:
        return _set_owner_label(self._records(_RETIRED_OWNER), _HELM_OWNER, "the Helm release is restored")


def _is_nfd(workload: Workload) -> bool:
    labels = workload.match_labels
    return (
        labels.get("app.kubernetes.io/name") == NFD_APP_NAME
        and labels.get("role") in _NFD_ROLES
        and INSTANCE_LABEL in labels
    )


def _set_owner_label(records: Sequence[Manifest], owner: str, why: str) -> Plan:
    steps = [patch_step(record, record.with_metadata(labels={"owner": owner}), why) for record in records]
    return Plan([hide_release_content(step) for step in steps])
