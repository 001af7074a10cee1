"""This module writes the commands that next steps give. Every word is quoted, so that users can paste them."""

from __future__ import annotations

import shlex
from collections.abc import Mapping

from .._k8s.views import Pod


def kubectl(*words: str) -> str:
    return shlex.join(["kubectl", *words])


def logs_command(pod: str, container: str, *, previous: bool = False) -> str:
    """`pod` is a namespace/name. Without a container, the command shows them all."""
    namespace, _, name = pod.partition("/")
    options = ["-c", container] if container else ["--all-containers"]
    if previous:
        options.append("--previous")
    return kubectl("logs", "-n", namespace, name, *options)


def delete_command(pod: Pod, *options: str) -> str:
    return kubectl("delete", "pod", "-n", pod.namespace, pod.name, *options)


def label_command(node: str, labels: Mapping[str, str]) -> str:
    return kubectl("label", "node", node, "--overwrite", *(f"{key}={value}" for key, value in labels.items()))


def playbook_command(playbook: str, **variables: str) -> str:
    options = (word for name, value in variables.items() for word in ("-e", f"{name}={value}"))
    return shlex.join(["ansible-playbook", f"gpufleet.nvidia.{playbook}", *options])
