"""This module recognises the chart's values by their keys, wherever in a file they are."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable
from difflib import get_close_matches
from functools import cache
from typing import Any

from .._api.cluster_policy import ClusterPolicySpec
from .._api.crd import field_paths, schema_of
from .._common.data import walk_values
from .._k8s.kinds import CLUSTER_POLICY, GPU_CLUSTER, NVIDIA_DRIVER
from .yaml_file import Document, Location

CHART_NAME = re.compile(r"(?i)(nvidia[-_]?)?gpu[-_]?operator")
NFD_SUBCHART = "node-feature-discovery"
# The spec has no such sections. Each has some of its fields here.
_CHART_ONLY_SECTIONS = {
    "clusterPolicy": {"deployCR"},
    "gpuCluster": {"deployCR"},
    "draDriver": {"computeDomains", "featureGates", "gpus", "version"},
    "platform": {"openshift"},
    NFD_SUBCHART: {"gc", "image", "master", "worker"},
}
# The values of any chart may have these keys.
_COMMON_KEYS = ("extraObjects", "fullnameOverride", "global", "nameOverride")
# These match `driver:` in YAML or JSON text, `driver.enabled=` as for --set, and `/spec/driver` in a patch.
_KEY_IN_TEXT = re.compile(r"""(?<![^\s{,])["']?([\w-]{1,40})["']?:(?=([ \t]*+[\r\n{#&])?)""")
_SET_PATH = re.compile(r"""(?:(?<![^\s,="'])|(?<=values\.))([\w-]{1,40})\.(\w{1,40})(?:[.\[]\S{0,200})?(?:=|\Z)""")
_PATCH_PATH = re.compile(r"/spec/(?:values/)?([\w-]{1,40})")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# In text, a section is recognised by one of the first keys after it.
_KEYS_AFTER_SECTION = 3
_MAX_KEY_LENGTH = 100
_MAX_SECTIONS_OF_RARE_FIELD = 2


@cache
def sections() -> dict[str, set[str]]:
    """Return the chart's top-level sections, each with the names of its fields."""
    properties = schema_of(ClusterPolicySpec)["properties"]
    fields = {name: set(schema.get("properties", ())) for name, schema in properties.items()}
    fields["driver"].add("nvidiaDriverCRD")
    return fields | _CHART_ONLY_SECTIONS


def is_top_level_key(key: Any) -> bool:
    return key in sections() or key in _COMMON_KEYS


def words_of(key: str) -> list[str]:
    """Return the words of a key in lower case, however they are joined."""
    return [word.lower() for word in _WORD.findall(key[:_MAX_KEY_LENGTH])]


def find_values(root: Document, skip: Callable[[Location, Document], bool] = lambda *_: False) -> Location | None:
    """Return the first place under `root` that sets one of the chart's values, in whatever form."""
    for location, node in root.walk(skip):
        key = str(location[-1]) if location else ""
        if _is_section(key, node.data) or _text_sets_values(key):
            return location
        if isinstance(node.data, str) and _text_sets_values(node.data):
            return location
        if node.kind in (CLUSTER_POLICY.name, GPU_CLUSTER.name, NVIDIA_DRIVER.name) and node.at("spec").data:
            return location
    return None


def resembles_values(key: str, value: Any) -> bool:
    """Return whether an unknown top-level entry could be one of the chart's values, misspelt or misplaced."""
    name = key[:_MAX_KEY_LENGTH].lower()
    section_names = [section.lower() for section in sections()]
    # One slip in a name of three letters leaves two thirds of it.
    if get_close_matches(name, section_names, n=1, cutoff=0.66):
        return True
    if any(word in section_names for word in words_of(key)):
        return True
    if get_close_matches(name, [field.lower() for field in _sections_by_field()], n=1, cutoff=0.85):
        return True
    inner_keys = (inner for mapping in walk_values(value) if isinstance(mapping, dict) for inner in mapping)
    return any(_is_distinctive(str(inner)) for inner in inner_keys)


@cache
def _sections_by_field() -> dict[str, set[str]]:
    """Return the name of every field at any depth, with the top-level sections that have it."""
    found = defaultdict(set)
    for path in field_paths(schema_of(ClusterPolicySpec)):
        found[path[-1]].add(path[0])
    return dict(found)


def _is_distinctive(key: str) -> bool:
    """Return whether a key points to this chart. Any chart has keys such as `enabled`, `port` or `nodeSelector`."""
    owners = _sections_by_field().get(key, set()) - {"nfd"}
    is_rare = 0 < len(owners) <= _MAX_SECTIONS_OF_RARE_FIELD and not key.islower()
    # Every toleration has a key named `operator`.
    return is_rare or (key in sections() and key != "operator")


def _is_section(key: str, value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    if CHART_NAME.fullmatch(key):
        return any(inner in sections() for inner in value)
    return not sections().get(key, set()).isdisjoint(value)


def _text_sets_values(text: str) -> bool:
    """Search text without parsing it, because a template or a command line is not YAML."""
    fields = sections()
    keys = _KEY_IN_TEXT.findall(text)
    for index, (key, opens_mapping) in enumerate(keys):
        following = keys[index + 1 : index + 1 + _KEYS_AFTER_SECTION]
        if opens_mapping and any(field in fields.get(key, ()) for field, _ in following):
            return True
    if any(field in fields.get(section, ()) for section, field in _SET_PATH.findall(text)):
        return True
    return any(section in fields for section in _PATCH_PATH.findall(text))
