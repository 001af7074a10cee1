"""This module identifies the daemons that NVIDIA's controller starts for a ComputeDomain, and builds their RBAC."""

from __future__ import annotations

from ..._k8s.kinds import CLUSTER_ROLE, SCC
from ..._k8s.names import OPERAND_LABEL
from ..._k8s.objects import Manifest
from ..._k8s.views import manifest
from ..base.resources import READ, rule
from .common import COMPUTE_DOMAIN_GROUP

# This is both the label that holds a ComputeDomain's UID and the finalizer on the objects created for it.
COMPUTE_DOMAIN_KEY = f"{COMPUTE_DOMAIN_GROUP}/computeDomain"
# This name is hard-coded in the controller's image.
DAEMON_SERVICE_ACCOUNT = "compute-domain-daemon-service-account"
DAEMON = "compute-domain-daemon"
DAEMON_LABELS = {OPERAND_LABEL: DAEMON}


def daemon_role() -> Manifest:
    rules = [
        rule(COMPUTE_DOMAIN_GROUP, "computedomains computedomains/status", f"{READ} update patch"),
        rule(COMPUTE_DOMAIN_GROUP, "computedomaincliques", f"{READ} create update patch"),
        rule("", "pods", f"{READ} patch"),
        # An entry in an operand's SCC would be deleted with the GPUCluster, but this rule outlives it.
        rule(SCC.group, SCC.plural, "use", "anyuid"),
    ]
    return manifest(CLUSTER_ROLE, DAEMON, labels=DAEMON_LABELS, rules=rules)


def is_daemon(obj: Manifest) -> bool:
    """Return whether a DaemonSet or a pod runs the daemon of a ComputeDomain."""
    return COMPUTE_DOMAIN_KEY in obj.labels and obj.pod_spec.service_account_name == DAEMON_SERVICE_ACCOUNT
