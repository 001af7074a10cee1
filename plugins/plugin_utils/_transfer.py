"""Copy a file from the controller to the host that runs a module."""

from __future__ import annotations

from ansible.plugins.action import ActionBase


def send_file(action: ActionBase, source: str, name: str) -> str:
    """Copy the file to the task's temporary directory and return its path there. The action removes the directory."""
    shell = action._connection._shell
    directory = shell.tmpdir or action._make_tmp_path()
    remote_path = shell.join_path(directory, name)
    action._transfer_file(source, remote_path)
    action._fixup_perms2((directory, remote_path), execute=False)
    return str(remote_path)
