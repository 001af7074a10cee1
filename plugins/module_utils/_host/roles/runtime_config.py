"""Each container runtime's configuration, with NVIDIA's runtime in it. What the user wrote there stays."""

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
from ..files import HEADER, File, content_of

NAME, PROGRAM = "nvidia", "/usr/bin/nvidia-container-runtime"
_CRI = {2: "io.containerd.grpc.v1.cri", 3: "io.containerd.cri.v1.runtime"}
_TOOLKIT, _CRIO_FILE = Path("/etc/nvidia-container-runtime/config.toml"), "99-nvidia-gpufleet.conf"
_RUNC = {"runtime_type": "io.containerd.runc.v2"}


class Wish(NamedTuple):
    is_present: bool = True
    is_default: bool = False


def _text(path: Path) -> str:
    try:
        return (content_of(path) or b"").decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise HostError(f"{path} is not UTF-8.") from error


def _toml(path: Path) -> Any:
    # The controller sends it along. Python has no parser before 3.11, and none that keeps comments.
    import tomlkit

    try:
        return tomlkit.parse(_text(path))
    except tomlkit.exceptions.TOMLKitError as error:
        raise HostError(f"{path} is not valid TOML: {error}.") from error


def _dumped(document: Any) -> str:
    import tomlkit

    return tomlkit.dumps(document)


def _private(path: Path, content: str | None, mode: int = 0o644) -> File:
    """These files can hold a registry's or a proxy's password."""
    return File(path, content, mode, is_shown=False)


def _is_ours(path: Path) -> bool:
    return _text(path).startswith(HEADER)


def _without_ours(path: Path) -> list[File]:
    return [_private(path, None)] if _is_ours(path) else []


def _merged(base: Json, over: Json) -> Json:
    both = {
        key: _merged(base[key], one)
        for key, one in over.items()
        if isinstance(one, dict) and isinstance(base.get(key), dict)
    }
    return {**base, **over, **both}


def containerd_serves_cri(main: Path) -> bool:
    """The containerd that comes with Docker does not."""
    return not {"cri", *_CRI.values()} & set(_toml(main).get("disabled_plugins", []))


def containerd(main: Path, release: tuple[int, ...], wish: Wish) -> list[File]:
    """Before 2.1, an imported file replaces a plugin's whole table. So ours repeats it, anew on each run."""
    document, ours = _toml(main), main.parent / "conf.d" / "99-nvidia.toml"
    if not wish.is_present:
        return _without_ours(ours)
    version = document.get("version", 1) if document else 3 if release >= (2,) else 2
    if not isinstance(version, int) or version < 2:
        raise HostError(f"{main} has no version, or version 1. Convert it: containerd config migrate.")
    patterns = [os.path.normpath(main.parent / pattern) for pattern in document.get("imports", [])]
    imported = [Path(path) for pattern in patterns for path in sorted(glob.glob(pattern))]
    theirs = [path for path in dict.fromkeys([main, *imported]) if not _is_ours(path)]
    plugin, merges = _CRI[min(version, 3)], release >= (2, 1)
    table: Json = {}
    for path in theirs:
        if (found := _toml(path).unwrap().get("plugins", {}).get(plugin)) is not None:
            table = _merged(table, found) if merges else found
    additions = _for_containerd(table, release, wish)
    if not additions:
        return _without_ours(ours)
    if ours.exists() and not _is_ours(ours):
        ours = ours.with_name("99-nvidia_gpufleet.toml")
    content = {"version": int(version), "plugins": {plugin: additions if merges else _merged(table, additions)}}
    mode = 0o644 if all(path.stat().st_mode & 0o004 for path in theirs if path.exists()) else 0o600
    files = [_private(ours, HEADER + _dumped(content), mode)]
    if not any(os.path.dirname(one) == str(ours.parent) and fnmatch.fnmatch(str(ours), one) for one in patterns):
        document.setdefault("version", version)
        # A pattern may match nothing, so containerd still starts once our file has gone.
        document.setdefault("imports", []).append(f"{ours.parent}/99-nvidia*.toml")
        files.append(_private(main, _dumped(document)))
    return files


