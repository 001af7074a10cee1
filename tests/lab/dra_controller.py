"""What NVIDIA's ComputeDomain controller does, with the account and the settings of its pod.

It follows the driver's cmd/compute-domain-controller: objects are made once and never updated, are found by a label and
have no owner, and a new DaemonSet goes to the controller's own namespace. It makes no ComputeDomainCliques: a node's
status is that of its daemon's pod.
"""

from .dra_plugin import DOMAIN, DOMAIN_DRIVER

DAEMON_ACCOUNT = "compute-domain-daemon-service-account"


def _is_going(obj):
    return "deletionTimestamp" in obj["metadata"]


def _marks(uid, **labels):
    return {"finalizers": [DOMAIN], "labels": {DOMAIN: uid, **labels}}


class Controller:
    def __init__(self, api, pod):
        container = pod["spec"]["containers"][0]
        env = {one["name"]: one.get("value") for one in container.get("env", [])}
        self._home, self._image = pod["metadata"]["namespace"], env.get("IMAGE_NAME", container["image"])
        self._namespaces = {self._home, *filter(None, env.get("ADDITIONAL_NAMESPACES", "").split(","))}
        self._api = api.as_account(self._home, pod["spec"]["serviceAccountName"])

    def reconcile(self, pods):
        api = self._api
        domains = api.list("ComputeDomain", "")
        daemon_sets = [one for name in self._namespaces if domains for one in api.list("DaemonSet", name, DOMAIN)]
        templates = api.list("ResourceClaimTemplate", "", DOMAIN) if domains else []
        for domain in domains:
            uid = domain["metadata"]["uid"]
            made = [one for one in (*templates, *daemon_sets) if one["metadata"]["labels"][DOMAIN] == uid]
            if _is_going(domain):
                self._remove(domain, made)
            elif DOMAIN not in domain["metadata"].get("finalizers", []):
                api.update({**domain, "metadata": {**domain["metadata"], "finalizers": [DOMAIN]}})
            else:
                self._provide(domain, made)
                self._report(domain, [pod for pod in pods if pod["metadata"].get("labels", {}).get(DOMAIN) == uid])

    def _provide(self, domain, made):
        uid, channel = domain["metadata"]["uid"], domain["spec"]["channel"]
        name, have = f"computedomain-daemon-{uid}", {(one["kind"], one["metadata"]["name"]) for one in made}
        if ("DaemonSet", name) not in have:
            if ("ResourceClaimTemplate", name) not in have:
                self._template(uid, self._home, name, "Daemon", "daemon", kind="ComputeDomainDaemonConfig")
            self._daemon_set(uid, name)
        if ("ResourceClaimTemplate", name := channel["resourceClaimTemplate"]["name"]) not in have:
            settings = {"kind": "ComputeDomainChannelConfig", "allocationMode": channel["allocationMode"]}
            self._template(uid, domain["metadata"]["namespace"], name, "Workload", "default-channel", **settings)

    def _template(self, uid, namespace, name, target, device, **settings):
        request = {"name": device, "exactly": {"deviceClassName": f"compute-domain-{device}.nvidia.com"}}
        parameters = {"apiVersion": "resource.nvidia.com/v1beta1", "domainID": uid, **settings}
        config = {"requests": [device], "opaque": {"driver": DOMAIN_DRIVER, "parameters": parameters}}
        spec = {"spec": {"devices": {"requests": [request], "config": [config]}}}
        self._api.create(
            "ResourceClaimTemplate", name, namespace, _marks(uid, **{f"{DOMAIN}Target": target}), spec=spec
        )

    def _daemon_set(self, uid, name):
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
        self._api.create("DaemonSet", name, self._home, _marks(uid), spec=spec)

    def _report(self, domain, daemons):
        placed = sorted((pod for pod in daemons if "nodeName" in pod["spec"]), key=lambda pod: pod["spec"]["nodeName"])
        nodes = [
            {
                "name": pod["spec"]["nodeName"],
                "ipAddress": f"192.0.2.{index + 1}",
                "cliqueID": "rack.1",
                "index": index,
                "status": "Ready"
                if any(c["ready"] for c in pod["status"].get("containerStatuses", []))
                else "NotReady",
            }
            for index, pod in enumerate(placed)
        ]
        is_ready = len(nodes) >= domain["spec"]["numNodes"] and all(node["status"] == "Ready" for node in nodes)
        status = {"status": "Ready" if is_ready else "NotReady", "nodes": nodes}
        if status != domain.get("status"):
            self._api.update({**domain, "status": status}, "status")

    def _remove(self, domain, made):
        api = self._api
        if living := [one for one in made if not _is_going(one)]:
            for one in living:
                api.delete(one["kind"], one["metadata"]["name"], one["metadata"]["namespace"])
            return
        for node in api.list("Node", labels=f"{DOMAIN}={domain['metadata']['uid']}"):
            del node["metadata"]["labels"][DOMAIN]
            api.update(node)
        for one in made or [domain]:
            kept = [name for name in one["metadata"]["finalizers"] if name != DOMAIN]
            api.update({**one, "metadata": {**one["metadata"], "finalizers": kept}})
