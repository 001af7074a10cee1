"""This module extracts chart values from a wrapper: a Flux HelmRelease, an Argo CD Application or an RKE2 HelmChart."""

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
from .chart import from_values, umbrella_key
from .helm_set import parse_set_path, parse_set_value, set_value
from .parse import PLACEHOLDER, SpecInput
from .yaml_file import Document, SourceMap, parse_documents

WRAPPER_KINDS = ("HelmRelease", "Application", "HelmChart", "HelmChartConfig")
# Objects of these kinds only support a wrapper in the same file, so they are skipped without a warning.
SUPPORTING_KINDS = ("Namespace", "HelmRepository", "OCIRepository", "GitRepository", "AppProject")
_CHART_NAME = re.compile(r"(?i)gpu-?operator")
_MAX_VALUES_FROM = 20
_USE_HELM_GET_VALUES = "Give the output of `helm get values` instead, or put those values into this file."


def installs_gpu_operator(wrapper: Document) -> bool:
    """Return whether the wrapper installs the gpu-operator chart, directly or through an umbrella chart."""
    spec = wrapper.at("spec")
    names = [spec.at("chart").data, spec.at("chart", "spec", "chart").data, spec.at("chartRef", "name").data]
    for source in _argo_sources(spec):
        names += [source.at("chart").data, source.at("path").data]
    # A HelmChartConfig identifies its chart only by its own name.
    names.append(wrapper.name)
    if any(isinstance(name, str) and _CHART_NAME.search(name) for name in names):
        return True
    # An umbrella chart can have any name, so it is recognised by its values.
    return bool(umbrella_key(spec.at("values").data))


def from_wrapper(wrapper: Document, label: str, siblings: Sequence[Document]) -> tuple[SpecInput, list[Document]]:
    """Return the input that the wrapper describes, and the `siblings` in its file that supplied values."""
    reader = _WrapperReader(label, siblings)
    if wrapper.kind == "HelmRelease":
        reader.read_flux(wrapper)
    elif wrapper.kind == "Application":
        reader.read_argo(wrapper)
    else:
        reader.read_rke2(wrapper)
    spec_input = from_values(Document(reader.values, reader.source_map), label)
    spec_input = replace(
        spec_input,
        problems=reader.problems + spec_input.problems,
        warnings=reader.warnings + spec_input.warnings,
        namespace=reader.namespace,
        expects_substitution=reader.expects_substitution,
    )
    return spec_input, reader.consumed


def _argo_sources(spec: Document) -> list[Document]:
    return spec.at("sources").items or [spec.at("source")]


