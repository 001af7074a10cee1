"""Images for the real kubelets, assembled here since there is no registry."""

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
# By tag, the behaviour of the stand-in driver image. See programs/nvidia-driver.
DRIVERS = {"1": "silent", "2": "broken", "3": "good"}
_PYTHON = f"/usr/bin/python{PYTHON}"
_UNUSED = re.compile(r"/kubernetes/(aio|.*/models/v)|/ansible_test/|/config-3")


def stand_ins():
    """One layer serves as the pause image, the jobs', the validator's and the drivers'."""
    idle = {f"bin/{name}": b"#!/bin/sh\n" for name in ("driver-manager", "nvidia-validator", "nvidia-smi")}
    programs = {"bin/busybox": roots.base() / "usr/bin/busybox", "bin/nvidia-driver": PROGRAMS / "nvidia-driver"}
    links = {f"bin/{name}": "busybox" for name in ("sh", "sleep", "cat", "mkdir", "mv", "rm")}
    kinds = {BOX: "", **{f"localhost/driver:{tag}-debian13": kind for tag, kind in DRIVERS.items()}}
    command = ["sh", "-c", "trap exit TERM; sleep 999999 & wait"]
    configs = {tag: {"Env": ["PATH=/bin", f"KIND={kind}"], "Cmd": command} for tag, kind in kinds.items()}
    return _images(_tar(programs | idle | links), configs)


def operator(collection):
    """Follows the Containerfile. Debian's Python stands in for its base, and the lab's cached packages for its RUN."""
    contents, config, here = _python(), {"Env": ["PATH=/usr/bin"]}, PurePosixPath("/")
    for word, text in re.findall(r"(?m)^([A-Z]+) (.*)", (collection / "image/Containerfile").read_text()):
        if word == "COPY":
            source, target = text.split()
            name = PurePosixPath(source).name if target.endswith("/") else ""
            contents[str(here / target / name)] = collection / source
        elif word == "WORKDIR":
            here /= text
        elif word == "ENV":
            config["Env"] += text.split()
        elif word in ("USER", "ENTRYPOINT"):
            config[word.title()] = json.loads(text) if text[0] == "[" else text
        else:
            assert word in ("ARG", "FROM", "RUN"), f"the lab cannot follow {word}"
    return _images(_tar(contents), {OPERATOR: config | {"WorkingDir": str(here)}})


def _python():
    base, library = roots.base(), f"/usr/lib/python{PYTHON}"
    needs = call("chroot", base, "sh", "-c", f"ldd {_PYTHON} {library}/lib-dynload/*.so /usr/bin/apt-get")
    files = {_PYTHON, *re.findall(r"(/\S+) \(0x", needs)}
    files |= {f"/{path.relative_to(base)}" for path in base.glob("lib/*/lib[dpr][lt]*.so.[0-9]")}
    real = call("chroot", base, "realpath", *sorted(files)).split()
    contents = {name: base / path[1:] for name, path in zip(sorted(files), real, strict=True)}
    contents |= {name: base / name[1:] for name in (library, f"/etc/python{PYTHON}", "/usr/lib/locale", "/etc/passwd")}
    return contents | {PIP_PACKAGES: roots.layer("ansible") / PIP_PACKAGES, "/usr/bin/python3": _PYTHON}


def _tar(contents):
    """A path is copied, bytes are a program, and a text is the target of a link."""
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
                archive.add(content, entry.name, filter=lambda one: None if _UNUSED.search(one.name) else one)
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
    return _tar({"layer": layer, **{name: json.dumps(one).encode() for name, one in documents.items()}})
