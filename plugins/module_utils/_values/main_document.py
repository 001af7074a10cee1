"""This module chooses the one document of a file that holds the settings, and makes sure that no others are lost."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice, takewhile
from typing import NamedTuple

from .._api.problems import Problem, ProblemReason, SourceFileError
from .._common.data import walk_strings
from .._k8s.kinds import CLUSTER_POLICY, CONFIG_MAP, GPU_CLUSTER, NVIDIA_DRIVER
from .chart_keys import CHART_NAME, find_values, sections
from .foreign_keys import from_users_values
from .parse import SpecInput
from .releases import INLINE_KEYS, SET_KEYS, USE_HELM_GET_VALUES, DeclaredRelease, Match, best_matches, find_releases
from .yaml_file import Document, Location, format_location

POLICY_KINDS = (CLUSTER_POLICY.name, GPU_CLUSTER.name)
_MAX_RELEASES = 1000
_VALUES_KEY = re.compile(r"values\.(ya?ml|json)")
# A mapping under such a key gives its settings to the releases near it, as Ansible's module_defaults does.
_SHARED_SETTINGS_KEY = re.compile(r"(?i)defaults$|^args$")
_HELM_KEY = re.compile(r"(^|[./])helm$")


class MainDocument(NamedTuple):
    """This is a resource or plain values, unless a release in it or an entry of a ConfigMap holds the values."""

    document: Document
    release: DeclaredRelease | None = None
    entry: Document | None = None

    @property
    def line(self) -> int:
        if self.release and any(isinstance(key, int) for key in self.release.location):
            return self.release.node.line
        return (self.entry or self.document).line


class ValuesSearch:
    """The search finds the chart's values among the documents of one file."""

    def __init__(self, documents: Sequence[Document], label: str) -> None:
        self._documents = documents
        self._label = label
        releases = (release for document in filter(_may_be_wrapper, documents) for release in find_releases(document))
        self._releases = list(islice(releases, _MAX_RELEASES + 1))
        if len(self._releases) > _MAX_RELEASES:
            raise SourceFileError(ProblemReason.TOO_MANY_VALUES, f"{label} holds more than {_MAX_RELEASES} releases.")
        self._matches = best_matches(self._releases)
        # RKE2's HelmChartConfig only overrides the values of its HelmChart.
        self._overlays = []
        if any(release.resource.kind == "HelmChart" for release in self._matches):
            self._overlays = [
                release for release in self._releases if release.resource.kind == "HelmChartConfig" and release.match
            ]

    def find_main(self) -> MainDocument | None:
        """Return the ClusterPolicy, the GPUCluster, or the place of the chart's values. A file may hold only one."""
        releases = [release for release in self._matches if release not in self._overlays]
        candidates = [MainDocument(release.document, release) for release in releases]
        # A wrapper without a kind, such as a Helmfile, may consist of several documents.
        has_bare_wrapper = any(release.document.kind is None for release in releases)
        for document in self._documents:
            is_values = document.kind is None and not (has_bare_wrapper and _may_be_wrapper(document))
            if isinstance(document.data, dict) and (is_values or document.kind in POLICY_KINDS):
                candidates.append(MainDocument(document))
        candidates = sorted(candidates or self._config_map_entries(), key=lambda candidate: candidate.line)
        if len(candidates) > 1:
            first, second = candidates[:2]
            raise SourceFileError(
                ProblemReason.SEVERAL_RESOURCES,
                f"{self._label} holds {len(candidates)} ClusterPolicies, GPUClusters or sets of values, "
                f"at lines {first.line} and {second.line}. Keep one.",
                second.line,
            )
        return candidates[0] if candidates else None

    def read_values(self, main: MainDocument) -> tuple[SpecInput, list[Document]]:
        """Return the input from the values at `main`, and the documents that remain."""
        others = [document for document in self._documents if document is not main.document]
        wrapper = main.release or main.entry
        if wrapper is None:
            self._reject_chart_metadata(main.document)
            spec_input = from_users_values(main.document, self._label)
            return replace(spec_input, problems=self._find_unread_values(main, others) + spec_input.problems), others
        # Ansible compiles what a task imports for each run, and most files hold plain values.
        from .wrappers import SUPPORTING_KINDS, ValuesReader

        reader = ValuesReader(self._label, others)
        if isinstance(wrapper, DeclaredRelease):
            spec_input = reader.read_release(wrapper, self._overlays)
        else:
            spec_input = reader.read_text(wrapper)
        used = {id(document) for document in (*reader.consumed, *(overlay.document for overlay in self._overlays))}
        others = [other for other in others if id(other) not in used and other.kind not in SUPPORTING_KINDS]
        problems = self._find_unread_values(main, others)
        if main.release and not (main.release.is_of_known_tool or reader.has_values or problems or spec_input.problems):
            message = (
                "names the chart but has no values, and its tool may read them from another file. "
                "Give that file, or the output of `helm get values`. To use the defaults, give a file that holds {}."
            )
            path = format_location(main.release.location)
            problems.append(Problem(path, ProblemReason.EXTERNAL_VALUES, message, main.release.node.line))
        return replace(spec_input, problems=problems + spec_input.problems), others

    def describe_values(self) -> str:
        """Return a sentence on the first place that looks like the chart's values, or "" if there is none."""
        for document in self._documents:
            if document.kind != NVIDIA_DRIVER.name and (location := find_values(document, _is_bookkeeping)):
                return (
                    f" Line {document.at(*location).line} ({format_location(location)}) looks like values, "
                    "but no release of the gpu-operator chart was found around it."
                )
        return ""

    def _reject_chart_metadata(self, document: Document) -> None:
        """Raise an error for a Chart.yaml, or for another list of a chart's dependencies."""
        is_chart = document.at("apiVersion").data in ("v1", "v2") and document.at("name").data
        names = (str(dependency.at("name").data) for dependency in document.at("dependencies").items)
        if (is_chart or any(map(CHART_NAME.fullmatch, names))) and _may_be_wrapper(document):
            message = f"{self._label} describes a chart, and holds no values. Give the values.yaml beside it."
            raise SourceFileError(ProblemReason.NO_RESOURCE, message, document.line)

    def _config_map_entries(self) -> list[MainDocument]:
        entries = []
        for document in self._config_maps_of_no_other_chart():
            files = document.at("data")
            for key in files.data if isinstance(files.data, dict) else ():
                entry = files.at(key)
                if isinstance(entry.data, str) and (_VALUES_KEY.fullmatch(str(key)) or find_values(entry) is not None):
                    entries.append(MainDocument(document, entry=entry))
        return entries

    def _other_charts(self) -> list[DeclaredRelease]:
        """Return the releases of other charts, whose values may have the same names as ours."""
        return [release for release in self._releases if release.chart_name and release.match == Match.NONE]

    def _config_maps_of_no_other_chart(self) -> list[Document]:
        named = set(walk_strings([release.node.at("valuesFrom").data for release in self._other_charts()]))
        return [
            document
            for document in self._documents
            if document.kind == CONFIG_MAP.name and str(document.name) not in named
        ]

    def _find_unread_values(self, main: MainDocument, others: Sequence[Document]) -> list[Problem]:
        """Return a problem for each document with values that a tool would apply on top of those that were read."""
        # Identity also covers the place where a YAML anchor defines something that was read through an alias.
        accounted_for = {id(release.node.data) for release in self._other_charts()}
        searched = [other for other in others if other.kind not in (NVIDIA_DRIVER.name, CONFIG_MAP.name)]
        remaining = {id(other) for other in others}
        searched += [document for document in self._config_maps_of_no_other_chart() if id(document) in remaining]
        if main.release:
            searched.insert(0, main.document)
            for key, setting in main.release.settings.items():
                if key in (*INLINE_KEYS, *SET_KEYS) and setting.data:
                    accounted_for |= {id(node.data) for node in (setting, *setting.items)}
                    sections_read = setting.data.values() if isinstance(setting.data, dict) else ()
                    accounted_for |= {id(section) for section in sections_read if isinstance(section, dict)}

        def skip(location: Location, node: Document) -> bool:
            return id(node.data) in accounted_for or _is_bookkeeping(location, node)

        problems = []
        overrides = self._find_overrides(main.release) if main.release else {}
        for document in searched:
            location = find_values(document, skip) or overrides.get(id(document))
            if location is not None:
                line = document.at(*location).line
                message = _explain_unread_values(main.release if document is main.document else None, location)
                problems.append(Problem(format_location(location), ProblemReason.UNREAD_VALUES, message, line))
        return problems

    def _find_overrides(self, main: DeclaredRelease) -> dict[int, Location]:
        """Return where each document, by its id, has more settings for the chart, as for a target or in a patch."""
        overrides: dict[int, Location] = {}
        for release in self._releases:
            if release.document is main.document:
                is_helm_settings = release.chart is not None or _is_shared_with(main, release.location)
                is_for_this_chart = is_helm_settings and not release.chart_name
            else:
                is_for_this_chart = release.match != Match.NONE
            if release is not main and is_for_this_chart and release.gives_values:
                overrides.setdefault(id(release.document), release.location)
        return overrides


