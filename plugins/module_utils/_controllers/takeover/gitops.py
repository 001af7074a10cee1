"""This module finds what would start the GPU Operator again after we stop it: Flux, Argo CD or OLM."""

from __future__ import annotations

from collections.abc import Iterator

from ..._common.data import dig
from ..._engine.conditions import Condition, Reason
from ..._k8s.kinds import APPLICATION, Key, Kind
from ..._k8s.objects import Manifest
from ..._k8s.snapshot import Query, Snapshot
from ..._k8s.views import Deployment

# Each of Flux's controllers has one kind, in any of these versions.
_FLUX_KINDS = {
    "helm": ("HelmRelease", ("v2", "v2beta2", "v2beta1")),
    "kustomize": ("Kustomization", ("v1", "v1beta2")),
}


def gitops_owners(snapshot: Snapshot, deployment: Deployment) -> list[Condition]:
    """Return a condition for each tool that manages the Deployment and is not suspended."""
    return [*_flux(snapshot, deployment), *_argo_cd(snapshot, deployment), *_olm(deployment)]


def _managed(deployment: Deployment, message: str, remediation: str) -> Condition:
    return Condition.failed(
        Reason.MANAGED_BY_GITOPS, deployment.key, f"it would be started again. {message}", remediation
    )


def _flux(snapshot: Snapshot, deployment: Deployment) -> Iterator[Condition]:
    for controller, (kind, versions) in _FLUX_KINDS.items():
        group = f"{controller}.toolkit.fluxcd.io"
        namespace, name = deployment.labels.get(f"{group}/namespace"), deployment.labels.get(f"{group}/name")
        if not (namespace and name):
            continue
        keys = (Key(Kind(f"{group}/{version}", kind, f"{kind.lower()}s"), namespace, name) for version in versions)
        owner = next(filter(None, map(snapshot.get, keys)), None)
        if owner and not dig(owner, "spec", "suspend"):
            yield _managed(
                deployment,
                f"Flux manages it, through {kind} {namespace}/{name}.",
                f"Suspend that: flux suspend {kind.lower()} {name} --namespace {namespace}",
            )


def _argo_cd(snapshot: Snapshot, deployment: Deployment) -> Iterator[Condition]:
    tracking_id = deployment.annotations.get("argocd.argoproj.io/tracking-id", "").partition(":")[0]
    # An Application outside Argo CD's own namespace is written as namespace_name.
    tracked_by = (tracking_id or deployment.labels.get("argocd.argoproj.io/instance", "")).rpartition("_")[2]

    def manages_deployment(application: Manifest) -> bool:
        # Before version 3, Argo CD marked its objects with Helm's own label.
        if application.name == (tracked_by or deployment.labels.get("app.kubernetes.io/instance")):
            return True
        resources = dig(application, "status", "resources") or []
        listed = ((entry.get("kind"), entry.get("namespace"), entry.get("name")) for entry in resources)
        return (deployment.kind.name, deployment.namespace, deployment.name) in listed

    applications = list(filter(manages_deployment, snapshot.list(Query(APPLICATION))))
    for application in applications:
        automated = dig(application, "spec", "syncPolicy", "automated")
        is_skipped = application.annotations.get("argocd.argoproj.io/skip-reconcile") == "true"
        if automated is not None and automated.get("enabled") is not False and not is_skipped:
            yield _managed(
                deployment,
                f"Argo CD manages it, through {application.key}.",
                f"Switch off its automated sync: argocd app set {application.name} --sync-policy none",
            )
    if tracked_by and not applications:
        yield _managed(
            deployment,
            f"An Argo CD in another cluster manages it, through the Application {tracked_by}.",
            f"Switch off its automated sync, then remove the argocd.argoproj.io annotation or label from "
            f"{deployment.key}.",
        )


def _olm(deployment: Deployment) -> Iterator[Condition]:
    for owner in deployment.owners:
        if owner.kind == "ClusterServiceVersion":
            yield _managed(
                deployment,
                f"OLM manages it, through ClusterServiceVersion {deployment.namespace}/{owner.name}.",
                "Delete its Subscription and then that, which stops the operator and leaves the operands running.",
            )