def _unescape_placeholders(value: Any) -> Any:
    """Replace $${x} with ${x} in every string, as Flux does."""
    if isinstance(value, dict):
        return {key: _unescape_placeholders(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_unescape_placeholders(item) for item in value]
    return value.replace("$${", "${") if isinstance(value, str) else value


class _WrapperReader:
    """The reader merges a wrapper's values in the order of precedence that the wrapper's own controller uses."""

    def __init__(self, label: str, siblings: Sequence[Document]) -> None:
        self.label = label
        self.siblings = siblings
        self.values: Json = {}
        self.source_map = SourceMap()
        self.namespace = ""
        self.expects_substitution = False
        self.problems: list[Problem] = []
        self.warnings: list[str] = []
        self.consumed: list[Document] = []
        self.referenced_bytes = 0

    def read_flux(self, release: Document) -> None:
        spec = release.at("spec")
        references = spec.at("valuesFrom").items
        for reference in references:
            if not reference.at("targetPath").data:
                self._read_values_from(reference)
        self._merge(spec.at("values"))
        # A reference with a targetPath overrides even the inline values.
        for reference in references:
            if reference.at("targetPath").data:
                self._read_values_from(reference)
        self._reject_value_files(spec.at("chart", "spec"), "valuesFiles", "valuesFile")

        self.expects_substitution = bool(PLACEHOLDER.search(str(self.values)))
        if not self.expects_substitution:
            self.values = _unescape_placeholders(self.values)

        target_namespace = spec.at("targetNamespace")
        self._read_namespace(target_namespace if target_namespace.data else release.at("metadata", "namespace"))
        self._check_chart_version(spec.at("chart", "spec", "version"))
        if spec.at("postRenderers").data:
            self._warn(spec.at("postRenderers"), "postRenderers have no effect. Use an operand's podPatch.")

    def read_argo(self, application: Document) -> None:
        spec = application.at("spec")
        source = self._find_argo_source(spec)
        if source is None:
            return
        helm = source.at("helm")
        self._reject_value_files(helm, "valueFiles", "fileParameters")
        values, values_object, parameters = helm.at("values"), helm.at("valuesObject"), helm.at("parameters")

        directory = source.at("path")
        if directory.data:
            message = f"the values in that directory are not read. {_USE_HELM_GET_VALUES}"
            if values.data or values_object.data or parameters.data:
                self._warn(directory, f"path: {message}")
            else:
                self.problems.append(Problem("path", ProblemReason.EXTERNAL_VALUES, message, directory.line))

        if values_object.data and values.data:
            self._warn(values, "values has no effect when valuesObject is set, as in Argo CD.")
        self._merge(values_object if values_object.data else values)
        for parameter in parameters.items:
            raw_value = parameter.at("value").data
            text = "" if raw_value is None else str(as_text(raw_value))
            value = text if parameter.at("forceString").data else parse_set_value(text)
            self._set(parameter.at("name").data, value, parameter.line)

        self._read_namespace(spec.at("destination", "namespace"))
        self._check_chart_version(source.at("targetRevision"))

    def read_rke2(self, helm_chart: Document) -> None:
        spec = helm_chart.at("spec")
        self._merge(spec.at("values"))
        self._merge(spec.at("valuesContent"))
        for sibling in self.siblings:
            if sibling.kind == "HelmChartConfig" and installs_gpu_operator(sibling):
                self._merge(sibling.at("spec", "valuesContent"))
                self.consumed.append(sibling)
        for secret in spec.at("valuesSecrets").items:
            self._reject_external_values("valuesSecrets", f"the Secret {secret.at('name').data}", secret.line)
        overrides = spec.at("set")
        if isinstance(overrides.data, dict):
            for path, value in overrides.data.items():
                self._set(path, parse_set_value(value) if isinstance(value, str) else value, overrides.at(path).line)
        self._read_namespace(spec.at("targetNamespace"))
        self._check_chart_version(spec.at("version"))

    def _find_argo_source(self, spec: Document) -> Document | None:
        """Return the one source that installs the chart, or else record a problem and return None."""
        sources = _argo_sources(spec)
        candidates = [
            source for source in sources if _CHART_NAME.search(str(source.at("chart").data or source.at("path").data))
        ]
        if not candidates:
            candidates = [source for source in sources if source.at("helm").data]
        if len(candidates) == 1:
            return candidates[0]
        message = f"{len(candidates)} of the Application's sources could be the gpu-operator chart. Keep exactly one."
        self.problems.append(Problem("", ProblemReason.CONFLICT, message, spec.line))
        return None

    def _read_values_from(self, reference: Document) -> None:
        """Read one entry of Flux's valuesFrom, which must refer to a ConfigMap in the same file."""
        kind, name = reference.kind, reference.at("name").data
        key = str(reference.at("valuesKey").data or "values.yaml")
        config_map = self._find_config_map(name) if kind == CONFIG_MAP.name else None
        if config_map is None or not isinstance(config_map.at("data", key).data, str):
            self._reject_external_values("valuesFrom", f"the {kind} {name}", reference.line)
            return
        content = config_map.at("data", key)
        self.consumed.append(config_map)
        # The limit on the file's size is not enough, because many entries can refer to the same ConfigMap.
        self.referenced_bytes += len(content.data)
        if self.referenced_bytes > MAX_BYTES or len(self.consumed) > _MAX_VALUES_FROM:
            limits = f"{_MAX_VALUES_FROM} entries and {MAX_BYTES // 1_000_000} MB"
            message = f"{self.label}, line {reference.line}: valuesFrom is limited to {limits}."
            raise SourceFileError(ProblemReason.TOO_MANY_VALUES, message, reference.line)
        target_path = reference.at("targetPath").data
        if target_path:
            self._set(target_path, parse_set_value(content.data), content.line)
        else:
            self._merge(content)

    def _find_config_map(self, name: Any) -> Document | None:
        for sibling in self.siblings:
            if sibling.kind == CONFIG_MAP.name and sibling.name == name:
                return sibling
        return None

    def _merge(self, values: Document) -> None:
        """Merge a mapping, or a string of YAML, over the values so far."""
        documents = [values]
        if isinstance(values.data, str):
            # The line numbers assume a block scalar, which starts on the line after its key.
            documents = parse_documents(values.data, self.label, line_offset=values.line)
        if len(documents) > 1 or not all(isinstance(document.data, dict | None) for document in documents):
            self.problems.append(Problem("", ProblemReason.WRONG_TYPE, "the values must be one mapping.", values.line))
        elif documents and documents[0].data:
            self.values = merged(self.values, documents[0].data)
            self.source_map = self.source_map.merged_with(documents[0].source_map)

    def _set(self, path: Any, value: Any, line: int) -> None:
        try:
            set_value(self.values, self.source_map, parse_set_path(str(path)), value, line)
        except ValueError as error:
            self.problems.append(Problem("", ProblemReason.INVALID_VALUE, f"{error}.", line))

    def _read_namespace(self, namespace: Document) -> None:
        if not namespace.data:
            return
        if re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", str(namespace.data)):
            self.namespace = str(namespace.data)
        else:
            self._warn(namespace, "this namespace is a placeholder or not valid, and is not used. Set namespace.")

    def _check_chart_version(self, version: Document) -> None:
        """Warn if the wrapper pins a different minor version of the chart than the one that our defaults follow."""
        pinned = re.match(r"v?(?P<major_minor>\d+\.\d+)\.\d+", str(version.data))
        if pinned and not CHART_VERSION.startswith(f"v{pinned['major_minor']}."):
            self._warn(version, f"the chart is pinned to {pinned[0]}, but unset values default as in {CHART_VERSION}.")

    def _reject_value_files(self, parent: Document, *fields: str) -> None:
        for field in fields:
            if parent.at(field).data:
                self._reject_external_values(field, "other files", parent.at(field).line)

    def _reject_external_values(self, field: str, holder: str, line: int) -> None:
        message = f"values are held in {holder}. {_USE_HELM_GET_VALUES}"
        self.problems.append(Problem(field, ProblemReason.EXTERNAL_VALUES, message, line))

    def _warn(self, subject: Document, message: str) -> None:
        self.warnings.append(f"{self.label}, line {subject.line}: {message}")
