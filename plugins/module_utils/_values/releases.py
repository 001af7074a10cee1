"""This module finds the Helm releases in a document of any deployment tool.

A release is a mapping that names a chart or gives values to one. The tools differ in where they put that mapping,
but share a small vocabulary inside it. So the search goes by those keys, and a new tool needs at most a new word.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import accumulate
from typing import Any

from .chart_keys import CHART_NAME, find_values
from .yaml_file import Document, Location

USE_HELM_GET_VALUES = "Give the output of `helm get values` instead, or put those values into this file."
# These keys hold a mapping, YAML text, or a list of either. A later key overrides an earlier one.
INLINE_KEYS = (
    *("values", "release_values", "helmValues", "valuesObject", "valuesInline"),
    *("valuesContent", "valuesTemplate", "templateValues", "overrides"),
)
# These keys hold single values by their paths, as Helm's --set does. They override all others.
SET_KEYS = ("parameters", "set", "setValues", "set_values", "setString")
# These match the keys that supply values in any other way, such as valuesFile, valuesFrom and secrets.
_SUPPLIES_VALUES = re.compile(
    r"(?i:values|value_?(ya?ml_?)?files?)|^(secrets|set)($|[A-Z_])|^(fileParameters|inherit|plugin)$"
)
_VALUES_FILE = re.compile(r"\.(ya?ml|json|gotmpl|j2)\Z")
# Inside a release, these words and Helm's own flags are evidence enough.
_VALUES_WORD = re.compile(r"(?i)value|overrides?$")
_VALUES_FLAG = re.compile(r"(^|\s)(-f|--values|--reuse-values|--set(-[a-z]+)?)($|[\s=])")
# These tools read only the values that a release states or names. Each pattern matches a kind and the keys of a place.
_KNOWN_TOOLS = {
    "Flux, RKE2 and Cluster API": r"Helm(Release|Chart|ChartConfig|ChartProxy):.*",
    "Argo CD": r"Application(Set)?:.*\bsources?",
    "Crossplane": r"Release:.*\bforProvider",
    "Fleet": r":helm|(Bundle|HelmOp):spec\.helm",
    "Helmfile": r":releases",
    "Kustomize": r"(Kustomization|Component)?:helmCharts|HelmChartInflationGenerator:",
    "Sveltos": r"(Cluster)?Profile:spec\.helmCharts",
    "k0s": r"\w*:.*\bextensions\.helm\.charts",
    "Ansible": r":(.*\.)?(kubernetes\.core|community\.kubernetes|tasks|block)\.helm",
}
_CHART_PATHS = (
    *("chart", "chart.name", "chart.spec.chart", "chart.url", "chartRef.name"),
    *("chartName", "chartname", "chart_ref", "remoteChart", "chartPath"),
)
# A release's settings are in the mapping itself, or in one of these.
_NESTED_SETTINGS = (("helm",), ("chart",), ("chart", "spec"))
_SETTING_KEYS = (*INLINE_KEYS, *SET_KEYS, "helm", "chart", "chartRef")
# These describe a live object, and may repeat its values.
_BOOKKEEPING_KEYS = ("metadata", "status")
TEMPLATE = re.compile(r"\{\{|\{%")
_ARCHIVE_SUFFIX = re.compile(r"-(?P<version>v?\d[\w.]{0,20})\.tgz\Z")


class Match(IntEnum):
    """This says how certain it is that a release installs the gpu-operator chart. The best match is read."""

    NONE = 0
    # The release names no chart, and its values are this chart's.
    VALUES = 1
    # The chart or the release has a similar name, or the values are those of an umbrella chart.
    SIMILAR = 2
    CHART = 3


@dataclass(frozen=True, eq=False)
class DeclaredRelease:
    """A DeclaredRelease is the mapping at `location` in `document`."""

    document: Document
    location: Location

    @cached_property
    def node(self) -> Document:
        return self.document.at(*self.location)

    @property
    def ancestors(self) -> list[Document]:
        """Return the release's own mapping, and then everything around it from the inside out."""
        return list(accumulate(self.location, Document.at, initial=self.document))[::-1]

    @property
    def resource(self) -> Document:
        """Return the Kubernetes object that the release is part of, or else its document."""
        return next((node for node in self.ancestors if node.kind), self.document)

    @property
    def settings(self) -> dict[str, Document]:
        """Return the release's entries by key, including those that some tools nest under `helm` or `chart`."""
        holders = [*(self.node.at(*path) for path in _NESTED_SETTINGS), self.node]
        mappings = {id(holder.data): holder for holder in holders if isinstance(holder.data, dict)}
        entries = ((str(key), holder.at(key)) for holder in mappings.values() for key in holder.data)
        return {key: setting for key, setting in entries if id(setting.data) not in mappings}

    @cached_property
    def chart(self) -> tuple[str, Document] | None:
        """Return the key that names the chart, and its value."""
        paths = list(_CHART_PATHS)
        # These two words name a chart only in Argo CD's sources and in Kustomize's charts.
        parent_key = next((key for key in reversed(self.location) if isinstance(key, str)), "")
        if parent_key in ("source", "sources"):
            paths.append("path")
        if parent_key == "helmCharts" or self.document.kind == "HelmChartInflationGenerator":
            paths.append("name")
        for path in paths:
            name = self.node.at(*path.split("."))
            if name.data and isinstance(name.data, str):
                return path, name
        return None

    @property
    def chart_name(self) -> str:
        """Return the chart's name, path or URL, or "" if it is missing or a template."""
        name = self.chart[1].data if self.chart else ""
        return "" if TEMPLATE.search(name) else name

    @property
    def archive_version(self) -> str:
        """Return the version in a name such as gpu-operator-v24.9.2.tgz."""
        suffix = _ARCHIVE_SUFFIX.search(self.chart_name)
        return suffix["version"] if suffix else ""

    @property
    def is_directory(self) -> bool:
        """Return whether the chart is a directory of the user's, which has a values.yaml of its own."""
        name = self.chart_name.rstrip("/")
        if not self.chart or name.endswith((".tgz", "deployments/gpu-operator")):
            return False
        is_in_git = self.node.at("chart", "spec", "sourceRef").kind in ("GitRepository", "Bucket")
        return is_in_git or self.chart[0] in ("path", "chartPath") or name.startswith((".", "/"))

    @property
    def gives_values(self) -> bool:
        return any(
            (key in (*INLINE_KEYS, *SET_KEYS) and setting.data) or refers_to_values(key, setting.data)
            for key, setting in self.settings.items()
        )

    @property
    def is_of_known_tool(self) -> bool:
        """Return whether the tool is known to read no values beyond those that the release states or names."""
        keys = ".".join(key for key in self.location if isinstance(key, str))
        return any(re.fullmatch(place, f"{self.resource.kind or ''}:{keys}") for place in _KNOWN_TOOLS.values())

    @cached_property
    def match(self) -> Match:
        base_name = _ARCHIVE_SUFFIX.sub("", self.chart_name).rpartition("/")[2]
        if CHART_NAME.fullmatch(base_name) and not self.is_directory:
            return Match.CHART
        settings = self.settings
        given = [settings[key] for key in (*INLINE_KEYS, *SET_KEYS) if key in settings]
        if CHART_NAME.search(self.chart_name) or any(_has_umbrella_key(values.data) for values in given):
            return Match.SIMILAR
        # A resource's name says nothing about a list of parameters or a selector somewhere inside it.
        is_release = self.chart or (self.location == ("spec",) and "Helm" in str(self.document.kind))
        names = [self.resource.name, *(self.node.at(key).data for key in ("name", "releaseName", "release_name"))]
        if is_release and any(isinstance(name, str) and CHART_NAME.search(name) for name in names):
            return Match.SIMILAR
        if not self.chart_name and any(find_values(values) is not None for values in given):
            return Match.VALUES
        return Match.NONE


