"""This module adds NVIDIA's runtime to each container runtime's configuration, and keeps the user's settings."""

from __future__ import annotations

import copy
import fnmatch
import glob
import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from ..base import HostError, Json, read_text
from ..files import HEADER, File, read_bytes

NAME, PROGRAM = "nvidia", "/usr/bin/nvidia-container-runtime"
_CRI = {2: "io.containerd.grpc.v1.cri", 3: "io.containerd.cri.v1.runtime"}
_TOOLKIT, _CRIO_FILE = Path("/etc/nvidia-container-runtime/config.toml"), "99-nvidia-gpufleet.conf"
_RUNC = {"runtime_type": "io.containerd.runc.v2"}


class RuntimeOptions(NamedTuple):
    """These options say whether NVIDIA's runtime should be configured, and whether it should be the default."""

    is_present: bool = True
    is_default: bool = False


def _read_utf8(path: Path) -> str:
    try:
        return (read_bytes(path) or b"").decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise HostError(f"{path} is not UTF-8.") from error


def _read_toml(path: Path) -> Any:
    # The controller sends tomlkit along. Python has no TOML parser before 3.11, and none that keeps comments.
    import tomlkit

    try:
        return tomlkit.parse(_read_utf8(path))
    except tomlkit.exceptions.TOMLKitError as error:
        raise HostError(f"{path} is not valid TOML: {error}.") from error


def _dump_toml(document: Any) -> str:
    import tomlkit

    return tomlkit.dumps(document)


def _is_ours(path: Path) -> bool:
    return _read_utf8(path).startswith(HEADER)


def _remove_if_ours(path: Path) -> list[File]:
    return [File(path, None)] if _is_ours(path) else []


def _deep_merge(base: Json, overrides: Json) -> Json:
    nested = {
        key: _deep_merge(base[key], value)
        for key, value in overrides.items()
        if isinstance(value, dict) and isinstance(base.get(key), dict)
    }
    return {**base, **overrides, **nested}


def containerd_serves_cri(main: Path) -> bool:
    """Return whether the CRI plugin is enabled. The containerd that comes with Docker disables it."""
    return not {"cri", *_CRI.values()} & set(_read_toml(main).get("disabled_plugins", []))


def containerd_files(main: Path, release: tuple[int, ...], options: RuntimeOptions) -> list[File]:
    """Return the files that configure containerd.

    Before containerd 2.1, an imported file replaces a plugin's whole table. Our file then repeats the user's table,
    which is read again on each run.
    """
    document, drop_in = _read_toml(main), main.parent / "conf.d" / "99-nvidia.toml"
    if not options.is_present:
        return _remove_if_ours(drop_in)
    default_version = 3 if release >= (2,) else 2
    version = document.get("version", 1) if document else default_version
    if not isinstance(version, int) or version < 2:
        raise HostError(f"{main} has no version, or version 1. Convert it: containerd config migrate.")
    patterns = [os.path.normpath(main.parent / pattern) for pattern in document.get("imports", [])]
    imported = [Path(path) for pattern in patterns for path in sorted(glob.glob(pattern))]
    user_files = [path for path in dict.fromkeys([main, *imported]) if not _is_ours(path)]
    plugin, merges_imports = _CRI[min(version, 3)], release >= (2, 1)
    table: Json = {}
    for path in user_files:
        if (file_table := _read_toml(path).unwrap().get("plugins", {}).get(plugin)) is not None:
            table = _deep_merge(table, file_table) if merges_imports else file_table
    additions = _containerd_additions(table, release, options)
    if not additions:
        return _remove_if_ours(drop_in)
    if drop_in.exists() and not _is_ours(drop_in):
        drop_in = drop_in.with_name("99-nvidia_gpufleet.toml")
    content = {
        "version": int(version),
        "plugins": {plugin: additions if merges_imports else _deep_merge(table, additions)},
    }
    mode = 0o644 if all(path.stat().st_mode & 0o004 for path in user_files if path.exists()) else 0o600
    files = [File(drop_in, HEADER + _dump_toml(content), mode)]
    if not any(
        os.path.dirname(pattern) == str(drop_in.parent) and fnmatch.fnmatch(str(drop_in), pattern)
        for pattern in patterns
    ):
        document.setdefault("version", version)
        # A pattern may match nothing, so containerd still starts once our file has gone.
        document.setdefault("imports", []).append(f"{drop_in.parent}/99-nvidia*.toml")
        files.append(File(main, _dump_toml(document)))
    return files


