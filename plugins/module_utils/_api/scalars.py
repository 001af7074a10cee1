"""Field types. They check what Kubernetes would refuse later, so that every mistake shows before the first write.

The CRDs repeat the patterns and the ranges, so that kubectl is refused too.
"""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from ipaddress import ip_address
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, WithJsonSchema

from .._k8s.selectors import Selector

_LONGEST_QUOTE = 320


class TypedInt(int):
    """A number from a file, which remembers its digits: `0300` is not `192` where text is wanted."""

    text: str


class TypedFloat(float):
    """As `TypedInt`: `580.10` is not `580.1`."""

    text: str


def as_text(value: Any) -> Any:
    if isinstance(value, TypedInt | TypedFloat):
        return value.text
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | date):
        return str(value)
    if isinstance(value, float):
        raise ValueError("YAML read this as a decimal number, which drops digits (580.10 becomes 580.1). Quote it")
    return value


def _quoted(text: str) -> str:
    """A long text is not cut, since a part of a secret would not be recognised and hidden."""
    return repr(text) if len(text) <= _LONGEST_QUOTE else f"this text of {len(text)} characters"


@dataclass(frozen=True)
class Pattern:
    """A check of a text. The CRD makes it too, with `for_crd`, since Go's patterns cannot look around."""

    pattern: str
    expected: str
    max_length: int
    for_crd: str

    def __call__(self, value: str) -> str:
        if len(value) > self.max_length:
            raise ValueError(f"is {len(value)} characters long; the limit is {self.max_length}")
        if not re.fullmatch(self.pattern, value):
            raise ValueError(f"{_quoted(value)} is not {self.expected}")
        return value


def matching(pattern: str, expected: str, max_length: int = 4096, for_crd: str = "") -> AfterValidator:
    return AfterValidator(Pattern(pattern, expected, max_length, for_crd or pattern.removeprefix("(?a)")))


def one_of(*choices: str) -> AfterValidator:
    return matching("|".join(choices), "one of " + ", ".join(choices))


_QUANTITY = re.compile(r"(?a)\+?((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2}$)?)([KMGTPE]i|[numkMGTPE])?")
_INT_OR_PERCENT = r"\d{1,9}|(100|\d{1,2})%"
_UNITS = {
    **{unit: Decimal(1000) ** power for power, unit in enumerate(["n", "u", "m", None, *"kMGTPE"], -3)},
    **{f"{unit}i": Decimal(1024) ** power for power, unit in enumerate("KMGTPE", 1)},
}


def amount(quantity: str) -> Decimal:
    parts = _QUANTITY.fullmatch(quantity)
    if not parts:
        raise ValueError(f"{_quoted(quantity)} is not a quantity such as 500m or 1Gi")
    return Decimal(parts[1]) * _UNITS[parts[2]]


def _quantity(value: Any) -> str:
    text = repr(float(value)) if isinstance(value, float) else str(as_text(value))
    amount(text)
    return text


def int_or_percent(value: Any) -> int | str:
    text = str(as_text(value))
    if not re.fullmatch(_INT_OR_PERCENT, text):
        raise ValueError(f"{_quoted(text)} is not a whole number or a percentage up to 100%")
    return text if text.endswith("%") else int(text)


def scaled(limit: int | str, total: int) -> int:
    """A count, or a percentage of `total` that is rounded up."""
    return math.ceil(int(limit.removesuffix("%")) * total / 100) if isinstance(limit, str) else limit


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(as_text(key)): _plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, TypedInt):
        return int(value) if str(int(value)) == value.text else value.text
    if isinstance(value, TypedFloat):
        return float(value) if repr(float(value)) == value.text else value.text
    return str(value) if isinstance(value, date) else value


def _not_the_controllers(key: str) -> str:
    if key in ("controller-revision-hash", "pod-template-generation", "pod-template-hash"):
        raise ValueError("Kubernetes sets this label itself")
    return key


