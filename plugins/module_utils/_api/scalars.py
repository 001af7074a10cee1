"""This module defines the types of spec fields and module options.

Each type rejects what Kubernetes would reject later, so that every mistake is reported before the first write.
The CRDs repeat the patterns and ranges, so that they also apply to edits made with kubectl.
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

_MAX_QUOTED_LENGTH = 320


class TypedInt(int):
    """This integer remembers how a file spelled it, so that a string field gets `0300` and not `192`."""

    text: str


class TypedFloat(float):
    """This float remembers how a file spelled it, so that a string field gets `580.10` and not `580.1`."""

    text: str


def as_text(value: Any) -> Any:
    """Convert a scalar to the string that the user wrote. Raise ValueError for a float whose digits are lost."""
    if isinstance(value, TypedInt | TypedFloat):
        return value.text
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | date):
        return str(value)
    if isinstance(value, float):
        raise ValueError("YAML read this as a decimal number, which drops digits (580.10 becomes 580.1). Quote it")
    return value


def _quote(text: str) -> str:
    """Quote `text` for a message. A long text is omitted, because redaction would miss a truncated secret."""
    return repr(text) if len(text) <= _MAX_QUOTED_LENGTH else f"this text of {len(text)} characters"


@dataclass(frozen=True)
class Pattern:
    """This validator matches a string against a regular expression."""

    pattern: str
    # This completes the message "... is not", as in "a label value".
    expected: str
    max_length: int
    # The CRD has its own pattern, because Go's regular expressions lack lookarounds and Python's flags.
    crd_pattern: str

    def __call__(self, value: str) -> str:
        if len(value) > self.max_length:
            raise ValueError(f"is {len(value)} characters long; the limit is {self.max_length}")
        if not re.fullmatch(self.pattern, value):
            raise ValueError(f"{_quote(value)} is not {self.expected}")
        return value


def matching(pattern: str, expected: str, max_length: int = 4096, crd_pattern: str = "") -> AfterValidator:
    """Return a validator that requires the whole string to match `pattern`."""
    return AfterValidator(Pattern(pattern, expected, max_length, crd_pattern or pattern.removeprefix("(?a)")))


def one_of(*choices: str) -> AfterValidator:
    return matching("|".join(choices), "one of " + ", ".join(choices))


_QUANTITY = re.compile(r"(?a)\+?((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2}$)?)([KMGTPE]i|[numkMGTPE])?")
_INT_OR_PERCENT = r"\d{1,9}|(100|\d{1,2})%"
_UNITS = {
    **{unit: Decimal(1000) ** power for power, unit in enumerate(["n", "u", "m", None, *"kMGTPE"], -3)},
    **{f"{unit}i": Decimal(1024) ** power for power, unit in enumerate("KMGTPE", 1)},
}


def parse_quantity(quantity: str) -> Decimal:
    """Return the numeric value of a Kubernetes quantity, or raise ValueError."""
    match = _QUANTITY.fullmatch(quantity)
    if not match:
        raise ValueError(f"{_quote(quantity)} is not a quantity such as 500m or 1Gi")
    number, unit = match.groups()
    return Decimal(number) * _UNITS[unit]


def _validate_quantity(value: Any) -> str:
    text = repr(float(value)) if isinstance(value, float) else str(as_text(value))
    parse_quantity(text)
    return text


def parse_int_or_percent(value: Any) -> int | str:
    """Return a count as an integer and a percentage as a string. Raise ValueError for anything else."""
    text = str(as_text(value))
    if not re.fullmatch(_INT_OR_PERCENT, text):
        raise ValueError(f"{_quote(text)} is not a whole number or a percentage up to 100%")
    return text if text.endswith("%") else int(text)


def resolve_int_or_percent(limit: int | str, total: int) -> int:
    """Convert a count, or a percentage of `total`, to a count. A percentage is rounded up."""
    if isinstance(limit, str):
        return math.ceil(int(limit.removesuffix("%")) * total / 100)
    return limit


def _to_json(value: Any) -> Any:
    """Convert YAML data to JSON without nulls in maps. A number becomes a string if its spelling would change."""
    if isinstance(value, dict):
        return {str(as_text(key)): _to_json(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_to_json(item) for item in value]
    if isinstance(value, TypedInt):
        return int(value) if str(int(value)) == value.text else value.text
    if isinstance(value, TypedFloat):
        return float(value) if repr(float(value)) == value.text else value.text
    return str(value) if isinstance(value, date) else value


def _reject_controller_label(key: str) -> str:
    if key in ("controller-revision-hash", "pod-template-generation", "pod-template-hash"):
        raise ValueError("Kubernetes sets this label itself")
    return key


def _validate_selector(text: str) -> str:
    Selector.parse(text)
    return text


_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
DNS_NAME = rf"{_DNS_LABEL}(\.{_DNS_LABEL})*"
_LABEL_PART = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
_INT_OR_STRING = {"anyOf": [{"type": "integer"}, {"type": "string"}], "x-kubernetes-int-or-string": True}


def _validate_address(text: str) -> str:
    try:
        return str(ip_address(text))
    except ValueError:
        raise ValueError("must be an IP address, such as 127.0.0.1, or :: for all of them") from None


Text = Annotated[str, BeforeValidator(as_text)]
Name = Annotated[Text, matching(DNS_NAME, "a Kubernetes name (lower-case letters, digits, '-' and '.')", 253)]
DnsLabel = Annotated[Text, matching(_DNS_LABEL, "a DNS label (lower-case letters, digits and '-')", 63)]
LabelKey = Annotated[Text, matching(rf"(?a)({DNS_NAME}/)?{_LABEL_PART}", "a valid key, such as example.com/team", 317)]
LabelValue = Annotated[
    Text, matching(rf"(?a)({_LABEL_PART})?", "a label value (letters, digits, '-', '_' and '.')", 63)
]
FileName = Annotated[Text, matching(r"(?a)[-\w.]+", "a ConfigMap key (letters, digits, '-', '_' and '.')", 253)]
HostPath = Annotated[Text, matching(r"(?!.*/\.\.(/|$))/.*", "an absolute path without '..'", crd_pattern="/.*")]
Duration = Annotated[Text, matching(r"0|(\d+(y|w|d|h|ms|m|s))+", "a duration such as 15s")]
PullPolicy = Annotated[Text, one_of("Always", "IfNotPresent", "Never")]
Repository = Annotated[Text, matching(r"(?a)\w([-\w.:/]*[-\w.])?", "an image repository such as nvcr.io/nvidia")]
Mirror = Annotated[
    Text,
    matching(
        r"(?a)(localhost|[\w-]+(?=[.:]))[-\w.]*(:\d+)?(/[a-z0-9][-\w.]*)*",
        "a registry such as mirror.example.com/gpu",
        crd_pattern=r"[\w-][-\w.]*(:\d+)?(/[a-z0-9][-\w.]*)*",
    ),
    Field(description="This registry, with an optional path, replaces the registry of every image."),
]
ImageName = Annotated[Text, matching(r"(?a)\w[-\w.:/@]*", "an image such as registry.example.com/name:1")]
Tag = Annotated[Text, matching(r"(?a)sha256:[0-9a-f]{64}|\w[-\w.]{0,127}(@sha256:[0-9a-f]{64})?", "an image tag")]
SelectorText = Annotated[Text, matching(r"(?s).*", "a label selector"), AfterValidator(_validate_selector)]
Count = Annotated[int, Field(ge=0)]
Port = Annotated[int, Field(ge=0, le=65535)]
NonZeroPort = Annotated[int, Field(ge=1, le=65535)]
Address = Annotated[Text, AfterValidator(_validate_address)]
LeaseSeconds = Annotated[int, Field(ge=3, le=3600)]
Quantity = Annotated[
    str,
    PlainValidator(_validate_quantity),
    WithJsonSchema({**_INT_OR_STRING, "pattern": r"^\+?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2}|[KMGTPE]i|[numkMGTPE])?$"}),
]
IntOrPercent = Annotated[
    int | str,
    PlainValidator(parse_int_or_percent),
    WithJsonSchema({**_INT_OR_STRING, "minimum": 0, "pattern": f"^({_INT_OR_PERCENT})?$"}),
]
Labels = dict[Annotated[LabelKey, AfterValidator(_reject_controller_label)], LabelValue]
Annotations = dict[LabelKey, Text]
ConfigMapData = dict[FileName, Text]
# A mapping of this type is passed on unchanged, and the API server or the operand validates it.
Verbatim = Annotated[
    dict[str, Any],
    BeforeValidator(_to_json),
    WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True}),
]
