"""Finds the values in a task's arguments that came from a vault, and keeps them off the disks and logs of hosts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from ansible._internal._datatag._tags import Origin
from ansible.errors import AnsibleError
from ansible.parsing.vault import EncryptedString, VaultHelper, is_encrypted_file
from ansible.plugins.action import ActionBase

from ..module_utils._data import Json
from ..module_utils._errors import FleetError
from ..module_utils._secrets import SHORTEST_SECRET

# These hold other hosts' variables, or the same ones again.
_NOT_SEARCHED = ("hostvars", "vars", "groups", "ansible_facts")


class VaultAwareAction(ActionBase):
    # Set it before a module is sent to a host.
    sends_secrets = False

    def vaulted_values(self, task_vars: Json, given: Json | None = None) -> set[str]:
        """A template drops the tags of its parts, so each vaulted variable is also looked for in the arguments."""
        if not self._loader._vault.secrets:
            return set()
        arguments = list(_scalars(given or self._task.args))
        texts = [str(value) for value in arguments]
        variables = _scalars({name: value for name, value in task_vars.items() if name not in _NOT_SEARCHED})
        found = {str(value) for value in arguments if _is_vaulted(value)}
        for variable in filter(_is_vaulted, variables):
            # A variable that is not used may belong to a vault whose password was not given.
            with suppress(AnsibleError):
                secret = str(variable)
                is_long = len(secret) >= SHORTEST_SECRET
                if secret in texts or (is_long and any(secret.strip() in text for text in texts)):
                    found.add(secret if secret in texts else secret.strip())
        return found

    def _is_pipelining_enabled(self, module_style: str, wrap_async: bool = False) -> bool:
        """Without pipelining, a module's arguments are written to a file, which a kill would leave behind."""
        if not self.sends_secrets:
            return super()._is_pipelining_enabled(module_style, wrap_async)
        become = self._connection.become
        if not self._connection.has_pipelining or (become and not become.pipelining):
            raise FleetError(
                "This connection or become method has no pipelining, so values from a vault would be written to the "
                "host's disk. Nothing was changed. Use one that has, such as ssh with sudo."
            )
        return True

    def _update_module_args(self, module_name: str, module_args: Json, *more: Any, **options: Any) -> None:
        super()._update_module_args(module_name, module_args, *more, **options)
        # A module writes its arguments to the host's syslog otherwise.
        if self.sends_secrets:
            module_args["_ansible_no_log"] = True


def _scalars(value: Any) -> Iterator[Any]:
    """Names are left out: they say which field it is, and name objects."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            if key != "name" or VaultHelper.get_ciphertext(item, with_tags=False):
                yield from _scalars(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _scalars(item)
    elif isinstance(value, str | EncryptedString | int | float) and not isinstance(value, bool):
        yield value


def _is_vaulted(value: Any) -> bool:
    origin = Origin.get_tag(value)
    is_inline = bool(VaultHelper.get_ciphertext(value, with_tags=False))
    return is_inline or bool(origin and origin.path and _is_vault_file(origin.path))


@cache
def _is_vault_file(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return bool(is_encrypted_file(file, count=64))
    return False
