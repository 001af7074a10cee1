"""This module starts ComputeDomains with jobs in them, and checks what their daemons may do."""

import threading
from contextlib import contextmanager

from ..lab.api import NAMESPACE, Api, Refused, eventually
from ..lab.dra_controller import DAEMON_ACCOUNT
from ..lab.dra_plugin import DOMAIN
from ..lab.lab import JOBS

DAEMON_ROLE = "compute-domain-daemon"
CONTROLLER, KUBELET_PLUGIN = "nvidia-dra-driver-controller", "nvidia-dra-driver-kubelet-plugin"
IDENTITY = {("ServiceAccount", DAEMON_ACCOUNT), ("ClusterRole", DAEMON_ROLE), ("ClusterRoleBinding", DAEMON_ROLE)}
# This spec leaves the DRA driver and the validator.
SLIM = {"nfd": {"enabled": False}, "dcgmExporter": {"enabled": False}}


def domain_spec(name, **settings):
    return {"channel": {"resourceClaimTemplate": {"name": f"{name}-channel"}}, **settings}


def start_training(lab, domain, name="training", nodes=("gpu-0",)):
    """Create a ComputeDomain with a running pod on each node, and return its UID."""
    lab.add_namespace(JOBS)
    domain(name=name, namespace=JOBS, spec=domain_spec(name), wait=True)
    for node in nodes:
        lab.add_member(f"{name}-{node}", node, f"{name}-channel")
    return lab.api.get("ComputeDomain", name, JOBS)["metadata"]["uid"]


def end_jobs(api):
    api.delete_all("Deployment", JOBS)

    def claims_are_gone():
        api.delete_all("Pod", JOBS)
        return not api.list("ResourceClaim", JOBS)

    eventually(claims_are_gone, "the claims to go")


def busy_pods(api):
    """Return the UIDs of the jobs' pods and of the daemons, except those that are stopping."""
    pods = (pod["metadata"] for pod in api.list("Pod", JOBS) + api.list("Pod", "", DOMAIN))
    return {pod["uid"] for pod in pods if "deletionTimestamp" not in pod}


def account(api, namespace=NAMESPACE):
    """Return the metadata of the daemons' ServiceAccount, or None if it does not exist."""
    return (api.get("ServiceAccount", DAEMON_ACCOUNT, namespace) or {}).get("metadata")


def owners(api, namespace=NAMESPACE):
    """Return the kinds of the objects that own the daemons' ServiceAccount."""
    references = account(api, namespace).get("ownerReferences", [])
    assert not [owner for owner in references if owner.get("controller")]
    return sorted(owner["kind"] for owner in references)


def left(result):
    """Return the kind and name of each object that an uninstall has left behind."""
    return {(obj["kind"], obj["name"]) for obj in result["left"]}


@contextmanager
def calling_as_daemon(lab, namespace=NAMESPACE):
    """Keep calling the API server with a daemon's own token, and fail if any call is denied."""
    pod = lab.api.list("Pod", namespace, DOMAIN)[0]["metadata"]
    bound = {"apiVersion": "v1", "kind": "Pod", "name": pod["name"], "uid": pod["uid"]}
    # The server remembers a good token for ten seconds, so the last call is made with a token that it has not seen.
    first, last = (
        Api(lab.api.host, lab.api.token_of(DAEMON_ACCOUNT, namespace, boundObjectRef=bound), lab.plane.ca_file)
        for _ in range(2)
    )
    calls, denials, stopped = [], [], threading.Event()

    def call(api):
        try:
            api.request("GET", api.path("ComputeDomain", "", JOBS))
            calls.append(api.patch("Pod", f"{pod['name']}?dryRun=All", {}, namespace)["kind"])
        except Refused as error:
            denials.append(str(error))

    def keep_calling():
        while not stopped.wait(0.02):
            call(first)

    thread = threading.Thread(target=keep_calling)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
    call(last)
    assert denials == []
    assert len(calls) > 5
