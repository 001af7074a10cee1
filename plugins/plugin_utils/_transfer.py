"""Gives a module a file from the controller."""

from __future__ import annotations

from ansible.plugins.action import ActionBase


def send_file(action: ActionBase, source: str, name: str) -> str:
    """Its path on the host, in the task's temporary directory. The action removes that when it ends."""
    shell = action._connection._shell
    directory = shell.tmpdir or action._make_tmp_path()
    copy = shell.join_path(directory, name)
    action._transfer_file(source, copy)
    action._fixup_perms2((directory, copy), execute=False)
    return str(copy)