def _for_containerd(table: Json, release: tuple[int, ...], wish: Wish) -> Json:
    section = table.get("containerd", {})
    runtimes, default = section.get("runtimes", {}), section.get("default_runtime_name", "runc")
    added: Json = {}
    if NAME not in runtimes:
        # It takes the options of runc, above all the cgroup driver.
        is_runc = runtimes.get(default, {}).get("runtime_type") == _RUNC["runtime_type"]
        model = runtimes.get(default if is_runc else "runc", {})
        # containerd reads these keys in any case.
        options = {key: value for key, value in model.get("options", {}).items() if key.lower() != "binaryname"}
        added["runtimes"] = {NAME: {**_RUNC, **model, "options": {**options, "BinaryName": PROGRAM}}}
        # Naming one runtime drops the built-in list.
        if "runtime_type" not in runtimes.get("runc", {}):
            added["runtimes"]["runc"] = dict(_RUNC)
    if wish.is_default and default != NAME:
        added["default_runtime_name"] = NAME
    # CDI came with 1.7, and is on by default from 2.0.
    needs_cdi = (1, 7) <= release < (2,) and "enable_cdi" not in table and added
    return {**({"enable_cdi": True} if needs_cdi else {}), **({"containerd": added} if added else {})}


def crio(main: Path, wish: Wish) -> list[File]:
    ours = Path(f"{main}.d", _CRIO_FILE)
    if not wish.is_present:
        return _without_ours(ours)
    runtimes, default = _crio_runtimes(main)
    added: Json = {"default_runtime": NAME} if wish.is_default and default != NAME else {}
    if NAME not in runtimes:
        # It takes the path of conmon, among others, from the runtime that it wraps.
        model = runtimes.get(default) or runtimes.get("runc", {})
        added["runtimes"] = {NAME: {**model, "runtime_path": PROGRAM, "runtime_type": "oci"}}
    return [_private(ours, HEADER + _dumped({"crio": {"runtime": added}}))] if added else _without_ours(ours)


def toolkit_for_crio(main: Path, wish: Wish, path: Path = _TOOLKIT) -> list[File]:
    """NVIDIA's runtime looks for runc and crun on the path, and CRI-O's packages keep theirs elsewhere."""
    runtimes, default = _crio_runtimes(main)
    program = (runtimes.get(default) or runtimes.get("runc", {})).get("runtime_path", PROGRAM)
    document = _toml(path)
    section = document.setdefault("nvidia-container-runtime", {})
    known = list(section.get("runtimes", ["runc", "crun"]))
    if not wish.is_present or program in (PROGRAM, *known):
        return []
    section["runtimes"] = [*known, program]
    return [File(path, _dumped(document))]


def _crio_runtimes(main: Path) -> tuple[Json, str]:
    """And the name of the default, as the user's files have them."""
    table: Json = {}
    for path in (main, *sorted(one for one in Path(f"{main}.d").glob("*") if one.is_file() and one.name != _CRIO_FILE)):
        table = _merged(table, _toml(path).unwrap().get("crio", {}).get("runtime", {}))
    return table.get("runtimes", {}), table.get("default_runtime", "crun")


def docker(path: Path, release: tuple[int, ...], wish: Wish) -> list[File]:
    text = _text(path)
    try:
        before = json.loads(text) if text.strip() else {}
    except ValueError as error:
        raise HostError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(before, dict) or not all(
        isinstance(before.get(key, {}), dict) for key in ("runtimes", "features")
    ):
        raise HostError(f"{path} must hold an object, as must its runtimes and features.")
    after = copy.deepcopy(before)
    if wish.is_present:
        # CDI came with 25, and is on by default from 28.2.
        if NAME not in after.get("runtimes", {}) and (25,) <= release < (28, 2):
            after.setdefault("features", {}).setdefault("cdi", True)
        after.setdefault("runtimes", {}).setdefault(NAME, {"path": PROGRAM, "args": []})
        after.update({"default-runtime": NAME} if wish.is_default else {})
    elif NAME in after.get("runtimes", {}):
        del after["runtimes"][NAME]
        after = {
            key: value
            for key, value in after.items()
            if (key, value) not in (("runtimes", {}), ("default-runtime", NAME))
        }
    indent = re.search(r'(?m)^([ \t]+)"', text)
    content = json.dumps(after, indent=indent[1] if indent else 2, ensure_ascii=False) + "\n"
    return [_private(path, content)] if after != before else []


def rancher(directory: Path, wish: Wish) -> list[File]:
    """k3s and RKE2 find the runtime when they start, and write containerd's configuration themselves."""
    content = f"{HEADER}default-runtime: {NAME}\n" if wish.is_present and wish.is_default else None
    return [File(directory / "config.yaml.d" / "50-gpufleet-nvidia.yaml", content)]


def names_the_runtime(generated: Path) -> bool | None:
    """None if there is no such file, as with another data directory."""
    text = read_text(generated)
    return None if text is None else bool(re.search(rf"""runtimes\.["']?{NAME}["']?\]""", text))
