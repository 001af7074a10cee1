"""This module implements the modules package_download and driver_lock, from their options to their results."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from ansible.module_utils.basic import AnsibleModule

from ..base import Json
from ..packages.base import Package, Transaction
from .lock import Lock, prevailing_version
from .platforms import Platform

# dnf and zypper install with the settings in this directory, which the role removes afterwards.
_SETTINGS = Path("/run/gpufleet/packages")


def run_package_download(module: AnsibleModule) -> Json:
    if not module.check_mode:
        # Package managers download as another user, who must be able to read the files that we write for them.
        os.umask(0o022)
        shutil.rmtree(_SETTINGS, ignore_errors=True)
        _SETTINGS.mkdir(parents=True)
        manager = Platform.read().package_manager(_SETTINGS)
        manager.download(_transaction(module.params), module.params["unlocked"], _reference(module.params))
        if not manager.is_rpm:
            shutil.rmtree(_SETTINGS)
    return {"changed": True, "settings": str(_SETTINGS)}


def run_driver_lock(module: AnsibleModule) -> Json:
    manager, state = Platform.read().package_manager(_SETTINGS), module.params["state"]
    if state == "moving":
        if not module.check_mode:
            manager.move_lock(_transaction(module.params), _reference(module.params))
        return {"changed": not manager.is_rpm}
    installed = manager.installed()
    version = "" if state == "unlocked" else module.params["version"] or prevailing_version(installed)
    if module.params["companions_only"]:
        lock = Lock.of_companions(manager, installed)
        lock = lock._replace(packages=[]) if state == "unlocked" else lock
    else:
        lock = Lock.at(version, manager, installed)
    changed = not manager.is_locked(*lock)
    if changed and not module.check_mode:
        manager.lock(*lock)
    return {"changed": changed, "packages": sorted(package.name for package in lock.packages)}


def _transaction(params: Json) -> Transaction:
    return Transaction([Package(name, str(version)) for name, version in params["install"].items()], params["remove"])


def _reference(params: Json) -> Package | None:
    return Package("", params["prefer"]) if params["prefer"] else None
