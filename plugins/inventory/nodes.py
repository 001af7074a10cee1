# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: nodes
short_description: List the GPU nodes of a Kubernetes cluster
version_added: 0.1.0
author: gpufleet.nvidia maintainers
description:
  - This plugin reads a file whose name ends in C(.gpufleet.yml) or C(.gpufleet.yaml).
  - Each node on which NFD has found a GPU becomes a host in the group C(gpu_nodes), under the node's name.
  - A host's other groups start with C(gpu_product_), C(gpu_driver_), C(gpu_pool_), C(gpu_clique_) and C(gpu_upgrade_).
  - The host variable C(gpufleet_node) has C(labels), and the node's facts as M(gpufleet.nvidia.fleet_info) returns
    them, which are C(name) and the keys from C(address) to C(cordoned).
  - C(ansible_host) is the node's address, if it has one.
  - The plugin needs permission to list nodes. If it may not list pods and ResourceSlices, it uses only node labels.
  - A connection option may be a template, such as a lookup.
extends_documentation_fragment:
  - gpufleet.nvidia.cluster.connection
  - ansible.builtin.constructed
  - ansible.builtin.inventory_cache
options:
  plugin:
    description: The name of this plugin, which marks the file as its configuration.
    type: str
    required: true
    choices: [gpufleet.nvidia.nodes]
  node_selector:
    description: List only the nodes that match. Give a selector as for C(kubectl -l), or a mapping of labels.
    type: raw
"""

EXAMPLES = r"""
# training.gpufleet.yml
plugin: gpufleet.nvidia.nodes
compose:
  ansible_user: "'ubuntu'"
keyed_groups:
  - key: gpufleet_node.os
    prefix: os
groups:
  in_service: gpufleet_node.ready and not gpufleet_node.cordoned
"""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleParserError
from ansible.plugins.inventory import BaseInventoryPlugin, Cacheable, Constructable
from ansible.utils.vars import transform_to_native_types

from ..module_utils._ansible.argument_specs import INVENTORY_ARGS, validate_arguments
from ..module_utils._ansible.entry import run_task
from ..module_utils._common.context import TaskContext
from ..module_utils._common.data import Json, checksum
from ..module_utils._common.errors import FleetError
from ..module_utils._engine.task import Task
from ..module_utils._k8s.options import ConnectionOptions

_GROUP_PREFIX_BY_FACT = {
    "product": "gpu_product",
    "driver": "gpu_driver",
    "pool": "gpu_pool",
    "clique": "gpu_clique",
    "upgrade_state": "gpu_upgrade",
}
_ALL_NODES_GROUP = "gpu_nodes"


def _load_task() -> Task:
    from ..module_utils._health.tasks import run_inventory

    return run_inventory


class InventoryModule(BaseInventoryPlugin, Constructable, Cacheable):
    NAME = "gpufleet.nvidia.nodes"

    def verify_file(self, path: str) -> bool:
        return bool(super().verify_file(path)) and path.endswith((".gpufleet.yml", ".gpufleet.yaml"))

    def parse(self, inventory: Any, loader: Any, path: str, cache: bool = True) -> None:
        super().parse(inventory, loader, path, cache)
        try:
            params = self._validated_params(self._read_config_data(path))
        except FleetError as error:
            raise AnsibleParserError(str(error)) from None
        nodes = self._cached_nodes(path, params, may_read_cache=cache)
        inventory.add_group(_ALL_NODES_GROUP)
        group_names = _group_names(raw_name for node in nodes for raw_name in _raw_group_names(node))
        for raw_name, name in group_names.items():
            sanitized = _sanitize(raw_name)
            if name != sanitized:
                self.display.warning(f"The group for {raw_name} is {name}, because another value has {sanitized}.")
        for node in nodes:
            self._add_node(inventory, node, group_names)

    def _cached_nodes(self, path: str, params: Json, *, may_read_cache: bool) -> list[Json]:
        if not self.get_option("cache"):
            return self._list_nodes(params)
        key = f"{self.get_cache_key(path)}_{_cluster_checksum(params)}"
        nodes: list[Json] | None = self._cache.get(key) if may_read_cache else None
        if nodes is None:
            nodes = self._list_nodes(params)
            self._cache[key] = nodes
        return nodes

    def _list_nodes(self, params: Json) -> list[Json]:
        result = run_task(_load_task, params, TaskContext())
        if result.get("failed"):
            raise AnsibleParserError(result["msg"])
        for warning in result.get("warnings", []):
            self.display.warning(warning)
        return list(result["nodes"])

    def _validated_params(self, config: Mapping[str, Any]) -> Json:
        """Return the task's parameters. Unknown options are refused, as a misspelt `context` lists another cluster."""
        ansible_options = self.get_options().keys() - INVENTORY_ARGS["argument_spec"].keys()
        params = {name: self.templar.template(value) for name, value in config.items() if name not in ansible_options}
        return validate_arguments(INVENTORY_ARGS, transform_to_native_types(params, redact=False), self.NAME)

    def _add_node(self, inventory: Any, node: Json, group_names: Mapping[str, str]) -> None:
        name = inventory.add_host(node["name"], _ALL_NODES_GROUP)
        strict = self.get_option("strict")
        variables: Json = {"gpufleet_node": node}
        if node["address"]:
            variables["ansible_host"] = node["address"]
        for variable, value in variables.items():
            inventory.set_variable(name, variable, value)
        for raw_name in _raw_group_names(node):
            inventory.add_host(name, inventory.add_group(group_names[raw_name]))
        self._set_composite_vars(self.get_option("compose"), variables, name, strict)
        self._add_host_to_composed_groups(self.get_option("groups"), variables, name, strict)
        self._add_host_to_keyed_groups(self.get_option("keyed_groups"), variables, name, strict)


def _raw_group_names(node: Json) -> list[str]:
    facts = {**node, "upgrade_state": node["upgrade_state"].removeprefix("upgrade-")}
    return [f"{prefix}_{facts[fact]}" for fact, prefix in _GROUP_PREFIX_BY_FACT.items() if facts[fact]]


def _sanitize(raw_name: str) -> str:
    return re.sub(r"\W", "_", raw_name)


def _group_names(raw_names: Iterable[str]) -> dict[str, str]:
    """Return a valid and unique group name for each raw name.

    The pools a-b and a.b must not share a group, so all but the first get a checksum. A name that is already valid
    comes first.
    """
    names: dict[str, str] = {}
    for raw_name in sorted(set(raw_names), key=lambda name: (name != _sanitize(name), name)):
        name = _sanitize(raw_name)
        if name in names.values():
            name = f"{name}_{checksum(raw_name)[:8]}"
        names[raw_name] = name
    return names


def _cluster_checksum(params: Json) -> str:
    """Identify the cluster in the cache key, since the environment and the current context can change it."""
    connection = ConnectionOptions.from_params(params)
    source = connection.kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    contents = []
    if isinstance(source, str):
        for entry in source.split(os.pathsep):
            path = Path(entry).expanduser()
            if os.path.isfile(path) and os.access(path, os.R_OK):
                contents.append(path.read_text(errors="replace"))
    return checksum([connection.host, connection.context, str(source), contents, str(params["node_selector"])])
