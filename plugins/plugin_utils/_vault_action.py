"""Finds the values in a task's arguments that came from a vault, and keeps them off the disks and logs of hosts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import yaml
from ansible._internal._datatag._tags import Origin
from ansible.errors import AnsibleError
from ansible.parsing.vault import EncryptedString, VaultHelper, VaultLib, is_encrypted_file
from ansible.plugins.action import ActionBase

from ..module_utils._common.data import Json
from ..module_utils._common.errors import FleetError
from ..module_utils._common.limits import refuse_oversized
from ..module_utils._common.secrets import MIN_SECRET_LENGTH

# These hold other hosts' variables, or the same ones again.
_NOT_SEARCHED = ("hostvars", "vars", "groups", "ansible_facts")


# What was decrypted while the present task's arguments were templated.
_decrypted: list[str] = []


class VaultAwareAction(ActionBase):
    # Set it before a module is sent to a host.
    sends_secrets = False

    @classmethod
    @contextmanager
    def get_finalize_task_args_context(cls) -> Iterator[None]:
        """The file lookup decrypts a vault and leaves no tag on its result, so each decryption is noted."""
        decrypt = VaultLib.decrypt

        def noting(*arguments: Any, **options: Any) -> bytes:
            content: bytes = decrypt(*arguments, **options)
            _decrypted.append(content.decode(errors="replace"))
            return content

        _decrypted.clear()
        VaultLib.decrypt = noting  # type: ignore[method-assign]
        try:
            yield
        finally:
            VaultLib.decrypt = decrypt  # type: ignore[method-assign]

    def vaulted_values(self, task_vars: Json, given: Json | None = None) -> set[str]:
        """A template drops the tags of its parts, so the content of each vault is also looked for in the arguments."""
        if not self._loader._vault.secrets:
            return set()
        arguments = list(_scalars(given or self._task.args))
        texts = {str(value) for value in arguments}
        contents = list(_decrypted)
        variables = _scalars({name: value for name, value in task_vars.items() if name not in _NOT_SEARCHED})
        for variable in filter(_is_vaulted, variables):
            # A variable that is not used may belong to a vault whose password was not given.
            with suppress(AnsibleError):
                contents.append(str(variable))
        return {str(value) for value in arguments if _is_vaulted(value)} | {
            part
            for content in contents
            for part in _parts(content)
            if part in texts or (len(part) >= MIN_SECRET_LENGTH and any(part in text for text in texts))
        }

    @property
    def can_pipeline(self) -> bool:
        become = self._connection.become
        return bool(self._connection.has_pipelining and (not become or become.pipelining))

    def _is_pipelining_enabled(self, module_style: str, wrap_async: bool = False) -> bool:
        """Without pipelining, a module's arguments are written to a file, which a kill would leave behind."""
        return (self.sends_secrets and self.can_pipeline) or super()._is_pipelining_enabled(module_style, wrap_async)

    def _update_module_args(self, module_name: str, module_args: Json, *more: Any, **options: Any) -> None:
        super()._update_module_args(module_name, module_args, *more, **options)
        # A module writes its arguments to the host's syslog otherwise.
        if self.sends_secrets:
            module_args["_ansible_no_log"] = True


def _parts(content: str) -> set[str]:
    """A vault's content, and the values in it if it is YAML, as `from_yaml` would give them."""
    parts = {content, content.strip()}
    with suppress(yaml.YAMLError, FleetError, ValueError, RecursionError):
        data = yaml.safe_load(content)
        refuse_oversized(data, "A vault")
        parts |= set(map(str, _scalars(data)))
    return parts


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