def _containerd_additions(table: Json, release: tuple[int, ...], options: RuntimeOptions) -> Json:
    """Return the settings to add to the user's table for the CRI plugin."""
    section = table.get("containerd", {})
    runtimes, default = section.get("runtimes", {}), section.get("default_runtime_name", "runc")
    added: Json = {}
    if NAME not in runtimes:
        # NVIDIA's runtime inherits the options of runc, above all the cgroup driver.
        is_runc = runtimes.get(default, {}).get("runtime_type") == _RUNC["runtime_type"]
        wrapped = runtimes.get(default if is_runc else "runc", {})
        # containerd reads these keys case-insensitively.
        runc_options = {key: value for key, value in wrapped.get("options", {}).items() if key.lower() != "binaryname"}
        added["runtimes"] = {NAME: {**_RUNC, **wrapped, "options": {**runc_options, "BinaryName": PROGRAM}}}
        # Naming one runtime drops the built-in list.
        if "runtime_type" not in runtimes.get("runc", {}):
            added["runtimes"]["runc"] = dict(_RUNC)
    if options.is_default and default != NAME:
        added["default_runtime_name"] = NAME
    if not added:
        return {}
    # CDI came with 1.7, and is on by default from 2.0.
    if (1, 7) <= release < (2,) and "enable_cdi" not in table:
        return {"enable_cdi": True, "containerd": added}
    return {"containerd": added}


def crio_files(main: Path, options: RuntimeOptions) -> list[File]:
    drop_in = Path(f"{main}.d", _CRIO_FILE)
    if not options.is_present:
        return _remove_if_ours(drop_in)
    runtimes, default = _crio_runtimes(main)
    added: Json = {"default_runtime": NAME} if options.is_default and default != NAME else {}
    if NAME not in runtimes:
        # NVIDIA's runtime inherits settings, such as the path of conmon, from the runtime that it wraps.
        wrapped = runtimes.get(default) or runtimes.get("runc", {})
        added["runtimes"] = {NAME: {**wrapped, "runtime_path": PROGRAM, "runtime_type": "oci"}}
    return [File(drop_in, HEADER + _dump_toml({"crio": {"runtime": added}}))] if added else _remove_if_ours(drop_in)


def toolkit_files_for_crio(main: Path, options: RuntimeOptions, path: Path = _TOOLKIT) -> list[File]:
    """Return the toolkit's config.toml with the path of CRI-O's low-level runtime added.

    NVIDIA's runtime looks for runc and crun on PATH, but CRI-O's packages install theirs elsewhere.
    """
    runtimes, default = _crio_runtimes(main)
    program = (runtimes.get(default) or runtimes.get("runc", {})).get("runtime_path", PROGRAM)
    document = _read_toml(path)
    section = document.setdefault("nvidia-container-runtime", {})
    known = list(section.get("runtimes", ["runc", "crun"]))
    if not options.is_present or program in (PROGRAM, *known):
        return []
    section["runtimes"] = [*known, program]
    return [File(path, _dump_toml(document))]


def _crio_runtimes(main: Path) -> tuple[Json, str]:
    """Return the runtimes in the user's CRI-O files, and the name of the default runtime."""
    table: Json = {}
    drop_ins = sorted(path for path in Path(f"{main}.d").glob("*") if path.is_file() and path.name != _CRIO_FILE)
    for path in (main, *drop_ins):
        table = _deep_merge(table, _read_toml(path).unwrap().get("crio", {}).get("runtime", {}))
    return table.get("runtimes", {}), table.get("default_runtime", "crun")


def docker_files(path: Path, release: tuple[int, ...], options: RuntimeOptions) -> list[File]:
    text = _read_utf8(path)
    try:
        before = json.loads(text) if text.strip() else {}
    except ValueError as error:
        raise HostError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(before, dict) or not all(
        isinstance(before.get(key, {}), dict) for key in ("runtimes", "features")
    ):
        raise HostError(f"{path} must hold a JSON object, and its runtimes and features must be objects too.")
    after = copy.deepcopy(before)
    if options.is_present:
        # CDI came with 25, and is on by default from 28.2.
        if NAME not in after.get("runtimes", {}) and (25,) <= release < (28, 2):
            after.setdefault("features", {}).setdefault("cdi", True)
        after.setdefault("runtimes", {}).setdefault(NAME, {"path": PROGRAM, "args": []})
        if options.is_default:
            after["default-runtime"] = NAME
    elif NAME in after.get("runtimes", {}):
        del after["runtimes"][NAME]
        after = {
            key: value
            for key, value in after.items()
            if (key, value) not in (("runtimes", {}), ("default-runtime", NAME))
        }
    indent = re.search(r'(?m)^([ \t]+)"', text)
    content = json.dumps(after, indent=indent[1] if indent else 2, ensure_ascii=False) + "\n"
    return [File(path, content)] if after != before else []


def rancher_files(directory: Path, options: RuntimeOptions) -> list[File]:
    """Return the file that sets the default runtime of k3s or RKE2.

    Both find NVIDIA's runtime when they start, and generate containerd's configuration themselves.
    """
    content = f"{HEADER}default-runtime: {NAME}\n" if options.is_present and options.is_default else None
    return [File(directory / "config.yaml.d" / "50-gpufleet-nvidia.yaml", content)]


def has_nvidia_runtime(generated: Path) -> bool | None:
    """Return whether the generated containerd configuration has NVIDIA's runtime.

    Return None if the file does not exist, as when another data directory is used.
    """
    text = read_text(generated)
    return None if text is None else bool(re.search(rf"""runtimes\.["']?{NAME}["']?\]""", text))
