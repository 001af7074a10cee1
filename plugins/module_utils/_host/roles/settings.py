"""This module validates a role's variables.

Their values end up in command lines and in other programs' files, so each must match a narrow pattern.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import unquote

from ansible.module_utils.common import validation

from ..base import HostError, Json

T = TypeVar("T")
_URL = r"(https?|ftp|file):/[^\s\"'\\#$]+"
_CREDENTIALS = re.compile(r"(?<=://).*@", re.DOTALL)
# A token often stands alone, in place of the user name.
_PASSWORD = re.compile(r"://(?:[^/@:]*:(?=\S+@)|(?=[^/]+@))(\S+)@")


def passwords_in(values: Json) -> set[str]:
    """Return the passwords in the URLs among the values, as they are written and as they are sent."""
    passwords = {password for value in values.values() for password in _PASSWORD.findall(str(value))}
    return passwords | set(map(unquote, passwords))


class Settings:
    """This class reads the variables of one role, which are given without the role's prefix.

    An empty string counts as unset, because AWX sends one for an unanswered survey question.
    """

    def __init__(self, role: str, values: Json) -> None:
        self.role, self._values = role, values

    def name(self, key: str) -> str:
        return f"{self.role}_{key}"

    def raw(self, key: str) -> Any:
        value = self._values.get(key)
        return None if value == "" else value

    def invalid(self, key: str, problem: str) -> HostError:
        return HostError(f"{self.name(key)} {problem}. Nothing was changed.")

    def flag(self, key: str, *, default: bool = False) -> bool:
        return self._convert(key, validation.check_type_bool, "true or false", default)

    def seconds(self, key: str, *, default: int) -> int:
        return int(self.text(key, r"\d{1,6}", "a number of seconds") or default)

    def choice(self, key: str, *choices: str) -> str:
        """Return the chosen value. The first choice is the default."""
        return self.text(key, "|".join(choices), f"one of {', '.join(choices)}") or choices[0]

    def url(self, key: str) -> str:
        return self.text(key, _URL, "a URL").rstrip("/")

    def text(self, key: str, pattern: str, expected: str) -> str:
        """Return the value, or an empty string if it is unset. `expected` describes `pattern` in the error message."""
        value = self.raw(key)
        if isinstance(value, float):
            remediation = "Put it in quotes. An INI inventory needs both kinds, as in \"'550.120'\""
            raise self.invalid(key, f"was read as the number {value}, which may have lost a zero. {remediation}")
        return "" if value is None else self._validate(key, value, pattern, expected)

    def text_list(self, key: str, pattern: str, expected: str) -> list[str]:
        items: list[Any] = self._convert(key, validation.check_type_list, "a list", [])
        return [self._validate(key, item, pattern, f"a list of {expected}") for item in items]

    def text_mapping(self, key: str, value_pattern: str, expected: str) -> dict[str, str]:
        mapping: Json = self._convert(key, validation.check_type_dict, "a mapping", {})
        return {
            self._validate(key, name, r"[A-Za-z]\w*", "a mapping whose keys are plain names"): self._validate(
                key, int(value) if isinstance(value, bool) else value, value_pattern, f"a mapping to {expected}"
            )
            for name, value in mapping.items()
        }

    def _convert(self, key: str, convert: Callable[[Any], T], expected: str, default: T) -> T:
        try:
            return default if self.raw(key) is None else convert(self.raw(key))
        except TypeError:
            raise self.invalid(key, f"must be {expected}") from None

    def _validate(self, key: str, value: Any, pattern: str, expected: str) -> str:
        text = str(value).strip()
        if not isinstance(value, (str, int)) or not re.fullmatch(pattern, text, re.ASCII):
            raise self.invalid(key, f"must be {expected}, not {_CREDENTIALS.sub('', text)[:100]!r}")
        return text
