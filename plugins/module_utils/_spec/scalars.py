"""Field types. They check what Kubernetes would refuse later, so that every mistake shows before the first write.

For the fields that NVIDIA's CRD has, the checks stay out of ours, which must accept whatever theirs accepts.
"""

from __future__ import annotations

import re
from datetime import date
from decimal import Decimal
from ipaddress import ip_address
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, WithJsonSchema

from .._selectors import Selector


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


def matching(pattern: str, expected: str, max_length: int = 4096) -> AfterValidator:
    def check(value: str) -> str:
        if len(value) > max_length:
            raise ValueError(f"is {len(value)} characters long; the limit is {max_length}")
        if not re.fullmatch(pattern, value):
            raise ValueError(f"{value!r} is not {expected}")
        return value

    return AfterValidator(check)


def one_of(*choices: str) -> AfterValidator:
    return matching("|".join(choices), "one of " + ", ".join(choices))


_QUANTITY = re.compile(r"(?a)\+?((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2}$)?)([KMGTPE]i|[numkMGTPE])?")
_UNITS = {
    **{unit: Decimal(1000) ** power for power, unit in enumerate(["n", "u", "m", None, *"kMGTPE"], -3)},
    **{f"{unit}i": Decimal(1024) ** power for power, unit in enumerate("KMGTPE", 1)},
}


def amount(quantity: str) -> Decimal:
    parts = _QUANTITY.fullmatch(quantity)
    if not parts:
        raise ValueError(f"{quantity!r} is not a quantity such as 500m or 1Gi")
    return Decimal(parts[1]) * _UNITS[parts[2]]


def _quantity(value: Any) -> str:
    text = repr(float(value)) if isinstance(value, float) else str(as_text(value))
    amount(text)
    return text


def int_or_percent(value: Any) -> int | str:
    text = str(as_text(value))
    if not re.fullmatch(r"\d{1,9}|(100|\d{1,2})%", text):
        raise ValueError(f"{text!r} is not a whole number or a percentage up to 100%")
    return text if text.endswith("%") else int(text)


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
_DNS_NAME = rf"{_DNS_LABEL}(\.{_DNS_LABEL})*"
_LABEL_PART = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
_INT_OR_STRING = WithJsonSchema(
    {"anyOf": [{"type": "integer"}, {"type": "string"}], "x-kubernetes-int-or-string": True}
)


def _address(text: str) -> str:
    try:
        return str(ip_address(text))
    except ValueError:
        raise ValueError("must be an IP address, such as 127.0.0.1, or :: for all of them") from None


Text = Annotated[str, BeforeValidator(as_text)]
Name = Annotated[Text, matching(_DNS_NAME, "a Kubernetes name (lower-case letters, digits, '-' and '.')", 253)]
ShortName = Annotated[Text, matching(_DNS_LABEL, "a DNS label (lower-case letters, digits and '-')", 63)]
LabelKey = Annotated[Text, matching(rf"(?a)({_DNS_NAME}/)?{_LABEL_PART}", "a valid key, such as example.com/team", 317)]
LabelValue = Annotated[
    Text, matching(rf"(?a)({_LABEL_PART})?", "a label value (letters, digits, '-', '_' and '.')", 63)
]
FileName = Annotated[Text, matching(r"(?a)[-\w.]+", "a ConfigMap key (letters, digits, '-', '_' and '.')", 253)]
HostPath = Annotated[Text, matching(r"(?!.*/\.\.(/|$))/.*", "an absolute path without '..'")]
Duration = Annotated[Text, matching(r"0|(\d+(y|w|d|h|ms|m|s))+", "a duration such as 15s")]
PullPolicy = Annotated[Text, one_of("Always", "IfNotPresent", "Never")]
AccountName = Annotated[Name, WithJsonSchema({"type": "string", "maxLength": 253, "pattern": f"^({_DNS_NAME})?$"})]
Repository = Annotated[Text, matching(r"(?a)\w[-\w.:/]*(?<!/)(?<!:)", "an image repository such as nvcr.io/nvidia")]
Mirror = Annotated[
    Text,
    matching(
        r"(?a)(localhost|[\w-]+(?=[.:]))[-\w.]*(:\d+)?(/[a-z0-9][-\w.]*)*", "a registry such as mirror.example.com/gpu"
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
Quantity = Annotated[str, PlainValidator(_quantity), _INT_OR_STRING]
IntOrPercent = Annotated[int | str, PlainValidator(int_or_percent), _INT_OR_STRING]
Labels = dict[Annotated[LabelKey, AfterValidator(_not_the_controllers)], LabelValue]
Annotations = dict[LabelKey, Text]
Files = dict[FileName, Text]
# Handed on as it is; the API server or the operand judges it.
Verbatim = Annotated[
    dict[str, Any],
    BeforeValidator(_plain),
    WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True}),
]
