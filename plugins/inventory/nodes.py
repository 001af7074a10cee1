# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: nodes
short_description: The GPU nodes of a Kubernetes cluster
version_added: 0.1.0
author: gpufleet.nvidia maintainers
description:
  - Reads a file whose name ends in C(.gpufleet.yml) or C(.gpufleet.yaml).
  - Each node on which NFD has found a GPU becomes a host in the group C(gpu_nodes), under the node's name.
  - Its further groups start with C(gpu_product_), C(gpu_driver_), C(gpu_pool_), C(gpu_clique_) and C(gpu_upgrade_).
  - Its variable C(gpufleet_node) has C(labels), and what M(gpufleet.nvidia.fleet_info) says that a node is, from
    C(name) and C(address) to C(cordoned). C(ansible_host) is its address, if it has one.
  - It needs the right to list nodes. Without that for pods and ResourceSlices, it has only the nodes' labels to go by.
  - A connection option may be a template, such as a lookup.
extends_documentation_fragment:
  - gpufleet.nvidia.cluster.connection
  - ansible.builtin.constructed
  - ansible.builtin.inventory_cache
options:
  plugin:
    description: It marks the file as one for this plugin.
    type: str
    required: true
    choices: [gpufleet.nvidia.nodes]
  node_selector:
    description: Only these nodes, as a selector for C(kubectl -l) or as a mapping of labels.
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

from ..module_utils._ansible.argument_specs import INVENTORY, validate_arguments
from ..module_utils._ansible.entry import run_task
from ..module_utils._common.context import TaskContext
from ..module_utils._common.data import Json, checksum
from ..module_utils._common.errors import FleetError
from ..module_utils._engine.task import Task
from ..module_utils._k8s.options import ConnectionOptions

_GROUPS = {"product": "product", "driver": "driver", "pool": "pool", "clique": "clique", "upgrade_state": "upgrade"}
_NODES = "gpu_nodes"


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
            params = self._params(self._read_config_data(path))
        except FleetError as error:
            raise AnsibleParserError(str(error)) from None
        is_cached, nodes = self.get_option("cache"), None
        key = f"{self.get_cache_key(path)}_{_cluster_of(params)}"
        if is_cached and cache:
            nodes = self._cache.get(key)
        if nodes is None:
            result = run_task(_load_task, params, TaskContext())
            if result.get("failed"):
                raise AnsibleParserError(result["msg"])
            nodes = result["nodes"]
            for warning in result.get("warnings", []):
                self.display.warning(warning)
            if is_cached:
                self._cache[key] = nodes
        inventory.add_group(_NODES)
        groups = _group_names(title for node in nodes for title in _group_titles(node))
        for title, name in groups.items():
            if name != _cleaned(title):
                self.display.warning(f"The group for {title} is {name}, because another value has {_cleaned(title)}.")
        for node in nodes:
            self._add(inventory, node, groups)

    def _params(self, config: Mapping[str, Any]) -> Json:
        """A misspelt `context` would list another cluster."""
        others = self.get_options().keys() - INVENTORY["argument_spec"].keys()
        given = {name: self.templar.template(value) for name, value in config.items() if name not in others}
        return validate_arguments(INVENTORY, transform_to_native_types(given, redact=False), self.NAME)

    def _add(self, inventory: Any, node: Json, groups: Mapping[str, str]) -> None:
        name, strict = inventory.add_host(node["name"], _NODES), self.get_option("strict")
        variables = {"gpufleet_node": node, **({"ansible_host": node["address"]} if node["address"] else {})}
        for variable, value in variables.items():
            inventory.set_variable(name, variable, value)
        for title in _group_titles(node):
            inventory.add_host(name, inventory.add_group(groups[title]))
        self._set_composite_vars(self.get_option("compose"), variables, name, strict)
        self._add_host_to_composed_groups(self.get_option("groups"), variables, name, strict)
        self._add_host_to_keyed_groups(self.get_option("keyed_groups"), variables, name, strict)


def _group_titles(node: Json) -> list[str]:
    values = {word: node[fact].removeprefix("upgrade-" if word == "upgrade" else "") for fact, word in _GROUPS.items()}
    return [f"gpu_{word}_{value}" for word, value in values.items() if value]


def _cleaned(title: str) -> str:
    return re.sub(r"\W", "_", title)


def _group_names(titles: Iterable[str]) -> dict[str, str]:
    """The pools a-b and a.b must not share a group. The first keeps the plain name, and the others get a checksum."""
    names: dict[str, str] = {}
    for title in sorted(set(titles), key=lambda title: (title != _cleaned(title), title)):
        name = _cleaned(title)
        names[title] = f"{name}_{checksum(title)[:8]}" if name in names.values() else name
    return names


def _cluster_of(params: Json) -> str:
    """One file can list several clusters, by the variables and the kubeconfig's current context."""
    connection = ConnectionOptions.from_params(params)
    source = connection.kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    files = [Path(one).expanduser() for one in source.split(os.pathsep)] if isinstance(source, str) else []
    contents = [one.read_text(errors="replace") for one in files if os.path.isfile(one) and os.access(one, os.R_OK)]
    return checksum([connection.host, connection.context, str(source), contents, str(params["node_selector"])])
