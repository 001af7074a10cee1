"""This module assembles container images for the real kubelets, because the lab has no registry."""

import hashlib
import io
import json
import re
import tarfile
from pathlib import PurePosixPath

from . import roots
from .packages import PROGRAMS
from .roots import PIP_PACKAGES, PYTHON, call

BOX, OPERATOR = "localhost/box:1", "localhost/operator:1"
# This maps each tag of the fake driver image to its behaviour. See programs/nvidia-driver.
DRIVERS = {"1": "silent", "2": "broken", "3": "good"}
_PYTHON = f"/usr/bin/python{PYTHON}"
_UNUSED = re.compile(r"/kubernetes/(aio|.*/models/v)|/ansible_test/|/config-3")


def fake_images():
    """Return an archive of the fake images. One layer serves as the pause, job, validator and driver images."""
    idle = {f"bin/{name}": b"#!/bin/sh\n" for name in ("driver-manager", "nvidia-validator", "nvidia-smi")}
    programs = {"bin/busybox": roots.base() / "usr/bin/busybox", "bin/nvidia-driver": PROGRAMS / "nvidia-driver"}
    links = {f"bin/{name}": "busybox" for name in ("sh", "sleep", "cat", "mkdir", "mv", "rm")}
    kinds = {BOX: "", **{f"localhost/driver:{tag}-debian13": kind for tag, kind in DRIVERS.items()}}
    command = ["sh", "-c", "trap exit TERM; sleep 999999 & wait"]
    configs = {tag: {"Env": ["PATH=/bin", f"KIND={kind}"], "Cmd": command} for tag, kind in kinds.items()}
    return _images(_tar(programs | idle | links), configs)


def operator_image(collection):
    """Build the operator's image by interpreting its Containerfile.

    Debian's Python replaces the base image, and the lab's cached packages replace the RUN instruction.
    """
    contents, config, workdir = _python(), {"Env": ["PATH=/usr/bin"]}, PurePosixPath("/")
    for instruction, text in re.findall(r"(?m)^([A-Z]+) (.*)", (collection / "image/Containerfile").read_text()):
        if instruction == "COPY":
            source, target = text.split()
            name = PurePosixPath(source).name if target.endswith("/") else ""
            contents[str(workdir / target / name)] = collection / source
        elif instruction == "WORKDIR":
            workdir /= text
        elif instruction == "ENV":
            config["Env"] += text.split()
        elif instruction in ("USER", "ENTRYPOINT"):
            config[instruction.title()] = json.loads(text) if text[0] == "[" else text
        else:
            assert instruction in ("ARG", "FROM", "RUN"), f"the lab cannot follow {instruction}"
    return _images(_tar(contents), {OPERATOR: config | {"WorkingDir": str(workdir)}})


def _python():
    base, library = roots.base(), f"/usr/lib/python{PYTHON}"
    ldd_output = call("chroot", base, "sh", "-c", f"ldd {_PYTHON} {library}/lib-dynload/*.so /usr/bin/apt-get")
    files = {_PYTHON, *re.findall(r"(/\S+) \(0x", ldd_output)}
    files |= {f"/{path.relative_to(base)}" for path in base.glob("lib/*/lib[dpr][lt]*.so.[0-9]")}
    real = call("chroot", base, "realpath", *sorted(files)).split()
    contents = {name: base / path[1:] for name, path in zip(sorted(files), real, strict=True)}
    contents |= {name: base / name[1:] for name in (library, f"/etc/python{PYTHON}", "/usr/lib/locale", "/etc/passwd")}
    return contents | {PIP_PACKAGES: roots.layer("ansible") / PIP_PACKAGES, "/usr/bin/python3": _PYTHON}


def _tar(contents):
    """Return a tar archive. A Path is copied, bytes become an executable, and a string is the target of a symlink."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in contents.items():
            entry = tarfile.TarInfo(name.lstrip("/"))
            if isinstance(content, bytes):
                entry.size, entry.mode = len(content), 0o755
                archive.addfile(entry, io.BytesIO(content))
            elif isinstance(content, str):
                entry.type, entry.linkname = tarfile.SYMTYPE, content
                archive.addfile(entry)
            else:
                archive.add(content, entry.name, filter=lambda member: None if _UNUSED.search(member.name) else member)
    return buffer.getvalue()


def _images(layer, configs):
    common = {
        "architecture": call("dpkg", "--print-architecture").strip(),
        "os": "linux",
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    documents = {f"{index}.json": common | {"config": config} for index, config in enumerate(configs.values())}
    documents["manifest.json"] = [
        {"Config": name, "RepoTags": [tag], "Layers": ["layer"]} for name, tag in zip(documents, configs, strict=True)
    ]
    return _tar({"layer": layer, **{name: json.dumps(document).encode() for name, document in documents.items()}})
