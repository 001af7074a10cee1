"""Load what release 0.1.0 stored into the lab.

A fixture lists the fields that the release owned in each object, by server-side apply or by update. Writing them again
in the same way gives the same managedFields. The lab's own controllers then create the pods and ControllerRevisions.
"""

import re
from pathlib import Path

import yaml

from ...lab.api import eventually
from ...lab.kubelet import is_ready
from ...lab.machines import add_node

FOLDER = Path(__file__).parent
MANAGER = "gpufleet"
_ANY_CONTENT = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
_SLOTS = "gpufleet.nvidia/slots"


def read_fixture(name):
    return yaml.load((FOLDER / f"{name}.yml").read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))


def load_installed(lab, nodes):
    """Load the installed cluster with the given nodes, and return the names of its GPU jobs."""
    installed = read_fixture("installed")
    lab.add_namespace("gpu-operator")
    for name, data in installed["config_maps"].items():
        lab.api.create("ConfigMap", name, data=data)
    for write in installed["writes"]:
        _replay(lab.api, write)
    _add_nodes(lab.api, nodes)
    return {lab.add_trainer(name, node) for name, node in installed["jobs"].items()}


def load_upgrading(lab):
    """Load the cluster in mid-upgrade, and return the names of its GPU jobs."""
    api, old_drivers, upgrading = lab.api, read_fixture("installed")["drivers"], read_fixture("upgrading")
    replaced = [name for name, tag in upgrading["drivers"].items() if tag != old_drivers[name]]
    jobs = load_installed(lab, sorted(old_drivers.keys() - replaced))
    leases = [write for write in upgrading["writes"] if write["object"]["kind"] == "Lease"]
    for write in upgrading["writes"]:
        if write not in leases:
            _replay(api, write)
    _wait_for_daemon_sets(api)
    # A node that joins now gets its pod from the new template, as one whose pod was replaced does.
    _add_nodes(api, replaced)
    for write in leases:
        _replay(api, write)
    for name, state in upgrading["nodes"].items():
        api.patch("Node", name, state)
    _wait_for_daemon_sets(api)
    return jobs


def _add_nodes(api, names):
    states = read_fixture("installed")["nodes"]
    for name in names:
        add_node(api, name)
        api.patch("Node", name, states[name])
    _wait_for_daemon_sets(api)


def _wait_for_daemon_sets(api):
    """Wait until each DaemonSet has a ready pod on exactly the nodes that it selects."""

    def is_settled(daemon_set):
        selector = daemon_set["spec"]["template"]["spec"]["nodeSelector"]
        nodes = api.names("Node", labels=",".join(f"{key}={value}" for key, value in selector.items()))
        pods = api.list("Pod", labels=f"app={daemon_set['spec']['selector']['matchLabels']['app']}")
        status = daemon_set["status"]
        return (
            status.get("observedGeneration") == daemon_set["metadata"]["generation"]
            and status["numberReady"] == len(nodes) == len(pods)
            and all(map(is_ready, pods))
        )

    eventually(lambda: all(map(is_settled, api.list("DaemonSet"))), "the operands of the fixture")


def _replay(api, write):
    obj = write["object"]
    kind, metadata = obj["kind"], obj["metadata"]
    _fill_in_server_values(api, obj)
    path = api.path(kind, f"{metadata['name']}/{write.get('subresource', '')}", metadata.get("namespace"))
    if write["operation"] == "Apply":
        api.request("PATCH", f"{path}?fieldManager={MANAGER}&force=true", obj, "application/apply-patch+yaml")
    elif api.get(kind, metadata["name"], metadata.get("namespace")):
        api.request("PATCH", f"{path}?fieldManager={MANAGER}", obj, "application/merge-patch+json")
    else:
        api.add(obj, MANAGER)
    if kind == "CustomResourceDefinition":
        eventually(lambda: api.unless_missing("GET", api.path(obj["spec"]["names"]["kind"])), "the CRD")


def _fill_in_server_values(api, obj):
    """Add what the fixture leaves out, and replace the resource versions of the cluster that it was recorded on."""
    for owner in obj["metadata"].get("ownerReferences", []):
        owner["uid"] = api.get(owner["kind"], owner["name"])["metadata"]["uid"]
    if obj["kind"] == "CustomResourceDefinition":
        for version in obj["spec"]["versions"]:
            version["schema"] = _ANY_CONTENT
    annotations = obj["metadata"].get("annotations", {})
    if _SLOTS in annotations:
        annotations[_SLOTS] = re.sub(
            r"([\w.-]+)@\d+",
            lambda slot: f"{slot[1]}@{api.get('Node', slot[1])['metadata']['resourceVersion']}",
            annotations[_SLOTS],
        )


def option_names(options, prefix=""):
    """Yield each option or result, its aliases and its nested keys as dotted paths, and each choice as name=value."""
    for name, option in (options or {}).items():
        yield from (prefix + spelling for spelling in (name, *option.get("aliases", [])))
        yield from (f"{prefix}{name}={choice}" for choice in option.get("choices", []) if choice)
        yield from option_names(option.get("suboptions") or option.get("contains"), f"{prefix}{name}.")


def documented_names(root, page_of):
    """Return the public names of the collection at `root`. `page_of(name, kind)` gives a page of ansible-doc."""
    names = {"playbooks": sorted(path.stem for path in root.glob("playbooks/*.yml"))}
    for kind, folder in (("module", "modules"), ("inventory", "inventory"), ("filter", "filter")):
        for path in sorted(root.glob(f"plugins/{folder}/[a-z]*.py")):
            page = page_of(f"gpufleet.nvidia.{path.stem}", kind)
            names[f"{kind} {path.stem} options"] = sorted(option_names(page["doc"].get("options")))
            names[f"{kind} {path.stem} results"] = sorted(option_names(page["return"]))
    for path in sorted(root.glob("roles/*/meta/argument_specs.yml")):
        options = yaml.safe_load(path.read_text())["argument_specs"]["main"]["options"]
        names[f"role {path.parts[-3]} variables"] = sorted(option_names(options))
    return names