def _selector(text: str) -> str:
    Selector.parse(text)
    return text


_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
DNS_NAME = rf"{_DNS_LABEL}(\.{_DNS_LABEL})*"
_LABEL_PART = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
_INT_OR_STRING = {"anyOf": [{"type": "integer"}, {"type": "string"}], "x-kubernetes-int-or-string": True}


def _address(text: str) -> str:
    try:
        return str(ip_address(text))
    except ValueError:
        raise ValueError("must be an IP address, such as 127.0.0.1, or :: for all of them") from None


Text = Annotated[str, BeforeValidator(as_text)]
Name = Annotated[Text, matching(DNS_NAME, "a Kubernetes name (lower-case letters, digits, '-' and '.')", 253)]
ShortName = Annotated[Text, matching(_DNS_LABEL, "a DNS label (lower-case letters, digits and '-')", 63)]
LabelKey = Annotated[Text, matching(rf"(?a)({DNS_NAME}/)?{_LABEL_PART}", "a valid key, such as example.com/team", 317)]
LabelValue = Annotated[
    Text, matching(rf"(?a)({_LABEL_PART})?", "a label value (letters, digits, '-', '_' and '.')", 63)
]
FileName = Annotated[Text, matching(r"(?a)[-\w.]+", "a ConfigMap key (letters, digits, '-', '_' and '.')", 253)]
HostPath = Annotated[Text, matching(r"(?!.*/\.\.(/|$))/.*", "an absolute path without '..'", for_crd="/.*")]
Duration = Annotated[Text, matching(r"0|(\d+(y|w|d|h|ms|m|s))+", "a duration such as 15s")]
PullPolicy = Annotated[Text, one_of("Always", "IfNotPresent", "Never")]
Repository = Annotated[Text, matching(r"(?a)\w([-\w.:/]*[-\w.])?", "an image repository such as nvcr.io/nvidia")]
Mirror = Annotated[
    Text,
    matching(
        r"(?a)(localhost|[\w-]+(?=[.:]))[-\w.]*(:\d+)?(/[a-z0-9][-\w.]*)*",
        "a registry such as mirror.example.com/gpu",
        for_crd=r"[\w-][-\w.]*(:\d+)?(/[a-z0-9][-\w.]*)*",
    ),
    Field(description="A registry, with a path or without, that takes the place of every image's own."),
]
ImageName = Annotated[Text, matching(r"(?a)\w[-\w.:/@]*", "an image such as registry.example.com/name:1")]
Tag = Annotated[Text, matching(r"(?a)sha256:[0-9a-f]{64}|\w[-\w.]{0,127}(@sha256:[0-9a-f]{64})?", "an image tag")]
SelectorText = Annotated[Text, matching(r"(?s).*", "a label selector"), AfterValidator(_selector)]
Count = Annotated[int, Field(ge=0)]
Port = Annotated[int, Field(ge=0, le=65535)]
FixedPort = Annotated[int, Field(ge=1, le=65535)]
Address = Annotated[Text, AfterValidator(_address)]
LeaseSeconds = Annotated[int, Field(ge=3, le=3600)]
Quantity = Annotated[
    str,
    PlainValidator(_quantity),
    WithJsonSchema({**_INT_OR_STRING, "pattern": r"^\+?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2}|[KMGTPE]i|[numkMGTPE])?$"}),
]
IntOrPercent = Annotated[
    int | str,
    PlainValidator(int_or_percent),
    WithJsonSchema({**_INT_OR_STRING, "minimum": 0, "pattern": f"^({_INT_OR_PERCENT})?$"}),
]
Labels = dict[Annotated[LabelKey, AfterValidator(_not_the_controllers)], LabelValue]
Annotations = dict[LabelKey, Text]
Files = dict[FileName, Text]
# Handed on as it is; the API server or the operand judges it.
Verbatim = Annotated[
    dict[str, Any],
    BeforeValidator(_plain),
    WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True}),
]
