"""Find the values in a task's arguments that came from a vault, and keep them off the disks and logs of hosts."""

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

# These variables hold other hosts' variables, or repeat this host's.
_NOT_SEARCHED = ("hostvars", "vars", "groups", "ansible_facts")

# This collects the vaults that were decrypted while the current task's arguments were templated.
_decrypted: list[str] = []


class VaultAwareAction(ActionBase):
    # A subclass sets this before it sends a module to a host.
    sends_secrets = False

    @classmethod
    @contextmanager
    def get_finalize_task_args_context(cls) -> Iterator[None]:
        """Record each decryption, because the file lookup decrypts a vault without tagging its result."""
        decrypt = VaultLib.decrypt

        def recording_decrypt(*arguments: Any, **options: Any) -> bytes:
            content: bytes = decrypt(*arguments, **options)
            _decrypted.append(content.decode(errors="replace"))
            return content

        _decrypted.clear()
        VaultLib.decrypt = recording_decrypt  # type: ignore[method-assign]
        try:
            yield
        finally:
            VaultLib.decrypt = decrypt  # type: ignore[method-assign]

    def vaulted_values(self, task_vars: Json, task_args: Json | None = None) -> set[str]:
        """Return the vaulted values that occur in `task_args`, which defaults to the task's own arguments.

        A template drops the tags of its parts, so the arguments are also searched for the content of each vault.
        """
        if not self._loader._vault.secrets:
            return set()
        arguments = list(_scalars(task_args or self._task.args))
        texts = {str(value) for value in arguments}
        contents = list(_decrypted)
        variables = _scalars({name: value for name, value in task_vars.items() if name not in _NOT_SEARCHED})
        for variable in filter(_is_vaulted, variables):
            # A variable that is not used may belong to a vault whose password was not given.
            with suppress(AnsibleError):
                contents.append(str(variable))
        vaulted = {str(value) for value in arguments if _is_vaulted(value)}
        for content in contents:
            vaulted.update(secret for secret in _secrets_in(content) if _occurs_in(secret, texts))
        return vaulted

    @property
    def can_pipeline(self) -> bool:
        become = self._connection.become
        return bool(self._connection.has_pipelining and (not become or become.pipelining))

    def _is_pipelining_enabled(self, module_style: str, wrap_async: bool = False) -> bool:
        """Without pipelining, a module's arguments are written to a file, which a kill would leave behind."""
        return (self.sends_secrets and self.can_pipeline) or super()._is_pipelining_enabled(module_style, wrap_async)

    def _update_module_args(self, module_name: str, module_args: Json, *more: Any, **options: Any) -> None:
        super()._update_module_args(module_name, module_args, *more, **options)
        # Without no_log, a module writes its arguments to the host's syslog.
        if self.sends_secrets:
            module_args["_ansible_no_log"] = True


def _occurs_in(secret: str, texts: set[str]) -> bool:
    """Return whether a text equals or contains the secret. A short secret counts only if it is the whole text."""
    if secret in texts:
        return True
    return len(secret) >= MIN_SECRET_LENGTH and any(secret in text for text in texts)


def _secrets_in(content: str) -> set[str]:
    """Return a vault's content and, if it is YAML, each value that `from_yaml` would give."""
    secrets = {content, content.strip()}
    with suppress(yaml.YAMLError, FleetError, ValueError, RecursionError):
        data = yaml.safe_load(content)
        refuse_oversized(data, "A vault")
        secrets |= set(map(str, _scalars(data)))
    return secrets


def _scalars(value: Any) -> Iterator[Any]:
    """Yield the strings and numbers in a nested value.

    Keys and `name` fields are skipped, because they identify fields and objects. A `name` that is itself an inline
    vault is not skipped.
    """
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
    """Return whether the value is an inline vault, or was defined in a vaulted file."""
    if VaultHelper.get_ciphertext(value, with_tags=False):
        return True
    origin = Origin.get_tag(value)
    return bool(origin and origin.path and _is_vault_file(origin.path))


@cache
def _is_vault_file(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return bool(is_encrypted_file(file, count=64))
    return False