def find_releases(document: Document) -> Iterator[DeclaredRelease]:
    """Yield every release in the document, whichever chart it is for."""
    found: set[Location] = set()

    def skip(location: Location, node: Document) -> bool:
        if not isinstance(node.data, dict | list):
            return True
        is_inside_release = location[:-1] in found and location[-1] in _SETTING_KEYS
        return is_inside_release or (bool(location) and location[-1] in _BOOKKEEPING_KEYS)

    for location, node in document.walk(skip):
        release = DeclaredRelease(document, location)
        if isinstance(node.data, dict) and _is_release(release):
            found.add(location)
            yield release


def best_matches(releases: Sequence[DeclaredRelease]) -> list[DeclaredRelease]:
    """Return the releases that are most likely the GPU Operator's."""
    best = max((release.match for release in releases), default=Match.NONE)
    return [release for release in releases if release.match == best != Match.NONE]


def refers_to_values(key: str, value: Any) -> bool:
    """Return whether an entry supplies values or names a file, going by its key and its value."""
    if isinstance(value, bool):
        return value and key in ("reuseValues", "reuse_values")
    if key == "valuesMerge":
        # With Kustomize's `merge`, the chart's own values.yaml wins.
        return bool(value == "merge")
    if names_file(value) and "kubeconfig" not in key.lower():
        return True
    # The `values` of a label selector are plain words.
    is_selector = key == "values" and isinstance(value, list) and all(isinstance(item, str) for item in value)
    return bool(value) and not is_selector and bool(_SUPPLIES_VALUES.search(key))


def hints_at_values(key: str, setting: Document) -> bool:
    """Return whether an unknown setting of a release holds values or points to them, at any depth."""

    def skip(location: Location, _: Document) -> bool:
        # These have files and commands of their own.
        return bool(re.search(r"(?i)kubeconfig|selector|^hooks$", str(location[-1])))

    for location, node in setting.walk(skip, (key,)):
        if not node.data or isinstance(node.data, bool):
            continue
        if names_file(node.data) or (isinstance(node.data, str) and _VALUES_FLAG.search(node.data)):
            return True
        # Further down, `value` is just the other half of a `name`.
        name = str(location[-1])
        if _VALUES_WORD.search(name) and name != "valuesMerge" and (len(location) == 1 or name != "value"):
            return True
    return False


def names_file(value: Any) -> bool:
    """Return whether a value, or an item of it, is the name of a file that could hold values."""
    items = value if isinstance(value, list) else [value]
    return any(isinstance(item, str) and _VALUES_FILE.search(item) for item in items)


def _is_release(release: DeclaredRelease) -> bool:
    if release.chart:
        return True
    if "helm" in release.node.data:
        # Fleet names the chart inside `helm`, so that mapping is the release.
        return False
    return release.gives_values


def _has_umbrella_key(values: Any) -> bool:
    if isinstance(values, list):
        return any(_has_umbrella_key(item) for item in values)
    if isinstance(values, str):
        return any(CHART_NAME.fullmatch(key) for key in re.findall(r"(?m)^([\w-]{1,40}):", values))
    return isinstance(values, dict) and any(
        CHART_NAME.fullmatch(str(key)) and isinstance(value, dict) for key, value in values.items()
    )
