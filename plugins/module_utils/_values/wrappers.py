"""This module reads the values that a release gives to the chart, and reports those that cannot be read."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .._api.cluster_policy import CHART_VERSION
from .._api.problems import Problem, ProblemReason, SourceFileError
from .._api.scalars import as_text
from .._common.data import Json, merged
from .._common.limits import MAX_BYTES
from .._k8s.kinds import CONFIG_MAP
from .chart import umbrella_key
from .chart_keys import find_values
from .chart_version import pins_other_chart
from .foreign_keys import from_users_values
from .helm_set import parse_set_path, parse_set_value, set_value, split_assignments
from .parse import PLACEHOLDER, SpecInput
from .releases import (
    INLINE_KEYS,
    SET_KEYS,
    TEMPLATE,
    USE_HELM_GET_VALUES,
    DeclaredRelease,
    Match,
    hints_at_values,
    refers_to_values,
)
from .yaml_file import Document, SourceMap, parse_documents

# Objects of these kinds only support a wrapper in the same file, so they are skipped without a warning.
SUPPORTING_KINDS = ("Namespace", "HelmRepository", "OCIRepository", "GitRepository", "AppProject")
# These kinds hand `{{ }}` to the chart as text. Any other tool is taken to render it first.
_LITERAL_KINDS = (
    *("HelmRelease", "Application", "HelmChart", "HelmChartConfig", "Release"),
    *("Kustomization", "HelmChartInflationGenerator"),
)
_FLEET_TEMPLATE = re.compile(r"\$\{|^global\.fleet\.clusterLabels\.")
# Flux and Crossplane put valuesFrom below the inline values. Other tools differ, so theirs is refused.
_KINDS_WITH_VALUES_FROM = ("HelmRelease", "Release")
_MAX_VALUES_FROM = 20
# In Argo CD, `version` is that of Helm itself, so it comes last.
_VERSION_KEYS = ("targetRevision", "chartVersion", "chart_version", "version")
_NAMESPACE_PATHS = (
    *("targetNamespace", "releaseNamespace", "release_namespace"),
    *("namespace", "destination.namespace", "defaultNamespace"),
)
# These keys change the chart's objects after Helm has rendered them.
_PATCH_KEY = re.compile(r"(?i)patches|^post_?renderers?$|^(kustomize|transformers|components|replacements)$")


class ValuesReader:
    """The reader merges a release's values in the order of precedence that the deployment tools share."""

    def __init__(self, label: str, siblings: Sequence[Document]) -> None:
        self.label = label
        self.siblings = siblings
        # These are the siblings that supplied values.
        self.consumed: list[Document] = []
        self._values: Json = {}
        self._source_map = SourceMap()
        self._problems: list[Problem] = []
        self._warnings: list[str] = []
        self._template: re.Pattern[str] | None = None
        self._referenced_bytes = 0

    @property
    def has_values(self) -> bool:
        return bool(self._values)

    def read_release(self, release: DeclaredRelease, overlays: Sequence[DeclaredRelease] = ()) -> SpecInput:
        """Return the input that the release describes. The inline values of `overlays` override its own."""
        settings, kind = release.settings, release.resource.kind
        self._template = _template_syntax(release)
        references = []
        if kind in _KINDS_WITH_VALUES_FROM and "valuesFrom" in settings and settings["valuesFrom"].items:
            references = settings.pop("valuesFrom").items

        for reference in references:
            if not reference.at("targetPath").data:
                self._read_values_from(reference)
        for layer in (release, *overlays):
            self._read_inline(layer.settings)
        # A reference with a targetPath overrides even the inline values.
        for reference in references:
            if reference.at("targetPath").data:
                self._read_values_from(reference)
        for key in SET_KEYS:
            if key in settings:
                self._read_assignments(key, settings[key])

        for remaining in (settings, *(overlay.settings for overlay in overlays)):
            self._reject_other_sources(remaining)
        self._check_chart(release)
        self._check_surroundings(release)
        namespace = self._read_namespace(release)
        spec_input = self._finish(is_flux=kind == "HelmRelease", names_chart=release.match == Match.CHART)
        return replace(spec_input, namespace=namespace)

    def read_text(self, text: Document) -> SpecInput:
        """Return the input from an entry of a ConfigMap, as a Flux HelmRelease in another file would read it."""
        self._merge(text)
        if not self._values and not self._problems and text.data.strip() != "{}":
            message = f"{self.label}, line {text.line}: the values are empty. To use the defaults, write {{}} there."
            raise SourceFileError(ProblemReason.EMPTY_FILE, message, text.line)
        return self._finish(is_flux=True, names_chart=False)

    def _finish(self, *, is_flux: bool, names_chart: bool) -> SpecInput:
        expects_substitution = is_flux and bool(PLACEHOLDER.search(str(self._values)))
        values = _unescape_placeholders(self._values) if is_flux and not expects_substitution else self._values
        spec_input = from_users_values(Document(values, self._source_map), self.label, names_chart=names_chart)
        return replace(
            spec_input,
            problems=self._problems + spec_input.problems,
            warnings=self._warnings + spec_input.warnings,
            expects_substitution=expects_substitution,
        )

    def _read_inline(self, settings: dict[str, Document]) -> None:
        given = {key: settings[key] for key in INLINE_KEYS if key in settings and settings[key].data}
        if "valuesObject" in given and "values" in given:
            self._warn(given.pop("values"), "values has no effect when valuesObject is set, as in Argo CD.")
        for key, values in given.items():
            if self._reject_template(key, values):
                continue
            for layer in values.items or [values]:
                # In a list, text that is no mapping is the name of a file.
                if values.items and isinstance(layer.data, str) and not re.search(r":\s", layer.data):
                    self._reject_external_values(key, "other files", layer.line)
                else:
                    self._merge(layer)

    def _read_assignments(self, key: str, given: Document) -> None:
        """Read a mapping of paths to values, or a list of entries that each have a name and a value."""
        if not given.data or self._reject_template(key, given):
            return
        if isinstance(given.data, dict):
            for path, value in given.data.items():
                if key == "setString":
                    value = _text_of(value)
                elif isinstance(value, str):
                    value = parse_set_value(value)
                self._set(path, value, given.at(path).line)
            return
        for entry in given.items or [given]:
            self._read_assignment(key, entry)

    def _read_assignment(self, key: str, entry: Document) -> None:
        value_type = entry.at("value_type").data or "raw"
        is_plain = isinstance(entry.data, dict) and {*entry.data} <= {"name", "value", "forceString", "value_type"}
        if not is_plain or value_type not in ("raw", "string"):
            self._reject_external_values(key, "a form that is not read", entry.line)
            return
        is_text = key == "setString" or value_type == "string" or entry.at("forceString").data
        text = _text_of(entry.at("value").data)
        # Ansible's entries have no name, and their value is a whole argument of --set.
        assignments = [(entry.data["name"], text)] if "name" in entry.data else split_assignments(text)
        for path, value in assignments:
            self._set(path, value if is_text else parse_set_value(value), entry.line)

    def _read_values_from(self, reference: Document) -> None:
        """Read one entry of valuesFrom, which must refer to a ConfigMap in the same file."""
        kind, target, key = reference.kind, reference, reference.at("valuesKey").data
        for field, field_kind in (("configMapKeyRef", CONFIG_MAP.name), ("secretKeyRef", "Secret")):
            if reference.at(field).data:
                kind, target, key = field_kind, reference.at(field), reference.at(field, "key").data
        name, key = target.at("name").data, str(key or "values.yaml")
        config_map = self._find_sibling(kind, name) if kind == CONFIG_MAP.name else None
        if config_map is None or not isinstance(config_map.at("data", key).data, str):
            self._reject_external_values("valuesFrom", f"the {kind} {name}", reference.line)
            return
        content = config_map.at("data", key)
        self.consumed.append(config_map)
        # The limit on the file's size is not enough, because many entries can refer to the same ConfigMap.
        self._referenced_bytes += len(content.data)
        if self._referenced_bytes > MAX_BYTES or len(self.consumed) > _MAX_VALUES_FROM:
            limits = f"{_MAX_VALUES_FROM} entries and {MAX_BYTES // 1_000_000} MB"
            message = f"{self.label}, line {reference.line}: valuesFrom is limited to {limits}."
            raise SourceFileError(ProblemReason.TOO_MANY_VALUES, message, reference.line)
        target_path = reference.at("targetPath").data
        if target_path:
            self._set(target_path, parse_set_value(content.data), content.line)
        else:
            self._merge(content)

    def _find_sibling(self, kind: Any, name: Any) -> Document | None:
        return next((sibling for sibling in self.siblings if (sibling.kind, sibling.name) == (kind, name)), None)

    def _merge(self, values: Document) -> None:
        """Merge a mapping, or a string of YAML, over the values so far."""
        documents = [values]
        if isinstance(values.data, str):
            # The line numbers assume a block scalar, which starts on the line after its key.
            documents = parse_documents(values.data, self.label, line_offset=values.line)
        if len(documents) > 1 or not all(isinstance(document.data, dict | None) for document in documents):
            self._problems.append(Problem("", ProblemReason.WRONG_TYPE, "the values must be one mapping.", values.line))
        elif documents and documents[0].data:
            self._values = merged(self._values, documents[0].data)
            self._source_map = self._source_map.merged_with(documents[0].source_map)

    def _set(self, path: Any, value: Any, line: int) -> None:
        try:
            set_value(self._values, self._source_map, parse_set_path(str(path)), value, line)
        except ValueError as error:
            self._problems.append(Problem("", ProblemReason.INVALID_VALUE, f"{error}.", line))

    def _reject_template(self, key: str, values: Document) -> bool:
        """Record a problem if the tool would render `values` first, and return whether it would."""
        for location, node in values.walk():
            texts = [text for text in (*location[-1:], node.data) if isinstance(text, str)]
            if self._template and any(self._template.search(text) for text in texts):
                message = "holds a template, which is not rendered. Give the output of `helm get values` instead."
                self._problems.append(Problem(key, ProblemReason.PLACEHOLDER, message, node.line))
                return True
        return False

    def _reject_other_sources(self, settings: dict[str, Document]) -> None:
        for key, setting in settings.items():
            if key in (*INLINE_KEYS, *SET_KEYS) or _PATCH_KEY.search(key):
                continue
            # Values that can be recognised are reported with their own place, as unread.
            is_hint = hints_at_values(key, setting) and find_values(setting) is None
            if not is_hint and not refers_to_values(key, setting.data):
                continue
            names = [str(item.data["name"]) for item in setting.items if item.at("name").data]
            holder = f"the Secret {', '.join(names)}" if key == "valuesSecrets" and names else "another place"
            self._reject_external_values(key, holder, setting.line)

    def _check_chart(self, release: DeclaredRelease) -> None:
        """Report a chart with values of its own, and a version other than the one that our defaults follow."""
        if release.chart and release.is_directory:
            key, name = release.chart
            message = "that directory has a values.yaml, which is not read. Give one file with the values of both."
            self._problems.append(Problem(key, ProblemReason.EXTERNAL_VALUES, message, name.line))
            return
        is_umbrella = bool(umbrella_key(self._values))
        if is_umbrella or (release.node.at("chart").data and release.match != Match.CHART):
            self._warn(release.node, "this may be an umbrella chart, whose own values.yaml is not read.")
        if is_umbrella:
            return
        # A Flux chartRef leaves the version to the object that it refers to.
        reference = release.node.at("chartRef")
        source = self._find_sibling(reference.kind, reference.at("name").data) if reference.data else None
        versions = [release.settings.get(key) for key in _VERSION_KEYS]
        if source:
            versions += [source.at("spec", *path) for path in (("ref", "semver"), ("ref", "tag"), ("version",))]
        versions.append(Document(release.archive_version, release.node.source_map))
        version = next((version for version in versions if version and version.data), None)
        if version and pins_other_chart(pin := _text_of(version.data)):
            self._warn(version, f"the chart is pinned to {pin}, but unset values default as in {CHART_VERSION}.")

    def _check_surroundings(self, release: DeclaredRelease) -> None:
        """Report a release that is switched off, and patches that its tool would apply to the chart's objects."""
        for key, off in (("installed", False), ("enabled", False), ("state", "absent"), ("release_state", "absent")):
            switch = release.node.at(key)
            if switch.data == off:
                message = f"is {_text_of(off)}, so this release does not install the GPU Operator."
                self._problems.append(Problem(key, ProblemReason.INVALID_VALUE, message, switch.line))
        # The key that leads to the release, such as KubeVela's `components`, is no patch.
        for node, key_to_release in zip(release.ancestors, (None, *reversed(release.location)), strict=True):
            for key in node.data if isinstance(node.data, dict) else ():
                if key != key_to_release and _PATCH_KEY.search(str(key)) and node.data[key]:
                    self._warn(node.at(key), f"what {key} changes is not applied. Use an operand's podPatch.")

    def _read_namespace(self, release: DeclaredRelease) -> str:
        candidates = [node.at(*path.split(".")) for node in release.ancestors for path in _NAMESPACE_PATHS]
        if release.resource.kind == "HelmRelease":
            candidates.append(release.resource.at("metadata", "namespace"))
        namespace = next((candidate for candidate in candidates if candidate.data), None)
        if namespace is None:
            return ""
        if re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", str(namespace.data)):
            return str(namespace.data)
        self._warn(namespace, "this namespace is a placeholder or not valid, and is not used. Set namespace.")
        return ""

    def _reject_external_values(self, field: str, holder: str, line: int) -> None:
        message = f"values are held in {holder}. {USE_HELM_GET_VALUES}"
        self._problems.append(Problem(field, ProblemReason.EXTERNAL_VALUES, message, line))

    def _warn(self, subject: Document, message: str) -> None:
        self._warnings.append(f"{self.label}, line {subject.line}: {message}")


def _template_syntax(release: DeclaredRelease) -> re.Pattern[str] | None:
    """Return the pattern of the templates that the release's tool renders, or None if it renders none."""
    # A Kustomization may leave out its kind.
    if release.document.kind in _LITERAL_KINDS or (not release.document.kind and "helmCharts" in release.location[:1]):
        return None
    return _FLEET_TEMPLATE if release.location[-1:] == ("helm",) and len(release.location) <= 2 else TEMPLATE


def _text_of(value: Any) -> str:
    return "" if value is None else str(as_text(value))


def _unescape_placeholders(value: Any) -> Any:
    """Replace $${x} with ${x} in every string, as Flux does."""
    if isinstance(value, dict):
        return {key: _unescape_placeholders(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_unescape_placeholders(item) for item in value]
    return value.replace("$${", "${") if isinstance(value, str) else value
