"""The operator role's settings for its Deployment. Unlike a spec, they are stored nowhere else."""

from __future__ import annotations

from dataclasses import dataclass

from ..._common.data import Json


@dataclass(frozen=True)
class OperatorPod:
    image: str
    replicas: int
    resources: Json
    environment: dict[str, str]
    # Merged over ours.
    pod_template: Json
    # For the role inside the pod, without their prefix.
    listen_address: str
    listen_port: int
    lease_namespace: str
    lease_duration: int
