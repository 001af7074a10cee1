"""Finds the chart's values in what installs it: a Flux HelmRelease, an Argo CD Application, or RKE2's HelmChart."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .._api.cluster_policy import CHART_VERSION
from .._api.scalars import as_text
from .._common.data import Json, dig, merged
from .._common.errors import FleetError
from .._common.limits import MAX_BYTES
from .._k8s.kinds import CONFIG_MAP
from .chart import from_values, umbrella_key
from .helm_set import location_of, set_at, typed
from .parse import PLACEHOLDER, SpecInput
from .yaml_file import Document, SourceMap, documents_in

RELEASE_KINDS = ("HelmRelease", "Application", "HelmChart", "HelmChartConfig")
# What stands beside a release only to serve it.
SCAFFOLDING = ("Namespace", "HelmRepository", "OCIRepository", "GitRepository", "AppProject")
_CHART = re.compile(r"(?i)gpu-?operator")
_MOST_REFERENCES = 20
_GET_VALUES = "Give the output of `helm get values` instead, or put those values into this file."


def installs_the_chart(release: Document) -> bool:
    spec = release.at("spec")
    names = [spec.at(*path).data for path in (("chart",), ("chart", "spec", "chart"), ("chartRef", "name"))]
    names += [source.at(key).data for source in _argo_sources(spec) for key in ("chart", "path")]
    # An umbrella chart can have any name, and a HelmChartConfig has its chart's.
    texts = [*names, release.at("metadata", "name").data]
    return any(isinstance(one, str) and _CHART.search(one) for one in texts) or bool(
        umbrella_key(spec.at("values").data)
    )


def from_release(release: Document, label: str, beside: Sequence[Document]) -> tuple[SpecInput, list[Document]]:
    """The input, and the documents `beside` it that it has used up."""
    reader = _Reader(label, beside)
    {"HelmRelease": reader.flux, "Application": reader.argo}.get(release.data["kind"], reader.rancher)(release)
    given = from_values(Document(reader.values, reader.places), label)
    said: dict[str, Any] = {"problems": reader.problems + given.problems, "warnings": reader.warnings + given.warnings}
    return replace(given, **said, namespace=reader.namespace, is_substituted=reader.is_substituted), reader.used


def _argo_sources(spec: Document) -> list[Document]:
    return spec.at("sources").items or [spec.at("source")]


def _unescaped(value: Any) -> Any:
    """Flux turns $${x} into ${x}."""
    if isinstance(value, dict):
        return {key: _unescaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_unescaped(item) for item in value]
    return value.replace("$${", "${") if isinstance(value, str) else value


class _Reader:
    def __init__(self, label: str, beside: Sequence[Document]) -> None:
        self.label, self.beside = label, beside
        self.values: Json = {}
        self.places, self.namespace, self.is_substituted = SourceMap(), "", False
        self.problems: list[str] = []
        self.warnings: list[str] = []
        self.used: list[Document] = []
        self.referenced_bytes = 0

    def flux(self, release: Document) -> None:
        spec = release.at("spec")
        sources = spec.at("valuesFrom").items
        for source in (one for one in sources if not one.at("targetPath").data):
            self._values_from(source)
        self._merge(spec.at("values"))
        # These win even over the inline values.
        for source in (one for one in sources if one.at("targetPath").data):
            self._values_from(source)
        self._refuse_files(spec.at("chart", "spec"), "valuesFiles", "valuesFile")
        self.is_substituted = bool(PLACEHOLDER.search(str(self.values)))
        self.values = self.values if self.is_substituted else _unescaped(self.values)
        target = spec.at("targetNamespace")
        self._note(target if target.data else release.at("metadata", "namespace"), spec.at("chart", "spec", "version"))
        if (renderers := spec.at("postRenderers")).data:
            self._warn(renderers, "postRenderers have no effect. Use an operand's podPatch.")

    def argo(self, release: Document) -> None:
        sources = _argo_sources(release.at("spec"))
        named = [one for one in sources if _CHART.search(str(one.at("chart").data or one.at("path").data))]
        chosen = named or [one for one in sources if one.at("helm").data]
        if len(chosen) != 1:
            self._refuse(release.at("spec"), f"{len(chosen)} of its sources could be the gpu-operator chart. Keep one.")
            return
        helm = chosen[0].at("helm")
        self._refuse_files(helm, "valueFiles", "fileParameters")
        if (path := chosen[0].at("path")).data:
            tell = (
                self._warn
                if any(helm.at(name).data for name in ("values", "valuesObject", "parameters"))
                else self._refuse
            )
            tell(path, f"path: the values in that directory are not read. {_GET_VALUES}")
        if helm.at("valuesObject").data and helm.at("values").data:
            self._warn(helm.at("values"), "values has no effect beside valuesObject, as in Argo CD.")
        self._merge(helm.at("valuesObject" if helm.at("valuesObject").data else "values"))
        for parameter in helm.at("parameters").items:
            text = str(as_text(parameter.at("value").data if parameter.at("value").data is not None else ""))
            self._set(parameter, parameter.at("name").data, text if parameter.at("forceString").data else typed(text))
        self._note(release.at("spec", "destination", "namespace"), chosen[0].at("targetRevision"))

    def rancher(self, release: Document) -> None:
        spec = release.at("spec")
        self._merge(spec.at("values"))
        self._merge(spec.at("valuesContent"))
        for config in (
            one for one in self.beside if one.at("kind").data == "HelmChartConfig" and installs_the_chart(one)
        ):
            self._merge(config.at("spec", "valuesContent"))
            self.used.append(config)
        for secret in spec.at("valuesSecrets").items:
            self._refuse(
                secret, f"valuesSecrets: values are held in the Secret {secret.at('name').data}. {_GET_VALUES}"
            )
        for name, value in spec.data["set"].items() if isinstance(dig(spec.data, "set"), dict) else ():
            self._set(spec.at("set", name), name, typed(value) if isinstance(value, str) else value)
        self._note(spec.at("targetNamespace"), spec.at("version"))

    def _values_from(self, source: Document) -> None:
        kind, name, key, target = (source.at(part).data for part in ("kind", "name", "valuesKey", "targetPath"))
        same = (one for one in self.beside if (one.at("kind").data, one.at("metadata", "name").data) == (kind, name))
        holder = next(same, None) if kind == CONFIG_MAP.name else None
        text = holder.at("data", str(key or "values.yaml")) if holder else None
        if not (holder and text and isinstance(text.data, str)):
            self._refuse(source, f"valuesFrom: values are held in the {kind} {name}. {_GET_VALUES}")
            return
        self.used.append(holder)
        # One ConfigMap can be named many times.
        self.referenced_bytes += len(text.data)
        if self.referenced_bytes > MAX_BYTES or len(self.used) > _MOST_REFERENCES:
            limits = f"{_MOST_REFERENCES} entries and {MAX_BYTES // 1_000_000} MB"
            raise FleetError(f"{self.label}, line {source.places.line}: valuesFrom is limited to {limits}.")
        if target:
            self._set(text, target, typed(text.data))
        else:
            self._merge(text)

    def _merge(self, values: Document) -> None:
        """Text is taken to start on the line after its key, as a block does."""
        found = documents_in(values.data, self.label, values.places.line) if isinstance(values.data, str) else [values]
        if len(found) > 1 or not all(isinstance(one.data, dict | None) for one in found):
            self._refuse(values, "the values must be one mapping.")
        elif found and found[0].data:
            self.values, self.places = merged(self.values, found[0].data), self.places.overlaid(found[0].places)

    def _set(self, where: Document, name: Any, value: Any) -> None:
        try:
            set_at(self.values, self.places, location_of(str(name)), value, where.places.line)
        except ValueError as error:
            self._refuse(where, f"the parameter's name is wrong: {error}.")

    def _note(self, namespace: Document, version: Document) -> None:
        if re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", str(namespace.data or "")):
            self.namespace = str(namespace.data)
        elif namespace.data:
            self._warn(namespace, "this namespace is a placeholder or not valid, and is not used. Set namespace.")
        pinned = re.match(r"v?(\d+\.\d+)\.\d+", str(version.data))
        if pinned and not CHART_VERSION.startswith(f"v{pinned[1]}."):
            self._warn(version, f"it pins the chart {pinned[0]}, but what it leaves out is as in {CHART_VERSION}.")

    def _refuse_files(self, holder: Document, *names: str) -> None:
        for name in (one for one in names if holder.at(one).data):
            self._refuse(holder.at(name), f"{name}: those values are in other files. {_GET_VALUES}")

    def _refuse(self, where: Document, finding: str) -> None:
        self.problems.append(f"line {where.places.line}: {finding}")

    def _warn(self, where: Document, finding: str) -> None:
        self.warnings.append(f"{self.label}, line {where.places.line}: {finding}")
