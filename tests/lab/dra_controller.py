"""This module simulates NVIDIA's ComputeDomain controller, with the ServiceAccount and the settings of its pod.

It follows the driver's cmd/compute-domain-controller: objects are made once and never updated, are found by a label and
have no owner, and a new DaemonSet goes to the controller's own namespace. It makes no ComputeDomainCliques: a node's
status is that of its daemon's pod.
"""

from .dra_plugin import DOMAIN, DOMAIN_DRIVER

DAEMON_ACCOUNT = "compute-domain-daemon-service-account"


def _is_terminating(obj):
    return "deletionTimestamp" in obj["metadata"]


def _metadata(uid, **labels):
    return {"finalizers": [DOMAIN], "labels": {DOMAIN: uid, **labels}}


def _daemon_status(pod):
    is_ready = any(container["ready"] for container in pod["status"].get("containerStatuses", []))
    return "Ready" if is_ready else "NotReady"


class Controller:
    def __init__(self, api, pod):
        container = pod["spec"]["containers"][0]
        env = {variable["name"]: variable.get("value") for variable in container.get("env", [])}
        self._namespace, self._image = pod["metadata"]["namespace"], env.get("IMAGE_NAME", container["image"])
        self._namespaces = {self._namespace, *filter(None, env.get("ADDITIONAL_NAMESPACES", "").split(","))}
        self._api = api.as_account(self._namespace, pod["spec"]["serviceAccountName"])

    def reconcile(self, pods):
        api = self._api
        domains = api.list("ComputeDomain", "")
        if not domains:
            return
        daemon_sets = [obj for namespace in self._namespaces for obj in api.list("DaemonSet", namespace, DOMAIN)]
        templates = api.list("ResourceClaimTemplate", "", DOMAIN)
        for domain in domains:
            uid = domain["metadata"]["uid"]
            children = [obj for obj in (*templates, *daemon_sets) if obj["metadata"]["labels"][DOMAIN] == uid]
            if _is_terminating(domain):
                self._remove(domain, children)
            elif DOMAIN not in domain["metadata"].get("finalizers", []):
                # The Go type omits a numNodes of zero.
                spec = {name: value for name, value in domain["spec"].items() if value}
                api.update({**domain, "spec": spec, "metadata": {**domain["metadata"], "finalizers": [DOMAIN]}})
            else:
                self._create_children(domain, children)
                self._write_status(
                    domain, [pod for pod in pods if pod["metadata"].get("labels", {}).get(DOMAIN) == uid]
                )

    def _create_children(self, domain, children):
        uid, channel = domain["metadata"]["uid"], domain["spec"]["channel"]
        name, existing = f"computedomain-daemon-{uid}", {(obj["kind"], obj["metadata"]["name"]) for obj in children}
        if ("DaemonSet", name) not in existing:
            if ("ResourceClaimTemplate", name) not in existing:
                self._create_template(uid, self._namespace, name, "Daemon", "daemon", kind="ComputeDomainDaemonConfig")
            self._create_daemon_set(uid, name)
        if ("ResourceClaimTemplate", name := channel["resourceClaimTemplate"]["name"]) not in existing:
            settings = {"kind": "ComputeDomainChannelConfig", "allocationMode": channel["allocationMode"]}
            self._create_template(uid, domain["metadata"]["namespace"], name, "Workload", "default-channel", **settings)

    def _create_template(self, uid, namespace, name, target, device, **settings):
        request = {"name": device, "exactly": {"deviceClassName": f"compute-domain-{device}.nvidia.com"}}
        parameters = {"apiVersion": "resource.nvidia.com/v1beta1", "domainID": uid, **settings}
        config = {"requests": [device], "opaque": {"driver": DOMAIN_DRIVER, "parameters": parameters}}
        spec = {"spec": {"devices": {"requests": [request], "config": [config]}}}
        self._api.create(
            "ResourceClaimTemplate", name, namespace, _metadata(uid, **{f"{DOMAIN}Target": target}), spec=spec
        )

    def _create_daemon_set(self, uid, name):
        main = {"name": "compute-domain-daemon", "image": self._image, "resources": {"claims": [{"name": "daemon"}]}}
        pod = {
            "serviceAccountName": DAEMON_ACCOUNT,
            "nodeSelector": {DOMAIN: uid},
            "tolerations": [{"operator": "Exists"}],
            "resourceClaims": [{"name": "daemon", "resourceClaimTemplateName": name}],
            "containers": [main],
        }
        template = {"metadata": {"labels": {DOMAIN: uid}}, "spec": pod}
        spec = {"selector": {"matchLabels": {DOMAIN: uid}}, "template": template}
        self._api.create("DaemonSet", name, self._namespace, _metadata(uid), spec=spec)

    def _write_status(self, domain, daemons):
        placed = sorted((pod for pod in daemons if "nodeName" in pod["spec"]), key=lambda pod: pod["spec"]["nodeName"])
        nodes = [
            {
                "name": pod["spec"]["nodeName"],
                "ipAddress": f"192.0.2.{index + 1}",
                "cliqueID": "rack.1",
                "index": index,
                "status": _daemon_status(pod),
            }
            for index, pod in enumerate(placed)
        ]
        is_ready = len(nodes) >= domain["spec"]["numNodes"] and all(node["status"] == "Ready" for node in nodes)
        status = {"status": "Ready" if is_ready else "NotReady", "nodes": nodes}
        if status != domain.get("status"):
            self._api.update({**domain, "status": status}, "status")

    def _remove(self, domain, children):
        api = self._api
        if remaining := [obj for obj in children if not _is_terminating(obj)]:
            for obj in remaining:
                api.delete(obj["kind"], obj["metadata"]["name"], obj["metadata"]["namespace"])
            return
        for node in api.list("Node", labels=f"{DOMAIN}={domain['metadata']['uid']}"):
            del node["metadata"]["labels"][DOMAIN]
            api.update(node)
        for obj in children or [domain]:
            kept = [name for name in obj["metadata"]["finalizers"] if name != DOMAIN]
            api.update({**obj, "metadata": {**obj["metadata"], "finalizers": kept}})