def _is_shared_with(release: DeclaredRelease, location: Location) -> bool:
    """Return whether the mapping at `location` holds settings that a tool would add to those of the release."""
    if not location:
        return False
    is_in_scope = release.location[: len(location) - 1] == location[:-1]
    key = str(location[-1])
    return bool(_HELM_KEY.search(key) or (is_in_scope and _SHARED_SETTINGS_KEY.search(key)))


def _explain_unread_values(release: DeclaredRelease | None, location: Location) -> str:
    """Return the message for values at `location`. `release` is the one that was read from the same document."""
    if release and location:
        shared_keys = takewhile(lambda pair: pair[0] == pair[1], zip(location, release.location, strict=False))
        branch = location[len(list(shared_keys)) :]
        # A list or a mapping of Helm's settings on the way shows that the place was chosen on purpose.
        is_deliberate = any(isinstance(key, int) or _HELM_KEY.search(key) for key in branch[:-1])
        is_stray_section = location[-1] in sections() and branch[:-1] in ((), ("helm",))
        if is_stray_section or (not is_deliberate and any(key in INLINE_KEYS for key in branch[-2:])):
            place = format_location(release.location) or "the top level"
            return (
                "is outside the release's values, so it has no effect. Check the indentation: "
                f"the chart's sections belong under the key for values, and that key in the release at {place}."
            )
    return f"sets values beside those that were read, and it is unknown where they apply. {USE_HELM_GET_VALUES}"


def _may_be_wrapper(document: Document) -> bool:
    if document.kind is None and isinstance(document.data, dict):
        return not any(key in sections() for key in document.data)
    if str(document.at("apiVersion").data).startswith("source.toolkit.fluxcd.io/"):
        # Flux's HelmChart only fetches the chart for a HelmRelease.
        return False
    return document.kind not in (*POLICY_KINDS, NVIDIA_DRIVER.name, CONFIG_MAP.name, "CustomResourceDefinition")


def _is_bookkeeping(location: Location, _: Document) -> bool:
    # Anything else under metadata may be settings that are indented too far.
    is_in_metadata = location[-2:-1] == ("metadata",) and location[-1] in ("annotations", "labels", "managedFields")
    return is_in_metadata or location[-1:] == ("status",)
