"""What would start the GPU Operator again behind our back: Flux, Argo CD or OLM."""

from __future__ import annotations

from collections.abc import Iterator

from ..._common.data import dig
from ..._k8s.kinds import APPLICATION, Key, Kind
from ..._k8s.objects import Manifest
from ..._k8s.snapshot import Query, Snapshot

_FLUX = {
    "helm": ("HelmRelease", "v2 v2beta2 v2beta1"),
    "kustomize": ("Kustomization", "v1 v1beta2"),
}


def gitops_owners(snapshot: Snapshot, deployment: Manifest) -> list[str]:
    """One line for each that is not suspended, with the way to do that."""
    return [*_flux(snapshot, deployment), *_argo(snapshot, deployment), *_olm(deployment)]


def _flux(snapshot: Snapshot, managed: Manifest) -> Iterator[str]:
    for tool, (kind, versions) in _FLUX.items():
        namespace, name = (managed.labels.get(f"{tool}.toolkit.fluxcd.io/{part}") for part in ("namespace", "name"))
        kinds = (Kind(f"{tool}.toolkit.fluxcd.io/{version}", kind, f"{kind.lower()}s") for version in versions.split())
        found = (snapshot.get(Key(one, namespace, name)) for one in kinds if namespace and name)
        if (keeper := next(filter(None, found), None)) and not dig(keeper, "spec", "suspend"):
            yield (
                f"Flux manages it, through {kind} {namespace}/{name}. Suspend that: flux suspend {kind.lower()} {name} "
                f"--namespace {namespace}"
            )


def _argo(snapshot: Snapshot, deployment: Manifest) -> Iterator[str]:
    labels, key = deployment.labels, deployment.key
    tracker = deployment.annotations.get("argocd.argoproj.io/tracking-id", "").partition(":")[0]
    tracker = (tracker or labels.get("argocd.argoproj.io/instance", "")).rpartition("_")[2]

    def manages(application: Manifest) -> bool:
        resources = dig(application, "status", "resources") or []
        listed = ((one.get("kind"), one.get("namespace"), one.get("name")) for one in resources)
        # Before version 3 it marked its objects with Helm's own label.
        is_named = application.name == (tracker or labels.get("app.kubernetes.io/instance"))
        return is_named or (key.kind.name, key.namespace, key.name) in listed

    applications = [one for one in snapshot.list(Query(APPLICATION)) if manages(one)]
    for application in applications:
        automated = dig(application, "spec", "syncPolicy", "automated")
        is_skipped = application.annotations.get("argocd.argoproj.io/skip-reconcile") == "true"
        if automated is not None and automated.get("enabled") is not False and not is_skipped:
            yield (
                f"Argo CD manages it, through {application.key}. Switch off its automated sync: argocd app set "
                f"{application.name} --sync-policy none"
            )
    if tracker and not applications:
        yield (
            f"An Argo CD in another cluster manages it, through the Application {tracker}. Switch off its automated "
            f"sync, then remove the argocd.argoproj.io annotation or label from {key}."
        )


def _olm(deployment: Manifest) -> Iterator[str]:
    for owner in deployment.owners:
        if owner["kind"] == "ClusterServiceVersion":
            yield (
                f"OLM manages it, through ClusterServiceVersion {deployment.key.namespace}/{owner['name']}. Delete "
                "its Subscription and then that, which stops the operator and leaves the operands running."
            )
