"""Record the fixtures in this folder by running release 0.1.0, which is commit 6609cfa, against the lab.

The fixtures stand for clusters that exist, so record them again only to add something:

    mkdir /tmp/release && git archive 6609cfa | tar -x -C /tmp/release
    .venv/bin/python -m tests.cluster.compat.record /tmp/release
"""

import json
import re
import sys
import tempfile
from pathlib import Path

import yaml

from ...lab import ansible
from ...lab.api import eventually
from ...lab.lab import running_lab
from ..support import DRIVER, OWNED_KINDS, drivers, with_driver
from .stored import FOLDER, MANAGER, documented_names

CONFIG_MAPS = {"certs": {"ca.crt": "a certificate"}, "module": {"nvidia.conf": "NVreg_EnableGpuFirmware=0"}}
# Owners come before the objects that refer to them, and DaemonSets after all that their pods need.
KINDS = ("CustomResourceDefinition", "Namespace", "ClusterPolicy", "Lease", *reversed(OWNED_KINDS))
VARIABLE = r"\b(?:operands|upgrade|operator|doctor|airgap|hosts)_[a-z_]+"


def owned_part(value, fields):
    """Return the part of `value` that a set of fields from managedFields covers."""
    if not fields:
        return value
    if isinstance(value, dict):
        return {key: owned_part(item, fields[f"f:{key}"]) for key, item in value.items() if f"f:{key}" in fields}
    items = []
    for item in value:
        for path, item_fields in fields.items():
            if path.startswith("v:") and json.loads(path[2:]) == item:
                items.append(item)
            elif path.startswith("k:") and json.loads(path[2:]).items() <= item.items():
                items.append(owned_part(item, item_fields))
    return items


def writes_to(obj):
    """Yield one write for each of the collection's entries in the object's managedFields."""
    identity = {key: obj["metadata"][key] for key in ("name", "namespace") if key in obj["metadata"]}
    for entry in obj["metadata"].get("managedFields", []):
        if entry["manager"] != MANAGER:
            continue
        content = owned_part(obj, entry["fieldsV1"])
        metadata = identity | content.pop("metadata", {})
        for owner in metadata.get("ownerReferences", []):
            del owner["uid"]
        if obj["kind"] == "CustomResourceDefinition":
            content["spec"]["versions"] = [
                {key: value for key, value in version.items() if key != "schema"}
                for version in content["spec"]["versions"]
            ]
        how = {key: entry[key] for key in ("operation", "subresource") if key in entry}
        yield how | {"object": {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "metadata": metadata, **content}}


def merge_patch(before, after):
    """Return the JSON merge patch that turns the mapping `before` into `after`."""
    patch = dict.fromkeys(sorted(before.keys() - after.keys()))
    for key, value in after.items():
        if value != before.get(key):
            is_nested = isinstance(value, dict) and isinstance(before.get(key), dict)
            patch[key] = merge_patch(before[key], value) if is_nested else value
    return patch


def new_writes(before, after):
    """Yield the writes that differ. A custom resource's spec is reduced to the fields that have changed."""
    specs = {write["object"]["kind"]: write["object"]["spec"] for write in before if "spec" in write["object"]}
    for write in after:
        if write in before:
            continue
        obj = write["object"]
        if obj["kind"] == "ClusterPolicy" and "spec" in obj:
            obj["spec"] = merge_patch(specs["ClusterPolicy"], obj["spec"])
        yield write


def node_state(node):
    """Return what the collection and NVIDIA's driver manager have written to a node."""
    metadata = {
        part: {key: value for key, value in node["metadata"][part].items() if key.startswith(("nvidia.", "gpufleet."))}
        for part in ("labels", "annotations")
    }
    return {"metadata": metadata, "spec": {"unschedulable": node["spec"].get("unschedulable")}}


def snapshot(api):
    return {
        "writes": [write for kind in KINDS for obj in api.list(kind, "") for write in writes_to(obj)],
        "nodes": {node["metadata"]["name"]: node_state(node) for node in api.list("Node")},
        "drivers": dict(sorted(drivers(api).items())),
    }


