"""A role's variables, checked. They end up in command lines and in other programs' files, so each has a narrow form."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, TypeVar

from ansible.module_utils.common import validation

from ..base import HostError, Json

T = TypeVar("T")
_URL = r"(https?|ftp|file):/[^\s\"'\\#$]+"
_LOGIN = re.compile(r"(?<=://).*@", re.DOTALL)


class Settings:
    """An unanswered question of a survey arrives as an empty string, which counts as unset."""

    def __init__(self, role: str, values: Json) -> None:
        self.role, self._values = role, values

    def name(self, key: str) -> str:
        return f"{self.role}_{key}"

    def raw(self, key: str) -> Any:
        value = self._values.get(key)
        return None if value == "" else value

    def refusal(self, key: str, finding: str) -> HostError:
        return HostError(f"{self.name(key)} {finding}. Nothing was changed.")

    def flag(self, key: str, *, unset: bool = False) -> bool:
        return self._as(key, validation.check_type_bool, "true or false", unset)

    def seconds(self, key: str, *, unset: int) -> int:
        return int(self.text(key, r"\d{1,6}", "a number of seconds") or unset)

    def choice(self, key: str, *choices: str) -> str:
        return self.text(key, "|".join(choices), f"one of {', '.join(choices)}") or choices[0]

    def url(self, key: str) -> str:
        return self.text(key, _URL, "a URL").rstrip("/")

    def text(self, key: str, form: str, meaning: str) -> str:
        value = self.raw(key)
        if isinstance(value, float):
            way = "Put it in quotes, and in an INI inventory in both kinds, as \"'550.120'\""
            raise self.refusal(key, f"was read as the number {value}, which may have lost a zero. {way}")
        return "" if value is None else self._matching(key, value, form, meaning)

    def texts(self, key: str, form: str, meaning: str) -> list[str]:
        items: list[Any] = self._as(key, validation.check_type_list, "a list", [])
        return [self._matching(key, item, form, f"a list of {meaning}") for item in items]

    def assignments(self, key: str, value_form: str, meaning: str) -> dict[str, str]:
        given: Json = self._as(key, validation.check_type_dict, "a mapping", {})
        return {
            self._matching(key, name, r"[A-Za-z]\w*", "a mapping whose keys are plain names"): self._matching(
                key, int(value) if isinstance(value, bool) else value, value_form, f"a mapping to {meaning}"
            )
            for name, value in given.items()
        }

    def _as(self, key: str, convert: Callable[[Any], T], meaning: str, unset: T) -> T:
        try:
            return unset if self.raw(key) is None else convert(self.raw(key))
        except TypeError:
            raise self.refusal(key, f"must be {meaning}") from None

    def _matching(self, key: str, value: Any, form: str, meaning: str) -> str:
        text = str(value).strip()
        if not isinstance(value, (str, int)) or not re.fullmatch(form, text, re.ASCII):
            raise self.refusal(key, f"must be {meaning}, and {_LOGIN.sub('', text)[:100]!r} does not fit")
        return text
