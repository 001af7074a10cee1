"""What NVIDIA's controller calls the daemons of a ComputeDomain, and the rights that they need."""

from __future__ import annotations

from ..._k8s.kinds import CLUSTER_ROLE, SCC
from ..._k8s.names import OPERAND_LABEL
from ..._k8s.objects import Manifest
from ..._k8s.views import manifest
from ..base.resources import READ, rule
from .common import DOMAINS

# The label that holds a domain's UID, and the finalizer on all that is made for it.
DOMAIN = f"{DOMAINS}/computeDomain"
# It is built into the controller's image.
DAEMON_ACCOUNT = "compute-domain-daemon-service-account"
DAEMON = "compute-domain-daemon"
DAEMON_MARK = {OPERAND_LABEL: DAEMON}


def daemon_role() -> Manifest:
    rules = [
        rule(DOMAINS, "computedomains computedomains/status", f"{READ} update patch"),
        rule(DOMAINS, "computedomaincliques", f"{READ} create update patch"),
        rule("", "pods", f"{READ} patch"),
        # Unlike a place in an operand's SCC, this outlives the GPUCluster.
        rule(SCC.group, SCC.plural, "use", "anyuid"),
    ]
    return manifest(CLUSTER_ROLE, DAEMON, labels=DAEMON_MARK, rules=rules)


def is_daemon(obj: Manifest) -> bool:
    """For a DaemonSet or a pod."""
    return DOMAIN in obj.labels and obj.pod_spec.get("serviceAccountName") == DAEMON_ACCOUNT