def record_cluster(lab, collections, directory):
    """Return the cluster as it is after an install, and what has changed by the middle of an upgrade."""

    def run(module, **options):
        play = {"hosts": "localhost", "gather_facts": False, "tasks": [{f"gpufleet.nvidia.{module}": options}]}
        (directory / "play.yml").write_text(json.dumps([play]))
        variables = {"collections": collections, "KUBECONFIG": lab.kubeconfig, "XDG_CACHE_HOME": directory}
        process = ansible.run("ansible-playbook", "play.yml", cwd=directory, **variables)
        assert process.returncode == 0, process.stdout

    def spec(version):
        files = {"certConfig": {"name": "certs"}, "kernelModuleConfig": {"name": "module"}}
        return with_driver(version, **files, upgradePolicy={"maxUnavailable": "100%", "maxParallelUpgrades": 2})

    def on_node(name):
        return {"node_selector": f"kubernetes.io/hostname={name}"}

    lab.add_gpu_nodes(4)
    lab.add_namespace("gpu-operator")
    for name, data in CONFIG_MAPS.items():
        lab.api.create("ConfigMap", name, data=data)
    run("cluster_policy", spec=spec("580.1"), wait=True)
    lab.add_trainer("trainer", "gpu-3")
    installed = {"config_maps": CONFIG_MAPS, "jobs": {"trainer": "gpu-3"}, **snapshot(lab.api)}

    run("cluster_policy", spec=spec("595.2"))
    run("driver_upgrade", **on_node("gpu-0"))
    run("driver_upgrade", **on_node("gpu-1"))
    run("gpu_node", name="gpu-1", state="drained", holder="repairs")
    pods = lab.pods(DRIVER)
    while lab.pods(DRIVER) == pods:
        run("driver_upgrade", **on_node("gpu-2"), wait=False)
    eventually(lambda: drivers(lab.api).get("gpu-2", "").startswith("595.2"), "the new driver pod")
    eventually(lambda: lab.api.get("DaemonSet", DRIVER)["status"]["numberReady"] == 4, "the new driver")
    upgrading = snapshot(lab.api)
    upgrading["writes"] = list(new_writes(installed["writes"], upgrading["writes"]))
    return installed, upgrading


def record_names(root, collections):
    def page_of(name, kind):
        printed = ansible.run("ansible-doc", "--json", "--type", kind, name, collections=collections).stdout
        return json.JSONDecoder().raw_decode(printed, printed.index("{"))[0][name]

    names = documented_names(root, page_of)
    manual = "".join(path.read_text() for path in (root / "README.md", *root.glob("docs/**/*.md")))
    taken = {name for group in names.values() for name in group} | {"airgap_info", "operands_result"}
    return names | {"playbook variables": sorted(set(re.findall(VARIABLE, manual)) - taken)}


class Dumper(yaml.SafeDumper):
    """This dumper writes scripts as blocks of lines."""

    def represent_scalar(self, tag, value, style=None):
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def save(name, description, content):
    text = yaml.dump(content, Dumper=Dumper, sort_keys=False, default_flow_style=None, width=120)
    header = f"# yamllint disable-file\n---\n# {description}\n# record.py wrote this file. Do not edit it.\n"
    (FOLDER / f"{name}.yml").write_text(header + text)


def main(root):
    collections = root / "playbooks" / "collections"
    with running_lab() as lab, tempfile.TemporaryDirectory() as directory:
        installed, upgrading = record_cluster(lab, collections, Path(directory))
    save("installed", "Release 0.1.0 has installed a driver, the device plugin and the validator.", installed)
    story = "gpu-0 is upgraded, gpu-1 is upgraded and drained, gpu-2 is in mid-upgrade, and gpu-3 has not started."
    save("upgrading", f"These are the changes since installed.yml.\n# {story}", upgrading)
    save("names", "Release 0.1.0 documents these names.", record_names(root, collections))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
